package surehoptest

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/internal/dispatch"
	"github.com/surehop/surehop/internal/handling"
)

// NoBroker returns a client that is good only for making a consumer for [Drive].
func NoBroker() *surehop.Client { return new(surehop.Client) }

// Fate is where a message ended.
type Fate string

// The fates of a message.
const (
	Handled   Fate = "handled"
	Duplicate Fate = "duplicate"
	Parked    Fate = "parked"
	Discarded Fate = "discarded"
	Requeued  Fate = "requeued"
)

var fates = map[handling.Action]Fate{
	handling.Handled: Handled, handling.Duplicate: Duplicate, handling.Park: Parked,
	handling.Discard: Discarded, handling.Requeue: Requeued,
}

// Outcome is what a consumer did with one message.
type Outcome struct {
	Fate Fate
	// Attempt is the number of the last attempt.
	Attempt int
	// Delays are the waits that would have come between the attempts.
	Delays []time.Duration
	// Err is the reason for a fate other than Handled and Duplicate.
	Err error
}

// Drive takes msgs through c's own handler, dedup store, scheduler and retry rules,
// with no broker and no waiting, and returns the outcome of each. c remembers what it
// has handled from one call to the next. Drive fails if a publisher would refuse a
// message, if the store is down, or if ctx ends.
func Drive(ctx context.Context, c *consumer.Consumer, msgs ...surehop.Message) ([]Outcome, error) {
	executor := handling.Of(c)
	scheduler := dispatch.NewScheduler(dispatch.SchedulerConfig{Stop: ctx, GroupSize: executor.GroupSize})
	run := &drive{
		input: scheduler.NewInput(dispatch.InputConfig{Context: ctx}), open: len(msgs),
		queue: dispatch.Queue{Delays: executor.Delays, HasRetry: true, HasDead: true},
	}
	outcomes := make([]Outcome, len(msgs))
	for i, msg := range msgs {
		sent, err := seal(ctx, &msg)
		if err != nil {
			return nil, fmt.Errorf("surehoptest: message %d: %w", i, err)
		}
		d := &driven{drive: run, outcome: &outcomes[i]}
		d.Owner, d.Delivery = d, &surehop.Delivery{Message: sent.open(), Attempt: 1, Queue: executor.Queue}
		if d.Key, err = executor.OrderKeyOf(d.Delivery, zap.NewNop()); err != nil {
			d.Result, d.Decided = executor.Refused(err), true
		}
		run.input.Add(&d.Job)
	}
	worker := dispatch.NewWorker(ctx, scheduler, executor, zap.NewNop())
	for run.open > 0 {
		worker.Step()
		if err := cmp.Or(executor.StoreErr(), ctx.Err()); err != nil && run.open > 0 {
			return nil, fmt.Errorf("surehoptest: %w", err)
		}
	}
	return outcomes, nil
}

// drive is one call of Drive. It stands in for the broker.
type drive struct {
	input *dispatch.Input
	queue dispatch.Queue
	open  int // messages that have no fate yet
}

// driven is a message on its way to an outcome.
type driven struct {
	dispatch.Job

	drive   *drive
	outcome *Outcome
}

// RunAlone implements dispatch.Owner.
func (*driven) RunAlone(run func()) { run() }

// Conclude takes the step that a consumer would, but skips retry delays.
func (d *driven) Conclude() {
	if fate, final := fates[d.Result.Action]; final {
		d.outcome.Fate, d.outcome.Attempt, d.outcome.Err = fate, len(d.outcome.Delays)+1, d.Result.Err
		d.drive.open--
		d.Done()
		return
	}
	step := dispatch.Route(d.Result, d.Key != "", d.drive.queue)
	if step.NextAttempt {
		d.outcome.Delays = append(d.outcome.Delays, step.Delay)
		d.Delivery.Attempt++
		step.Delay = 0
	}
	if step.Move == dispatch.Wait {
		d.Again(step.Delay)
		return
	}
	d.Done() // it comes back from its retry queue behind the others
	d.drive.input.Add(&d.Job)
}
