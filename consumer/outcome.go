package consumer

import (
	"time"

	"github.com/surehop/surehop/internal/handling"
)

// Permanent parks the message in the dead queue at once, with err as the reason.
// Like the other outcomes, it works when wrapped, and err may be nil. If an error
// holds several outcomes, the one that keeps the message wins: RetryAfter, then
// Requeue, then Permanent, then a plain error, and Discard last.
func Permanent(err error) error {
	return &handling.Directive{Action: handling.Park, Cause: err}
}

// RetryAfter retries the message after delay, in place of the queue's own next
// delay. It costs an attempt, so the message is parked if none is left.
func RetryAfter(delay time.Duration, err error) error {
	return &handling.Directive{Action: handling.Retry, Delay: max(delay, 0), Cause: err}
}

// Requeue sends the message to the back of its queue, after a short pause and at
// no cost in attempts. A message with an order key keeps its place.
func Requeue(err error) error {
	return &handling.Directive{Action: handling.Requeue, Cause: err}
}

// Discard acks the message without marking it as handled. It is gone for good.
func Discard(err error) error {
	return &handling.Directive{Action: handling.Discard, Cause: err}
}

// Failures is the error with which a batch handler fails single messages. It maps
// each to what a Handler would have returned; the others have succeeded. Joined
// with another error, it fails the whole batch.
type Failures = handling.Failures //nolint:errname // reads as what it is: return failures
