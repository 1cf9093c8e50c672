package window

import (
	"cmp"
	"sync/atomic"
	"time"
)

// horizon is how much work is fetched ahead. It is more than a round trip, and little
// enough that other instances get their share.
const horizon = 100 * time.Millisecond

// Messages of one key run one after the other, and all must be acked within the broker's
// consumer time-out, which is 30 minutes by default. So the window stops widening for them
// at keyWork, and they are handed back at tooMuchKeyWork.
const keyWork, tooMuchKeyWork = 3 * time.Minute, 20 * time.Minute

// estimate is what is known of the handler's pace and the messages' size.
type estimate struct {
	workers int
	// least keeps every worker's group full, with one message to spare.
	least   int
	pace    average      // nanoseconds for which a message occupies a worker
	size    average      // bytes
	handled atomic.Int64 // the messages behind pace
	lastRun atomic.Int64 // whole seconds
	// leastSize stands in for a smaller size.
	leastSize atomic.Int64
}

func (e *estimate) init(workers, groupSize int) {
	e.workers, e.least = workers, min(workers*groupSize+1, Max)
}

// ObserveSize implements Sizer.
func (e *estimate) ObserveSize(bytes int) { e.size.add(bytes) }

// ObserveRun implements Sizer.
func (e *estimate) ObserveRun(took time.Duration, messages int) {
	e.pace.add(int(took) / messages)
	if seconds := int64(took / time.Second); seconds != e.lastRun.Load() {
		e.lastRun.Store(seconds)
	}
	e.handled.Add(int64(messages))
}

// Widest implements Sizer.
func (e *estimate) Widest() int {
	return max(e.least, min(MaxAdaptive, TargetBytes/max(e.size.get(), int(e.leastSize.Load()), 1)))
}

// MostHeld implements Sizer. Next adds a window only to less than Widest. The third
// part lets a successor fetch all of that again, and see the message behind it.
func (e *estimate) MostHeld() int { return 3 * e.Widest() }

// wanted is the window that the pace asks for, with at most ahead messages waiting.
func (e *estimate) wanted(ahead int) int {
	pace := e.pace.get()
	if pace == 0 {
		return e.least
	}
	return min(e.least+min(e.workers*int(horizon)/pace, ahead), e.Widest())
}

// timeFor is how long the workers need for so many messages.
func (e *estimate) timeFor(messages int) time.Duration {
	return time.Duration(e.pace.get()/e.workers) * time.Duration(messages)
}

// timeForBlocked is how long the messages behind running ones take if they have one key.
// Until the pace is known, it assumes a handler that takes 100 ms.
func (e *estimate) timeForBlocked(s State) time.Duration {
	return cmp.Or(time.Duration(e.pace.get()), horizon) * time.Duration(s.Blocked-s.Delayed)
}

// overflows reports whether more is held than the workers need and memory allows.
func (e *estimate) overflows(s State) bool { return s.Bytes > OverflowBytes && s.Jobs > 2*e.least }

// crowded reports whether blocked messages keep out others that a worker could run.
func (e *estimate) crowded(s State) bool {
	return s.Idle && 2*s.Blocked >= s.Window && s.Bytes < TargetBytes && e.Widest() > max(s.Window, s.Jobs) &&
		e.timeForBlocked(s) < keyWork
}

// average is a moving average of about the last twenty samples. Concurrent samples
// may overwrite each other, which only slows it.
type average struct{ value atomic.Int64 }

func (a *average) add(sample int) {
	old := a.get()
	if old > 0 {
		sample = old + (sample-old)/16
	}
	if sample = max(sample, 1); sample != old { // a write would slow the other cores
		a.value.Store(int64(sample))
	}
}

func (a *average) get() int { return int(a.value.Load()) }
