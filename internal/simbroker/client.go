package simbroker

import (
	"context"
	"net"
	"regexp"
	"syscall"
	"time"
)

// Client is one named program: its way to the broker, the faults on that way, and what it holds.
type Client struct {
	broker *Broker
	name   string

	// The broker's mutex guards the fields below.
	sockets        []*socket
	refusing       bool
	latency        time.Duration
	denied         map[Permission]*regexp.Regexp
	nacksLeft      int
	confirms, acks gate
	unacked, peak  Load
}

// Client returns the client of that name, and makes it at the first call.
func (b *Broker) Client(name string) *Client {
	defer b.lock()()
	if b.clients[name] == nil {
		b.clients[name] = &Client{broker: b, name: name, denied: map[Permission]*regexp.Regexp{}}
	}
	return b.clients[name]
}

// DialContext is for surehop.Config.DialContext. It ignores the address.
func (c *Client) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return c.Dial(network, address)
}

// Dial is for amqp091-go's Config.Dial. It ignores the address.
func (c *Client) Dial(network, _ string) (net.Conn, error) {
	b := c.broker
	defer b.lock()()
	if c.refusing || b.closed {
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	conn := &connection{broker: b, client: c, frameSize: frameMax, channels: map[uint16]*channel{}}
	conn.socket = newSocket(conn)
	b.connections, c.sockets = append(b.connections, conn), append(c.sockets, conn.socket)
	return conn.socket, nil
}

func (c *Client) count(messages, bytes int) {
	c.unacked = Load{c.unacked.Messages + messages, c.unacked.Bytes + bytes}
	c.peak = Load{max(c.peak.Messages, c.unacked.Messages), max(c.peak.Bytes, c.unacked.Bytes)}
}
