package consuming

import (
	"context"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
)

// The broker's fault cannot be called up at will, so these show a consumer its two signs.
func TestAStarvedSubscriptionIsRenewed(t *testing.T) {
	for name, behindAnother := range map[string]bool{"messages keep waiting": true, "nothing follows the first prefetch": false} {
		t.Run(name, func(t *testing.T) {
			queue := work()
			queue.SingleActiveConsumer = true
			s := newScene(t, queue)
			if behindAnother {
				ch := s.Channel(t)
				rig.Must(t, ch.Qos(1, 0, false))
				_, err := ch.Consume(queue.Name, "", false, false, false, false, nil)
				rig.Must(t, err)
			}
			s.send(named("a", "b")...)
			core, logs := observer.New(zap.WarnLevel)
			client := testapp.DialConfig(t, surehop.Config{URLs: []string{s.URL}, Logger: zap.New(core)})
			s.consumeOn(client, consumer.Config{Prefetch: 2}, func(context.Context, *surehop.Delivery) error { return nil })
			rig.Eventually(t, "a renewal", func() bool { return logs.FilterMessageSnippet("not subscribed").Len() > 0 })
			rig.Eventually(t, "the new subscription", func() bool { return client.Health().Err() == nil })
		})
	}
}

func TestAutoDeleteQueueIsNotTakenForAStarvedOne(t *testing.T) {
	s := foreignScene(t, true, nil)
	s.send(named("a", "b")...)
	c := s.consumeOn(testapp.Dial(t, s.readOnly()), consumer.Config{Prefetch: 2}, failing())
	first := c.Subscribed()

	// The same signs on a quorum queue, a little later, show when a renewal was due.
	quorum := sceneOn(t, rig.NewVhost(t), work())
	clock := quorum.consume(consumer.Config{Prefetch: 2}, failing())
	rig.Eventually(t, "the first messages", func() bool { return c.Stats().Handled == 2 })
	quorum.send(named("a", "b")...)
	before := clock.Subscribed()
	rig.Eventually(t, "a renewal", func() bool { return clock.Subscribed() != before })
	rig.Want(t, "it kept its subscription", c.Subscribed() == first, true)
	_, exists := s.Queue(t, "work")
	rig.Want(t, "the queue exists", exists, true)
}
