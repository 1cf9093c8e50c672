package declaring

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/surehoptest"
	"github.com/surehop/surehop/topology"
)

func conn(t *testing.T, link *broker.Link) *broker.Conn {
	t.Helper()
	conn, err := link.Conn(rig.Context(t))
	rig.Must(t, err)
	return conn
}

func getOnConsumingConnection(t *testing.T, client *surehop.Client, queue string) (body string) {
	t.Helper()
	rig.Must(t, conn(t, broker.Of(client).Consume).Do(rig.Context(t), func(ch *amqp.Channel) error {
		d, _, err := ch.Get(queue, true)
		body = string(d.Body)
		return err
	}))
	return body
}

// outage cuts both connections, runs during while they are down, and lets them back.
func outage(t *testing.T, client *surehop.Client, proxy *surehoptest.Proxy, during func()) {
	t.Helper()
	inner := broker.Of(client)
	publishing, consuming := conn(t, inner.Publish), conn(t, inner.Consume)
	proxy.Refuse()
	proxy.Cut()
	<-publishing.Done()
	<-consuming.Done()
	during()
	proxy.Restore()
}

func publish(t *testing.T, client *surehop.Client, body string) {
	t.Helper()
	pub := testapp.Publisher(t, client, publisher.Config{})
	rig.Must(t, pub.Publish(rig.Context(t), surehop.Message{Exchange: "shop", RoutingKey: "order.placed", Body: []byte(body)}))
	rig.Must(t, pub.Close(rig.Context(t)))
}

func throughProxy(t *testing.T, spec topology.Spec) (*rig.Vhost, *surehoptest.Proxy, *surehop.Client) {
	t.Helper()
	v := rig.NewVhost(t)
	proxy, url := v.Proxy(t)
	client := testapp.DialStrict(t, url)
	testapp.Declare(t, client, spec)
	return v, proxy, client
}

func TestTheTopologyIsBackBeforePublishingResumes(t *testing.T) {
	t.Parallel()
	spec := shop(topology.Queue{Name: "billing", Retry: oneDelay, Args: table{"x-note": []string{"mine"}}})
	v, proxy, client := throughProxy(t, spec)
	spec.Queues[0].Bindings[0].Key = "changed by the caller"
	spec.Queues[0].Args["x-note"].([]string)[0] = "changed by the caller"

	outage(t, client, proxy, func() {
		deleteQueues(t, v, "billing", "billing.dead", "billing.retry.1s")
		rig.Must(t, v.Channel(t).ExchangeDelete("shop", false, false))
	})
	publish(t, client, "first after the outage")
	expect(t, v, "billing", "first after the outage")
	conn(t, broker.Of(client).Consume)
	if found := list(t, v, "queues"); len(found) != 4 || found["billing"].Arguments["x-note"].([]any)[0] != "mine" {
		t.Fatalf("got %v", found)
	}
}

func TestTemporaryQueuesComeBackWithTheirBindings(t *testing.T) {
	t.Parallel()
	for _, autoDelete := range []bool{true, false} {
		v, proxy, client := throughProxy(t, shop(topology.Queue{Name: "cache", Temporary: true, AutoDelete: autoDelete}))
		ch, err := conn(t, broker.Of(client).Consume).Channel(rig.Context(t))
		rig.Must(t, err)
		defer declare.Use(broker.Of(client), declare.Queue{Name: "cache"})() // as a consumer does
		_, err = ch.Consume("cache", "", true, false, false, false, nil)
		rig.Must(t, err)
		// RabbitMQ 4.3 refuses a queue that is neither.
		if q := list(t, v, "queues")["cache"]; q.AutoDelete != autoDelete || q.Durable == q.Exclusive {
			t.Fatalf("got %+v", q)
		}
		outage(t, client, proxy, func() {
			rig.Eventually(t, "the queue to go", func() bool { return len(list(t, v, "queues")) == 0 })
		})
		conn(t, broker.Of(client).Consume)
		publish(t, client, "bound again")
		if body := getOnConsumingConnection(t, client, "cache"); body != "bound again" {
			t.Fatalf("got %q", body)
		}
	}
}

func TestSetUpSurvivesACutAtEveryStep(t *testing.T) {
	t.Parallel()
	spec := shop(topology.Queue{Name: "billing", Type: topology.Classic, Retry: noRetry})
	v, proxy, client := throughProxy(t, spec)
	ch := v.Channel(t)
	// Every request is longer than the stride, and the last limit lets a whole set-up through.
	for limit := int64(300); limit < 2000; limit += 35 {
		rig.Must(t, ch.ExchangeDelete("shop", false, false))
		proxy.CutAfter(limit)
		accepted := proxy.Accepted()
		proxy.Cut()
		rig.Eventually(t, "both connections to be tried", func() bool { return proxy.Accepted() >= accepted+2 })
		proxy.Restore()
		testapp.Declare(t, client, spec)
		publish(t, client, "routed")
		// The cut can also come between the publish and its confirm.
		if len(v.Drain(t, "billing")) == 0 {
			t.Fatalf("not routed after a cut at byte %d", limit)
		}
	}
}

func TestAConflictAfterAReconnectShowsAndStopsNothingElse(t *testing.T) {
	t.Parallel()
	spec := shop(topology.Queue{Name: "billing", Retry: noRetry})
	spec.Exchanges = append([]topology.Exchange{{Name: "contested"}}, spec.Exchanges...)
	v, proxy, client := throughProxy(t, spec)
	ch := v.Channel(t)
	outage(t, client, proxy, func() {
		rig.Must(t, ch.ExchangeDelete("shop", false, false))
		rig.Must(t, ch.ExchangeDelete("contested", false, false))
		rig.Must(t, ch.ExchangeDeclare("contested", "fanout", true, false, false, false, nil))
	})
	publish(t, client, "still routed")
	if _, ok := errors.AsType[*topology.ConflictError](client.Health().Err()); !ok {
		t.Fatalf("health: %v", client.Health().Err())
	}
	rig.Must(t, ch.ExchangeDelete("contested", false, false))
	rig.Eventually(t, "health", func() bool { return client.Health().Err() == nil })
}

func TestDeclareEndsWithItsContext(t *testing.T) {
	t.Parallel()
	_, proxy, client := throughProxy(t, topology.Spec{})
	proxy.BlackHole()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := topology.Declare(ctx, client, shop(topology.Queue{Name: "billing"})); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	proxy.Restore()
	rig.Must(t, client.Close(rig.Context(t)))
	if err := topology.Declare(rig.Context(t), client, topology.Spec{}); !errors.Is(err, surehop.ErrClosed) {
		t.Fatalf("after Close: got %v", err)
	}
}

func TestDeclareWorksUnderAnAlarmAndOutlivesAKill(t *testing.T) {
	t.Parallel()
	b, ctx := rig.PrivateBroker(t, rig.BrokerConfig{}), rig.Context(t)
	v := b.NewVhost(t)
	client := testapp.DialStrict(t, v.URL)
	rig.Must(t, b.MemoryAlarm(ctx, true))
	pub := testapp.Publisher(t, client, publisher.Config{AllowUnroutable: true})
	_, err := pub.PublishAsync(ctx, surehop.Message{RoutingKey: "nowhere"})
	rig.Must(t, err)
	rig.Eventually(t, "the block", func() bool { return strings.Contains(client.Health().Publishing.BlockedReason, "memory") })
	spec := shop(topology.Queue{Name: "billing"})
	rig.Must(t, topology.Declare(ctx, client, spec))
	rig.Must(t, b.MemoryAlarm(ctx, false))
	publish(t, client, "confirmed")
	rig.Must(t, client.Close(ctx)) // or it would declare everything again

	// Each kill comes within milliseconds of the newest queue's declaration.
	for name, declare := range map[string]func(*surehop.Client, topology.Queue) error{
		"declared": func(c *surehop.Client, q topology.Queue) error { return topology.Declare(rig.Context(t), c, queues(q)) },
		"ensured": func(c *surehop.Client, q topology.Queue) error {
			_, err := tryEnsure(t, c, q)
			return err
		},
	} {
		s, client := newSender(t, v), testapp.DialStrict(t, v.URL)
		rig.Must(t, declare(client, topology.Queue{Name: name, Retry: noRetry}))
		s.send("", name, "confirmed")
		rig.Must(t, client.Close(rig.Context(t)))
		rig.Must(t, b.Kill(rig.Context(t)))
		rig.Must(t, b.Start(rig.Context(t)))
		expect(t, v, name, "confirmed")
	}
	rig.Must(t, topology.Verify(rig.Context(t), testapp.DialStrict(t, v.URL), spec))
	newSender(t, v).send("shop", "order.placed", "routed")
	expect(t, v, "billing", "confirmed", "routed")
}
