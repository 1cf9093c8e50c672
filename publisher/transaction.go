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
	confirmed bool

	mu       sync.Mutex // guards the fields below
	messages []*message
	hooks    []func(error) // one for each message, or nil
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
	if err := tx.collect(fill); err != nil || len(tx.messages) == 0 {
		return err
	}
	ctx, cancel := p.withDefaultDeadline(ctx, p.life)
	defer cancel()
	results = p.sendTogether(ctx, tx.messages, tx.confirmed)
	return Join(results)
}

// sendTogether returns the result of each of msgs.
func (p *Publisher) sendTogether(ctx context.Context, msgs []*message, confirmed bool) []error {
	if !p.txChannels.enter() {
		return failAll(msgs, outcome{kind: ErrNotSent, cause: ErrClosed})
	}
	defer p.txChannels.leave()
	if err := p.tracker.awaitKeys(ctx, msgs); err != nil {
		return failAll(msgs, outcome{kind: ErrNotSent, cause: err})
	}
	transaction := &amqpTx{client: p.client, config: p.config, channels: p.txChannels, closing: p.intake.Done()}
	if !confirmed {
		return transaction.commit(ctx, msgs)
	}
	if why := transaction.trial(ctx, msgs); why.failed() {
		return failAll(msgs, why)
	}
	confirmations, err := p.submitAll(ctx, msgs)
	if err != nil {
		return failAll(msgs, outcome{kind: ErrNotSent, cause: err})
	}
	results := make([]error, len(msgs))
	for i, c := range confirmations {
		results[i] = p.await(ctx, c, nil)
	}
	return results
}

func failAll(msgs []*message, why outcome) []error {
	results := make([]error, len(msgs))
	for i, m := range msgs {
		results[i] = m.failure(why)
	}
	return results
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

// tellHooks gives each hook its result. Nil results mean a rollback.
func (tx *Tx) tellHooks(results []error) {
	for i, hook := range tx.hooks {
		switch {
		case hook == nil:
		case results == nil:
			hook(tx.messages[i].failure(outcome{kind: ErrNotSent, cause: errRolledBack}))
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
	m, err := tx.check(msg)
	if err != nil {
		failure := refusal(msg, ErrInvalid, err)
		if tx.refusal == nil {
			tx.refusal = failure
		}
		return failure
	}
	tx.messages, tx.hooks, tx.bytes = append(tx.messages, m), append(tx.hooks, hook), tx.bytes+m.Size()
	return nil
}

func (tx *Tx) check(msg *surehop.Message) (*message, error) {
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
	if len(tx.messages) >= p.config.MaxUnconfirmed || tx.bytes+publishing.Size() > p.config.MaxUnconfirmedBytes {
		return nil, fmt.Errorf("a transaction holds at most %d messages and %d bytes", p.config.MaxUnconfirmed, p.config.MaxUnconfirmedBytes)
	}
	return newMessage(msg, &publishing), nil
}
