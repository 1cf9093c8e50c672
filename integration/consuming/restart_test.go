package consuming

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/topology"
)

func TestKeysStayInOrderThroughRestartsWhileTheHandlerFails(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		singleActive, existing bool
		count, size            int
		prefetches             []int // of the consumers that fail
	}{
		"a deep queue":            {count: 9000, prefetches: []int{0, 0, 0}},
		"large messages":          {singleActive: true, count: 520, size: 300 << 10, prefetches: []int{0, 0}},
		"smaller prefetches":      {count: 600, prefetches: []int{500, 100, 7, 33}},
		"single active":           {singleActive: true, count: 600, prefetches: []int{500, 100, 0, 7}},
		"someone else's queue":    {existing: true, count: 600, prefetches: []int{300, 40}},
		"their single active one": {existing: true, singleActive: true, count: 600, prefetches: []int{300, 40}},
	} {
		t.Run(name, func(t *testing.T) {
			var s *scene
			if c.existing {
				s = foreignScene(t, false, amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": c.singleActive})
			} else {
				s = newScene(t, topology.Queue{Name: "work", SingleActiveConsumer: c.singleActive})
			}
			msgs, body := numbered(c.count, 4), make([]byte, c.size)
			for i := range msgs { // the key is in another field, because one key publishes slowly
				msgs[i].Type, msgs[i].OrderKey, msgs[i].Body = msgs[i].OrderKey, "", body
			}
			s.send(msgs...)
			byType := func(d *surehop.Delivery) string { return d.Type }
			for _, prefetch := range c.prefetches {
				var runs atomic.Int32
				r := s.consume(consumer.Config{Prefetch: prefetch, OrderKey: byType}, func(_ context.Context, d *surehop.Delivery) error {
					if n, _ := strconv.Atoi(d.ID); n >= 4 {
						t.Errorf("message %d ran while an earlier one of its key was failing", n)
					}
					runs.Add(1)
					return consumer.Requeue(nil)
				})
				rig.Eventually(t, "several rounds of failures", func() bool { return runs.Load() >= 40 })
				rig.Must(t, r.Stop())
				rig.Want(t, "messages left", s.left(), c.count)
			}
			var j journal
			r := s.consume(consumer.Config{OrderKey: byType}, func(ctx context.Context, d *surehop.Delivery) error {
				return j.note(ctx, &surehop.Delivery{ID: d.ID, OrderKey: d.Type})
			})
			j.awaitRuns(t, c.count)
			s.stopEmpty(r)
			j.wantKeyOrder(t)
			j.wantEachOnce(t, c.count)
		})
	}
}

func TestSlowWorkIsSharedAfterQuickWork(t *testing.T) {
	const quick, slow = 3000, 200
	s := newScene(t, work())
	s.send(numbered(quick+slow, 0)...)
	handler := func(ctx context.Context, d *surehop.Delivery) error {
		if n, _ := strconv.Atoi(d.ID); n >= quick {
			return taking(100*time.Millisecond)(ctx, d)
		}
		return nil
	}
	early := s.consume(consumer.Config{}, handler)
	rig.Eventually(t, "the slow work", func() bool { return early.Stats().Handled > quick })
	late := s.consumeOn(testapp.Dial(t, s.URL), consumer.Config{}, handler)
	rig.Eventually(t, "all messages", func() bool { return early.Stats().Handled+late.Stats().Handled >= quick+slow })
	if share := late.Stats().Handled; share < slow/3 {
		t.Errorf("the late instance handled %d of %d", share, slow)
	}
}

func TestFailingKeyStopsNoOtherBehindASingleActiveConsumer(t *testing.T) {
	t.Parallel()
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		t.Run(string(kind), func(t *testing.T) {
			s := newScene(t, topology.Queue{Name: "work", Type: kind, SingleActiveConsumer: true, Retry: []time.Duration{time.Hour}})
			msgs := numbered(904, 0)
			for i := range msgs {
				msgs[i].Type = fmt.Sprint(i > 900)
			}
			s.send(msgs...)
			var j journal
			for range 2 {
				s.consumeOn(testapp.Dial(t, s.URL), consumer.Config{OrderKey: func(d *surehop.Delivery) string { return d.Type }},
					func(ctx context.Context, d *surehop.Delivery) error {
						if d.ID == "0" {
							return errFailed
						}
						return j.note(ctx, d)
					})
			}
			j.awaitRuns(t, 3)
			rig.WantList(t, "successes", j.ids(), "901", "902", "903")
		})
	}
}

func TestCleanRestartsDoNotUseUpADeliveryLimit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		args   amqp.Table
		policy bool
		keys   int
	}{
		"an argument": {args: amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 3}},
		"a policy":    {args: amqp.Table{"x-queue-type": "quorum"}, policy: true},
		"with keys":   {args: amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 3}, keys: 1},
	} {
		t.Run(name, func(t *testing.T) {
			const count = 60
			s := foreignScene(t, false, c.args)
			if c.policy {
				s.SetPolicy(t, "limit", "^work$", map[string]any{"delivery-limit": 3})
			}
			s.send(numbered(count, c.keys)...)
			var j journal
			for restart := range 8 {
				stopping := make(chan struct{})
				r := s.consume(consumer.Config{Prefetch: 50}, j.before(func(*surehop.Delivery) error {
					<-stopping
					return nil
				}))
				j.awaitRuns(t, restart+1)
				r.Cancel()
				close(stopping)
				rig.Must(t, r.Wait())
				s.left()
			}
			r := s.consume(consumer.Config{}, j.note)
			j.awaitRuns(t, count)
			s.stopEmpty(r)
			j.wantEachOnce(t, count)
		})
	}
}
