package publisher

import (
	"errors"
	"fmt"
)

// Each failed message has exactly one of these five kinds. Test with errors.Is.
var (
	// ErrInvalid means the message was refused here, and not sent.
	ErrInvalid = errors.New("invalid message")
	// ErrUnroutable means the broker had no queue for the message.
	ErrUnroutable = errors.New("unroutable")
	// ErrRejected means the broker refused the message, or nacked it until the
	// retries or the time ran out. After a nack, other queues may hold a copy.
	ErrRejected = errors.New("rejected")
	// ErrNotSent means the message is certainly not at the broker.
	ErrNotSent = errors.New("not sent")
	// ErrUnconfirmed means the message may have arrived. Send it again under the
	// same ID, and consumers drop the copy.
	ErrUnconfirmed = errors.New("unconfirmed")
)

// These are causes, found beside a kind.
var (
	// ErrClosed means the publisher was closed.
	ErrClosed = errors.New("the publisher is closed")
	// ErrPredecessorFailed means an earlier message with the same OrderKey failed.
	ErrPredecessorFailed = errors.New("an earlier message with the same OrderKey failed")

	errNacked = errors.New("the broker nacked it, as it does when a queue is full or unavailable")
)

// Error is the failure of one message. errors.Is sees both Kind and Cause.
type Error struct {
	Kind       error
	ID         string
	Exchange   string
	RoutingKey string
	// MayHaveArrived says that a queue can hold a copy. It is always true for
	// ErrUnconfirmed, and never for ErrNotSent or ErrInvalid.
	MayHaveArrived bool
	Cause          error
}

func (e *Error) Error() string {
	return fmt.Sprintf("publish %.255q to exchange %.255q with key %.255q: %v: %v", e.ID, e.Exchange, e.RoutingKey, e.Kind, e.Cause)
}

// Unwrap returns the kind and the cause.
func (e *Error) Unwrap() []error { return []error{e.Kind, e.Cause} }

// outcome is why a message fails. The zero value is success.
type outcome struct {
	kind, cause    error
	mayHaveArrived bool
}

func (o outcome) failed() bool { return o.kind != nil }
