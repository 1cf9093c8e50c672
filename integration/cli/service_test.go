package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

// serve runs a consumer with the default config until the test ends.
func (s shell) serve(client *surehop.Client, queue topology.Queue, handler consumer.Handler) {
	s.t.Helper()
	c, err := consumer.New(client, queue, handler, consumer.Config{})
	rig.Must(s.t, err)
	ended := make(chan error)
	go func() { ended <- c.Run(s.t.Context()) }()
	s.t.Cleanup(func() { rig.Must(s.t, <-ended) })
	<-c.Subscribed()
}

func (s shell) awaitParked(count int) {
	s.t.Helper()
	rig.Eventually(s.t, "parked messages", func() bool { return s.v.Depth(s.t, "billing.dead") == count })
}

func TestAReplayedMessageIsHandledAsIfItWereNew(t *testing.T) {
	s := newShell(t)
	client, queue := s.shop(), billing
	queue.Retry = []time.Duration{time.Millisecond}
	var mended atomic.Bool
	handled := make(chan string, 10)
	s.serve(client, queue, func(_ context.Context, d *surehop.Delivery) error {
		// After the repair one attempt still fails, which only a fresh set of attempts outlasts.
		if !mended.Load() || d.Attempt == 1 {
			return errors.New("the database is down")
		}
		handled <- fmt.Sprintf("%q %d %s %s %v %v %s", d.ID, d.Attempt, d.Exchange, d.RoutingKey, d.Headers, d.TTL, d.Body)
		return nil
	})
	s.send(client, surehop.Message{Exchange: "shop", RoutingKey: "order.placed", ID: "42", Body: []byte("ours"), TTL: time.Hour, Headers: map[string]any{"CC": []any{"audit"}}})
	s.awaitParked(1)
	rig.Must(t, s.v.Channel(t).Publish("shop", "order.paid", false, false, amqp.Publishing{Body: []byte("theirs")}))
	s.awaitParked(2)
	s.run(0, "dead", "show", "billing", "42").says("attempts: 2", "error: the database is down", "queue: billing")

	mended.Store(true)
	s.run(0, "dead", "replay", "billing").says("Replayed 2 of 2")
	rig.Eventually(t, "both to be handled", func() bool { return len(handled) == 2 })
	equal(t, map[string]bool{<-handled: true, <-handled: true}, map[string]bool{
		`"42" 2 shop order.placed map[CC:[audit]] 1h0m0s ours`: true,
		`"" 2 shop order.paid map[] 0s theirs`:                 true,
	})
	equal(t, [2]int{s.v.Depth(t, "audit"), s.v.Depth(t, "billing.dead")}, [2]int{2, 0})
}

func TestReplayEndsWhenMessagesFailStraightBack(t *testing.T) {
	s := newShell(t)
	client := s.shop()
	const count = 600
	var messages []surehop.Message
	for i := range count { // those with a priority come back ahead of the ones that still wait
		messages = append(messages, parked(surehop.Message{ID: fmt.Sprint(i), Priority: uint8(i % 2 * 9)}, "old", time.Hour))
	}
	s.send(client, messages...)
	var runs atomic.Int64
	s.serve(client, billing, func(context.Context, *surehop.Delivery) error {
		runs.Add(1)
		return errors.New("again")
	})
	s.run(0, "dead", "replay", "billing").says("Replayed 600 of 600")
	s.awaitParked(count)
	equal(t, [2]int{len(s.listed("--error", "again")), int(runs.Load())}, [2]int{count, count})
}

func TestDoctorFindsNothingInADefaultService(t *testing.T) {
	s := newShell(t)
	queue := topology.Queue{Name: "billing", Bindings: []topology.Binding{{Exchange: "shop", Key: "order.*"}}}
	client := s.declare(topology.Spec{Exchanges: []topology.Exchange{{Name: "shop"}}, Queues: []topology.Queue{queue}})
	s.serve(client, queue, func(context.Context, *surehop.Delivery) error { return consumer.Permanent(errors.New("no")) })
	pub := testapp.Publisher(t, client, publisher.Config{})
	for _, key := range []string{"order.placed", "unroutable"} {
		err := pub.Publish(rig.Context(t), surehop.Message{Exchange: "shop", RoutingKey: key})
		equal(t, err == nil, key == "order.placed")
	}
	rig.Eventually(t, "the statistics", func() bool {
		var channels []struct {
			Stats struct{ Confirm int } `json:"message_stats"`
		}
		rig.Must(t, s.v.Broker.API(rig.Context(t), http.MethodGet, rig.Path("vhosts", s.v.Name, "channels"), nil, &channels))
		confirmed := 0
		for _, ch := range channels {
			confirmed += ch.Stats.Confirm
		}
		return confirmed >= 3 // the two above, and the parked copy
	})
	equal(t, s.run(0, "doctor").stderr, fmt.Sprintf("Found no way to lose messages in vhost %q.\n", s.v.Name))
}
