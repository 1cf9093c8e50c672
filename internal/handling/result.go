package handling

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/surehop/surehop"
)

// Action is what is to be done with a delivery.
type Action uint8

// The actions. Only Retry and Park cost an attempt.
const (
	Undecided Action = iota
	Handled          // ack: the handler succeeded
	Duplicate        // ack: it was handled before
	Discard          // ack: it is dropped on purpose
	Retry            // run it again after Delay
	Park             // move it to the dead queue
	Requeue          // give it back to the broker
	Wait             // offer it again after Delay: it could not run, or was interrupted
	Stalled          // the store is down: pause, then offer it again
)

// Result is the outcome of offering a delivery to a Worker.
type Result struct {
	Action Action
	Delay  time.Duration
	Err    error
	// Exhausted says that a Park is because no attempt is left.
	Exhausted bool
}

// Directive is an error with which a handler chooses the action itself.
type Directive struct { //nolint:errname // an instruction that travels as an error
	Action Action
	Delay  time.Duration
	Cause  error
}

func (d *Directive) Error() string {
	if d.Cause == nil {
		return "the handler gave no reason"
	}
	return d.Cause.Error()
}

func (d *Directive) Unwrap() error { return d.Cause }

// Failures is consumer.Failures.
type Failures map[*surehop.Delivery]error //nolint:errname // the name is public

// Error gives the count and the first few reasons.
func (f Failures) Error() string {
	const shown = 3
	var reasons []string
	for _, err := range f {
		if err != nil {
			reasons = append(reasons, fmt.Sprint(err))
		}
	}
	slices.Sort(reasons)
	return fmt.Sprintf("%d of the batch failed: %s", len(reasons), strings.Join(reasons[:min(len(reasons), shown)], "; "))
}

// namedFailures returns the Failures that err is, or merely wraps. Beside another
// error, or under a directive, it does not mean that the other deliveries succeeded.
func namedFailures(err error) (Failures, bool) {
	switch e := err.(type) { //nolint:errorlint // walks the chain itself
	case Failures:
		return e, true
	case *Directive:
	case interface{ Unwrap() error }:
		return namedFailures(e.Unwrap())
	case interface{ Unwrap() []error }:
		if joined := e.Unwrap(); len(joined) == 1 {
			return namedFailures(joined[0])
		}
	}
	return nil, false
}

// panicError is a panic in user code.
type panicError struct{ value string }

func (p *panicError) Error() string { return "panic: " + p.value }

var errGoexit = errors.New("the handler called runtime.Goexit")

// safety orders the actions that a handler can choose by how well they keep a message.
var safety = map[Action]int{Discard: 1, Park: 2, Requeue: 3, Retry: 4}

// directiveIn returns the directive that decides for err, or nil if err is a plain
// failure. Where there are several, a message is discarded only if all say so.
func directiveIn(err error) *Directive {
	switch e := err.(type) { //nolint:errorlint // walks the tree itself
	case *Directive:
		if inner := directiveIn(e.Cause); inner != nil && e.Action == Discard {
			return inner
		}
		return e
	case interface{ Unwrap() error }:
		return directiveIn(e.Unwrap())
	case interface{ Unwrap() []error }:
		var safest *Directive
		plain := false
		for _, part := range e.Unwrap() {
			switch d := directiveIn(part); {
			case d == nil:
				plain = plain || part != nil
			case safest == nil || cmp.Or(safety[d.Action]-safety[safest.Action], cmp.Compare(d.Delay, safest.Delay)) > 0:
				safest = d
			}
		}
		if plain && safest != nil && safest.Action == Discard {
			return nil
		}
		return safest
	}
	return nil
}

// unattributed reports whether a batch's err must be traced to its message: the
// handler may have stopped there, and never have reached the others.
func unattributed(err error) bool {
	_, isPanic := errors.AsType[*panicError](err)
	directive := directiveIn(err)
	return isPanic || directive != nil && (directive.Action == Discard || directive.Action == Park)
}

// Failed returns the result for an attempt that ended in err.
func (r *Rules) Failed(attempt int, err error) Result {
	result := Result{Action: Retry, Err: err}
	directive := directiveIn(err)
	directed := directive != nil
	if directed {
		result.Action, result.Delay = directive.Action, directive.Delay
	}
	switch {
	case r.AtMostOnce:
		result.Action = Discard
	case result.Action != Retry:
	case attempt > len(r.Delays):
		result.Action, result.Exhausted = Park, true
	case !directed:
		result.Delay = r.Delays[attempt-1]
	}
	return result
}

// Refused returns the result for a delivery that no attempt can help.
func (r *Rules) Refused(reason error) Result {
	return r.Failed(1, &Directive{Action: Park, Cause: reason})
}
