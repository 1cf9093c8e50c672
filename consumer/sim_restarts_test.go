package consumer_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/topology"
)

func failing(context.Context, *surehop.Delivery) error { return errRequeue }

// runFor starts a service, and stops it cleanly after a while.
func (w *world) runFor(length time.Duration, config consumer.Config, handler func(context.Context, *surehop.Delivery) error) {
	s := w.start(config, handler)
	<-s.consumer.Subscribed()
	time.Sleep(length)
	w.must(s.stop())
}

func TestARestartAddsOneToADeliveryCount(t *testing.T) {
	for name, c := range map[string]struct {
		queue    topology.Queue
		prefetch int
	}{
		"own queue":                   {queue: topology.Queue{Name: "q"}},
		"existing queue":              {queue: topology.Queue{Name: "q", Existing: true}},
		"existing queue and prefetch": {queue: topology.Queue{Name: "q", Existing: true}, prefetch: 10},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, c.queue, func(w *world) {
				w.declare(nil)
				w.send(15000, 256, "a", "b", "c", "d")
				const restarts = 3
				for range restarts {
					w.runFor(5*time.Second, consumer.Config{Prefetch: c.prefetch}, failing)
				}
				most := 0
				for _, m := range w.Ready("q") {
					count, _ := m.Headers["x-delivery-count"].(int64)
					most = max(most, int(count))
				}
				w.expect("the highest delivery count", most, restarts)
			})
		})
	}
}

func TestStopsJustAfterSubscribingDoNotUseUpALimit(t *testing.T) {
	for _, key := range []string{"", "a"} {
		for limit := range 4 {
			t.Run(fmt.Sprintf("key %q and limit %d", key, limit), func(t *testing.T) {
				simulate(t, topology.Queue{Name: "q", Existing: true}, func(w *world) {
					w.declare(map[string]any{"x-delivery-limit": limit})
					w.send(100, 16, key)
					for range 8 {
						w.runFor(0, consumer.Config{}, taking(time.Second))
					}
					w.expect("deleted", len(w.Removed()), 0)
				})
			})
		}
	}
}

func TestEqualMessagesWithoutIDsKeepTheirOrderOverRestarts(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		var sent, handled []string
		for i := range 200 {
			sent = append(sent, fmt.Sprint(i%3))
			w.Enqueue("q", amqp.Publishing{Body: []byte(sent[i])})
		}
		var mended atomic.Bool
		for _, prefetch := range []int{20, 10, 10, 10, 7} {
			mended.Store(prefetch == 7)
			s := w.newService()
			s.run(consumer.New(s.client, w.queue, func(_ context.Context, d *surehop.Delivery) error {
				if !mended.Load() {
					return errRequeue
				}
				handled = append(handled, string(d.Body))
				return nil
			}, consumer.Config{Prefetch: prefetch, OrderKey: func(*surehop.Delivery) string { return "one" }}))
			time.Sleep(5 * time.Second)
			w.must(s.stop())
		}
		if !slices.Equal(handled, sent) {
			w.t.Fatalf("handled %v", handled)
		}
	})
}
