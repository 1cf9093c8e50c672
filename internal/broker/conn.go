package broker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/surehop/surehop/internal/wire"
)

// errSilent is why a connection is dropped when the broker stops sending.
var errSilent = errors.New("the broker has gone silent")

// Conn is one AMQP connection. When it ends, every call on it returns.
type Conn struct {
	Role Role
	// User is the name that the connection logged in with. It is empty if a
	// certificate was the login.
	User string

	link      *Link
	endpoint  *Endpoint
	socket    *socket
	amqp      *amqp.Connection
	frameSize atomic.Int64
	// abandoned has a channel for each Call that outlived its context.
	abandoned registry[<-chan struct{}]
	// life ends with the connection, and its cause says why.
	life context.Context
	end  context.CancelCauseFunc

	mu        sync.Mutex // guards the fields below
	listeners map[chan<- struct{}]int
	block     *block // nil unless the broker has stopped reading
}

type block struct {
	reason string
	since  time.Time
	lifted chan struct{}
}

func newConn(link *Link, e *Endpoint, stream io.ReadWriter, raw net.Conn) *Conn {
	c := &Conn{Role: link.role, link: link, endpoint: e, listeners: map[chan<- struct{}]int{}}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.frameSize.Store(wire.FrameMax)
	c.socket = newSocket(stream, raw, c.signalListeners)
	link.client.tasks.Go(c.socket.writeOut)
	link.client.tasks.Go(c.watchForSilence)
	return c
}

// opened starts to watch the connection, after its handshake has succeeded.
func (c *Conn) opened(credentialsExpire time.Time) {
	c.frameSize.Store(int64(c.amqp.Config.FrameSize))
	closed := c.amqp.NotifyClose(make(chan *amqp.Error, 1))
	blocks := c.amqp.NotifyBlocked(make(chan amqp.Blocking, 16))
	tasks := &c.link.client.tasks
	tasks.Go(func() {
		var err error = amqp.ErrClosed
		if reason := <-closed; reason != nil {
			err = reason
		}
		c.end(c.explain(err))
		_ = c.socket.Close() // frees a stuck write, which would deadlock amqp091-go's shutdown
	})
	tasks.Go(func() {
		for event := range blocks {
			c.setBlocked(event)
		}
		c.setBlocked(amqp.Blocking{})
	})
	if !credentialsExpire.IsZero() {
		tasks.Go(func() { c.refreshCredentials(credentialsExpire) })
	}
}

// explain returns the socket's error in place of one that did not come from the broker.
func (c *Conn) explain(err error) error {
	if _, sent := Reply(err); sent {
		return err
	}
	if cause := c.socket.failure(); cause != nil && !errors.Is(cause, net.ErrClosed) {
		return cause
	}
	return err
}

// watchForSilence drops the connection when nothing arrives for too long. It counts
// ticks and not time, so that a pause of this process is not blamed on the broker.
func (c *Conn) watchForSilence() {
	const ticksOfSilence = 15
	ticker := time.NewTicker(c.endpoint.silenceLimit() / ticksOfSilence)
	defer ticker.Stop()
	var seen uint64
	for silent := 0; silent < ticksOfSilence; silent++ {
		select {
		case <-c.Done():
			return
		case <-ticker.C:
		}
		if reads := c.socket.reads.Load(); reads != seen {
			seen, silent = reads, -1
		}
	}
	c.Abort(errSilent)
}

func (c *Conn) setBlocked(event amqp.Blocking) {
	c.mu.Lock()
	was := c.block
	switch {
	case !event.Active:
		c.block = nil
	case was == nil:
		c.block = &block{reason: event.Reason, since: time.Now(), lifted: make(chan struct{})}
	}
	c.mu.Unlock()
	switch {
	case event.Active:
		c.link.log.Warn("the broker has blocked the connection", zap.String("reason", event.Reason))
	case was != nil:
		close(was.lifted)
		c.link.log.Info("the block has ended", zap.Duration("after", time.Since(was.since)))
		c.link.notify(c.link.client.settings.OnUnblocked, time.Since(was.since))
	}
}

// Blocked returns the broker's reason for not reading from the connection, and
// a channel that closes when that ends. The channel is nil if it is reading.
func (c *Conn) Blocked() (reason string, lifted <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.block == nil {
		return "", nil
	}
	return c.block.reason, c.block.lifted
}

// Listen signals wake, without blocking, each time amqp091-go has dispatched
// all that has arrived. That is when confirms may have resolved, in any order.
func (c *Conn) Listen(wake chan<- struct{}) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners[wake]++
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.listeners[wake]--; c.listeners[wake] == 0 {
			delete(c.listeners, wake)
		}
	})
}

func (c *Conn) signalListeners() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for wake := range c.listeners {
		Signal(wake)
	}
}

// Signal wakes the goroutine that waits on a channel with a buffer of one.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Batch sends the publishes or acks that write makes in as few system calls as
// it can. write must not wait for a reply.
func (c *Conn) Batch(write func()) { c.socket.batch(write, false) }

// BatchDirect is Batch for a caller that can afford to wait for the network. It
// saves the hand-over to the connection's writing goroutine.
func (c *Conn) BatchDirect(write func()) { c.socket.batch(write, true) }

// Version is the broker's version, such as "4.2.5", or empty if it gave none.
func (c *Conn) Version() string {
	version, _ := c.amqp.Properties["version"].(string)
	return version
}

// FrameSize is the largest frame that the connection carries.
func (c *Conn) FrameSize() int { return int(c.frameSize.Load()) }

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.life.Done() }

// Err says why the connection ended, or is nil.
func (c *Conn) Err() error { return context.Cause(c.life) }

// Abort drops the connection at once. Its link dials a new one.
func (c *Conn) Abort(reason error) {
	c.end(reason)
	c.socket.abort(reason)
}

// Heartbeat is the time within which the broker must show that it is alive.
func (c *Conn) Heartbeat() time.Duration { return c.endpoint.heartbeat() }

// Failover drops a connection on which a channel no longer answers. The link then
// dials the next node.
func (c *Conn) Failover() { c.Abort(fmt.Errorf("%w on a channel", errSilent)) }

// close sends connection.close after all that was written. It drops the connection
// instead if ctx ends first, or if the broker is not reading.
func (c *Conn) close(ctx context.Context) {
	if _, lifted := c.Blocked(); lifted == nil {
		defer context.AfterFunc(ctx, func() { c.Abort(ErrClosed) })()
		_ = c.amqp.Close() // nothing is left to do about a failure
	}
	c.Abort(ErrClosed)
}
