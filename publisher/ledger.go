package publisher

import (
	"container/heap"
	"fmt"
	"time"

	"github.com/surehop/surehop/internal/retry"
)

// ledger is the ordered set of messages that have no result yet, and every rule
// for moving one towards its result. It does no I/O and no locking.
//
// Of each order key only the oldest message is ever ready, in flight or backing
// off: the broker can nack one message and accept the next.
type ledger struct {
	config Config
	// resolve gets each admitted message's one result.
	resolve func(m *message, err *Error)
	// release gets a message when neither the ledger nor a channel needs it.
	release func(m *message)

	oldest, newest      *message
	lastOfKey           map[string]*message
	lastSeq             uint64
	count, ready, bytes int
	// Most messages are sent as they come, so cursor walks the list to find them. It
	// is nil at the end. Those that become ready once it has passed wait in late.
	cursor *message
	late   oldestFirst
	// abandoned has the messages that are still in flight, although their result is out.
	abandoned map[*message]struct{}
	// nextTick is a time before which tick has nothing to do.
	nextTick time.Time
}

func newLedger(config Config, resolve func(*message, *Error), release func(*message)) ledger {
	return ledger{
		config: config, resolve: resolve, release: release,
		lastOfKey: map[string]*message{}, abandoned: map[*message]struct{}{},
	}
}

// empty reports whether no message waits for a result or is in flight.
func (l *ledger) empty() bool { return l.count+len(l.abandoned) == 0 }

func (l *ledger) unconfirmed(now time.Time) Unconfirmed {
	u := Unconfirmed{Count: l.count, Bytes: l.bytes}
	if l.oldest != nil {
		u.OldestAge = now.Sub(l.oldest.admitted)
	}
	return u
}

// newestUpTo returns the newest message whose seq is not above the given one, or nil.
func (l *ledger) newestUpTo(seq uint64) *message {
	if l.oldest == nil || l.oldest.seq > seq {
		return nil
	}
	m := l.newest
	for m.seq > seq {
		m = m.older
	}
	return m
}

// overdueRoom is the part of the window that is held by abandoned messages older than
// Config.Timeout.
func (l *ledger) overdueRoom(now time.Time) (room int64) {
	for m := range l.abandoned {
		if now.Sub(m.admitted) > l.config.Timeout {
			room += m.room
		}
	}
	return room
}

// admit takes in a new message.
func (l *ledger) admit(m *message, now time.Time) {
	l.lastSeq++
	m.seq, m.admitted = l.lastSeq, now
	l.link(m)
	l.scheduleTick(m)
	if m.orderKey != "" {
		m.ahead = l.lastOfKey[m.orderKey]
		l.lastOfKey[m.orderKey] = m
	}
	if m.ahead == nil {
		l.makeReady(m)
		return
	}
	m.state, m.ahead.behind = behindKey, m
}

// peek returns the message to send next, or nil.
func (l *ledger) peek() *message {
	if len(l.late) > 0 {
		return l.late[0]
	}
	for l.cursor != nil && l.cursor.state != ready {
		l.cursor = l.cursor.newer
	}
	return l.cursor
}

// launch puts the message that peek returned in flight. Exactly one of confirmed,
// nacked, refused, lost and unsent must follow.
func (l *ledger) launch(m *message) {
	l.leaveReady(m)
	m.state = inFlight
	m.sends++
}

// endFlight ends a flight, and reports whether anyone still wants its outcome.
func (l *ledger) endFlight(m *message) bool {
	m.state = outside
	if m.result == nil {
		delete(l.abandoned, m)
		l.release(m)
		return false
	}
	return true
}

func (l *ledger) confirmed(m *message) {
	if !l.endFlight(m) {
		return
	}
	if next := m.behind; next != nil {
		next.ahead = nil
		l.makeReady(next)
	} else if m.orderKey != "" {
		delete(l.lastOfKey, m.orderKey)
	}
	l.finish(m, nil)
}

func (l *ledger) nacked(m *message, now time.Time) {
	if !l.endFlight(m) {
		return
	}
	if m.nacks++; m.nacks >= l.config.MaxNacks || m.failOnNack {
		l.fail(m, m.failure(outcome{kind: ErrRejected, cause: errNacked}))
		return
	}
	if m.nackDelays == nil {
		m.nackDelays = retry.Backoff(50*time.Millisecond, 2*time.Second)
	}
	m.state, m.retryAt = backingOff, now.Add(m.nackDelays.NextBackOff())
	l.scheduleTick(m)
}

// refused fails a message because of the answer to its publish. It is not sent again.
func (l *ledger) refused(m *message, why outcome) {
	if l.endFlight(m) {
		l.fail(m, m.failure(why))
	}
}

// lost queues a message again whose channel ended without an answer.
func (l *ledger) lost(m *message, cause error) {
	if !l.endFlight(m) {
		return
	}
	m.unanswered = true
	if l.config.AtMostOnce {
		l.fail(m, m.failure(outcome{kind: ErrUnconfirmed, cause: cause}))
		return
	}
	l.makeReady(m)
}

// unsent queues a message again that never reached its channel.
func (l *ledger) unsent(m *message) {
	if l.endFlight(m) {
		m.sends--
		l.makeReady(m)
	}
}

// abandon stops trying for a message in any state, and says how far it got.
func (l *ledger) abandon(m *message, cause error) {
	kind := ErrNotSent
	switch {
	case m.state == inFlight || m.unanswered:
		kind = ErrUnconfirmed
	case m.nacks > 0:
		kind, cause = ErrRejected, fmt.Errorf("%w: %w", errNacked, cause)
	}
	l.fail(m, m.failure(outcome{kind: kind, cause: cause}))
}

// abandonAll works from the newest, so that each message fails with cause itself.
func (l *ledger) abandonAll(cause error) {
	for l.newest != nil {
		l.abandon(l.newest, cause)
	}
}

// tick ends back-offs and abandons what has run out of time.
func (l *ledger) tick(now time.Time, timedOut func() error) {
	if now.Before(l.nextTick) {
		return
	}
	l.nextTick = now.Add(l.config.Timeout)
	cutoff := now.Add(-l.config.Timeout)
	for m := l.newest; m != nil; {
		older := m.older // abandon removes m and newer messages only
		switch {
		case m.expires && !m.admitted.After(cutoff):
			l.abandon(m, timedOut())
		case m.state == backingOff && !now.Before(m.retryAt):
			l.makeReady(m)
			fallthrough
		default:
			l.scheduleTick(m)
		}
		m = older
	}
}

// scheduleTick makes tick look at the messages by the time that m needs it.
func (l *ledger) scheduleTick(m *message) {
	if expiry := m.admitted.Add(l.config.Timeout); m.expires && expiry.Before(l.nextTick) {
		l.nextTick = expiry
	}
	if m.state == backingOff && m.retryAt.Before(l.nextTick) {
		l.nextTick = m.retryAt
	}
}

// fail resolves m with err, and those waiting behind it as not sent.
func (l *ledger) fail(m *message, err *Error) {
	if m.ahead != nil {
		m.ahead.behind = nil
		l.lastOfKey[m.orderKey] = m.ahead
	} else if m.orderKey != "" {
		delete(l.lastOfKey, m.orderKey)
	}
	if m.state == ready {
		l.leaveReady(m)
	}
	next := m.behind
	l.finish(m, err)
	for next != nil {
		m, next = next, next.behind
		l.finish(m, m.failure(outcome{kind: ErrNotSent, cause: fmt.Errorf("%w: %w", ErrPredecessorFailed, err.Cause)}))
	}
}

func (l *ledger) finish(m *message, err *Error) {
	l.unlink(m)
	l.resolve(m, err)
	m.result = nil
	if m.state == inFlight {
		l.abandoned[m] = struct{}{}
	} else {
		l.release(m)
	}
}

func (l *ledger) makeReady(m *message) {
	m.state = ready
	if l.ready++; l.passed(m) {
		heap.Push(&l.late, m)
	}
}

func (l *ledger) leaveReady(m *message) {
	if l.ready--; l.passed(m) {
		heap.Remove(&l.late, m.heapIndex)
	}
}

func (l *ledger) passed(m *message) bool { return l.cursor == nil || m.seq < l.cursor.seq }

func (l *ledger) link(m *message) {
	if m.older = l.newest; m.older != nil {
		m.older.newer = m
	} else {
		l.oldest = m
	}
	if l.cursor == nil {
		l.cursor = m
	}
	l.newest = m
	l.count++
	l.bytes += m.Size()
}

func (l *ledger) unlink(m *message) {
	if l.cursor == m {
		l.cursor = m.newer
	}
	if m.older != nil {
		m.older.newer = m.newer
	} else {
		l.oldest = m.newer
	}
	if m.newer != nil {
		m.newer.older = m.older
	} else {
		l.newest = m.older
	}
	l.count--
	l.bytes -= m.Size()
}
