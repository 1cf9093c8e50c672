package simbroker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/internal/simbroker"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

// The broker's own behaviour is tested in integration/contract. These tests are about the faults and probes.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// fixture is a broker with the quorum queue q, and a raw channel of the client app in confirm mode.
type fixture struct {
	*simbroker.Broker

	t    *testing.T
	app  *simbroker.Client
	conn *amqp.Connection
	ch   *amqp.Channel
}

func simulate(t *testing.T, test func(*testing.T, fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := fixture{Broker: simbroker.New(simbroker.Config{}), t: t}
		defer f.Close()
		f.app = f.Client("app")
		var err error
		f.conn, err = amqp.DialConfig(simbroker.URL, amqp.Config{Dial: f.app.Dial, Heartbeat: 4 * time.Second})
		must(t, err)
		f.ch, err = f.conn.Channel()
		must(t, err)
		must(t, f.ch.Confirm(false))
		_, err = f.ch.QueueDeclare("q", true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
		must(t, err)
		test(t, f)
	})
}

func (f fixture) publish() *amqp.DeferredConfirmation {
	confirm, err := f.ch.PublishWithDeferredConfirm("", "q", true, false, amqp.Publishing{Body: []byte("four")})
	must(f.t, err)
	synctest.Wait()
	return confirm
}

func (f fixture) take() amqp.Delivery {
	f.Enqueue("q", amqp.Publishing{MessageId: "taken", Body: []byte("four")})
	d, _, err := f.ch.Get("q", false)
	must(f.t, err)
	return d
}

func TestWhoNoticesALostConnection(t *testing.T) {
	for name, c := range map[string]struct {
		fault                      func(*simbroker.Client)
		clientAtOnce, brokerAtOnce bool
	}{
		"cut":           {(*simbroker.Client).Cut, true, true},
		"forced close":  {(*simbroker.Client).ForceClose, true, true},
		"unnoticed cut": {(*simbroker.Client).CutUnnoticed, true, false},
		"black hole":    {(*simbroker.Client).BlackHole, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f fixture) {
				f.take()
				time.Sleep(time.Hour)
				equal(t, "held after an idle hour", f.Queue("q").UnackedBy["app"], simbroker.Load{Messages: 1, Bytes: 4})
				c.fault(f.app)
				time.Sleep(time.Second)
				equal(t, "the client noticed", f.conn.IsClosed(), c.clientAtOnce)
				equal(t, "the broker noticed", f.Queue("q").Ready.Messages == 1, c.brokerAtOnce)
				time.Sleep(12 * time.Second)
				equal(t, "the client noticed later", f.conn.IsClosed(), true)
				equal(t, "connections", f.app.Connections(), 0)
				equal(t, "unacked", f.app.Unacked(), simbroker.Load{})
				equal(t, "peak", f.app.PeakUnacked(), simbroker.Load{Messages: 1, Bytes: 4})
				equal(t, "delivery count", f.Ready("q")[0].Headers["x-delivery-count"], any(int64(1)))
			})
		})
	}
}

func TestRefusedDials(t *testing.T) {
	simulate(t, func(t *testing.T, f fixture) {
		f.app.RefuseDials(true)
		_, err := f.app.Dial("tcp", "")
		equal(t, "refused", err != nil, true)
		_, err = f.Client("other").Dial("tcp", "")
		must(t, err)
	})
}

func TestLatencyKeepsOrder(t *testing.T) {
	simulate(t, func(t *testing.T, f fixture) {
		f.app.SetLatency(time.Second)
		start := time.Now()
		first := f.publish()
		f.app.SetLatency(0)
		second := f.publish()
		equal(t, "second", second.Wait(), true)
		equal(t, "first", first.Acked(), true)
		equal(t, "time", time.Since(start), time.Second)
	})
}

func TestConfirmFaults(t *testing.T) {
	simulate(t, func(t *testing.T, f fixture) {
		f.app.NackNext(1)
		equal(t, "nacked", f.publish().Wait(), false)
		f.app.LoseConfirms(1)
		f.app.HoldConfirms(true)
		lost, held := f.publish(), f.publish()
		equal(t, "held", held.Acked(), false)
		f.app.HoldConfirms(false)
		equal(t, "released", held.Wait(), true)
		equal(t, "lost", lost.Acked(), false)
		equal(t, "ready", f.Queue("q").Ready, simbroker.Load{Messages: 2, Bytes: 8})
	})
}

func TestAckFaults(t *testing.T) {
	simulate(t, func(t *testing.T, f fixture) {
		f.app.LoseAcks(1)
		f.app.HoldAcks(true)
		must(t, f.take().Ack(false))
		must(t, f.take().Ack(false))
		equal(t, "while held", f.Queue("q").Unacked.Messages, 2)
		f.app.HoldAcks(false)
		equal(t, "afterwards", f.Queue("q").Unacked.Messages, 1)
	})
}

func TestAlarm(t *testing.T) {
	simulate(t, func(t *testing.T, f fixture) {
		blocks := f.conn.NotifyBlocked(make(chan amqp.Blocking, 2))
		f.SetAlarm("low on memory")
		confirm := f.publish()
		equal(t, "block", <-blocks, amqp.Blocking{Active: true, Reason: "low on memory"})
		time.Sleep(time.Minute)
		equal(t, "ready", f.Queue("q").Ready.Messages, 0)
		f.SetAlarm("")
		equal(t, "unblock", <-blocks, amqp.Blocking{})
		equal(t, "confirmed", confirm.Wait(), true)
	})
}

func TestRemovalsAndTrace(t *testing.T) {
	simulate(t, func(t *testing.T, f fixture) {
		f.take()
		f.DeleteQueue("q")
		removed := f.Removed()
		equal(t, "removals", len(removed), 1)
		equal(t, "reason", removed[0].Reason, simbroker.QueueDeleted)
		equal(t, "queues", len(f.Queues()), 0)
		equal(t, "traced", slices.ContainsFunc(f.Trace(), func(line string) bool { return strings.Contains(line, "app/1: delivery 1: taken") }), true)
	})
}

// The plugin is not part of RabbitMQ, so the contract test cannot cover it.
func TestDelayedExchangeReturnsAndDelivers(t *testing.T) {
	simulate(t, func(t *testing.T, f fixture) {
		returns := f.ch.NotifyReturn(make(chan amqp.Return, 1))
		must(t, f.ch.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
		must(t, f.ch.QueueBind("q", "", "later", false, nil))
		must(t, f.ch.Publish("later", "", true, false, amqp.Publishing{Headers: amqp.Table{"x-delay": 2000}}))
		equal(t, "return", (<-returns).ReplyCode, amqp.NoRoute)
		equal(t, "before", f.Queue("q").Ready.Messages, 0)
		time.Sleep(3 * time.Second)
		equal(t, "after", f.Queue("q").Ready.Messages, 1)
	})
}

func TestDelayedExchangeHoldsOnlyMessagesWithADelayInRange(t *testing.T) {
	for delay, held := range map[any]bool{
		nil: false, 0: false, -1: false, int64(1 << 32): false, "soon": false, 0.5: false, true: false,
		1: true, int64(1<<32 - 1): true, "2000": true, 1.5: true, float32(2): true,
	} {
		simulate(t, func(t *testing.T, f fixture) {
			returns := f.ch.NotifyReturn(make(chan amqp.Return, 2))
			must(t, f.ch.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "direct"}))
			must(t, f.ch.QueueBind("q", "bound", "later", false, nil))
			for _, key := range []string{"bound", "unbound"} {
				must(t, f.ch.Publish("later", key, true, false, amqp.Publishing{Headers: amqp.Table{"x-delay": delay}}))
			}
			firstReturned := (<-returns).RoutingKey
			equal(t, fmt.Sprintf("returned with a delay of %#v", delay), firstReturned == "bound", held)
			equal(t, fmt.Sprintf("held with a delay of %#v", delay), f.Queue("q").Ready.Messages == 0, held)
		})
	}
}

func TestTheLibraryAnswersTheModelsDirectReplyAddress(t *testing.T) {
	simulate(t, func(t *testing.T, f fixture) {
		const replyTo = "amq.rabbitmq.reply-to"
		replies, err := f.ch.Consume(replyTo, "", true, false, false, false, nil)
		must(t, err)
		must(t, f.ch.Publish("", "q", true, false, amqp.Publishing{ReplyTo: replyTo}))
		request, _, err := f.ch.Get("q", true)
		must(t, err)
		client, err := surehop.Dial(t.Context(), surehop.Config{URLs: []string{simbroker.URL}, DialContext: f.app.DialContext, Logger: zap.NewNop()})
		must(t, err)
		defer client.Close(t.Context())
		pub, err := publisher.New(client, publisher.Config{})
		must(t, err)
		answer := surehop.Message{RoutingKey: request.ReplyTo, ID: "answer"}
		must(t, pub.Publish(t.Context(), answer))
		equal(t, "the reply", (<-replies).MessageId, "answer")
		must(t, f.ch.Close())
		equal(t, "a late answer is unroutable", errors.Is(pub.Publish(t.Context(), answer), publisher.ErrUnroutable), true)
	})
}

func TestTheLibraryRunsOnTheModel(t *testing.T) {
	simulate(t, func(t *testing.T, f fixture) {
		ctx, stop := context.WithTimeout(t.Context(), time.Hour)
		defer stop()
		client, err := surehop.Dial(ctx, surehop.Config{URLs: []string{simbroker.URL}, DialContext: f.app.DialContext, Logger: zap.NewNop()})
		must(t, err)
		defer client.Close(t.Context())
		queue := topology.Queue{Name: "billing"}
		must(t, topology.Declare(ctx, client, topology.Spec{Queues: []topology.Queue{queue}}))
		pub, err := publisher.New(client, publisher.Config{})
		must(t, err)
		f.app.Cut()
		must(t, pub.Publish(ctx, surehop.Message{RoutingKey: "billing", Body: make([]byte, 300<<10)}))

		var attempts int
		c, err := consumer.New(client, queue, func(context.Context, *surehop.Delivery) error {
			attempts++
			return errors.New("no")
		}, consumer.Config{})
		must(t, err)
		must(t, c.Run(ctx))
		equal(t, "attempts", attempts, 4)
		equal(t, "parked", f.Queue("billing.dead").Ready, simbroker.Load{Messages: 1, Bytes: 300 << 10})
	})
}

func TestCleanCloseAtTheMomentOfAHeartbeat(t *testing.T) {
	simulate(t, func(t *testing.T, f fixture) {
		for range 500 {
			conn, err := amqp.DialConfig(simbroker.URL, amqp.Config{Dial: f.app.Dial, Heartbeat: 2 * time.Second})
			must(t, err)
			time.Sleep(time.Second)
			must(t, conn.Close())
		}
		equal(t, "connections", f.app.Connections(), 1)
	})
}
