package declaring

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/surehoptest"
	"github.com/surehop/surehop/topology"
)

// consume runs a consumer until stop is called, and returns once it has subscribed.
func consume(t *testing.T, client *surehop.Client, q topology.Queue) (bodies <-chan string, stop func()) {
	t.Helper()
	received := make(chan string, 10)
	c, err := consumer.New(client, q, func(_ context.Context, d *surehop.Delivery) error {
		received <- string(d.Body)
		return nil
	}, consumer.Config{})
	rig.Must(t, err)
	stop = testapp.Run(t, c.Run)
	awaitConsumer(t, client)
	return received, stop
}

func awaitConsumer(t *testing.T, client *surehop.Client) {
	t.Helper()
	rig.Eventually(t, "the subscription", func() bool {
		health := client.Health()
		return len(health.Consumers) == 1 && health.Err() == nil
	})
}

func awaitNoQueues(t *testing.T, v *rig.Vhost) {
	t.Helper()
	rig.Eventually(t, "the queues to go", func() bool { return len(list(t, v, "queues")) == 0 })
}

// reconnect is an outage that returns once the topology has been restored.
func reconnect(t *testing.T, client *surehop.Client, proxy *surehoptest.Proxy, during func()) {
	t.Helper()
	outage(t, client, proxy, during)
	conn(t, broker.Of(client).Consume)
	conn(t, broker.Of(client).Publish)
}

func wantBody(t *testing.T, bodies <-chan string, want string) {
	t.Helper()
	select {
	case got := <-bodies:
		if got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	case <-rig.Context(t).Done():
		t.Fatalf("%q did not arrive", want)
	}
}

// autoDeleteShop is shop with an auto-delete exchange, which another one feeds.
func autoDeleteShop(q topology.Queue) topology.Spec {
	spec := shop(q)
	spec.Exchanges = []topology.Exchange{
		{Name: "front", Temporary: true, AutoDelete: true},
		{Name: "shop", Temporary: true, AutoDelete: true, Bindings: []topology.Binding{{Exchange: "front", Key: "#"}}},
	}
	return spec
}

func TestWhatTheBrokerDeletedAsFinishedStaysGone(t *testing.T) {
	t.Parallel()
	autoDelete := topology.Queue{Name: "reply", Temporary: true, AutoDelete: true}
	for name, c := range map[string]struct {
		queue    topology.Queue
		consumer string
	}{
		"consumed here":      {autoDelete, "here"},
		"consumed elsewhere": {autoDelete, "elsewhere"},
		"exclusive":          {topology.Queue{Name: "reply", Temporary: true, AutoDelete: true, Exclusive: true}, "here"},
		"server-named":       {topology.Queue{Temporary: true}, "here"},
		"expired":            {topology.Queue{Name: "reply", Type: topology.Classic, Bare: true, Args: table{"x-expires": 2000}}, ""},
		"expired exclusive":  {topology.Queue{Name: "reply", Temporary: true, Args: table{"x-expires": 2000}}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := autoDeleteShop(c.queue)
			v, proxy, client := throughProxy(t, spec)
			if c.consumer != "" {
				_, stop := consume(t, map[string]*surehop.Client{"here": client, "elsewhere": testapp.DialStrict(t, v.URL)}[c.consumer], spec.Queues[0])
				stop()
			}
			awaitNoQueues(t, v)
			reconnect(t, client, proxy, func() {})

			rig.Must(t, client.Health().Err())
			left := slices.Concat(slices.Collect(maps.Keys(list(t, v, "queues"))), slices.Collect(maps.Keys(list(t, v, "exchanges"))))
			if slices.Contains(left, "reply") || slices.Contains(left, "shop") || slices.Contains(left, "front") {
				t.Errorf("the broker has %q", left)
			}
			pub := testapp.Publisher(t, client, publisher.Config{})
			if err := pub.Publish(rig.Context(t), surehop.Message{RoutingKey: "reply"}); !errors.Is(err, publisher.ErrUnroutable) {
				t.Errorf("publishing to it: got %v", err)
			}
		})
	}
}

func TestAnAutoDeleteQueueInUseComesBackWithAllItsBindings(t *testing.T) {
	t.Parallel()
	spec := autoDeleteShop(topology.Queue{Name: "reply", Temporary: true, AutoDelete: true})
	v, proxy, client := throughProxy(t, spec)
	rig.Must(t, topology.Declare(rig.Context(t), client,
		queues(topology.Queue{Name: "reply", Existing: true, Bindings: []topology.Binding{{Exchange: "amq.direct", Key: "later"}}})))
	bodies, stop := consume(t, client, spec.Queues[0])
	reconnect(t, client, proxy, func() { awaitNoQueues(t, v) })
	awaitConsumer(t, client)
	for exchange, key := range map[string]string{"front": "order.placed", "amq.direct": "later"} {
		newSender(t, v).send(exchange, key, exchange)
		wantBody(t, bodies, exchange)
	}
	stop()
	awaitNoQueues(t, v)
}

func TestAConsumerThatRunsAgainGetsItsAutoDeleteExchangesBack(t *testing.T) {
	t.Parallel()
	spec := autoDeleteShop(topology.Queue{Name: "reply", Temporary: true, AutoDelete: true})
	v, proxy, client := throughProxy(t, spec)
	for range 3 {
		bodies, stop := consume(t, client, spec.Queues[0])
		newSender(t, v).send("front", "order.placed", "routed")
		wantBody(t, bodies, "routed")
		stop()
		awaitNoQueues(t, v)
		reconnect(t, client, proxy, func() {})
	}
}

func TestAnAutoDeleteQueueThatWasNeverConsumedIsKept(t *testing.T) {
	t.Parallel()
	for _, exclusive := range []bool{true, false} {
		v, proxy, client := throughProxy(t, shop(topology.Queue{Name: "reply", Temporary: true, AutoDelete: true, Exclusive: exclusive}))
		reconnect(t, client, proxy, func() {
			if exclusive {
				awaitNoQueues(t, v)
			}
			rig.Must(t, v.Channel(t).ExchangeDelete("shop", false, false))
		})
		publish(t, client, "waiting")
		if body := getOnConsumingConnection(t, client, "reply"); body != "waiting" {
			t.Fatalf("got %q", body)
		}
	}
}

func TestAQueueThatWasRestoredForAConsumerThatHasStoppedIsDeleted(t *testing.T) {
	t.Parallel()
	q := topology.Queue{Name: "reply", Temporary: true, AutoDelete: true}
	v, proxy, client := throughProxy(t, queues(q))
	release := declare.Use(broker.Of(client), declare.Queue(q))
	ensure(t, client, q, declare.Declared{})
	reconnect(t, client, proxy, func() { deleteQueues(t, v, q.Name) })
	if _, restored := v.Queue(t, q.Name); !restored {
		t.Fatal("the queue did not come back")
	}
	release()
	awaitNoQueues(t, v)
}

// A reconnect looks for each entity that the client still remembers, so the
// number of requests shows the size of its memory.
func TestTheClientDoesNotGrowWithQueuesThatOthersFinish(t *testing.T) {
	t.Parallel()
	const rounds = 300
	v := rig.NewVhost(t)
	var requests atomic.Int64
	proxy, url := rig.NewProxy(t, filtered(t, v.URL, func(method []byte) bool {
		if bytes.Contains(method, []byte("reply-")) {
			requests.Add(1)
		}
		return true
	}))
	client, ch := testapp.DialStrict(t, url), v.Channel(t)
	for i := range rounds {
		name := fmt.Sprint("reply-", i)
		rig.Must(t, topology.Declare(rig.Context(t), client, topology.Spec{
			Exchanges: []topology.Exchange{{Name: name, Temporary: true, AutoDelete: true}},
			Queues:    []topology.Queue{{Name: name, Temporary: true, AutoDelete: true, Bindings: []topology.Binding{{Exchange: name}}}},
		}))
		_, err := ch.Consume(name, name, true, false, false, false, nil)
		rig.Must(t, err)
		rig.Must(t, ch.Cancel(name, false))
	}
	awaitNoQueues(t, v)
	reconnect(t, client, proxy, func() { requests.Store(0) })
	if got := requests.Load(); got > rounds/2 {
		t.Errorf("a reconnect made %d requests about %d finished queues", got, rounds)
	}
}
