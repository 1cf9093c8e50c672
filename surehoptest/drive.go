package surehoptest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/internal/handling"
	"github.com/surehop/surehop/internal/retry"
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

// Drive takes msgs through c's own handler, dedup store and retry rules, with no
// broker and no waiting, and returns the outcome of each. c remembers what it has
// handled from one call to the next. Drive fails if a publisher would refuse a
// message, if the store is down, or if ctx ends.
func Drive(ctx context.Context, c *consumer.Consumer, msgs ...surehop.Message) ([]Outcome, error) {
	judge := handling.Of(c)
	outcomes := make([]Outcome, len(msgs))
	open := make([]*driven, len(msgs))
	for i, msg := range msgs {
		sent, err := seal(ctx, &msg)
		if err != nil {
			return nil, fmt.Errorf("surehoptest: message %d: %w", i, err)
		}
		d := &driven{outcome: &outcomes[i]}
		d.Delivery = &surehop.Delivery{Message: sent.open(), Attempt: 1, Queue: judge.Queue}
		if d.key, err = judge.OrderKeyOf(d.Delivery, zap.NewNop()); err != nil {
			d.Verdict = judge.Refused(err)
			d.conclude()
		}
		open[i] = d
	}
	worker := judge.NewWorker(ctx, zap.NewNop())
	for {
		if open = slices.DeleteFunc(open, func(d *driven) bool { return d.outcome.Fate != "" }); len(open) == 0 {
			return outcomes, nil
		}
		if err := driveGroup(ctx, worker, nextGroup(open, judge.GroupSize)); err != nil {
			return nil, fmt.Errorf("surehoptest: %w", err)
		}
	}
}

// driven is a message on its way to an outcome.
type driven struct {
	handling.Item

	key     string
	outcome *Outcome
}

// nextGroup takes the first messages that may run together.
func nextGroup(open []*driven, size int) (group []*driven) {
	for _, d := range open {
		if d.key == "" || !slices.ContainsFunc(group, func(other *driven) bool { return other.key == d.key }) {
			if group = append(group, d); len(group) == size {
				break
			}
		}
	}
	return group
}

func driveGroup(ctx context.Context, worker *handling.Worker, group []*driven) error {
	items := make([]*handling.Item, len(group))
	for i, d := range group {
		items[i] = &d.Item
	}
	worker.Process(ctx, items)
	var pause time.Duration // only for a message that someone else is handling
	for _, d := range group {
		switch d.Verdict.Action {
		case handling.Stalled:
			return d.Verdict.Err
		case handling.Wait:
			pause = max(pause, d.Verdict.Delay)
		default:
			d.conclude()
		}
	}
	if pause == 0 {
		return nil
	}
	return retry.Sleep(ctx, pause)
}

func (d *driven) conclude() {
	if d.Verdict.Action == handling.Retry {
		d.outcome.Delays = append(d.outcome.Delays, d.Verdict.Delay)
		d.Delivery.Attempt++
		return
	}
	d.outcome.Fate, d.outcome.Attempt, d.outcome.Err = fates[d.Verdict.Action], len(d.outcome.Delays)+1, d.Verdict.Err
}
