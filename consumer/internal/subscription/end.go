package subscription

import "errors"

// Reason says why a subscription ends.
type Reason uint8

// The reasons.
const (
	// NotEnded is the zero value: the subscription goes on.
	NotEnded Reason = iota
	// Stopped is a clean stop of the consumer.
	Stopped
	// HandedBack returns the held messages, to go on at once with another window.
	HandedBack
	// Overflowed is HandedBack for messages that take too much memory.
	Overflowed
	// Stalled leaves a subscription that the queue seems to have forgotten.
	Stalled
	// CancelledByBroker is how a deleted queue shows.
	CancelledByBroker
	// Failed is a lost connection, a channel error or a call with no answer.
	Failed
)

var descriptions = [...]error{
	Stopped:           errors.New("the consumer has stopped"),
	HandedBack:        errors.New("the prefetched messages were handed back"),
	Overflowed:        errors.New("the prefetched messages were too large to hold, and were handed back"),
	Stalled:           errors.New("the queue may have stopped serving the subscription"),
	CancelledByBroker: errors.New("the broker cancelled the subscription, as it does when a queue is deleted"),
	Failed:            nil,
}

// End is a Reason, and the error behind Failed.
type End struct {
	Reason Reason
	cause  error
}

// Failure returns the End for err, or the zero End if that is nil.
func Failure(err error) End {
	if err == nil {
		return End{}
	}
	return End{Reason: Failed, cause: err}
}

// Ended reports whether there is a reason.
func (e End) Ended() bool { return e.Reason != NotEnded }

// Planned reports whether the consumer chose to end a subscription that works.
func (e End) Planned() bool {
	return e.Reason == Stopped || e.Reason == HandedBack || e.Reason == Overflowed
}

// Err describes the end for the log and the health report.
func (e End) Err() error {
	if e.Reason == Failed {
		return e.cause
	}
	return descriptions[e.Reason]
}
