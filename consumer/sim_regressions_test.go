package consumer_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/internal/simbroker"
	"github.com/surehop/surehop/topology"
)

// None of these needs a network fault.

func TestKeyOrderSurvivesCleanRestarts(t *testing.T) {
	for name, c := range map[string]struct {
		singleActive             bool
		messages, size, restarts int
	}{
		"two restarts with 9,000 messages":            {false, 9000, 256, 2},
		"one restart with a single active and 300KiB": {true, 700, 300 << 10, 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, topology.Queue{Name: "q", SingleActiveConsumer: c.singleActive}, func(w *world) {
				w.declare(nil)
				w.send(c.messages, c.size, "a", "b", "c", "d")
				var mended atomic.Bool
				handler := func(context.Context, *surehop.Delivery) error {
					if mended.Load() {
						return nil
					}
					time.Sleep(time.Millisecond)
					return errHandler
				}
				s := w.start(consumer.Config{}, handler)
				for range c.restarts {
					time.Sleep(5 * time.Second)
					w.must(s.stop())
					s = w.start(consumer.Config{}, handler)
				}
				time.Sleep(5 * time.Second)
				mended.Store(true)
				w.awaitDrained(10 * time.Minute)
				w.expect("parked", len(w.parked()), 0)
				w.must(w.checkOrder(false))
				w.must(w.checkMemory(memoryBound))
			})
		})
	}
}

func TestTwoInstancesShareSlowWork(t *testing.T) {
	for _, quick := range []int{20, 5000} {
		t.Run(fmt.Sprintf("after %d quick messages", quick), func(t *testing.T) {
			simulate(t, topology.Queue{Name: "q"}, func(w *world) {
				w.declare(nil)
				w.send(quick+200, 256)
				handler := func(ctx context.Context, d *surehop.Delivery) error {
					if numberOf(d.ID) < quick {
						return nil
					}
					return work(ctx, 200*time.Millisecond)
				}
				w.start(consumer.Config{}, handler)
				w.await("the slow work to begin", time.Minute, func() bool { return len(w.journal.with(succeeded)) > quick })
				newcomer := w.start(consumer.Config{}, handler)
				time.Sleep(5 * time.Second)
				before := len(w.journal.with(succeeded))
				time.Sleep(10 * time.Second)

				calls := w.journal.with(succeeded)[before:]
				var share int
				for _, c := range calls {
					if c.service == newcomer {
						share++
					}
				}
				if share < len(calls)*2/5 || share > len(calls)*3/5 {
					w.t.Fatalf("from its 5th to its 15th second, the new instance handled %d of %d messages; unacked: %v", share, len(calls), w.Queue("q").UnackedBy)
				}
				w.awaitDrained(time.Minute)
			})
		})
	}
}

func TestEveryKindOfQueueSizesItsWindow(t *testing.T) {
	for name, queue := range map[string]topology.Queue{
		"single active": {Name: "q", SingleActiveConsumer: true},
		"stream":        {Name: "q", Type: topology.Stream},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, queue, func(w *world) {
				w.declare(nil)
				w.send(1000, 256)
				s := w.start(consumer.Config{}, taking(time.Second))
				time.Sleep(10 * time.Second)
				if held := s.Unacked().Messages; held == 0 || held > 30 {
					w.t.Fatalf("a handler that takes 1 s holds %d messages", held)
				}
			})
		})
	}
}

func TestFailingKeyLeavesOthersAloneBehindASingleActiveConsumer(t *testing.T) {
	simulate(t, topology.Queue{Name: "q", SingleActiveConsumer: true}, func(w *world) {
		w.declare(nil)
		w.send(901, 256, "failing")
		w.send(30, 256, "a", "b", "c")
		w.start(consumer.Config{}, func(_ context.Context, d *surehop.Delivery) error {
			if d.ID == "0" {
				return errHandler
			}
			return nil
		})
		w.await("the other keys", 10*time.Second, func() bool { return len(w.journal.with(succeeded)) == 30 })
		w.awaitDrained(5 * time.Minute)
		w.must(w.checkOrder(false))
	})
}

func TestCleanRestartsDoNotUseUpADeliveryLimit(t *testing.T) {
	for name, c := range map[string]struct {
		config          consumer.Config
		keys            []string
		mayNotConfigure bool
	}{
		"a fixed prefetch":           {config: consumer.Config{Prefetch: 50}},
		"no permission to configure": {mayNotConfigure: true},
		"behind their key":           {config: consumer.Config{Concurrency: 8}, keys: []string{"a"}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, topology.Queue{Name: "q", Existing: true}, func(w *world) {
				w.declare(map[string]any{"x-delivery-limit": 3})
				w.send(100, 256, c.keys...)
				start := func() *service {
					s := w.newService()
					if c.mayNotConfigure {
						s.Deny(simbroker.Configure, ".*")
					}
					return s.start(c.config, taking(time.Second))
				}
				s := start()
				for range 4 {
					time.Sleep(3 * time.Second)
					w.must(s.stop())
					s = start()
				}
				w.awaitDrained(10 * time.Minute)
				w.expect("parked", len(w.parked()), 0)
			})
		})
	}
}

func TestOneSlowKeyDoesNotHoldHoursOfWork(t *testing.T) {
	for name, queue := range map[string]topology.Queue{"shared": {Name: "q"}, "single active": {Name: "q", SingleActiveConsumer: true}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, queue, func(w *world) {
				w.declare(nil)
				w.send(6000, 16, "a")
				s := w.start(consumer.Config{Concurrency: 4}, taking(time.Second))
				time.Sleep(3 * time.Minute)
				if held := s.Unacked().Messages; held > 20*60 {
					w.t.Fatalf("the consumer holds %d s of work", held)
				}
			})
		})
	}
}

func TestAStreamThatIsReadAgainDoesNotOverflowAgain(t *testing.T) {
	simulate(t, topology.Queue{Name: "q", Type: topology.Stream}, func(w *world) {
		w.declare(nil)
		w.send(1000, 16)
		w.send(150, 1<<20)
		s := w.start(consumer.Config{}, func(ctx context.Context, d *surehop.Delivery) error {
			if d.ID == "0" {
				return errHandler
			}
			return work(ctx, time.Duration(len(d.Body)>>20)*time.Second)
		})
		time.Sleep(15 * time.Second)
		w.expect("overflows", s.logs.FilterMessageSnippet("not subscribed").Len(), 1)
	})
}

func TestHandlersThatOutlastTheDrainTimeoutStillShareWork(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		w.send(5200, 16)
		handler := func(ctx context.Context, d *surehop.Delivery) error {
			if number := numberOf(d.ID); number >= 5000 {
				return work(ctx, time.Duration(45+number%7)*time.Second)
			}
			return nil
		}
		w.start(consumer.Config{Concurrency: 4}, handler)
		time.Sleep(time.Second)
		newcomer := w.start(consumer.Config{Concurrency: 4}, handler)
		w.await("the new instance to get work", 3*time.Minute, func() bool { return newcomer.Unacked().Messages > 0 })
	})
}

func TestInstancesThatStartTogetherSayThatKeysHaveNoOrder(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		w.send(50, 16, "a")
		both := []*service{w.newService(), w.newService()}
		for _, s := range both {
			s.SetLatency(time.Millisecond)
			s.start(consumer.Config{}, taking(time.Second))
		}
		time.Sleep(10 * time.Second)
		for _, s := range both {
			w.expect("warnings", s.logs.FilterMessageSnippet("another instance").Len(), 1)
		}
	})
}
