package consumer_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/internal/simbroker"
	"github.com/surehop/surehop/topology"
)

func TestCleanStopFinishesHandlersAndLosesNoAck(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		w.send(500, 16)
		s := w.start(consumer.Config{Concurrency: 100}, taking(10*time.Second))
		time.Sleep(5 * time.Second)
		w.must(s.stop())
		w.expect("handled", len(w.journal.with(succeeded)), 100)
		w.expect("ready", w.Queue("q").Ready.Messages, 400)
	})
}

func TestDrainTimeoutGivesTheMessageBack(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		w.send(1, 16)
		s := w.start(consumer.Config{DrainTimeout: 5 * time.Second}, taking(time.Hour))
		time.Sleep(time.Second)
		stopped := time.Now()
		w.expect("Run", errors.Is(s.stop(), consumer.ErrDrainTimeout), true)
		w.expect("the handler's time", w.journal.with(interrupted)[0].ended.Sub(stopped), 5*time.Second)
		w.start(consumer.Config{}, taking(0))
		w.awaitDrained(time.Minute)
		w.expect("attempt", w.journal.with(succeeded)[0].attempt, 1)
	})
}

func TestStuckHandlerHoldsUpOnlyItsKey(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		w.send(4, 16, "a", "b")
		s := w.start(consumer.Config{}, func(_ context.Context, d *surehop.Delivery) error {
			if d.ID == "0" && !d.Redelivered {
				time.Sleep(5 * time.Minute)
			}
			return nil
		})
		time.Sleep(time.Second)
		s.Cut()
		time.Sleep(time.Minute)
		w.expect("handled meanwhile", w.journal.numbers(succeeded), []int{1, 3})
		w.expect("healthy", s.healthy(), false)
		w.awaitDrained(5 * time.Minute)
		w.must(w.checkOrder(false))
		w.await("health", time.Minute, s.healthy)
	})
}

func TestOrderSurvivesALostConnection(t *testing.T) {
	for name, fault := range map[string]func(*simbroker.Client){
		"cut": (*simbroker.Client).Cut, "unnoticed cut": (*simbroker.Client).CutUnnoticed, "black hole": (*simbroker.Client).BlackHole,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, topology.Queue{Name: "q"}, func(w *world) {
				w.declare(nil)
				w.send(300, 16, "a", "b", "c")
				s := w.start(consumer.Config{Concurrency: 2}, taking(50*time.Millisecond))
				for range 3 {
					time.Sleep(time.Second)
					fault(s.Client)
				}
				w.awaitDrained(2 * time.Minute)
				w.must(w.checkOrder(false))
			})
		})
	}
}

func TestStandbyTakesOverInOrder(t *testing.T) {
	simulate(t, topology.Queue{Name: "q", SingleActiveConsumer: true}, func(w *world) {
		w.declare(nil)
		w.send(600, 16, "a", "b")
		first := w.start(consumer.Config{}, taking(time.Second))
		<-first.consumer.Subscribed()
		standby := w.start(consumer.Config{}, taking(0))
		time.Sleep(time.Minute)
		w.expect("handled while standing by", standby.consumer.Stats().Handled, 0)
		w.must(first.stop())
		w.awaitDrained(time.Minute)
		w.must(w.checkOrder(false))
		w.expect("calls", len(w.journal.with(succeeded)), 600)
	})
}

func TestDeletedQueueIsDeclaredAgain(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		s := w.start(consumer.Config{}, taking(0))
		<-s.consumer.Subscribed()
		w.DeleteQueue("q")
		w.await("the subscription", 5*time.Second, func() bool { return w.Queue("q").Subscriptions > 0 })
		w.send(3, 16)
		w.awaitDrained(time.Second)
	})
}

func TestRunWaitsForAMissingExistingQueue(t *testing.T) {
	simulate(t, topology.Queue{Name: "q", Existing: true}, func(w *world) {
		s := w.start(consumer.Config{}, taking(0))
		time.Sleep(time.Minute)
		w.expect("healthy", s.healthy(), false)
		w.expect("queues", len(w.Queues()), 0)
		w.declare(nil)
		w.send(3, 16)
		w.awaitDrained(10 * time.Second)
		w.expect("healthy", s.healthy(), true)
	})
}

func TestRunReturnsWhatWaitingCannotMend(t *testing.T) {
	existing := topology.Queue{Name: "q", Existing: true}
	for name, c := range map[string]struct {
		consumed, declared topology.Queue
		config             consumer.Config
		prepare            func(*service)
	}{
		"a conflict":           {consumed: topology.Queue{Name: "q"}, declared: topology.Queue{Name: "q", MaxLength: 5}},
		"no permission":        {consumed: existing, declared: topology.Queue{Name: "q"}, prepare: func(s *service) { s.Deny(simbroker.Read, ".*") }},
		"AtMostOnce, a stream": {consumed: existing, declared: topology.Queue{Name: "q", Type: topology.Stream}, config: consumer.Config{AtMostOnce: true}},
		"a closed client": {
			consumed: existing, declared: topology.Queue{Name: "q"},
			prepare: func(s *service) { s.world.must(s.client.Close(context.Background())) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, c.consumed, func(w *world) {
				w.declareOther(c.declared)
				s := w.newService()
				if c.prepare != nil {
					c.prepare(s)
				}
				s.start(c.config, taking(0))
				w.await("Run to return", 10*time.Second, s.hasReturned)
				w.expect("it failed", s.err != nil, true)
			})
		})
	}
}
