// Package surehop is an SDK for RabbitMQ that does not lose messages.
//
// A service dials one [Client], declares its exchanges and queues with package
// topology, sends with package publisher and receives with package consumer.
// Packages outbox and store carry the same guarantees through a database.
//
// With zero-value configs:
//
//  1. Publish returns nil only if the broker routed the message and confirmed
//     it. Any other result says whether the message can have arrived.
//  2. A delivery is acked only after its handler succeeded, or after a copy is
//     confirmed in a retry or dead queue.
//  3. A repeated message does not run the handler again, as far as the chosen
//     store remembers, and a different one is never taken for it.
//  4. Every call honours its context, whatever the broker or the network does.
package surehop

import (
	"context"
	"fmt"

	"github.com/surehop/surehop/internal/broker"
)

// ErrClosed is the cause of failures after [Client.Close].
var ErrClosed = broker.ErrClosed

// Client keeps two connections to RabbitMQ, one for publishing and one for
// consuming. After any loss it reconnects for ever, declares the topology again,
// and then lets publishers and consumers resume. It is safe for concurrent use,
// and a service needs only one.
type Client struct {
	handle

	hooks Hooks
}

type handle = broker.Handle

// Dial connects, trying the URLs in turn with back-off until ctx ends. It fails
// at once if the broker refuses the login or the vhost, or either side refuses a
// certificate. ctx has no effect on the client that Dial returns.
func Dial(ctx context.Context, config Config) (*Client, error) {
	settings, err := config.settings()
	if err != nil {
		return nil, fmt.Errorf("surehop: %w", err)
	}
	connected, err := broker.Dial(ctx, settings)
	if err != nil {
		return nil, fmt.Errorf("surehop: %w", err)
	}
	return &Client{handle: connected, hooks: config.Hooks}, nil
}

// Close closes the publishers that are still open, which waits for their
// confirms, and then the connections. When ctx ends it drops them instead. Let
// each consumer's Run return first, or its unacked messages are delivered again.
// Close may be called more than once.
func (c *Client) Close(ctx context.Context) error {
	return broker.Of(c).Close(ctx)
}

// Hooks returns the hooks that the client was dialled with.
func (c *Client) Hooks() Hooks { return c.hooks }
