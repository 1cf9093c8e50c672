package consuming

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/topology"
)

// oneAtATime fails the test if two messages of a key are in handler at once.
func oneAtATime(t *testing.T, handler consumer.Handler) consumer.Handler {
	var inUse sync.Map
	return func(ctx context.Context, d *surehop.Delivery) error {
		if _, taken := inUse.LoadOrStore(d.OrderKey, true); taken {
			t.Errorf("two messages of %s ran at once", d.OrderKey)
		}
		defer inUse.Delete(d.OrderKey)
		return handler(ctx, d)
	}
}

func TestKeysStayInOrderThroughRetriesCutsAndResizing(t *testing.T) {
	t.Parallel()
	t.Run("own queue", func(t *testing.T) { keepKeysInOrder(t, newScene(t, work())) })
	t.Run("existing queue", func(t *testing.T) { keepKeysInOrder(t, foreignScene(t, false, nil)) })
}

func keepKeysInOrder(t *testing.T, s *scene) {
	t.Helper()
	const count = 4000
	s.send(numbered(count, 100)...)
	proxy, url := s.Proxy(t)
	var j journal
	c := s.consumeOn(testapp.Dial(t, url), consumer.Config{Concurrency: 8}, oneAtATime(t, func(ctx context.Context, d *surehop.Delivery) error {
		n, _ := strconv.Atoi(d.ID)
		if n%97 == 0 && d.Attempt == 1 {
			return errFailed
		}
		if n%400 == 1 {
			proxy.Cut()
		}
		return j.note(ctx, d)
	}))
	j.awaitRuns(t, count)
	j.wantKeyOrder(t)
	j.wantEachOnce(t, count)
	if t.Logf("%+v", c.Stats()); c.Stats().Prefetch <= 9 {
		t.Error("the prefetch never changed")
	}
}

func TestOtherKeysGoOnWhileOneWaits(t *testing.T) {
	s := newScene(t, topology.Queue{Name: "work", Retry: []time.Duration{time.Hour}})
	s.send(numbered(100, 1)...)
	s.send(surehop.Message{ID: "other", OrderKey: "other"})
	var j journal
	s.consume(consumer.Config{}, j.before(func(d *surehop.Delivery) error {
		time.Sleep(200 * time.Millisecond) // so slow that its pace alone would keep the window narrow
		return failing("0")(t.Context(), d)
	}))
	j.awaitRuns(t, 2)
	rig.WantList(t, "runs", j.ids(), "0", "other")
}

func TestKeyGoesOnAfterParkingAndAttemptsSurviveACut(t *testing.T) {
	s := newScene(t, topology.Queue{Name: "work", Retry: []time.Duration{time.Millisecond, 500 * time.Millisecond}})
	s.send(surehop.Message{ID: "0", Type: "k"}, surehop.Message{ID: "1", Type: "k"})
	proxy, url := s.Proxy(t)
	var j journal
	byType := func(d *surehop.Delivery) string { return d.Type }
	c := s.consumeOn(testapp.Dial(t, url), consumer.Config{Concurrency: 2, OrderKey: byType},
		j.before(func(d *surehop.Delivery) error { return failing("0")(t.Context(), d) }))
	rig.Eventually(t, "two failures", func() bool { return c.Stats().Retried == 2 })
	proxy.Cut()
	rig.Eventually(t, "the successor", func() bool { return c.Stats().Handled == 1 })
	rig.WantList(t, "attempts", slices.Compact(j.attempts()), 1, 2, 3, 1) // the cut can repeat the third
	rig.WantList(t, "runs", slices.Compact(j.ids()), "0", "1")
}

func TestLaterMessagesWaitForTheBrokerToDropALostConnection(t *testing.T) {
	s := newScene(t, work())
	s.send(numbered(20, 1)...)
	// The client is cut off at the near proxy, and the broker hears nothing of it.
	far, farURL := s.Proxy(t)
	near, url := rig.NewProxy(t, farURL)
	var j journal
	var once sync.Once
	c := s.consumeOn(testapp.Dial(t, url, s.URL), consumer.Config{Prefetch: 5}, func(ctx context.Context, d *surehop.Delivery) error {
		once.Do(func() {
			far.BlackHole()
			near.Refuse()
			near.Cut()
			<-ctx.Done()
			time.AfterFunc(3*time.Second, func() { far.Cut() }) // sooner than its heartbeats would tell it
		})
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return j.note(ctx, d)
	})
	j.awaitRuns(t, 20)
	j.wantKeyOrder(t)
	s.stopEmpty(c)
}

func TestSecondInstanceIsNotTakenForALostConnection(t *testing.T) {
	s := newScene(t, topology.Queue{Name: "work", Type: topology.Classic})
	s.send(numbered(200, 200)...)
	c := s.consume(consumer.Config{}, func(ctx context.Context, d *surehop.Delivery) error {
		if d.Type == "slow" {
			return taking(time.Second)(ctx, d)
		}
		return nil
	})
	rig.Eventually(t, "the quick messages", func() bool { return c.Stats().Handled == 200 })
	wide := c.Stats().Prefetch
	s.send(surehop.Message{Type: "slow"})
	s.awaitDepth("work", 0)
	_, err := s.Channel(t).Consume("work", "", false, false, false, false, nil)
	rig.Must(t, err)
	joined := time.Now()
	rig.Eventually(t, "a new session with a narrower window", func() bool { return c.Stats().Prefetch < wide })
	rig.Want(t, "it waited as for a silent connection", time.Since(joined) >= 20*time.Second, false)
}

// A quorum queue puts returned messages behind those that were returned before.
func TestKeysStayInOrderThroughRestartsWithSmallerWindows(t *testing.T) {
	t.Parallel()
	t.Run("own queue", func(t *testing.T) { restartWithSmallerWindows(t, newScene(t, work())) })
	t.Run("existing queue", func(t *testing.T) {
		restartWithSmallerWindows(t, foreignScene(t, false, amqp.Table{"x-queue-type": "quorum"}))
	})
}

func restartWithSmallerWindows(t *testing.T, s *scene) {
	t.Helper()
	const count = 120
	s.send(numbered(count, 1)...)
	for _, prefetch := range []int{100, 0, 0} {
		started := make(chan string, 1)
		c := s.consume(consumer.Config{Prefetch: prefetch, DrainTimeout: time.Millisecond}, func(ctx context.Context, d *surehop.Delivery) error {
			started <- d.ID
			<-ctx.Done()
			return ctx.Err()
		})
		rig.Want(t, "the first message", rig.Await(t, "the handler", started), "0")
		_ = c.Stop()
		rig.Want(t, "messages left", s.left(), count)
	}
	var j journal
	s.consume(consumer.Config{}, j.note)
	j.awaitRuns(t, count)
	j.wantKeyOrder(t)
}

// Deliveries are still on their way at each stop, and must not go back before the earlier ones.
func TestKeysStayInOrderThroughCleanStops(t *testing.T) {
	const count, perRun = 3000, 300
	s := newScene(t, work())
	s.send(numbered(count, 100)...)
	var j journal
	for j.len() < count {
		target := min(j.len()+perRun, count)
		ctx, stop := context.WithCancel(rig.Context(t))
		c, err := consumer.New(s.client, s.queue, j.before(func(*surehop.Delivery) error {
			if j.len() == target {
				stop()
			}
			return nil
		}), consumer.Config{Prefetch: 200})
		rig.Must(t, err)
		rig.Must(t, c.Run(ctx))
		stop()
		rig.Want(t, "messages left", s.left(), count-target)
	}
	j.wantKeyOrder(t)
}

func TestSingleActiveConsumerHandsOverInOrder(t *testing.T) {
	t.Parallel()
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		t.Run(string(kind), func(t *testing.T) {
			const count, instances = 2000, 4
			queue := work()
			queue.Type, queue.SingleActiveConsumer = kind, true
			s := newScene(t, queue)
			var j journal
			record := oneAtATime(t, j.note)
			var all []*running
			var mu sync.Mutex // guards all
			for i := range instances {
				c := s.consumeOn(testapp.Dial(t, s.URL), consumer.Config{Concurrency: 4}, func(ctx context.Context, d *surehop.Delivery) error {
					if i < instances-1 && j.len() >= (i+1)*count/instances {
						mu.Lock()
						defer mu.Unlock()
						all[i].Cancel()
					}
					return record(ctx, d)
				})
				mu.Lock()
				all = append(all, c)
				mu.Unlock()
			}
			s.send(numbered(count, 20)...)
			j.awaitRuns(t, count)
			j.wantKeyOrder(t)
			j.wantEachOnce(t, count)
			for i, c := range all {
				if c.Stats().Handled == 0 {
					t.Errorf("instance %d never took over", i)
				}
			}
		})
	}
}
