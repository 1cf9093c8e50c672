package consumer

import (
	"sync/atomic"
	"time"
)

const (
	// horizon is how much work is fetched ahead: more than a round trip, and little
	// enough that other instances get their share.
	horizon = 100 * time.Millisecond
	// widestWindow bounds a prefetch that sizes itself, and steepestGrowth each
	// step, so that a few quick messages do not claim a whole queue.
	widestWindow   = 4096
	steepestGrowth = 16
	// fastWindow is the most that a handler's pace asks for. The broker sends a wider
	// window in lumps, and it and the consumer then wait for each other.
	fastWindow = 2048
	// steadyWindow is the prefetch where it cannot change.
	steadyWindow = 512
	// windowBytes is what a window should hold. When messages suddenly grow, the
	// consumer hands them all back at mostBytes and starts with a smaller window.
	windowBytes = 32 << 20
	mostBytes   = 128 << 20
)

// sizer works out the prefetch from the handler's pace and the messages' size.
type sizer struct {
	workers int
	// least keeps every worker's group full, with one message to spare.
	least int
	pace  average // nanoseconds for which a message occupies a worker
	size  average // bytes
}

func newSizer(workers, groupSize int) *sizer {
	return &sizer{workers: workers, least: min(workers*groupSize+1, maxPrefetch)}
}

// widest is the largest window that the count and the bytes allow.
func (s *sizer) widest() int {
	return max(s.least, min(widestWindow, windowBytes/max(s.size.get(), 1)))
}

// steady is the window of a subscription that cannot be replaced.
func (s *sizer) steady() int { return min(max(steadyWindow, 2*s.least), s.widest()) }

// resize returns the window that should follow current. It leaves small
// differences alone, because a change costs the queue two writes.
func (s *sizer) resize(current int, l load) int {
	wanted := s.least
	if pace := s.pace.get(); pace > 0 {
		wanted += min(s.workers*int(horizon)/pace, fastWindow)
	}
	widest := s.widest()
	switch {
	case wanted >= 2*current && widest >= 2*current && l.held-l.blocked < wanted: // a new window comes on top of what is held
		return min(wanted, steepestGrowth*current, widest)
	case l.starved && 2*l.blocked >= current && l.bytes < windowBytes && widest > current:
		return min(2*current, widest) // waiting messages must not keep out the others
	case 4*(wanted+l.blocked) <= current || 2*widest <= current:
		return min(wanted+l.blocked, widest)
	}
	return current
}

// overflowing reports whether more is held than the workers need and memory allows.
func (s *sizer) overflowing(held, bytes int) bool { return bytes > mostBytes && held > 2*s.least }

// average is a moving average that leans on the last twenty samples. Concurrent
// samples may overwrite each other, which only slows it.
type average struct{ value atomic.Int64 }

func (a *average) add(sample int) {
	if old := a.get(); old > 0 {
		sample = old + (sample-old)/16
	}
	a.value.Store(int64(max(sample, 1)))
}

func (a *average) get() int { return int(a.value.Load()) }
