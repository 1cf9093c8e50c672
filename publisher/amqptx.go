package publisher

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/retry"
)

var errCommitUnanswered = errors.New("the broker never answered a commit")

// amqpTx is one AMQP transaction on its way to the broker.
type amqpTx struct {
	client   *broker.Client
	config   Config
	channels *txChannels
	// closing is closed once the publisher takes no new messages.
	closing <-chan struct{}

	publishes []*amqpPublish
	// rollBack makes it a trial. The broker checks a publish when it gets it, and
	// delivers it only at a commit.
	rollBack bool
	// inDoubt is set while a commit may have taken effect without saying so.
	inDoubt atomic.Bool
}

// commit sends msgs in a transaction, and returns the result of each.
func (t *amqpTx) commit(ctx context.Context, msgs []*message) []error {
	for _, m := range msgs {
		t.publishes = append(t.publishes, &amqpPublish{content: &m.content})
	}
	whole := t.run(ctx, msgs)
	if errors.Is(whole.kind, ErrNotSent) && t.inDoubt.Load() {
		whole.kind = ErrUnconfirmed
	}
	results := make([]error, len(msgs))
	for i, p := range t.publishes {
		why := whole
		if !whole.failed() {
			why = p.routing.outcome(p.returned)
		}
		if why.failed() {
			why.mayHaveArrived = why.mayHaveArrived || t.inDoubt.Load()
			results[i] = p.failure(why)
		}
	}
	return results
}

// trial finds out whether the broker would refuse one of msgs, and delivers none. If
// it would refuse all or none, it is not asked.
func (t *amqpTx) trial(ctx context.Context, msgs []*message) outcome {
	if t.rollBack, t.publishes = true, samplesOf(msgs); len(t.publishes) == 1 {
		t.publishes = nil
	}
	return t.run(ctx, msgs)
}

// samplesOf returns a publish for each group of msgs that the broker would refuse or
// accept together.
func samplesOf(msgs []*message) (samples []*amqpPublish) {
	add := func(m *message, body []byte) {
		sample := &content{exchange: m.exchange, routingKey: m.routingKey, UserId: m.UserId, Body: body}
		// A recent-history exchange would keep it in spite of the rollback.
		sample.Headers = amqp.Table{"x-recent-history-no-store": true}
		samples = append(samples, &amqpPublish{content: sample})
	}
	seen, largest := map[signature]bool{}, msgs[0]
	for _, m := range msgs {
		s := signature{exchange: m.exchange, userID: m.UserId}
		if m.exchange != "" { // it may have topic permissions
			s.routingKey = m.routingKey
		}
		if !seen[s] {
			seen[s] = true
			add(m, nil)
		}
		if len(m.Body) > len(largest.Body) {
			largest = m
		}
	}
	if len(msgs) > 1 && len(largest.Body) > usualSize {
		add(largest, largest.Body)
	}
	return samples
}

// run tries until the broker answers or ctx ends.
func (t *amqpTx) run(ctx context.Context, msgs []*message) outcome {
	delays := retry.Backoff(10*time.Millisecond, time.Second)
	for {
		earlierDoubt := t.inDoubt.Load()
		conn, err := t.connection(ctx)
		if err == nil {
			if why := checkFrames(msgs, conn, earlierDoubt); why.failed() {
				return why
			}
			err = t.try(ctx, conn)
		}
		switch reply, refused := broker.Reply(err); {
		case err == nil:
			t.inDoubt.Store(earlierDoubt)
			return outcome{}
		case refused && reply.Recover:
			t.inDoubt.Store(earlierDoubt || strings.Contains(reply.Reason, "partial tx completion"))
			return outcome{kind: ErrRejected, cause: reply}
		case errors.Is(err, ErrClosed) || errors.Is(err, broker.ErrClosed):
			return outcome{kind: ErrNotSent, cause: err}
		case ctx.Err() != nil || retry.Sleep(ctx, delays.NextBackOff()) != nil:
			return outcome{kind: ErrNotSent, cause: withConnectionState(t.client, contextCause(ctx))}
		}
	}
}

func checkFrames(msgs []*message, conn *broker.Conn, resend bool) outcome {
	for _, m := range msgs {
		if err := m.checkFrame(conn.FrameSize()); err != nil {
			return tooLargeForFrame(err, resend)
		}
	}
	return outcome{}
}

func (t *amqpTx) connection(ctx context.Context) (*broker.Conn, error) {
	if isDone(t.closing) && !t.inDoubt.Load() {
		return nil, ErrClosed
	}
	return t.client.Publish.Conn(ctx)
}

// try sends the transaction once. Its turn lasts until its writes end, even if ctx
// ends first, so that only a few commits can be stuck behind an alarm.
func (t *amqpTx) try(ctx context.Context, conn *broker.Conn) error {
	if len(t.publishes) == 0 {
		return nil
	}
	ch, err := t.channels.borrow(ctx, conn, t.config)
	if err != nil {
		return err
	}
	ended := make(chan struct{})
	started := t.client.Go(func() {
		defer close(ended)
		err = t.send(ctx, ch)
		t.channels.giveBack(ch, err == nil)
	})
	if !started {
		t.channels.giveBack(ch, false)
		return broker.ErrClosed
	}
	select {
	case <-ended:
		return err
	case <-ctx.Done():
		t.client.Go(func() { t.abortIfUnanswered(ch.conn, ended) })
		return ctx.Err()
	}
}

// abortIfUnanswered drops the connection if an abandoned commit stays unanswered, with
// no alarm to explain it. Nothing else frees its channel and its turn.
func (t *amqpTx) abortIfUnanswered(conn *broker.Conn, ended <-chan struct{}) {
	for {
		select {
		case <-ended:
			return
		case <-time.After(t.config.Timeout):
		}
		if _, lifted := conn.Blocked(); lifted == nil {
			conn.Abort(errCommitUnanswered)
		}
	}
}

func (t *amqpTx) send(ctx context.Context, ch *channel) error {
	if t.config.mandatory() && !t.rollBack {
		lookup := lookup{client: t.client, conn: ch.conn}
		lookup.setRouting(ctx, t.publishes)
		lookup.close()
	}
	if _, err := ch.write(t.publishes); err != nil {
		return ch.cause()
	}
	if t.rollBack {
		if ch.amqp.TxRollback() != nil {
			return ch.cause()
		}
		return nil
	}
	// inDoubt is set before ctx is checked. So if a caller has left and did not see
	// it set, no commit follows.
	t.inDoubt.Store(true)
	if err := ctx.Err(); err != nil {
		return err
	}
	if ch.amqp.TxCommit() != nil {
		return ch.cause()
	}
	t.matchReturns(ch)
	return nil
}

// matchReturns takes publishes with equal labels in order, since their errors read the same.
func (t *amqpTx) matchReturns(ch *channel) {
	returns := map[label]int{}
	takeReturns(ch.returns, func(returned label) { returns[returned]++ })
	for _, p := range t.publishes {
		if p.returned = returns[p.label()] > 0; p.returned {
			returns[p.label()]--
		}
	}
}
