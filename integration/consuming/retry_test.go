package consuming

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/wire"
	"github.com/surehop/surehop/topology"
)

// failing is a handler that fails for the given IDs.
func failing(ids ...string) consumer.Handler {
	return func(_ context.Context, d *surehop.Delivery) error {
		if slices.Contains(ids, d.ID) {
			return errFailed
		}
		return nil
	}
}

func wantText(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%q does not say %q", text, part)
	}
}

func TestFailingMessageIsRetriedAndParkedWhole(t *testing.T) {
	queue := topology.Queue{
		Name: "work", Bindings: []topology.Binding{{Exchange: "shop", Key: "order.*"}},
		Retry: []time.Duration{20 * time.Millisecond, 20 * time.Millisecond, 300 * time.Millisecond},
	}
	s := newScene(t, queue)
	s.declare(topology.Spec{Queues: []topology.Queue{{Name: "other", Retry: []time.Duration{}, Bindings: queue.Bindings}}})
	msg := surehop.Message{
		Exchange: "shop", RoutingKey: "order.placed", ID: "order-1", Body: []byte("body"),
		Headers:     map[string]any{"tenant": int64(7), "tags": []any{"a"}, "CC": []any{"order.copied"}},
		ContentType: "text/plain", ContentEncoding: "identity", CorrelationID: "c", ReplyTo: "r", Type: "t", AppID: "a",
		UserID: "guest", Timestamp: time.Unix(1_700_000_000, 0), TTL: time.Hour, Priority: 3,
	}
	var attempts []int
	started := time.Now()
	c := s.consume(consumer.Config{}, func(_ context.Context, d *surehop.Delivery) error {
		if attempts = append(attempts, d.Attempt); !reflect.DeepEqual(d.Message, msg) {
			t.Errorf("attempt %d got %+v", d.Attempt, d.Message)
		}
		d.Body[0], d.Headers["tenant"], d.ID = 'X', "changed", "changed"
		return errors.New(strings.Repeat("long ", 10_000))
	})
	s.send(msg)

	parked := s.parked(1)[0]
	s.stopEmpty(c)
	rig.WantList(t, "attempts", attempts, 1, 2, 3, 4)
	if !reflect.DeepEqual(parked.Message, msg) {
		t.Errorf("parked %+v", parked.Message)
	}
	rig.Want(t, "attempts in the trail", parked.Attempts, 4)
	rig.Want(t, "source queue", parked.Queue, "work")
	rig.Want(t, "size of the error", len(parked.Error), wire.MaxErrorText)
	rig.Want(t, "the delays were waited for", parked.FailedAt.Sub(started) >= 340*time.Millisecond, true)
	rig.Want(t, "copies in the other queue", s.Depth(t, "other"), 1)
}

func TestMessageDoesNotExpireWhileItWaits(t *testing.T) {
	s := newScene(t, topology.Queue{Name: "work", Retry: []time.Duration{2500 * time.Millisecond}})
	var j journal
	var times []time.Time
	c := s.consume(consumer.Config{}, j.before(func(*surehop.Delivery) error {
		times = append(times, time.Now())
		return errFailed
	}))
	s.send(surehop.Message{TTL: 2 * time.Second})
	rig.Want(t, "the parked message's TTL", s.parked(1)[0].TTL, 2*time.Second)
	s.stopEmpty(c)
	rig.Want(t, "the whole delay passed", times[1].Sub(times[0]) >= 2500*time.Millisecond, true)
}

func TestEachWayToFail(t *testing.T) {
	s := newScene(t, work())
	var j journal
	requeues := 0
	c := s.consume(consumer.Config{Timeout: 200 * time.Millisecond}, func(ctx context.Context, d *surehop.Delivery) error {
		switch _ = j.note(ctx, d); d.ID {
		case "panic":
			panic("boom")
		case "goexit":
			runtime.Goexit()
		case "slow":
			<-ctx.Done()
			return ctx.Err()
		case "nil pointer":
			return (*fs.PathError)(nil)
		case "nil pointer without Unwrap":
			return (*time.ParseError)(nil)
		case "permanent":
			return fmt.Errorf("wrapped: %w", consumer.Permanent(errFailed))
		case "discard":
			return consumer.Discard(nil)
		case "requeue":
			if requeues++; requeues <= 25 { // past the default delivery limit
				return consumer.Requeue(errFailed)
			}
			if d.Attempt != 1 {
				t.Errorf("requeues made it attempt %d", d.Attempt)
			}
		}
		return nil
	})
	s.send(named("panic", "goexit", "slow", "nil pointer", "nil pointer without Unwrap", "permanent", "discard", "requeue")...)

	reasons := map[string]string{}
	for _, p := range s.parked(6) {
		reasons[p.ID] = fmt.Sprint(p.Attempts, " ", p.Error)
	}
	wantText(t, reasons["panic"], "2 panic: boom")
	wantText(t, reasons["goexit"], "2 the handler called runtime.Goexit")
	wantText(t, reasons["slow"], "2 the handler ran past consumer.Config.Timeout")
	wantText(t, reasons["permanent"], "1 wrapped: the handler failed")
	rig.Eventually(t, "the requeued message", func() bool { return c.Stats().Handled == 1 })
	s.stopEmpty(c)
	rig.Want(t, "discarded", c.Stats().Discarded, 1)
	rig.Want(t, "runs", j.len(), 5*2+1+1+26)
}

func TestHandlerChoosesTheDelay(t *testing.T) {
	s := newScene(t, topology.Queue{Name: "work", Retry: []time.Duration{200 * time.Millisecond, time.Hour}})
	delays := []time.Duration{750 * time.Millisecond, 50 * time.Millisecond} // three hops and a rest; no hop
	var j journal
	var times []time.Time
	c := s.consume(consumer.Config{}, j.before(func(d *surehop.Delivery) error {
		times = append(times, time.Now())
		return consumer.RetryAfter(delays[(d.Attempt-1)%2], errFailed)
	}))
	s.send(named("a")...)
	rig.Want(t, "attempts in the trail", s.parked(1)[0].Attempts, 3)
	s.stopEmpty(c)
	rig.WantList(t, "attempts", j.attempts(), 1, 2, 3)
	for i, delay := range delays {
		if waited := times[i+1].Sub(times[i]); waited < delay {
			t.Errorf("waited %v of %v", waited, delay)
		}
	}
}

func TestDelaysCanChangeWhileMessagesWait(t *testing.T) {
	s := newScene(t, topology.Queue{Name: "work", Retry: []time.Duration{time.Second}})
	old := s.consume(consumer.Config{}, failing("a"))
	s.send(named("a")...)
	rig.Eventually(t, "the first failure", func() bool { return old.Stats().Retried == 1 })
	rig.Must(t, old.Stop())

	s.queue.Retry = []time.Duration{10 * time.Millisecond, 30 * time.Millisecond}
	s.consume(consumer.Config{}, failing("a"))
	if p := s.parked(1)[0]; old.Stats().Parked == 0 {
		rig.Want(t, "attempts", p.Attempts, 3)
	}
}

func TestMissingSideQueuesAreDeclaredAgain(t *testing.T) {
	s := newScene(t, work())
	c := s.consume(consumer.Config{}, failing("a"))
	for _, name := range []string{s.queue.RetryQueue(s.queue.Retry[0]), s.queue.DeadQueue()} {
		_, err := s.Channel(t).QueueDelete(name, false, false, false)
		rig.Must(t, err)
	}
	s.send(named("a")...)
	rig.Eventually(t, "parking", func() bool { return c.Stats().Parked == 1 })
	rig.Want(t, "attempts", s.parked(1)[0].Attempts, 2)
	s.stopEmpty(c)
}

func TestFullSideQueueKeepsTheDeliveryUnacked(t *testing.T) {
	t.Parallel()
	for side, delays := range map[string][]time.Duration{"work.dead": {}, "work.retry.1h": {time.Hour}} {
		t.Run(side, func(t *testing.T) {
			s := newScene(t, topology.Queue{Name: "work", Retry: delays})
			s.SetPolicy(t, "full", regexp.QuoteMeta(side), map[string]any{"max-length": 1})
			ch := s.Channel(t)
			rig.Must(t, ch.Confirm(false))
			rig.Eventually(t, "the queue to fill", func() bool {
				confirm, err := ch.PublishWithDeferredConfirm("", side, true, false, amqp.Publishing{})
				rig.Must(t, err)
				return !confirm.Wait()
			})
			var j journal
			c := s.consume(consumer.Config{}, j.before(func(d *surehop.Delivery) error { return failing("a")(t.Context(), d) }))
			s.send(named("a", "b")...)

			rig.Eventually(t, "an unhealthy consumer", func() bool { return s.client.Health().Err() != nil })
			wantText(t, s.client.Health().Err().Error(), fmt.Sprintf("cannot move messages to %q", side))
			rig.Want(t, "parked", c.Stats().Parked, 0)
			_, err := ch.QueuePurge(side, false)
			rig.Must(t, err)
			rig.Eventually(t, "the copy", func() bool { return s.client.Health().Err() == nil })
			s.stopEmpty(c)
			rig.WantList(t, "runs", j.ids(), "a", "b")
			rig.Want(t, "the copy", s.Drain(t, side)[0].MessageId, "a")
		})
	}
}

func TestRequeueGoesOnWhenTheQueueItselfIsFull(t *testing.T) {
	s := newScene(t, topology.Queue{Name: "work", Type: topology.Classic, MaxLength: 1})
	full := make(chan struct{})
	var j journal
	c := s.consume(consumer.Config{Prefetch: 1}, j.before(func(*surehop.Delivery) error {
		if <-full; j.len() == 1 {
			return consumer.Requeue(nil)
		}
		return nil
	}))
	s.send(named("a")...)
	j.awaitRuns(t, 1)
	s.send(named("b")...)
	close(full)
	rig.Eventually(t, "both messages", func() bool { return c.Stats().Handled == 2 })
	s.stopEmpty(c)
	rig.WantList(t, "runs", j.ids(), "a", "a", "b")
}

func TestRetryPrecedesParkingWhateverTheOrderOfMiddleware(t *testing.T) {
	annotate := func(next consumer.Handler) consumer.Handler {
		return func(ctx context.Context, d *surehop.Delivery) error { return fmt.Errorf("annotated: %w", next(ctx, d)) }
	}
	var j journal
	record := func(next consumer.Handler) consumer.Handler {
		return j.before(func(d *surehop.Delivery) error { return next(t.Context(), d) })
	}
	s := newScene(t, work())
	for _, handler := range []consumer.Handler{annotate(record(failing("a"))), record(annotate(failing("a")))} {
		c := s.consume(consumer.Config{}, handler)
		s.send(named("a")...)
		rig.Want(t, "the reason", s.parked(1)[0].Error, "annotated: the handler failed")
		s.stopEmpty(c)
	}
	rig.WantList(t, "attempts", j.attempts(), 1, 2, 1, 2)
}

func TestUndecodableJSONIsParkedAtOnce(t *testing.T) {
	type order struct{ Number int }
	s := newScene(t, work())
	got := make(chan order, 2)
	c := s.consume(consumer.Config{}, consumer.JSON(func(_ context.Context, _ *surehop.Delivery, o order) error {
		got <- o
		return nil
	}))
	good, err := surehop.JSON("", "work", order{Number: 42})
	rig.Must(t, err)
	s.send(surehop.Message{Body: []byte(`{"Number":"x"}`)}, good)

	rig.Want(t, "the order", rig.Await(t, "the order", got), order{Number: 42})
	parked := s.parked(1)[0]
	rig.Want(t, "attempts", parked.Attempts, 1)
	wantText(t, parked.Error, "decode the body as consuming.order")
	s.stopEmpty(c)
}

func TestBatchFailsSingleMessages(t *testing.T) {
	s := newScene(t, work())
	s.send(numbered(10, 0)...)
	var sizes []int
	var j journal
	c, err := consumer.NewBatch(s.client, s.queue, func(ctx context.Context, batch []*surehop.Delivery) error {
		sizes = append(sizes, len(batch))
		failures := consumer.Failures{}
		for _, d := range batch {
			if d.ID == "3" {
				failures[d] = errFailed
			} else {
				_ = j.note(ctx, d)
			}
		}
		return failures
	}, consumer.Config{BatchSize: 5, BatchWait: 2 * time.Second})
	rig.Must(t, err)
	r := start(t, c)

	rig.Want(t, "parked", s.parked(1)[0].ID, "3")
	s.stopEmpty(r)
	rig.WantList(t, "successes", j.ids(), "0", "1", "2", "4", "5", "6", "7", "8", "9")
	rig.Want(t, "the first batch", sizes[0], 5)
	rig.Want(t, "the last batch, which only time could flush", sizes[len(sizes)-1], 1)
}
