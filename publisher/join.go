package publisher

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Join makes one error of the results of several messages, or nil if all are nil.
//
// It differs from errors.Join in what it says about the whole. errors.Is finds
// ErrNotSent or ErrInvalid only if none of the messages can have arrived, and
// errors.As finds first an [*Error] whose message can have arrived.
func Join(results []error) error {
	var f failures
	for _, err := range results {
		if err != nil {
			f.listed = append(f.listed, err)
			f.count++
		}
		f.someArrived = f.someArrived || err == nil || mayHaveArrived(err)
	}
	return f.orNil()
}

func mayHaveArrived(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return !ok || failure.MayHaveArrived
}

// failures is the error of several messages.
type failures struct {
	listed []error
	count  int // may exceed len(listed)
	// someArrived says that a queue can hold one of the messages, failed or not.
	someArrived bool
}

func (f *failures) orNil() error {
	if f.count == 0 {
		return nil
	}
	return f
}

func (f *failures) Error() string {
	if f.count == 1 && len(f.listed) == 1 {
		return f.listed[0].Error()
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%d messages failed", f.count)
	for _, err := range f.listed[:min(len(f.listed), 3)] {
		fmt.Fprintf(&text, "; %v", err)
	}
	return text.String()
}

// Unwrap returns the listed failures, in the way that Join describes.
func (f *failures) Unwrap() []error {
	if !f.someArrived {
		return f.listed
	}
	var arrived, refused, unsent []error
	for _, err := range f.listed {
		switch {
		case mayHaveArrived(err):
			arrived = append(arrived, err)
		case errors.Is(err, ErrNotSent), errors.Is(err, ErrInvalid):
			unsent = append(unsent, unsentPartError{err})
		default:
			refused = append(refused, err)
		}
	}
	all := slices.Concat(arrived, refused, unsent)
	if len(arrived)+len(refused) == 0 && !errors.Is(errors.Join(f.listed...), ErrInvalid) {
		all = append(all, ErrUnconfirmed) // the remedy is the same: send all again under their IDs
	}
	return all
}

// unsentPartError is the failure of a message that was not sent, among others that
// were. It hides the kind from errors.Is, and nothing else.
type unsentPartError struct{ error }

func (e unsentPartError) Is(target error) bool {
	return target != ErrNotSent && target != ErrInvalid && errors.Is(e.error, target)
}

func (e unsentPartError) As(target any) bool { return errors.As(e.error, target) }
