package consuming

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

func TestFiveThousandMessagesThroughCutsAreHandledOnce(t *testing.T) {
	const count, callers = 5000, 8
	s := newScene(t, work())
	proxy, url := s.Proxy(t)
	client := testapp.Dial(t, url)
	pub := testapp.Publisher(t, client, publisher.Config{})
	var j journal
	c := s.consumeOn(client, consumer.Config{Concurrency: 4}, j.note)

	var cuts atomic.Int64
	stopCutting := every(t, 300*time.Millisecond, func() { cuts.Add(int64(min(proxy.Cut(), 1))) })
	msgs, errs := numbered(count, 0), make([]error, count)
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			for i := caller; i < count; i += callers {
				msgs[i].RoutingKey = s.queue.Name
				errs[i] = pub.Publish(t.Context(), msgs[i])
			}
		})
	}
	wg.Wait()
	rig.Must(t, errors.Join(errs...))
	j.awaitRuns(t, count)
	stopCutting()

	s.send(named("last")...) // every copy is ahead of it
	j.awaitRuns(t, count+1)
	s.stopEmpty(c)
	j.runs = j.runs[:count]
	j.wantEachOnce(t, count)
	rig.Want(t, "parked", s.Depth(t, s.queue.DeadQueue()), 0)
	if t.Logf("%d cuts, %+v", cuts.Load(), c.Stats()); cuts.Load() == 0 {
		t.Fatal("no connection was cut")
	}
}

func TestFannedOutMessageIsHandledOnceInEachQueue(t *testing.T) {
	first, second := work(), work()
	first.Bindings = []topology.Binding{{Exchange: "shop", Key: "order.*"}}
	second.Name, second.Bindings = "audit", first.Bindings
	s := newScene(t, first)
	other := sceneOn(t, s.Vhost, second)
	config := consumer.Config{Store: memory(t)} // shared, so only the scope separates them
	var j journal
	a, b := s.consume(config, j.note), other.consume(config, j.note)

	msg := surehop.Message{Exchange: "shop", RoutingKey: "order.placed", ID: "order-1"}
	s.send(msg, msg)
	rig.Eventually(t, "both copies in both queues", func() bool { return a.Stats().Duplicates+b.Stats().Duplicates == 2 })
	s.stopEmpty(a)
	other.stopEmpty(b)
	rig.Want(t, "runs", j.len(), 2)
	rig.Want(t, "runs in the first queue", a.Stats().Handled, 1)
}

// This test is not parallel, so every new goroutine is its own.
func TestNoGoroutineIsLeftAfterClose(t *testing.T) {
	v := rig.NewVhost(t)
	before := goleak.IgnoreCurrent()
	s := sceneOn(t, v, work())
	c := s.consume(consumer.Config{Concurrency: 4}, func(_ context.Context, d *surehop.Delivery) error {
		if d.ID == "7" {
			return errFailed
		}
		return nil
	})
	s.send(numbered(100, 0)...)
	rig.Eventually(t, "all to be settled", func() bool { return c.Stats().Handled == 99 && c.Stats().Parked == 1 })
	rig.Must(t, c.Stop())
	rig.Must(t, s.pub.Close(rig.Context(t)))
	rig.Must(t, s.client.Close(rig.Context(t)))
	goleak.VerifyNone(t, before)
}

// The steps share a broker, because each takes it out of service.
func TestBrokerFaults(t *testing.T) {
	t.Parallel()
	broker := rig.PrivateBroker(t, rig.BrokerConfig{})
	queue := work()
	queue.Bindings = []topology.Binding{{Exchange: "shop", Key: "order.*"}}
	survivor := sceneOn(t, broker.NewVhost(t), queue) // first, so that its queues are on disk by the kill

	t.Run("an alarm keeps a failed delivery unacked while others go on", func(t *testing.T) {
		s := sceneOn(t, broker.NewVhost(t), topology.Queue{Name: "work", Retry: []time.Duration{}})
		s.send(numbered(50, 0)...)
		rig.Must(t, broker.MemoryAlarm(rig.Context(t), true))
		c := s.consume(consumer.Config{}, failing("0"))
		rig.Eventually(t, "the healthy messages", func() bool { return c.Stats().Handled == 49 })
		rig.Eventually(t, "the block", func() bool { return s.client.Health().Publishing.Blocked })
		rig.Want(t, "parked during the alarm", c.Stats().Parked, 0)
		rig.Must(t, broker.MemoryAlarm(rig.Context(t), false))
		rig.Want(t, "parked", s.parked(1)[0].ID, "0")
		rig.Eventually(t, "the ack", func() bool { return c.Stats().Parked == 1 })
		s.stopEmpty(c)
	})

	t.Run("topology and confirmed messages survive SIGKILL", func(t *testing.T) {
		msgs := numbered(501, 0)
		for i := range msgs {
			msgs[i].Exchange, msgs[i].RoutingKey = "shop", "order.placed"
		}
		survivor.send(msgs[:500]...)
		rig.Must(t, survivor.client.Close(rig.Context(t))) // or it would declare all again
		rig.Must(t, broker.Kill(rig.Context(t)))
		rig.Must(t, broker.Start(rig.Context(t)))

		queue.Existing, queue.Bindings = true, nil
		s := sceneOn(t, survivor.Vhost, queue)
		s.send(msgs[500])
		var j journal
		c := s.consume(consumer.Config{}, j.note)
		j.awaitRuns(t, len(msgs))
		s.stopEmpty(c)
		j.wantEachOnce(t, len(msgs))
	})
}
