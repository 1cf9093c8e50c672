// Package consumer runs handlers on the messages of a queue, and drops none.
//
// A delivery is acked after its handler returned nil. After an error or a panic
// it goes through the queue's retry delays and then to its dead queue, and is
// acked only once the broker has confirmed the copy. A message whose ID was
// handled before does not run the handler again.
package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer/internal/source"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/handling"
	"github.com/surehop/surehop/topology"
)

// Handler handles one delivery. Nil acks it, and any other error retries it,
// unless [Permanent], [RetryAfter], [Requeue] or [Discard] made the error. ctx
// outlives the start of a shutdown, and ends when the delivery can no longer be
// acked. A handler may change and keep d.
type Handler func(ctx context.Context, d *surehop.Delivery) error

// BatchHandler handles deliveries together. It returns [Failures] to fail some
// of them; any other error fails them all. After a panic, [Permanent] or [Discard]
// it runs again on halves of the batch, until the message at fault is alone.
type BatchHandler func(ctx context.Context, batch []*surehop.Delivery) error

// Consumer is a queue, a handler and the memory of what was handled. Its methods
// are safe for concurrent use.
type Consumer struct {
	handle

	client    *surehop.Client
	executor  *handling.Executor
	settings  source.Settings
	batchWait time.Duration

	running atomic.Bool
	status  source.Status
	counts  source.Counts
}

type handle = handling.Handle

// New returns a consumer that calls handler for each message. It does no I/O.
func New(client *surehop.Client, queue topology.Queue, handler Handler, config Config) (*Consumer, error) {
	return newLeasing(client, queue, shape{missing: handler == nil}, config,
		func(ctx context.Context, one []*surehop.Delivery) error { return handler(ctx, one[0]) })
}

// NewBatch returns a consumer that calls handler with up to Config.BatchSize
// messages at a time. A batch holds at most one message of each order key.
func NewBatch(client *surehop.Client, queue topology.Queue, handler BatchHandler, config Config) (*Consumer, error) {
	return newLeasing(client, queue, shape{batch: true, missing: handler == nil}, config, handling.Call(handler))
}

// NewTx returns a consumer whose handler runs in the transaction that marks the
// message as handled, so that its writes happen exactly once. The ack follows
// the commit. The handler must not end tx, and may be run again after a
// rollback that was not its fault.
func NewTx[Tx any](client *surehop.Client, queue topology.Queue, store idempotency.TxStore[Tx],
	handler func(ctx context.Context, tx Tx, d *surehop.Delivery) error, config Config,
) (*Consumer, error) {
	return newInbox(client, queue, store, shape{tx: true, missing: handler == nil}, config,
		func(ctx context.Context, tx Tx, one []*surehop.Delivery) error { return handler(ctx, tx, one[0]) })
}

// NewTxBatch is NewTx for a handler that takes up to Config.BatchSize messages.
// When it fails, the transaction is rolled back and it is run again without the
// messages that [Failures] named, or else on halves of the batch. The first one
// named is charged an attempt; the others are charged if they also fail alone.
func NewTxBatch[Tx any](client *surehop.Client, queue topology.Queue, store idempotency.TxStore[Tx],
	handler func(ctx context.Context, tx Tx, batch []*surehop.Delivery) error, config Config,
) (*Consumer, error) {
	return newInbox(client, queue, store, shape{tx: true, batch: true, missing: handler == nil}, config, handler)
}

func newLeasing(client *surehop.Client, queue topology.Queue, s shape, config Config, call handling.Call) (*Consumer, error) {
	return newConsumer(client, queue, s, config, func(rules handling.Rules, config Config) *handling.Executor {
		store := config.Store
		if store == nil {
			store = defaultStore(client, rules.Scope, queue.Temporary)
		}
		return handling.WithLeases(rules, store, config.Lease, call)
	})
}

func newInbox[Tx any](client *surehop.Client, queue topology.Queue, store idempotency.TxStore[Tx], s shape, config Config,
	call func(context.Context, Tx, []*surehop.Delivery) error,
) (*Consumer, error) {
	if store == nil {
		return nil, errors.New("consumer: the store is nil")
	}
	return newConsumer(client, queue, s, config, func(rules handling.Rules, _ Config) *handling.Executor {
		return handling.WithInbox(rules, store, call)
	})
}

func newConsumer(client *surehop.Client, queue topology.Queue, s shape, config Config,
	newExecutor func(handling.Rules, Config) *handling.Executor,
) (*Consumer, error) {
	if client == nil {
		return nil, errors.New("consumer: the client is nil")
	}
	if err := errors.Join(queue.Validate(), config.validate(queue, s)); err != nil {
		return nil, fmt.Errorf("consumer: %w", err)
	}
	rules := config.rules(queue, s)
	rules.Hooks = client.Hooks()
	if inner := broker.Of(client); inner != nil {
		rules.VHost = inner.VHost()
	}
	onStream := config.validateForStream(s)
	config = config.withDefaults()
	executor := newExecutor(rules, config)
	return &Consumer{
		handle: handling.HandleOf(executor), client: client, executor: executor,
		settings: config.settings(queue, onStream), batchWait: config.BatchWait,
	}, nil
}

// Subscribed returns a channel that is closed while the consumer has a
// subscription. After losing that, the consumer hands out a new channel.
func (c *Consumer) Subscribed() <-chan struct{} { return c.status.Subscribed() }
