package publisher

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/broker"
)

// tracker shares the ledger between callers, the sender and the settler, and hands
// out the results. It does no I/O, and calls hooks only after it has unlocked.
type tracker struct {
	window  window
	unread  *unreadFailures
	log     *zap.Logger
	onEvent func(surehop.Event) // may be nil
	// explain adds the state of the connection to the cause of a failure.
	explain func(cause error) error

	// wakeSender is signalled when an idle sender has work, and wakeSettler when
	// needsTicks becomes true.
	wakeSender, wakeSettler chan struct{}
	needsTicks              atomic.Bool

	// mu guards the fields below, the admitted messages and their Confirmations.
	// It is released through unlock.
	mu          sync.Mutex
	ledger      ledger
	stats       Stats
	closed      bool
	senderIdle  bool
	spare       []*amqpPublish // for reuse
	freed       int64          // room to give back to the window
	afterUnlock []func()
}

func newTracker(config Config, log *zap.Logger, onEvent func(surehop.Event), explain func(error) error) *tracker {
	t := &tracker{
		window:      newWindow(config),
		unread:      new(unreadFailures),
		log:         log,
		onEvent:     onEvent,
		explain:     explain,
		wakeSender:  make(chan struct{}, 1),
		wakeSettler: make(chan struct{}, 1),
	}
	t.ledger = newLedger(config, t.resolve, t.release)
	return t
}

// unlock releases t.mu, and then does what the changes under it call for.
func (t *tracker) unlock() {
	freed, calls := t.freed, t.afterUnlock
	t.freed, t.afterUnlock = 0, nil
	wake := t.senderIdle && t.ledger.peek() != nil
	if wake {
		t.senderIdle = false
	}
	t.mu.Unlock()
	if wake {
		broker.Signal(t.wakeSender)
	}
	if freed > 0 {
		t.window.Release(freed)
	}
	for _, call := range calls {
		call()
	}
}

// Callers use the methods from here to drain.

// admit takes over messages that have their room and their Confirmations. It takes
// none if the tracker is closed, or if predecessor, which may be nil, has failed.
func (t *tracker) admit(now time.Time, predecessor *Confirmation, msgs ...*message) error {
	t.mu.Lock()
	defer t.unlock()
	switch {
	case t.closed:
		return ErrClosed
	case predecessor != nil && predecessor.err != nil:
		return ErrPredecessorFailed
	}
	for _, m := range msgs {
		t.ledger.admit(m, now)
	}
	if !t.needsTicks.Load() {
		t.needsTicks.Store(true)
		broker.Signal(t.wakeSettler)
	}
	return nil
}

// abandon fails the message of c, unless it has its result.
func (t *tracker) abandon(c *Confirmation, cause error) {
	cause = t.explain(cause)
	t.mu.Lock()
	defer t.unlock()
	if c.message != nil {
		t.ledger.abandon(c.message, cause)
	}
}

// watch returns a channel that closes when c has its result.
func (t *tracker) watch(c *Confirmation) <-chan struct{} {
	t.mu.Lock()
	defer t.unlock()
	c.watchers++
	return c.doneChannel()
}

// stopWatching ends a watch, and returns the error for a caller who cannot wait any
// longer. It returns nil if the result has come after all.
func (t *tracker) stopWatching(c *Confirmation, cause error) error {
	cause = t.explain(cause)
	t.mu.Lock()
	defer t.unlock()
	if c.message == nil {
		return nil
	}
	c.watchers--
	return c.message.failure(outcome{kind: ErrUnconfirmed, cause: cause, mayHaveArrived: true})
}

// addCallback has f called with the result of c. It is false if that has come already.
func (t *tracker) addCallback(c *Confirmation, f func(error)) bool {
	t.mu.Lock()
	defer t.unlock()
	if c.message == nil {
		return false
	}
	c.watchers++
	if first := c.callback; first != nil {
		c.callback = func(err error) { first(err); f(err) }
	} else {
		c.callback = f
	}
	return true
}

// awaitKeys waits for the admitted messages that share an order key with one of msgs.
// It returns ErrPredecessorFailed if one of them fails.
func (t *tracker) awaitKeys(ctx context.Context, msgs []*message) error {
	earlier := map[*Confirmation]<-chan struct{}{}
	t.mu.Lock()
	for _, m := range msgs {
		if last := t.ledger.lastOfKey[m.orderKey]; last != nil {
			earlier[last.result] = last.result.doneChannel()
		}
	}
	t.unlock()
	for c, done := range earlier {
		select {
		case <-done:
		case <-ctx.Done():
			return contextCause(ctx)
		}
		if c.err != nil {
			return ErrPredecessorFailed
		}
	}
	return nil
}

func (t *tracker) snapshot() (Stats, Unconfirmed) {
	t.mu.Lock()
	defer t.unlock()
	return t.stats, t.ledger.unconfirmed(time.Now())
}

// close makes admit refuse messages.
func (t *tracker) close() {
	t.mu.Lock()
	defer t.unlock()
	t.closed = true
}

// abandonAll closes the tracker, and fails every message that has no result.
func (t *tracker) abandonAll(cause error) {
	t.mu.Lock()
	defer t.unlock()
	t.closed = true
	t.ledger.abandonAll(cause)
}

// drain waits until each message that was admitted before the call has its result.
func (t *tracker) drain(ctx context.Context) error {
	t.mu.Lock()
	defer t.unlock()
	for last := t.ledger.lastSeq; ; {
		m := t.ledger.newestUpTo(last)
		if m == nil {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("%d messages are %w: %w", t.ledger.count, ErrUnconfirmed, t.explain(err))
		}
		done := m.result.doneChannel()
		t.unlock()
		select {
		case <-done:
		case <-ctx.Done():
		}
		t.mu.Lock()
	}
}

// The sender and the settler use the methods from here to tick.

// hasWork reports whether a message is ready. If not, the next one signals wakeSender.
func (t *tracker) hasWork() bool {
	t.mu.Lock()
	defer t.unlock()
	t.senderIdle = t.ledger.peek() == nil
	return !t.senderIdle
}

// take appends the next publishes to batch, in order, until accept declines one. accept
// runs under the lock. Each publish comes back through settle, refuse, lost or unsent.
func (t *tracker) take(batch []*amqpPublish, accept func(*amqpPublish) bool) []*amqpPublish {
	t.mu.Lock()
	defer t.unlock()
	t.gather()
	for next := t.ledger.peek(); next != nil; next = t.ledger.peek() {
		if len(t.spare) == 0 {
			t.spare = append(t.spare, new(amqpPublish))
		}
		last := len(t.spare) - 1
		p := t.spare[last]
		if p.fill(next); !accept(p) {
			p.empty()
			break
		}
		t.spare, batch = t.spare[:last], append(batch, p)
		for _, m := range p.messages {
			if t.ledger.launch(m); m.sends > 1 {
				t.stats.Resent++
				t.report(surehop.EventResent, m)
			}
		}
	}
	return batch
}

// settle applies the broker's answers.
func (t *tracker) settle(answered []*amqpPublish) {
	if len(answered) == 0 {
		return
	}
	t.mu.Lock()
	defer t.unlock()
	for _, p := range answered {
		why := p.routing.outcome(p.returned)
		for _, m := range p.messages {
			m.closures = p.closures
			switch {
			case why.failed():
				if errors.Is(why.kind, ErrUnroutable) {
					t.stats.Returned++
					t.report(surehop.EventReturned, m)
				}
				t.ledger.refused(m, why)
			case p.acked:
				t.ledger.confirmed(m)
			default:
				t.ledger.nacked(m, time.Now())
			}
		}
		t.recycle(p)
	}
}

// refuse fails the messages of a publish that can never succeed.
func (t *tracker) refuse(p *amqpPublish, why outcome) {
	t.takeBack([]*amqpPublish{p}, func(m *message) { t.ledger.refused(m, why) })
}

// lost takes back publishes whose channel ended without an answer.
func (t *tracker) lost(publishes []*amqpPublish, cause error) {
	t.takeBack(publishes, func(m *message) { t.ledger.lost(m, cause) })
}

// unsent takes back publishes that were never written.
func (t *tracker) unsent(publishes []*amqpPublish) { t.takeBack(publishes, t.ledger.unsent) }

func (t *tracker) takeBack(publishes []*amqpPublish, apply func(*message)) {
	t.mu.Lock()
	defer t.unlock()
	for _, p := range publishes {
		for _, m := range p.messages {
			m.closures = p.closures
			apply(m)
		}
		t.recycle(p)
	}
}

// tick applies time-outs and ends back-offs. It reports whether half the window is
// held by old publishes that are still unanswered, although their callers have left.
func (t *tracker) tick(now time.Time) (clogged bool) {
	t.mu.Lock()
	defer t.unlock()
	t.ledger.tick(now, sync.OnceValue(func() error { return t.explain(errTimedOut) }))
	t.needsTicks.Store(!t.ledger.empty())
	return 2*t.ledger.overdueRoom(now) >= t.window.size
}

// The methods below need t.mu.

// gather lets callers that are ready to run add to the batch. One confirm wakes many
// of them, and the first would otherwise cost a write of its own. A lone caller is
// not delayed. It releases t.mu while it yields.
func (t *tracker) gather() {
	const enough = 128
	l := &t.ledger
	for seen := 0; l.count > 1 && seen < l.ready && l.ready < enough; {
		seen = l.ready
		t.unlock()
		runtime.Gosched()
		t.mu.Lock()
	}
}

// resolve hands out the result of m. A nil failure is success.
func (t *tracker) resolve(m *message, failure *Error) {
	c := m.result
	var err error
	if failure == nil {
		t.stats.Confirmed++
	} else {
		err = failure
		t.stats.Failed++
		if m.async {
			t.unread.add(c, failure, m.sender)
		}
		if c.watchers == 0 {
			t.afterUnlock = append(t.afterUnlock, func() { t.log.Error("an asynchronous publish failed", zap.Error(failure)) })
		}
	}
	if callback := c.callback; callback != nil {
		t.afterUnlock = append(t.afterUnlock, func() { callback(err) })
	}
	c.resolve(err)
}

func (t *tracker) release(m *message) {
	t.freed += m.room
	m.recycle()
}

func (t *tracker) recycle(p *amqpPublish) {
	p.empty()
	t.spare = append(t.spare, p)
}

func (t *tracker) report(kind surehop.EventKind, m *message) {
	if t.onEvent != nil {
		event := surehop.Event{Kind: kind, Subject: m.exchange, MessageID: m.MessageId}
		t.afterUnlock = append(t.afterUnlock, func() { t.onEvent(event) })
	}
}
