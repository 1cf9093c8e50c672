package dispatch

import (
	"time"

	"github.com/surehop/surehop/internal/handling"
)

// requeuePause keeps a message that is always requeued from becoming a busy loop.
const requeuePause = 100 * time.Millisecond

// Queue is what Route must know of a message's queue.
type Queue struct {
	// Delays are the waits between attempts.
	Delays []time.Duration
	// HasRetry and HasDead say that those side queues are there.
	HasRetry, HasDead bool
	// DeadLetters says that the broker moves a rejected message to the dead queue.
	DeadLetters bool
	// Stream says that all readers would see a copy at the back of the queue.
	Stream bool
}

// Move is what happens to a message next.
type Move uint8

// The moves. After a copy is confirmed, the delivery is acked.
const (
	Ack         Move = iota
	Wait             // run again in this process, after Delay
	CopyToRetry      // copy to the queue for RetryDelay; it is to run again after Delay
	CopyToBack       // copy to the back of its own queue, after Delay
	CopyToDead
	Reject // have the broker move it to the dead queue
	Hold   // keep it unacked, because it can go nowhere
)

// Step is a Move and its details.
type Step struct {
	Move       Move
	Delay      time.Duration
	RetryDelay time.Duration
	// NextAttempt says that the message's next run counts as a new attempt.
	NextAttempt bool
}

// Route returns the step for a result. A message with a key waits in the process, to
// keep its place. If the step is a copy and that cannot be made, ask Fallback.
func Route(result handling.Result, keyed bool, q Queue) Step {
	switch result.Action {
	case handling.Handled, handling.Duplicate, handling.Discard:
		return Step{Move: Ack}
	case handling.Retry:
		step := Postpone(result.Delay, keyed, q)
		step.NextAttempt = true
		return step
	case handling.Requeue: // a copy, because a nack would count towards a delivery limit
		if keyed || q.Stream {
			return Step{Move: Wait, Delay: requeuePause}
		}
		return Step{Move: CopyToBack, Delay: requeuePause}
	case handling.Park:
		if q.HasDead {
			return Step{Move: CopyToDead}
		}
		return Fallback(result, Step{Move: CopyToDead}, q)
	default:
		return Step{Move: Wait, Delay: result.Delay}
	}
}

// Postpone returns the step for a message that is to run after delay. It waits in
// the longest retry queue that fits, and so it may come back early.
func Postpone(delay time.Duration, keyed bool, q Queue) Step {
	step := Step{Move: Wait, Delay: delay}
	for _, declared := range q.Delays {
		if q.HasRetry && !keyed && declared <= delay {
			step.Move, step.RetryDelay = CopyToRetry, max(step.RetryDelay, declared)
		}
	}
	return step
}

// Fallback returns the step that replaces a copy that cannot be made.
func Fallback(result handling.Result, failed Step, q Queue) Step {
	switch {
	case failed.Move != CopyToDead:
		return Step{Move: Wait, Delay: failed.Delay}
	case q.DeadLetters:
		return Step{Move: Reject}
	case result.Exhausted:
		step := Step{Move: Wait, Delay: time.Second, NextAttempt: true}
		for _, declared := range q.Delays {
			step.Delay = max(step.Delay, declared)
		}
		return step
	default:
		return Step{Move: Hold}
	}
}
