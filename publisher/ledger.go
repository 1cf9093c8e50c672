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
	// resolve gets each admitted entry's one result.
	resolve func(e *entry, err *Error)
	// release gets an entry when neither the ledger nor a channel needs it.
	release func(e *entry)

	oldest, newest      *entry
	lastOfKey           map[string]*entry
	lastSeq             uint64
	count, ready, bytes int
	// Most entries are sent as they come, so cursor walks the list to find them. It
	// is nil at the end. Those that become ready once it has passed wait in late.
	cursor *entry
	late   oldestFirst
	// forsaken counts the entries that are in flight though their result is out.
	forsaken int
	// quietUntil is a time before which tick has nothing to do.
	quietUntil time.Time
}

// admit takes in a new entry.
func (l *ledger) admit(e *entry, now time.Time) {
	l.lastSeq++
	e.seq, e.admitted = l.lastSeq, now
	l.link(e)
	l.watch(e)
	if e.orderKey != "" {
		e.ahead = l.lastOfKey[e.orderKey]
		l.lastOfKey[e.orderKey] = e
	}
	if e.ahead == nil {
		l.makeReady(e)
		return
	}
	e.state, e.ahead.behind = behindKey, e
}

// peek returns the entry to send next, or nil.
func (l *ledger) peek() *entry {
	if len(l.late) > 0 {
		return l.late[0]
	}
	for l.cursor != nil && l.cursor.state != ready {
		l.cursor = l.cursor.newer
	}
	return l.cursor
}

// launch puts the entry that peek returned in flight. Exactly one of confirmed,
// nacked, refused, lost and unsent must follow.
func (l *ledger) launch(e *entry) {
	l.leaveReady(e)
	e.state, e.flight = inFlight, flight{}
	e.sends++
}

// land ends a flight, and reports whether anyone still wants its outcome.
func (l *ledger) land(e *entry) bool {
	e.state = outside
	if e.result == nil {
		l.forsaken--
		l.release(e)
		return false
	}
	return true
}

func (l *ledger) confirmed(e *entry) {
	if !l.land(e) {
		return
	}
	if next := e.behind; next != nil {
		next.ahead = nil
		l.makeReady(next)
	} else if e.orderKey != "" {
		delete(l.lastOfKey, e.orderKey)
	}
	l.finish(e, nil)
}

func (l *ledger) nacked(e *entry, now time.Time) {
	if !l.land(e) {
		return
	}
	if e.nacks++; e.nacks >= l.config.MaxNacks || e.oneNack {
		l.fail(e, e.failure(ErrRejected, errNacked))
		return
	}
	if e.nackDelays == nil {
		e.nackDelays = retry.Backoff(50*time.Millisecond, 2*time.Second)
	}
	e.state, e.retryAt = backingOff, now.Add(e.nackDelays.NextBackOff())
	l.watch(e)
}

// refused fails an entry for good because of what its flight showed.
func (l *ledger) refused(e *entry, kind, cause error) {
	if l.land(e) {
		l.fail(e, e.failure(kind, cause))
	}
}

// lost queues an entry again whose channel ended without an answer.
func (l *ledger) lost(e *entry, cause error) {
	if !l.land(e) {
		return
	}
	e.lost = true
	if l.config.AtMostOnce {
		l.fail(e, e.failure(ErrUnconfirmed, cause))
		return
	}
	l.makeReady(e)
}

// unsent queues an entry again that never reached its channel.
func (l *ledger) unsent(e *entry) {
	if l.land(e) {
		e.sends--
		l.makeReady(e)
	}
}

// abandon stops trying for an entry in any state, and says how far it got.
func (l *ledger) abandon(e *entry, cause error) {
	kind := ErrNotSent
	switch {
	case e.state == inFlight || e.lost:
		kind = ErrUnconfirmed
	case e.nacks > 0:
		kind, cause = ErrRejected, fmt.Errorf("%w: %w", errNacked, cause)
	}
	l.fail(e, e.failure(kind, cause))
}

// abandonAll works from the newest, so that each entry fails with cause itself.
func (l *ledger) abandonAll(cause error) {
	for l.newest != nil {
		l.abandon(l.newest, cause)
	}
}

// tick ends back-offs and abandons what has run out of time.
func (l *ledger) tick(now time.Time, timedOut func() error) {
	if now.Before(l.quietUntil) {
		return
	}
	l.quietUntil = now.Add(l.config.Timeout)
	cutoff := now.Add(-l.config.Timeout)
	for e := l.newest; e != nil; {
		older := e.older // abandon removes e and newer entries only
		switch {
		case e.expires && !e.admitted.After(cutoff):
			l.abandon(e, timedOut())
		case e.state == backingOff && !now.Before(e.retryAt):
			l.makeReady(e)
			fallthrough
		default:
			l.watch(e)
		}
		e = older
	}
}

// watch makes tick look at the entries by the time that e needs it.
func (l *ledger) watch(e *entry) {
	if expiry := e.admitted.Add(l.config.Timeout); e.expires && expiry.Before(l.quietUntil) {
		l.quietUntil = expiry
	}
	if e.state == backingOff && e.retryAt.Before(l.quietUntil) {
		l.quietUntil = e.retryAt
	}
}

// fail resolves e with err, and those waiting behind it as not sent.
func (l *ledger) fail(e *entry, err *Error) {
	if e.ahead != nil {
		e.ahead.behind = nil
		l.lastOfKey[e.orderKey] = e.ahead
	} else if e.orderKey != "" {
		delete(l.lastOfKey, e.orderKey)
	}
	if e.state == ready {
		l.leaveReady(e)
	}
	next := e.behind
	l.finish(e, err)
	for next != nil {
		e, next = next, next.behind
		l.finish(e, e.failure(ErrNotSent, fmt.Errorf("%w: %w", ErrPredecessorFailed, err.Cause)))
	}
}

func (l *ledger) finish(e *entry, err *Error) {
	l.unlink(e)
	l.resolve(e, err)
	e.result = nil
	if e.state == inFlight {
		l.forsaken++
	} else {
		l.release(e)
	}
}

func (l *ledger) makeReady(e *entry) {
	e.state = ready
	if l.ready++; l.passed(e) {
		heap.Push(&l.late, e)
	}
}

func (l *ledger) leaveReady(e *entry) {
	if l.ready--; l.passed(e) {
		heap.Remove(&l.late, e.lateIndex)
	}
}

func (l *ledger) passed(e *entry) bool { return l.cursor == nil || e.seq < l.cursor.seq }

func (l *ledger) link(e *entry) {
	if e.older = l.newest; e.older != nil {
		e.older.newer = e
	} else {
		l.oldest = e
	}
	if l.cursor == nil {
		l.cursor = e
	}
	l.newest = e
	l.count++
	l.bytes += e.size()
}

func (l *ledger) unlink(e *entry) {
	if l.cursor == e {
		l.cursor = e.newer
	}
	if e.older != nil {
		e.older.newer = e.newer
	} else {
		l.oldest = e.newer
	}
	if e.newer != nil {
		e.newer.older = e.older
	} else {
		l.newest = e.older
	}
	l.count--
	l.bytes -= e.size()
}
