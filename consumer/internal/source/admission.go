package source

import (
	"time"

	"github.com/surehop/surehop/consumer/internal/crash"
	"github.com/surehop/surehop/internal/dispatch"
)

// admission is the checks between a message's arrival and the scheduler.
type admission struct {
	input    *dispatch.Input
	progress *progress
	limit    *limitGuard
	// detector is nil if the queue has no crash queue.
	detector *crash.Detector
	// explained is how many returns the source's own earlier subscriptions can have caused.
	explained int
	// leastReturns is what a redelivery counts as, for a queue that does not count.
	leastReturns int
	// repeats says that messages come again without being marked as redelivered.
	repeats bool
}

// prepare does the part that may wait for the broker. It comes before admit.
func (a *admission) prepare(m *message) {
	if a.detector != nil {
		a.detector.Observe(a.unexplained(m))
	}
}

// admit returns how many bytes the subscription's jobs now take. One goroutine at a time calls it.
func (a *admission) admit(m *message) (bytes int) {
	if m.returns > 0 || a.repeats {
		a.progress.recall(m)
	}
	if a.limit.admit(m); m.replacement != nil {
		m.NotBefore = time.Time{}
	}
	if a.detector != nil && a.detector.IsSuspect(a.unexplained(m)) {
		m.Alone, m.detector = true, a.detector
	}
	_, bytes = a.input.Add(&m.Job)
	return bytes
}

// unexplained counts the returns of m that a crash may have caused.
func (a *admission) unexplained(m *message) int {
	returns := m.earlierReturns - a.explained
	if m.returns > 0 {
		returns += max(m.returns, a.leastReturns)
	}
	return returns
}
