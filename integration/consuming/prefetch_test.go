package consuming

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/topology"
)

// taking is a handler that takes its time.
func taking(duration time.Duration) consumer.Handler {
	return func(context.Context, *surehop.Delivery) error {
		time.Sleep(duration)
		return nil
	}
}

func TestLateInstanceGetsItsShareOfASlowBacklog(t *testing.T) {
	t.Parallel()
	t.Run("own queue", func(t *testing.T) { shareSlowBacklog(t, newScene(t, work())) })
	t.Run("existing queue", func(t *testing.T) {
		shareSlowBacklog(t, foreignScene(t, false, amqp.Table{"x-queue-type": "quorum", "x-max-length": 1000}))
	})
}

func shareSlowBacklog(t *testing.T, s *scene) {
	t.Helper()
	s.send(numbered(200, 0)...)
	config := consumer.Config{Concurrency: 2}
	early := s.consume(config, taking(200*time.Millisecond))
	rig.Eventually(t, "two seconds of work", func() bool { return early.Stats().Handled >= 20 })
	late := s.consumeOn(testapp.Dial(t, s.URL), config, taking(200*time.Millisecond))
	headStart := early.Stats().Handled
	rig.Eventually(t, "the backlog", func() bool { return early.Stats().Handled+late.Stats().Handled == 200 })
	t.Logf("%d and %d, after a head start of %d", early.Stats().Handled, late.Stats().Handled, headStart)
	if fair := (200 - headStart) / 2; late.Stats().Handled < fair*8/10 {
		t.Errorf("the late instance handled %d, where %d is fair", late.Stats().Handled, fair)
	}
}

func TestPrefetchFollowsThePaceOfTheHandler(t *testing.T) {
	s := newScene(t, work())
	s.send(numbered(10_000, 0)...)
	var slow atomic.Bool
	var c atomic.Pointer[running]
	c.Store(s.consume(consumer.Config{}, func(context.Context, *surehop.Delivery) error {
		if r := c.Load(); slow.Load() || r != nil && r.Stats().Prefetch >= 100 {
			slow.Store(true)
			time.Sleep(50 * time.Millisecond)
		}
		return nil
	}))
	rig.Eventually(t, "a wide window", slow.Load)
	rig.Eventually(t, "a narrow window", func() bool { return c.Load().Stats().Prefetch < 30 })
}

func TestLargeMessagesAfterSmallOnesAreNotAllHeld(t *testing.T) {
	t.Parallel()
	t.Run("own queue", func(t *testing.T) {
		s := newScene(t, topology.Queue{Name: "work", Type: topology.Classic})
		handBackLargeMessages(t, s, s.client)
	})
	t.Run("auto-delete queue that hides it", func(t *testing.T) {
		s := foreignScene(t, true, amqp.Table{"x-queue-type": "classic"})
		handBackLargeMessages(t, s, testapp.Dial(t, s.readOnly()))
	})
}

func handBackLargeMessages(t *testing.T, s *scene, client *surehop.Client) {
	t.Helper()
	const small, large = 5000, 160 // MiB
	s.send(numbered(small, 0)...)
	sent, release := make(chan struct{}), make(chan struct{})
	var j journal
	c := s.consumeOn(client, consumer.Config{DrainTimeout: rig.Patience}, func(ctx context.Context, d *surehop.Delivery) error {
		if d.Type == "large" {
			_ = j.note(ctx, &surehop.Delivery{ID: d.ID})
			select {
			case <-sent:
			case <-ctx.Done():
			}
			select {
			case <-release:
			case <-time.After(time.Second):
			}
		}
		if ctx.Err() != nil {
			t.Errorf("the context of %s ended: %v", d.ID, context.Cause(ctx))
		}
		return nil
	})
	rig.Eventually(t, "the small messages", func() bool { return c.Stats().Handled == small })
	body := make([]byte, 1<<20)
	for i := range large {
		s.send(surehop.Message{ID: strconv.Itoa(small + i), Type: "large", OrderKey: "key", Body: body})
	}
	close(sent)
	rig.Eventually(t, "most to stay in the queue", func() bool { return s.Depth(t, "work") >= large-128 })
	close(release)
	rig.Eventually(t, "the large messages", func() bool { return c.Stats().Handled == small+large })
	j.wantKeyOrder(t)
}

func TestQueueDeletedDuringAHandBackIsDeclaredAgain(t *testing.T) {
	s := newScene(t, topology.Queue{Name: "work", Temporary: true, AutoDelete: true})
	ch := s.Channel(t)
	var deleted atomic.Bool
	core, _ := observer.New(zap.WarnLevel)
	log := zap.New(core, zap.Hooks(func(entry zapcore.Entry) (err error) { // runs between the two sessions
		if strings.HasPrefix(entry.Message, "not subscribed") && !deleted.Load() {
			_, err = ch.QueueDelete("work", false, false, false)
			deleted.Store(err == nil)
		}
		return err
	}))
	client := testapp.DialConfig(t, surehop.Config{URLs: []string{s.URL}, Logger: log})
	c := s.consumeOn(client, consumer.Config{DrainTimeout: time.Millisecond}, func(ctx context.Context, d *surehop.Delivery) error {
		if d.Type == "large" {
			<-ctx.Done()
		}
		return nil
	})
	s.send(numbered(2000, 0)...)
	rig.Eventually(t, "the small messages", func() bool { return c.Stats().Handled == 2000 })
	large := surehop.Message{RoutingKey: "work", Type: "large", Body: make([]byte, 8<<20)}
	for range 16 {
		_ = s.pub.Publish(rig.Context(t), large) // the last is too much, and the queue may go before its confirm
	}
	rig.Eventually(t, "the hand-back", deleted.Load)
	rig.Eventually(t, "the queue", func() bool {
		q, _ := s.Queue(t, "work")
		return q.Consumers == 1
	})
}

func TestIdleConsumerNarrowsAfterItsHandlerHasSlowed(t *testing.T) {
	s := newScene(t, work())
	s.send(numbered(3000, 0)...)
	c := s.consume(consumer.Config{}, func(ctx context.Context, d *surehop.Delivery) error {
		if d.Type == "slow" {
			return taking(100*time.Millisecond)(ctx, d)
		}
		return nil
	})
	rig.Eventually(t, "the quick messages", func() bool { return c.Stats().Handled == 3000 })
	wide, subscribed := c.Stats().Prefetch, c.Subscribed()
	for i := range 10 {
		s.send(surehop.Message{ID: "slow-" + strconv.Itoa(i), Type: "slow"})
	}
	rig.Eventually(t, "a narrower window", func() bool { return c.Stats().Handled == 3010 && c.Stats().Prefetch <= wide/4 })
	rig.Want(t, "it showed as subscribed throughout", c.Subscribed() == subscribed, true)
	s.stopEmpty(c)
	rig.Want(t, "duplicates", c.Stats().Duplicates, 0)
}
