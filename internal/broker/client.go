// Package broker keeps a client's two connections to RabbitMQ alive, and gives
// the other packages a way to use them that honours contexts.
package broker

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
)

// ErrClosed is surehop.ErrClosed.
var ErrClosed = errors.New("surehop: the client is closed")

const (
	// closeTimeout bounds the closing handshake.
	closeTimeout = 3 * time.Second
	// closeGrace is how long Close waits after its context has ended: once for the
	// last writes, and once more for the goroutines to return.
	closeGrace = 25 * time.Millisecond
)

// Settings is a checked surehop.Config. Only Credentials may be nil.
type Settings struct {
	Endpoints     []Endpoint
	Name          string
	Credentials   func(context.Context) (Credentials, error)
	DialContext   func(ctx context.Context, network, address string) (net.Conn, error)
	Log           *zap.Logger
	OnReconnected func(role Role, outage time.Duration)
	OnUnblocked   func(role Role, blocked time.Duration)
}

// Topology is what a client has declared.
type Topology interface {
	// Restore declares it all again on a new connection.
	Restore(ctx context.Context, conn *Conn) error
	// BoundedQueue names a length-limited quorum queue that a message can reach.
	BoundedQueue(exchange, key string, headers amqp.Table) (name string, ok bool)
	// ReachesKind reports whether a message is sure to pass an exchange of a kind.
	ReachesKind(kind, exchange, key string, headers amqp.Table) bool
}

// Client is the inside of a surehop.Client.
type Client struct {
	Publish, Consume *Link
	Log              *zap.Logger

	settings  Settings
	tasks     sync.WaitGroup
	consumers registry[func() ConsumerHealth]
	closers   registry[func(context.Context) error]
	// life ends when Close starts to close the connections. closing ends when it
	// stops waiting for that, and drops them.
	life, closing  context.Context
	end, dropConns context.CancelFunc

	mu       sync.Mutex // guards topology, and orders Go with the end of life
	topology Topology
}

// Handle gives the library's packages, and nobody else, the Client inside a
// type that embeds it.
type Handle struct{ inner *Client }

func (h Handle) client() *Client { return h.inner }

// Of returns the Client inside a surehop.Client.
func Of(holder interface{ client() *Client }) *Client { return holder.client() }

// Dial opens both connections, trying until ctx ends or the broker refuses.
func Dial(ctx context.Context, settings Settings) (Handle, error) {
	c := &Client{Log: settings.Log, settings: settings}
	c.life, c.end = context.WithCancel(context.Background())
	c.closing, c.dropConns = context.WithCancel(context.Background())
	c.Publish, c.Consume = newLink(c, Publishing), newLink(c, Consuming)
	endpoint := 0
	for _, link := range []*Link{c.Consume, c.Publish} {
		link.next = endpoint
		conn, err := link.connect(ctx, isRefusal)
		if err != nil {
			_ = c.Close(ctx)
			return Handle{}, err
		}
		endpoint = link.next
		link.log.Info("connected", zap.String("address", conn.endpoint.Address()), zap.String("vhost", conn.endpoint.VHost))
		link.setConn(conn)
		c.tasks.Go(func() { link.maintain(conn) })
	}
	return Handle{c}, nil
}

// VHost is the virtual host of the client's connections.
func (c *Client) VHost() string { return c.settings.Endpoints[0].VHost }

// Done is closed when the client closes.
func (c *Client) Done() <-chan struct{} { return c.life.Done() }

// Go runs task on a goroutine that Close waits for. Once the client has closed
// it runs nothing and returns false.
func (c *Client) Go(task func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return false
	}
	c.tasks.Go(task)
	return true
}

// BeforeClose has Close call closer while the connections are still open.
func (c *Client) BeforeClose(closer func(context.Context) error) (remove func()) {
	return c.closers.add(closer)
}

// Topology returns the client's topology, which create makes on first use.
func (c *Client) Topology(create func() Topology) Topology {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.topology == nil {
		c.topology = create()
	}
	return c.topology
}

// DeclaredTopology returns the client's topology, or nil if it has none.
func (c *Client) DeclaredTopology() Topology {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.topology
}

// Close runs the closers concurrently, closes both connections and waits for the goroutines.
func (c *Client) Close(ctx context.Context) error {
	closers := c.closers.all()
	errs := make([]error, len(closers))
	var running sync.WaitGroup
	for i, closer := range closers {
		running.Go(func() { errs[i] = closer(ctx) })
	}
	running.Wait()
	c.mu.Lock()
	c.end()
	c.mu.Unlock()

	ended := make(chan struct{})
	go func() {
		c.tasks.Wait()
		close(ended)
	}()
	handshake, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	awaitWithGrace(handshake, ended)
	c.dropConns()
	if !awaitWithGrace(ctx, ended) {
		errs = append(errs, ctx.Err())
	}
	return errors.Join(errs...)
}

func awaitWithGrace(ctx context.Context, ended <-chan struct{}) bool {
	select {
	case <-ended:
		return true
	case <-ctx.Done():
	}
	select {
	case <-ended:
		return true
	case <-time.After(closeGrace):
		return false
	}
}
