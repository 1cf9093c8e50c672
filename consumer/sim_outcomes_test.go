package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/deadletter"
	"github.com/surehop/surehop/internal/simbroker"
	"github.com/surehop/surehop/topology"
)

func returning(err error) consumer.Handler {
	return func(context.Context, *surehop.Delivery) error { return err }
}

// failingAt returns a handler that returns err for one message, and takes 1 ms for the others.
func failingAt(id string, err error) consumer.Handler {
	return func(ctx context.Context, d *surehop.Delivery) error {
		if d.ID == id {
			return err
		}
		return work(ctx, time.Millisecond)
	}
}

// waits returns the whole seconds between calls.
func waits(calls []call) (seconds []int) {
	for i := 1; i < len(calls); i++ {
		seconds = append(seconds, int(calls[i].ended.Sub(calls[i-1].ended).Round(time.Second)/time.Second))
	}
	return seconds
}

func TestFailureIsRetriedAndParked(t *testing.T) {
	for name, c := range map[string]struct {
		queue topology.Queue
		key   string
		err   error
		waits []int
	}{
		"an error":               {topology.Queue{Name: "q"}, "", errHandler, []int{1, 10, 60}},
		"with a key":             {topology.Queue{Name: "q"}, "a", errHandler, []int{1, 10, 60}},
		"on a classic queue":     {topology.Queue{Name: "q", Type: topology.Classic}, "", errHandler, []int{1, 10, 60}},
		"on a stream":            {topology.Queue{Name: "q", Type: topology.Stream}, "", errHandler, []int{1, 10, 60}},
		"on an Existing queue":   {topology.Queue{Name: "q", Existing: true}, "", errHandler, []int{1, 10, 60}},
		"with the handler's own": {topology.Queue{Name: "q"}, "", consumer.RetryAfter(23*time.Second, errHandler), []int{23, 23, 23}},
		"permanently":            {topology.Queue{Name: "q"}, "", errPermanent, nil},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, c.queue, func(w *world) {
				w.declare(nil)
				w.send(1, 16, c.key)
				w.send(2, 16)
				s := w.start(consumer.Config{}, failingAt("0", c.err))
				w.awaitDrained(2 * time.Minute)
				w.expect("waits", waits(w.journal.with(failed)), c.waits)
				w.expect("handled", w.journal.numbers(succeeded), []int{1, 2})
				stats := s.consumer.Stats()
				w.expect("handled, retried and parked", []uint64{stats.Handled, stats.Retried, stats.Parked}, []int{2, len(c.waits), 1})

				dead, err := deadletter.New(s.client, "q", deadletter.Config{})
				w.must(err)
				var attempts []int
				_, err = dead.List(w.t.Context(), deadletter.Filter{}, func(p deadletter.Parked) error {
					attempts = append(attempts, p.Attempts)
					return nil
				})
				w.must(err)
				w.expect("attempts of the parked", attempts, []int{len(c.waits) + 1})
				w.must(s.stop())
			})
		})
	}
}

func TestRequeueCostsNoAttempt(t *testing.T) {
	for key, order := range map[string][]int{"": {1, 0}, "a": {0, 1}} {
		t.Run("key "+key, func(t *testing.T) {
			simulate(t, topology.Queue{Name: "q", Retry: []time.Duration{}}, func(w *world) {
				w.declare(nil)
				w.send(2, 16, key)
				until := time.Now().Add(5 * time.Second)
				w.start(consumer.Config{}, func(_ context.Context, d *surehop.Delivery) error {
					if d.ID == "0" && time.Now().Before(until) {
						return errRequeue
					}
					return nil
				})
				w.awaitDrained(10 * time.Second)
				w.expect("handled", w.journal.numbers(succeeded), order)
				w.must(w.checkAttempts(0, func(int) int { return 0 }))
			})
		})
	}
}

func TestDiscardDropsTheMessage(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		w.send(1, 16)
		s := w.start(consumer.Config{}, returning(errDiscard))
		w.awaitDrained(time.Second)
		w.expect("discarded", s.consumer.Stats().Discarded, 1)
		w.expect("parked", len(w.parked()), 0)
	})
}

func TestTimeoutCostsAnAttempt(t *testing.T) {
	simulate(t, topology.Queue{Name: "q", Retry: []time.Duration{time.Second}}, func(w *world) {
		w.declare(nil)
		w.send(1, 16)
		w.start(consumer.Config{Timeout: 3 * time.Second}, taking(time.Hour))
		w.awaitDrained(10 * time.Second)
		w.expect("waits", waits(w.journal.with(failed)), []int{4})
	})
}

func TestLostAcksDoNotRunTheHandlerAgain(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		w.send(5, 16)
		s := w.newService()
		s.HoldAcks(true)
		s.start(consumer.Config{Prefetch: 5}, taking(0))
		time.Sleep(time.Second)
		s.Cut()
		s.HoldAcks(false)
		w.awaitDrained(time.Minute)
		w.expect("handled", w.journal.numbers(succeeded), []int{0, 1, 2, 3, 4})
		w.expect("duplicates", s.consumer.Stats().Duplicates, 5)
	})
}

func TestBatchesFillAndFailSingly(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		w.send(25, 16)
		s := w.newService()
		sizes := make(chan int, 25)
		s.run(consumer.NewBatch(s.client, w.queue, func(_ context.Context, batch []*surehop.Delivery) error {
			sizes <- len(batch)
			if batch[0].ID == "0" {
				return consumer.Failures{batch[3]: errPermanent}
			}
			return nil
		}, consumer.Config{BatchSize: 10, BatchWait: time.Second}))
		w.await("the queue to drain", 5*time.Second, w.drained)
		w.expect("sizes", []int{<-sizes, <-sizes, <-sizes}, []int{10, 10, 5})
		w.expect("parked", w.parked(), []int{3})
	})
}

func TestMissingSideQueueIsDeclaredAgain(t *testing.T) {
	simulate(t, topology.Queue{Name: "q", Retry: []time.Duration{time.Second}}, func(w *world) {
		s := w.start(consumer.Config{}, returning(errHandler))
		<-s.consumer.Subscribed()
		w.DeleteQueue(w.queue.RetryQueue(time.Second))
		w.DeleteQueue(w.queue.DeadQueue())
		w.send(3, 16)
		w.awaitDrained(time.Minute)
		w.expect("parked", w.parked(), []int{0, 1, 2})
		w.expect("failures", len(w.journal.with(failed)), 6)
	})
}

func TestDeliveryStaysUnackedUntilItsCopyIsConfirmed(t *testing.T) {
	for name, setTrouble := range map[string]func(*world, *service, bool){
		"nacks, as from a full queue": func(_ *world, s *service, on bool) { s.NackNext(map[bool]int{true: 1 << 30}[on]) },
		"an alarm":                    func(w *world, _ *service, on bool) { w.SetAlarm(map[bool]string{true: "low on disk"}[on]) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, topology.Queue{Name: "q"}, func(w *world) {
				w.declare(nil)
				w.send(20, 16)
				s := w.newService()
				setTrouble(w, s, true)
				s.start(consumer.Config{}, failingAt("0", errPermanent))
				time.Sleep(5 * time.Minute)
				w.expect("handled meanwhile", len(w.journal.with(succeeded)), 19)
				w.expect("unacked", w.Queue("q").Unacked.Messages, 1)
				w.expect("healthy", s.healthy(), false)
				setTrouble(w, s, false)
				w.awaitDrained(time.Minute)
				w.expect("parked", w.parked(), []int{0})
				w.await("health", time.Minute, s.healthy)
			})
		})
	}
}

func TestStopKeepsAMessageWhoseCopyIsUnconfirmed(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		w.send(1, 16)
		s := w.newService()
		s.NackNext(1 << 30)
		s.start(consumer.Config{}, returning(errPermanent))
		time.Sleep(time.Minute)
		w.must(s.stop())
		w.expect("ready", w.Queue("q").Ready.Messages, 1)
	})
}

func TestBrokerParksWhatTheConsumerMayNotCopy(t *testing.T) {
	simulate(t, topology.Queue{Name: "q", Retry: []time.Duration{time.Second}}, func(w *world) {
		w.declare(nil)
		w.send(1, 16)
		s := w.newService()
		s.Deny(simbroker.Write, ".*")
		s.start(consumer.Config{}, returning(errHandler))
		w.awaitDrained(time.Minute)
		w.expect("waits", waits(w.journal.with(failed)), []int{1})
		w.expect("moved as", w.Removed()[0].Reason, simbroker.Rejected)
	})
}

func TestNothingIsDroppedWithoutADeadQueue(t *testing.T) {
	simulate(t, topology.Queue{Name: "q", Existing: true, Retry: []time.Duration{10 * time.Second}}, func(w *world) {
		w.declare(nil)
		w.send(2, 16)
		s := w.newService()
		s.Deny(simbroker.Configure, ".*")
		s.start(consumer.Config{Prefetch: 2}, func(_ context.Context, d *surehop.Delivery) error {
			if d.ID == "0" || d.Attempt == 5 {
				return errPermanent
			}
			return errHandler
		})
		w.await("both to be held", time.Minute, func() bool { return s.consumer.Stats().Held == 2 })
		w.expect("waits", waits(w.journal.with(failed)), []int{0, 10, 10, 10, 10})
		w.await("the health to show it", time.Minute, s.unhealthy)
		w.must(s.stop())
		w.expect("ready", w.Queue("q").Ready.Messages, 2)
	})
}
