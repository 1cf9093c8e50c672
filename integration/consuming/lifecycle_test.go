package consuming

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/topology"
)

func TestShutdownLetsRunningHandlersFinish(t *testing.T) {
	s := newScene(t, work())
	s.send(numbered(100, 0)...)
	release := make(chan struct{})
	var j journal
	c := s.consume(consumer.Config{Concurrency: 4}, func(ctx context.Context, d *surehop.Delivery) error {
		_ = j.note(ctx, d)
		<-release
		return ctx.Err()
	})
	j.awaitRuns(t, 4)
	c.Cancel()
	close(release)
	rig.Must(t, c.Wait())
	rig.Want(t, "runs", j.len(), 4)
	rig.Want(t, "handled with a live context", c.Stats().Handled, 4)
	rig.Want(t, "messages left", s.left(), 96)
}

// The stop may come before Run has seen the broker's reply to its subscription.
func TestStopFromTheFirstHandlerIsClean(t *testing.T) {
	const count = 10
	s := newScene(t, work())
	s.send(numbered(count, 0)...)
	for left := count - 1; left >= 0; left-- {
		ctx, stop := context.WithCancel(rig.Context(t))
		c, err := consumer.New(s.client, s.queue, func(ctx context.Context, _ *surehop.Delivery) error {
			stop()
			return ctx.Err()
		}, consumer.Config{})
		rig.Must(t, err)
		rig.Must(t, c.Run(ctx))
		stop()
		rig.Want(t, "messages left", s.left(), left)
	}
}

func TestCleanStopsRedeliverNothingThatWasHandled(t *testing.T) {
	t.Parallel()
	for _, singleActive := range []bool{false, true} {
		t.Run(fmt.Sprint("single active ", singleActive), func(t *testing.T) {
			const count, perRun = 3000, 300
			queue := work()
			queue.SingleActiveConsumer = singleActive
			s := newScene(t, queue)
			s.send(numbered(count, 0)...)
			var j journal
			for j.len() < count {
				// The first handler ends last, so that the acks behind it go one by one.
				enough, target := make(chan struct{}), min(j.len()+perRun, count)
				reach, stopped := sync.OnceFunc(func() { close(enough) }), make(chan struct{})
				var calls atomic.Int32
				c := s.consume(consumer.Config{Concurrency: 4, Prefetch: 500}, j.before(func(*surehop.Delivery) error {
					if j.len() >= target {
						reach()
					}
					if calls.Add(1) == 1 {
						<-stopped
					}
					return nil
				}))
				rig.Await(t, "the run's share", enough)
				c.Cancel()
				close(stopped)
				rig.Must(t, c.Wait())
				rig.Want(t, "messages left", s.left(), count-j.len())
			}
			j.wantEachOnce(t, count)
		})
	}
}

func TestSlowHandlerHoldsBackNoAck(t *testing.T) {
	s := newScene(t, work())
	s.send(numbered(200, 0)...)
	c := s.consume(consumer.Config{Concurrency: 2, Prefetch: 10, DrainTimeout: time.Millisecond}, func(ctx context.Context, d *surehop.Delivery) error {
		if d.ID == "0" {
			<-ctx.Done()
		}
		return ctx.Err()
	})
	rig.Eventually(t, "all behind the slow one", func() bool { return c.Stats().Handled == 199 })
	rig.Want(t, "the drain timed out", errors.Is(c.Stop(), consumer.ErrDrainTimeout), true)
	rig.Want(t, "messages left", s.left(), 1)
	rig.Want(t, "attempts charged", c.Stats().Retried, 0)
}

func TestDeliveriesOfALostChannelAreNotAckedOnTheNext(t *testing.T) {
	s := newScene(t, work())
	s.send(numbered(20, 0)...)
	proxy, url := s.Proxy(t)
	var j journal
	var cancelled atomic.Int32
	c := s.consumeOn(testapp.Dial(t, url), consumer.Config{Concurrency: 10, Prefetch: 10}, func(ctx context.Context, d *surehop.Delivery) error {
		if _ = j.note(ctx, d); j.len() <= 10 && !d.Redelivered {
			<-ctx.Done()
			cancelled.Add(1)
		}
		return nil
	})
	j.awaitRuns(t, 10)
	proxy.Cut()
	rig.Eventually(t, "all to be settled", func() bool { return c.Stats().Handled == 20 && c.Stats().Duplicates == 10 })
	s.stopEmpty(c)
	rig.Want(t, "contexts cancelled", cancelled.Load(), 10)
	j.wantEachOnce(t, 20)
}

func TestStuckHandlerDoesNotStopTheQueue(t *testing.T) {
	s := newScene(t, work())
	s.send(named("stuck", "next")...)
	proxy, url := s.Proxy(t)
	client, release := testapp.Dial(t, url), make(chan struct{})
	var j journal
	c := s.consumeOn(client, consumer.Config{}, j.before(func(d *surehop.Delivery) error {
		if d.ID == "stuck" {
			<-release
		}
		return nil
	}))
	j.awaitRuns(t, 1)
	proxy.Cut()
	j.awaitRuns(t, 2)
	wantText(t, fmt.Sprint(client.Health().Err()), "1 handlers are still running")
	close(release)
	rig.Eventually(t, "the copy to be acked", func() bool { return c.Stats().Duplicates == 1 && client.Health().Err() == nil })
	s.stopEmpty(c)
	rig.WantList(t, "runs", j.ids(), "stuck", "next")
}

func TestConsumerTimeoutLeadsToANewSubscription(t *testing.T) {
	t.Parallel()
	broker := rig.PrivateBroker(t, rig.BrokerConfig{})
	_, err := broker.Ctl(rig.Context(t), "eval", "application:set_env(rabbit, channel_tick_interval, 200), application:set_env(rabbit, consumer_timeout, 1000).")
	rig.Must(t, err)
	s := sceneOn(t, broker.NewVhost(t), work())
	s.send(named("slow")...)
	cause := make(chan error, 1)
	c := s.consume(consumer.Config{}, func(ctx context.Context, d *surehop.Delivery) error {
		if !d.Redelivered {
			<-ctx.Done()
			cause <- context.Cause(ctx)
		}
		return ctx.Err()
	})
	wantText(t, rig.Await(t, "the time-out", cause).Error(), "timed out")
	rig.Eventually(t, "the second run", func() bool { return c.Stats().Handled == 1 })
	s.stopEmpty(c)
	rig.Want(t, "attempts charged", c.Stats().Retried, 0)
}

func TestDeletedQueueIsDeclaredAgain(t *testing.T) {
	s := newScene(t, work())
	var j journal
	c := s.consume(consumer.Config{}, j.note)
	first := c.Subscribed()
	_, err := s.Channel(t).QueueDelete("work", false, false, false)
	rig.Must(t, err)
	rig.Eventually(t, "the loss", func() bool { return c.Subscribed() != first })
	rig.Await(t, "the new subscription", c.Subscribed())
	s.send(named("a")...)
	j.awaitRuns(t, 1)
}

func TestConsumerIsUnhealthyWhileItsQueueIsMissing(t *testing.T) {
	s := foreignScene(t, false, nil)
	c := s.consume(consumer.Config{}, failing())
	rig.Must(t, s.client.Health().Err())
	ch := s.Channel(t)
	_, err := ch.QueueDelete("work", false, false, false)
	rig.Must(t, err)
	rig.Eventually(t, "the reason", func() bool {
		return errors.As(s.client.Health().Err(), new(*topology.ConflictError))
	})
	wantText(t, s.client.Health().Err().Error(), `consumer of "work"`)

	_, err = ch.QueueDeclare("work", true, false, false, false, nil)
	rig.Must(t, err)
	rig.Await(t, "the new subscription", c.Subscribed())
	rig.Must(t, s.client.Health().Err())
	rig.Must(t, c.Stop())
	rig.Want(t, "consumers in the health report", len(s.client.Health().Consumers), 0)
}

func TestCutAtEachStepOfSubscribing(t *testing.T) {
	s := newScene(t, work())
	proxy, url := s.Proxy(t)
	var j journal
	c := s.consumeOn(testapp.Dial(t, url), consumer.Config{}, j.note)
	for step := range 12 {
		proxy.CutAfter(int64(600 + 150*step))
		before := proxy.Accepted()
		proxy.Cut()
		rig.Eventually(t, "both connections to be dialled", func() bool { return proxy.Accepted() >= before+2 })
		proxy.Restore()
		s.send(named(fmt.Sprint(step))...)
		j.awaitRuns(t, step+1)
	}
	rig.Must(t, c.Stop())
	j.wantEachOnce(t, 12)
}

func TestFiftyConsumersStartAtOnce(t *testing.T) {
	s := newScene(t, work())
	var j journal
	var all []*running
	for i := range 50 {
		queue := topology.Queue{Name: fmt.Sprint("q", i), Temporary: true}
		c, err := consumer.New(s.client, queue, j.note, consumer.Config{})
		rig.Must(t, err)
		all = append(all, start(t, c))
	}
	for i, c := range all {
		rig.Await(t, "the subscription", c.Subscribed())
		s.send(surehop.Message{RoutingKey: fmt.Sprint("q", i), ID: fmt.Sprint(i)})
	}
	j.awaitRuns(t, 50)
	for _, d := range j.all() {
		rig.Want(t, "queue", d.Queue, "q"+d.ID)
	}
}

func TestRunEndsWithItsClient(t *testing.T) {
	s := newScene(t, work())
	c := s.consume(consumer.Config{}, failing())
	wantText(t, fmt.Sprint(c.Run(t.Context())), "already in progress")
	rig.Must(t, s.client.Close(rig.Context(t)))
	rig.Want(t, "Run reports the closed client", errors.Is(c.Wait(), surehop.ErrClosed), true)
}

func TestRunEndsInABlackHole(t *testing.T) {
	s := newScene(t, work())
	proxy, url := s.Proxy(t)
	c := s.consumeOn(testapp.Dial(t, url+"?heartbeat=600"), consumer.Config{}, failing())
	proxy.BlackHole()
	stopped := make(chan error, 1)
	go func() { stopped <- c.Stop() }()
	rig.Must(t, rig.Await(t, "Run to return", stopped))
	proxy.Restore()
}
