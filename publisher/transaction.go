package publisher

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/surehop/surehop"
)

var (
	errTxEnded    = errors.New("its transaction has ended")
	errRolledBack = errors.New("its transaction was rolled back")
)

// Tx collects the messages of one transaction. It is safe for concurrent use.
type Tx struct {
	publisher *Publisher

	mu       sync.Mutex // guards the fields below
	entries  []*entry
	hooks    []func(error) // one for each entry, or nil
	bytes    int
	refusal  error // the first error from Publish
	finished bool
}

// Transact publishes the messages that fill adds to tx in one AMQP transaction,
// on a channel of its own. If fill fails or panics, or a message was refused,
// nothing is sent. The error then is fill's; otherwise it wraps an [*Error] for
// each message that failed.
//
// RabbitMQ promises less than a database does:
//
//   - An unroutable message does not stop the commit. It is reported as
//     ErrUnroutable, and the others have been delivered.
//   - A commit is not atomic if the broker fails during it, or if a classic
//     queue is full. After a lost connection the whole transaction is sent
//     again, under the same IDs.
//   - A commit to a full quorum queue succeeds and loses the message. So
//     [Tx.Publish] refuses a message that can reach a length-limited quorum
//     queue that this client declared. It cannot see limits set by a policy or
//     by another program.
//
// [Publisher.PublishBatch] has none of these gaps, and is faster.
func (p *Publisher) Transact(ctx context.Context, fill func(tx *Tx) error) error {
	tx := &Tx{publisher: p}
	var results []error
	defer func() { tx.tellHooks(results) }()
	if err := tx.collect(fill); err != nil || len(tx.entries) == 0 {
		return err
	}
	ctx, cancel := p.withDefaultDeadline(ctx, p.life)
	defer cancel()
	results = p.commit(ctx, tx.entries)
	return Join(results)
}

func (tx *Tx) collect(fill func(*Tx) error) (err error) {
	defer func() {
		tx.mu.Lock()
		defer tx.mu.Unlock()
		if tx.finished = true; err == nil {
			err = tx.refusal
		}
	}()
	return fill(tx)
}

// tellHooks takes nil results for a rollback.
func (tx *Tx) tellHooks(results []error) {
	for i, hook := range tx.hooks {
		switch {
		case hook == nil:
		case results == nil:
			hook(tx.entries[i].failure(ErrNotSent, errRolledBack))
		default:
			hook(results[i])
		}
	}
}

// Publish checks msg and adds a copy to the transaction. It does no I/O. After
// an error the transaction does not commit. A transaction holds at most
// Config.MaxUnconfirmed messages and Config.MaxUnconfirmedBytes.
func (tx *Tx) Publish(ctx context.Context, msg surehop.Message) error {
	hook := tx.publisher.identify(ctx, &msg)
	err := tx.add(&msg, hook)
	if err != nil && hook != nil {
		hook(err)
	}
	return err
}

func (tx *Tx) add(msg *surehop.Message, hook func(error)) error {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.finished {
		return refusal(msg, ErrNotSent, errTxEnded)
	}
	e, err := tx.check(msg)
	if err != nil {
		failure := refusal(msg, ErrInvalid, err)
		if tx.refusal == nil {
			tx.refusal = failure
		}
		return failure
	}
	tx.entries, tx.hooks, tx.bytes = append(tx.entries, e), append(tx.hooks, hook), tx.bytes+e.size()
	return nil
}

func (tx *Tx) check(msg *surehop.Message) (*entry, error) {
	p := tx.publisher
	publishing, err := p.prepare(msg)
	if err != nil {
		return nil, err
	}
	if topology := p.client.DeclaredTopology(); topology != nil {
		if queue, bounded := topology.BoundedQueue(msg.Exchange, msg.RoutingKey, publishing.Headers); bounded {
			return nil, fmt.Errorf("it can reach the length-limited quorum queue %q, which loses transactional messages when full; use PublishBatch", queue)
		}
	}
	if len(tx.entries) >= p.config.MaxUnconfirmed || tx.bytes+publishing.Size() > p.config.MaxUnconfirmedBytes {
		return nil, fmt.Errorf("a transaction holds at most %d messages and %d bytes", p.config.MaxUnconfirmed, p.config.MaxUnconfirmedBytes)
	}
	return newEntry(msg, &publishing), nil
}
