package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/surehoptest"
	"github.com/surehop/surehop/topology"
)

// driveAll returns what c does with msgs.
func driveAll(t *testing.T, c *consumer.Consumer, err error, msgs ...surehop.Message) []surehoptest.Outcome {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	outcomes, err := surehoptest.Drive(t.Context(), c, msgs...)
	if err != nil {
		t.Fatal(err)
	}
	return outcomes
}

func TestOutcomeThatKeepsTheMessageWins(t *testing.T) {
	plain := errors.New("plain")
	discard, permanent := consumer.Discard(plain), consumer.Permanent(plain)
	for name, c := range map[string]struct {
		result error
		fate   surehoptest.Fate
		delay  time.Duration // the first
	}{
		"discard and failure":   {errors.Join(discard, plain), surehoptest.Parked, time.Second},
		"two verbs":             {fmt.Errorf("%w: %w", discard, plain), surehoptest.Parked, time.Second},
		"discard and permanent": {errors.Join(discard, permanent), surehoptest.Parked, 0},
		"discard and requeue":   {errors.Join(discard, consumer.Requeue(nil)), surehoptest.Requeued, 0},
		"discard of permanent":  {consumer.Discard(fmt.Errorf("why: %w", permanent)), surehoptest.Parked, 0},
		"permanent of discard":  {consumer.Permanent(discard), surehoptest.Parked, 0},
		"permanent and failure": {errors.Join(plain, permanent), surehoptest.Parked, 0},
		"permanent and retry":   {errors.Join(permanent, consumer.RetryAfter(time.Hour, nil)), surehoptest.Parked, time.Hour},
		"two retries":           {errors.Join(consumer.RetryAfter(time.Minute, nil), consumer.RetryAfter(time.Hour, nil)), surehoptest.Parked, time.Hour},
		"two discards":          {errors.Join(discard, fmt.Errorf("why: %w", discard)), surehoptest.Discarded, 0},
		"discard of failures":   {consumer.Discard(errors.Join(plain, plain)), surehoptest.Discarded, 0},
	} {
		handler := func(context.Context, *surehop.Delivery) error { return c.result }
		under, err := consumer.New(surehoptest.NoBroker(), topology.Queue{Name: "q"}, handler, consumer.Config{})
		got := driveAll(t, under, err, surehop.Message{})[0]
		if got.Fate != c.fate || append(got.Delays, 0)[0] != c.delay {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestOneMessagesOutcomeIsNotTheWholeBatchs(t *testing.T) {
	// Message 3 is bad, and the others fail once.
	for name, c := range map[string]struct {
		bad         error
		stopsAtOnce bool
		fate        surehoptest.Fate
	}{
		"joined discard":   {bad: consumer.Discard(nil), fate: surehoptest.Discarded},
		"first discard":    {bad: consumer.Discard(nil), stopsAtOnce: true, fate: surehoptest.Discarded},
		"joined permanent": {bad: consumer.Permanent(nil), fate: surehoptest.Parked},
	} {
		under, err := consumer.NewBatch(surehoptest.NoBroker(), topology.Queue{Name: "q"}, func(_ context.Context, batch []*surehop.Delivery) (err error) {
			for _, d := range batch {
				switch {
				case d.ID == "3" && c.stopsAtOnce:
					return c.bad
				case d.ID == "3":
					err = errors.Join(err, c.bad)
				case d.Attempt == 1:
					err = errors.Join(err, errors.New("not now"))
				}
			}
			return err
		}, consumer.Config{})
		msgs := make([]surehop.Message, 10)
		for i := range msgs {
			msgs[i].ID = strconv.Itoa(i)
		}
		for i, got := range driveAll(t, under, err, msgs...) {
			if i == 3 && got.Fate != c.fate || i != 3 && got.Fate != surehoptest.Handled {
				t.Errorf("%s: message %d: got %+v", name, i, got)
			}
		}
	}
}
