package publisher

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/broker"
)

var (
	errTxEnded    = errors.New("its transaction has ended")
	errRolledBack = errors.New("its transaction was rolled back")
)

// Tx collects the messages of one transaction. It is safe for concurrent use.
type Tx struct {
	publisher *Publisher
	confirmed bool

	mu       sync.Mutex // guards the fields below
	entries  []*entry
	hooks    []func(error) // one for each entry, or nil
	bytes    int
	refusal  error // the first error from Publish
	finished bool
}

// Transact publishes the messages that fill adds to tx, and returns nil once the
// broker has routed and confirmed them all.
//
// Nothing is sent if fill fails or panics, if a message is invalid, or if the broker
// refuses one for its exchange, the user's permissions or its size. After that the
// messages are resent, and fail, one by one as in [Publisher.PublishBatch]: if one is
// unroutable or its queue stays full, the others have been delivered.
//
// The error is fill's, or the [Join] of the messages' results.
func (p *Publisher) Transact(ctx context.Context, fill func(tx *Tx) error) error {
	return p.transact(ctx, &Tx{publisher: p, confirmed: true}, fill)
}

// TransactUnconfirmed is a weaker mode of [Publisher.Transact]. It sends the
// messages in one AMQP transaction, which has no confirms:
//
//   - A commit to a full quorum queue succeeds and loses the message. So
//     [Tx.Publish] refuses a message that can reach a length-limited quorum
//     queue that this client declared. It cannot see limits set by a policy or
//     by another program.
//   - An unroutable message does not stop the commit. It is reported as
//     ErrUnroutable, and the others have been delivered.
//   - A commit is not atomic if the broker fails during it, or if a classic
//     queue is full. After a lost connection the whole transaction is sent
//     again, under the same IDs.
func (p *Publisher) TransactUnconfirmed(ctx context.Context, fill func(tx *Tx) error) error {
	return p.transact(ctx, &Tx{publisher: p}, fill)
}

func (p *Publisher) transact(ctx context.Context, tx *Tx, fill func(tx *Tx) error) error {
	var results []error
	defer func() { tx.tellHooks(results) }()
	if err := tx.collect(fill); err != nil || len(tx.entries) == 0 {
		return err
	}
	ctx, cancel := p.withDefaultDeadline(ctx, p.life)
	defer cancel()
	if tx.confirmed {
		results = p.publishTogether(ctx, tx.entries)
	} else {
		results = p.commit(ctx, &attempt{p: p, entries: tx.entries})
	}
	return Join(results)
}

// publishTogether admits all the entries or none, and returns the result of each.
func (p *Publisher) publishTogether(ctx context.Context, entries []*entry) []error {
	results := p.commit(ctx, &attempt{p: p, entries: entries, dryRun: true})
	if results[0] != nil {
		return results
	}
	confirmations, err := p.admitAll(ctx, entries)
	for i := range results {
		if err != nil {
			results[i] = entries[i].failure(ErrNotSent, err)
		} else {
			results[i] = p.await(ctx, confirmations[i], nil)
		}
	}
	return results
}

func (p *Publisher) admitAll(ctx context.Context, entries []*entry) ([]*Confirmation, error) {
	// Each takes a slot, and they share the rest of the window in order.
	spare, total := p.config.window()-int64(len(entries))*p.config.slot(), int64(0)
	for _, e := range entries {
		extra := min(p.config.roomFor(e.size())-p.config.slot(), spare)
		e.room, spare = p.config.slot()+extra, spare-extra
		total += e.room
	}
	if err := p.reserve(ctx, total); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.unlock()
	if p.intake.Err() != nil {
		p.freed += total
		return nil, ErrClosed
	}
	confirmations, now := make([]*Confirmation, len(entries)), time.Now()
	for i, e := range entries {
		e.result = &Confirmation{publisher: p, id: e.publishing.MessageId, entry: e, watchers: 1}
		confirmations[i] = e.result
		p.ledger.admit(e, now)
	}
	p.ticking = true
	broker.Signal(p.wakeSettler)
	return confirmations, nil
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
	if topology := p.client.DeclaredTopology(); topology != nil && !tx.confirmed {
		if queue, bounded := topology.BoundedQueue(msg.Exchange, msg.RoutingKey, publishing.Headers); bounded {
			return nil, fmt.Errorf("it can reach the length-limited quorum queue %q, which loses transactional messages when full; use Transact", queue)
		}
	}
	if len(tx.entries) >= p.config.MaxUnconfirmed || tx.bytes+publishing.Size() > p.config.MaxUnconfirmedBytes {
		return nil, fmt.Errorf("a transaction holds at most %d messages and %d bytes", p.config.MaxUnconfirmed, p.config.MaxUnconfirmedBytes)
	}
	return newEntry(msg, &publishing), nil
}
