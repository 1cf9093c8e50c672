package consumer_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/topology"
)

var autoDeleteQueue = topology.Queue{Name: "q", Temporary: true, AutoDelete: true}

func TestStreamGoesOnAfterACut(t *testing.T) {
	for name, queue := range map[string]topology.Queue{
		"declared": {Name: "q", Type: topology.Stream}, "found out": {Name: "q", Existing: true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, queue, func(w *world) {
				w.declareOther(topology.Queue{Name: "q", Type: topology.Stream})
				w.send(100, 16, "a")
				s := w.start(consumer.Config{DisableDedup: true}, taking(100*time.Millisecond))
				time.Sleep(5*time.Second + 50*time.Millisecond)
				s.Cut()
				time.Sleep(time.Minute)
				w.must(w.checkNothingLost())
				w.must(w.checkOrder(false))
				if calls := len(w.journal.with(succeeded)); calls > 110 {
					w.t.Fatalf("%d calls for 100 messages: the stream was read again from too far back", calls)
				}
			})
		})
	}
}

func TestStreamSinceSkipsOlderMessages(t *testing.T) {
	simulate(t, topology.Queue{Name: "q", Type: topology.Stream}, func(w *world) {
		w.declare(nil)
		w.send(2, 16)
		time.Sleep(time.Minute)
		w.send(2, 16)
		w.start(consumer.Config{StreamSince: time.Now().Add(-time.Second)}, taking(0))
		time.Sleep(time.Second)
		w.expect("handled", w.journal.numbers(succeeded), []int{2, 3})
	})
}

func TestExistingQueueLosesNothingToItsDefaultLimit(t *testing.T) {
	for _, key := range []string{"", "a"} {
		t.Run("key "+key, func(t *testing.T) {
			simulate(t, topology.Queue{Name: "q", Existing: true}, func(w *world) {
				w.declare(nil)
				w.send(5, 16, key)
				s := w.start(consumer.Config{Prefetch: 5}, taking(time.Minute))
				for range 30 {
					time.Sleep(3 * time.Second)
					s.Cut()
				}
				w.awaitDrained(10 * time.Minute)
				w.expect("parked", len(w.parked()), 0)
			})
		})
	}
}

func TestServerNamedQueueEndsWithItsConsumer(t *testing.T) {
	simulate(t, topology.Queue{Temporary: true}, func(w *world) {
		s := w.start(consumer.Config{}, taking(0))
		<-s.consumer.Subscribed()
		w.queue.Name = w.Queues()[0]
		w.send(3, 16)
		w.awaitDrained(time.Second)
		w.must(s.stop())
		w.expect("queues", len(w.Queues()), 0)
	})
}

func TestAtMostOnceRunsEachMessageOnceInBoundedMemory(t *testing.T) {
	for name, queue := range map[string]topology.Queue{"quorum": {Name: "q"}, "auto-delete": autoDeleteQueue} {
		t.Run(name, func(t *testing.T) {
			simulate(t, queue, func(w *world) {
				const count, size = 1500, 64 << 10
				s := w.start(consumer.Config{AtMostOnce: true}, func(ctx context.Context, d *surehop.Delivery) error {
					if d.ID == "0" {
						return errHandler
					}
					return work(ctx, time.Second)
				})
				<-s.consumer.Subscribed()
				for range count / 100 {
					w.send(100, size)
					time.Sleep(10 * time.Millisecond)
				}
				if taken := (count - w.Queue("q").Ready.Messages) * size; taken > 64<<20 {
					w.t.Fatalf("the consumer has taken %d MiB", taken>>20)
				}
				w.await("all messages", time.Hour, func() bool { return s.consumer.Stats().Handled == count-1 })
				w.expect("failures", w.journal.numbers(failed), []int{0})
				w.expect("discarded", s.consumer.Stats().Discarded, 1)
			})
		})
	}
}

func TestAtMostOnceHandlesWhatHasArrivedAtAStop(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		w.send(100, 16)
		s := w.start(consumer.Config{AtMostOnce: true}, taking(100*time.Millisecond))
		time.Sleep(time.Second)
		w.must(s.stop())
		w.expect("handled or still ready", len(w.journal.with(succeeded))+w.Queue("q").Ready.Messages, 100)
	})
}

func TestPrefetchFollowsTheHandlersPace(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		w.send(3000, 16)
		s := w.start(consumer.Config{}, func(ctx context.Context, d *surehop.Delivery) error {
			if numberOf(d.ID) < 3000 {
				return work(ctx, 100*time.Microsecond)
			}
			return work(ctx, time.Second)
		})
		w.awaitDrained(time.Minute)
		w.expect("wide for a quick handler", s.PeakUnacked().Messages >= 100, true)
		w.send(60, 16)
		w.awaitDrained(2 * time.Minute)
		time.Sleep(10 * time.Second)
		w.send(60, 16)
		time.Sleep(time.Second)
		w.expect("narrow for a slow one", s.Unacked().Messages <= 10, true)
	})
}

func TestMessagesThatSuddenlyGrowAreHandedBack(t *testing.T) {
	for name, queue := range map[string]topology.Queue{"quorum": {Name: "q"}, "auto-delete": autoDeleteQueue} {
		t.Run(name, func(t *testing.T) {
			simulate(t, queue, func(w *world) {
				s := w.start(consumer.Config{}, func(ctx context.Context, d *surehop.Delivery) error {
					return work(ctx, time.Duration(len(d.Body))*time.Microsecond)
				})
				<-s.consumer.Subscribed()
				w.send(2000, 16, "a")
				w.awaitDrained(time.Minute)
				w.send(170, 1<<20, "a")
				time.Sleep(5 * time.Second)
				if held := s.Unacked().Bytes; held > 128<<20 {
					w.t.Fatalf("the consumer still holds %d MiB", held>>20)
				}
				w.awaitDrained(10 * time.Minute)
				w.must(w.checkOrder(false))
			})
		})
	}
}

// The other tests rely on the checks, so each must be able to fail.
func TestChecksCatchABrokenService(t *testing.T) {
	simulate(t, topology.Queue{Name: "q", Retry: []time.Duration{}}, func(w *world) {
		w.declare(nil)
		w.send(4, 16, "a")
		w.expect("unhandled messages pass", w.checkNothingLost() == nil, false)
		noOrder := consumer.Config{Concurrency: 4, OrderKey: func(*surehop.Delivery) string { return "" }}
		w.start(noOrder, func(ctx context.Context, d *surehop.Delivery) error {
			if d.ID == "3" {
				return errHandler
			}
			return work(ctx, time.Duration(4-numberOf(d.ID))*time.Second)
		})
		w.awaitDrained(time.Minute)
		w.expect("in order", slices.IsSorted(w.journal.numbers(succeeded)), false)
		w.expect("a broken order passes", w.checkOrder(true) == nil, false)
		w.expect("a healthy parked message passes", w.checkAttempts(0, func(int) int { return 0 }) == nil, false)
		w.expect("an early park passes", w.checkAttempts(0, func(int) int { return 2 }) == nil, false)
		w.expect("too many bytes pass", w.checkMemory(16) == nil, false)
	})
}
