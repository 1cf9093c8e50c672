package broker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"go.uber.org/zap"

	"github.com/surehop/surehop/internal/callback"
	"github.com/surehop/surehop/internal/retry"
)

// Role says what a connection is for. An alarm blocks a connection that
// publishes, so consuming has its own.
type Role string

// The two roles.
const (
	Publishing Role = "publish"
	Consuming  Role = "consume"
)

const (
	// After maxFlaps connections in a row that each end within minUptime,
	// the link backs off as it does after failed dials.
	minUptime = time.Second / 10
	maxFlaps  = 20
	// restoreWait is how long users of a new connection wait for its topology.
	restoreWait = 5 * time.Second
)

// Link keeps one connection alive until its client closes.
type Link struct {
	client *Client
	role   Role
	log    *zap.Logger

	// Owned by whoever dials: Dial, and then the maintain goroutine.
	next   int // index of the endpoint to try
	delays *backoff.ExponentialBackOff

	mu          sync.Mutex // guards the fields below
	conn        *Conn      // the latest connection; it may have ended
	replaced    chan struct{}
	dialErr     error // why the last attempt since conn ended failed
	topologyErr error
}

func newLink(client *Client, role Role) *Link {
	return &Link{
		client:   client,
		role:     role,
		log:      client.Log.With(zap.String("connection", string(role))),
		delays:   retry.Backoff(25*time.Millisecond, 2*time.Second),
		replaced: make(chan struct{}),
	}
}

// Conn waits for a live connection, on which the topology has been restored.
func (l *Link) Conn(ctx context.Context) (*Conn, error) {
	for {
		l.mu.Lock()
		conn, replaced := l.conn, l.replaced
		l.mu.Unlock()
		if l.client.life.Err() != nil {
			return nil, ErrClosed
		}
		if conn.Err() == nil && !conn.amqp.IsClosed() {
			return conn, nil
		}
		select {
		case <-replaced:
		case <-l.client.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// connect dials the endpoints in turn, backing off after each full round, until
// one answers, ctx ends, or giveUp accepts an error.
func (l *Link) connect(ctx context.Context, giveUp func(error) bool) (*Conn, error) {
	endpoints := l.client.settings.Endpoints
	var failure error
	for tried := 1; ; tried++ {
		e := &endpoints[l.next%len(endpoints)]
		conn, err := l.dial(ctx, e)
		if err == nil {
			return conn, nil
		}
		if ctx.Err() == nil || failure == nil {
			failure = fmt.Errorf("connect to %s, vhost %q: %w", e.Address(), e.VHost, err)
		}
		if ctx.Err() != nil {
			return nil, fmt.Errorf("%w: %w", ctx.Err(), failure)
		}
		if giveUp(err) {
			return nil, failure
		}
		l.log.Warn("could not connect", zap.Error(failure))
		l.mu.Lock()
		l.dialErr = failure
		l.mu.Unlock()
		l.next++
		if tried%len(endpoints) == 0 && retry.Sleep(ctx, l.delays.NextBackOff()) != nil {
			return nil, fmt.Errorf("%w: %w", ctx.Err(), failure)
		}
	}
}

// maintain replaces conn whenever it is lost, and closes it when the client closes.
func (l *Link) maintain(conn *Conn) {
	life := l.client.life
	for flaps := 0; ; flaps++ {
		since := time.Now()
		select {
		case <-conn.Done():
		case <-life.Done():
			conn.close(l.client.closing)
			return
		}
		lost := time.Now()
		l.log.Warn("connection lost", zap.String("address", conn.endpoint.Address()), zap.Error(conn.Err()))
		if errors.Is(conn.Err(), errSilent) {
			l.next++ // try another node first: dialling a silent one would wait just as long again
		}
		if lost.Sub(since) >= minUptime {
			flaps = 0
		}
		if flaps < maxFlaps {
			l.delays.Reset()
		} else if retry.Sleep(life, l.delays.NextBackOff()) != nil {
			return
		}
		if conn = l.reconnect(); conn == nil {
			return
		}
		l.log.Info("reconnected", zap.String("address", conn.endpoint.Address()), zap.Duration("after", time.Since(lost)))
		l.notify(l.client.settings.OnReconnected, time.Since(lost))
	}
}

// notify calls a user's hook. A fault in it must not end the reconnecting.
func (l *Link) notify(hook func(Role, time.Duration), lasted time.Duration) {
	err := callback.Run(func() error {
		hook(l.role, lasted)
		return nil
	})
	if err != nil {
		l.log.Error("the event hook failed", zap.Error(err))
	}
}

// reconnect returns the next connection, or nil once the client has closed.
func (l *Link) reconnect() *Conn {
	conn, err := l.connect(l.client.life, func(error) bool { return false })
	if err != nil {
		return nil
	}
	tried := make(chan struct{})
	l.client.tasks.Go(func() { l.restore(conn, sync.OnceFunc(func() { close(tried) })) })
	select {
	case <-tried:
	case <-time.After(restoreWait):
	case <-l.client.Done():
	}
	l.setConn(conn)
	return conn
}

// restore declares the topology on conn until that works or conn ends. One
// conflict must not stop all traffic, so it calls tried after each attempt.
func (l *Link) restore(conn *Conn, tried func()) {
	defer tried()
	topology := l.client.DeclaredTopology()
	if topology == nil {
		return
	}
	delays := retry.Backoff(250*time.Millisecond, 5*time.Second)
	for {
		err := topology.Restore(conn.life, conn)
		if conn.awaitLoss(err); conn.Err() != nil {
			return
		}
		l.mu.Lock()
		l.topologyErr = err
		l.mu.Unlock()
		if err == nil {
			return
		}
		l.log.Error("could not declare the topology again", zap.Error(err))
		tried()
		if retry.Sleep(conn.life, delays.NextBackOff()) != nil {
			return
		}
	}
}

func (l *Link) setConn(conn *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.replaced)
	l.conn, l.dialErr, l.replaced = conn, nil, make(chan struct{})
}
