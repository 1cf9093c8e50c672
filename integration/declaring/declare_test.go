package declaring

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/topology"
)

func TestDefaultsAreDurableQuorumQueuesWithSideQueues(t *testing.T) {
	t.Parallel()
	v, _ := declared(t, shop(topology.Queue{Name: "billing"}))
	found := list(t, v, "queues")
	want := []string{"billing", "billing.crashes", "billing.dead", "billing.retry.10s", "billing.retry.1m", "billing.retry.1s"}
	if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, want) {
		t.Fatalf("got %q", got)
	}
	for name, q := range found {
		atLeastOnce := q.Arguments["x-dead-letter-strategy"] == "at-least-once"
		if q.Type != "quorum" || !q.Durable || q.Arguments["x-overflow"] != "reject-publish" ||
			atLeastOnce != (name == "billing" || strings.Contains(name, ".retry.")) {
			t.Errorf("%+v", q)
		}
	}
	if e := list(t, v, "exchanges")["shop"]; !e.Durable || e.Type != "topic" {
		t.Errorf("%+v", e)
	}
}

func TestEachExchangeKindRoutes(t *testing.T) {
	t.Parallel()
	classic := func(name string, b topology.Binding) topology.Queue {
		return topology.Queue{Name: name, Type: topology.Classic, Bare: true, Bindings: []topology.Binding{b}}
	}
	v, _ := declared(t, topology.Spec{
		Exchanges: []topology.Exchange{
			{Name: "inner", Kind: topology.Fanout, Internal: true, Bindings: []topology.Binding{{Exchange: "direct", Key: "on"}}},
			{Name: "direct", Kind: topology.Direct},
			{Name: "headers", Kind: topology.Headers},
		},
		Queues: []topology.Queue{
			classic("by-key", topology.Binding{Exchange: "direct", Key: "a.*"}),
			classic("chained", topology.Binding{Exchange: "inner"}),
			classic("built-in", topology.Binding{Exchange: "amq.topic", Key: "a.*"}),
			classic("all", topology.Binding{Exchange: "headers", Headers: table{"tenant": 7, "x-region": "eu"}}),
			classic("any", topology.Binding{Exchange: "headers", Headers: table{"tenant": 7, "vip": true}, MatchAny: true}),
		},
	})
	s := newSender(t, v)
	s.send("direct", "a.b", "no pattern in a direct key")
	s.send("direct", "a.*", "exact")
	s.send("direct", "on", "passed on")
	s.send("amq.topic", "a.b", "pattern")
	s.try("headers", "", amqp.Publishing{Body: []byte("us"), Headers: amqp.Table{"tenant": int16(7), "x-region": "us"}})
	s.try("headers", "", amqp.Publishing{Body: []byte("eu"), Headers: amqp.Table{"tenant": 7, "x-region": "eu"}})
	expect(t, v, "by-key", "exact")
	expect(t, v, "chained", "passed on")
	expect(t, v, "built-in", "pattern")
	expect(t, v, "all", "eu")
	expect(t, v, "any", "us", "eu")
}

func TestUnroutableMessagesReachTheAlternateExchange(t *testing.T) {
	t.Parallel()
	v, _ := declared(t, topology.Spec{
		Exchanges: []topology.Exchange{{Name: "shop", KeepUnroutable: true}, {Name: "old", Alternate: "shop"}},
	})
	s := newSender(t, v)
	s.send("shop", "nobody.listens", "kept")
	s.send("old", "nobody.listens", "passed on")
	expect(t, v, "shop.unroutable", "kept", "passed on")
}

func TestQueueSettingsReachTheBroker(t *testing.T) {
	t.Parallel()
	v, _ := declared(t, queues(
		topology.Queue{Name: "urgent", Type: topology.Classic, MaxPriority: 9, Retry: noRetry},
		topology.Queue{Name: "log", Type: topology.Stream, MaxAge: time.Hour, MaxBytes: 5 << 30},
		topology.Queue{Name: "single", SingleActiveConsumer: true, Retry: noRetry, Args: table{"x-consumer-timeout": 60_000}},
	))
	s := newSender(t, v)
	s.try("", "urgent", amqp.Publishing{Body: []byte("low"), Priority: 1})
	s.try("", "urgent", amqp.Publishing{Body: []byte("high"), Priority: 8})
	expect(t, v, "urgent", "high", "low")

	found := list(t, v, "queues")
	if got := found["log"].Arguments; !reflect.DeepEqual(got, table{"x-queue-type": "stream", "x-max-age": "3600s", "x-max-length-bytes": float64(5 << 30)}) {
		t.Errorf("stream: %v", got)
	}
	if got := found["single"].Arguments; got["x-single-active-consumer"] != true || got["x-consumer-timeout"] != 60_000.0 {
		t.Errorf("single: %v", got)
	}
	want := []string{"log", "log.dead", "single", "single.crashes", "single.dead", "urgent", "urgent.crashes", "urgent.dead"}
	if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAnInvalidSpecDeclaresNothing(t *testing.T) {
	t.Parallel()
	v := rig.NewVhost(t)
	err := topology.Declare(rig.Context(t), testapp.DialStrict(t, v.URL), queues(topology.Queue{Name: "good"}, topology.Queue{Name: "bad", Exclusive: true}))
	if found := list(t, v, "queues"); !errors.Is(err, topology.ErrInvalid) || len(found) > 0 {
		t.Fatalf("got %v and %v", err, found)
	}
}

func TestEveryConflictIsReportedAndNothingCreated(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("n", 230)
	spec := func(kind topology.ExchangeKind, length int64, ttl time.Duration) topology.Spec {
		return topology.Spec{
			Exchanges: []topology.Exchange{{Name: "shop", Kind: kind}},
			Queues: []topology.Queue{
				{Name: "it's", Type: topology.Classic, Bare: true, MaxLength: length},
				{Name: "ttl", Type: topology.Classic, Bare: true, MessageTTL: ttl},
				{Name: long, Type: topology.Classic, Bare: true, MaxLength: length},
			},
		}
	}
	v, client := declared(t, spec(topology.Direct, 5, time.Second))
	changed := spec(topology.Topic, 6, 0)
	changed.Queues = append(changed.Queues, topology.Queue{Name: "new", Bindings: []topology.Binding{{Exchange: "typo"}}})

	err := topology.Declare(rig.Context(t), client, changed)
	queue := func(name string) topology.Entity { return topology.Entity{Kind: topology.QueueEntity, Name: name} }
	want := &topology.ConflictError{
		Conflicts: []topology.Conflict{
			{Kind: topology.ExchangeEntity, Name: "shop", Setting: "type", Wanted: "topic", Found: "direct"},
			{Entity: queue("it's"), Setting: "x-max-length", Wanted: "6", Found: "5"},
			{Entity: queue("ttl"), Setting: "x-message-ttl", Wanted: "none", Found: "1000"},
			{Entity: queue(long), Setting: "x-max-length", Wanted: "6", Found: "unknown"},
		},
		Missing: []topology.Entity{{Kind: topology.ExchangeEntity, Name: "typo"}},
	}
	if got, _ := errors.AsType[*topology.ConflictError](err); !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %v\nwant %v", err, want)
	}
	if found := list(t, v, "queues"); len(found) != 3 {
		t.Fatalf("a refused spec created queues: %v", found)
	}
}

func TestVerifyCreatesNothing(t *testing.T) {
	t.Parallel()
	v := rig.NewVhost(t)
	client, ctx := testapp.DialStrict(t, v.URL), rig.Context(t)
	spec := shop(topology.Queue{Name: "billing", Retry: noRetry})
	spec.Queues = append(spec.Queues, topology.Queue{Name: "cache", Temporary: true})

	drift, _ := errors.AsType[*topology.ConflictError](topology.Verify(ctx, client, spec))
	if drift == nil || len(drift.Missing) != 4 || len(list(t, v, "queues")) > 0 {
		t.Fatalf("want the exchange and three queues missing, and none created; got %v", drift)
	}
	rig.Must(t, topology.Declare(ctx, client, spec))
	rig.Must(t, topology.Verify(ctx, testapp.DialStrict(t, v.URL), spec))
	spec.Queues[0].MaxLength = 10
	if drift, _ = errors.AsType[*topology.ConflictError](topology.Verify(ctx, client, spec)); drift == nil || drift.Conflicts[0].Found != "none" {
		t.Fatalf("got %v", drift)
	}
}

func TestInstancesCanDeclareAtTheSameMoment(t *testing.T) {
	t.Parallel()
	v := rig.NewVhost(t)
	var instances errgroup.Group
	for range 6 {
		client := testapp.DialStrict(t, v.URL)
		instances.Go(func() error { return topology.Declare(rig.Context(t), client, shop(topology.Queue{Name: "billing"})) })
	}
	rig.Must(t, instances.Wait())
	newSender(t, v).send("shop", "order.placed", "first")
	expect(t, v, "billing", "first")
}

func TestAnUnknownPluginKindFailsAtOnce(t *testing.T) {
	t.Parallel()
	client, ctx := testapp.DialStrict(t, rig.NewVhost(t).URL), rig.Context(t)
	err := topology.Declare(ctx, client, topology.Spec{Exchanges: []topology.Exchange{{Name: "e", Kind: "x-not-installed"}}})
	if err == nil || ctx.Err() != nil || !strings.Contains(err.Error(), "x-not-installed") {
		t.Fatalf("got %v", err)
	}
	rig.Must(t, topology.Declare(ctx, client, topology.Spec{Exchanges: []topology.Exchange{{Name: "e"}}}))
}

func TestABareClassicQueueMatchesOneDeclaredWithoutAType(t *testing.T) {
	t.Parallel()
	v := rig.NewVhost(t)
	_, err := v.Channel(t).QueueDeclare("legacy", true, false, false, false, nil)
	rig.Must(t, err)
	rig.Must(t, topology.Verify(rig.Context(t), testapp.DialStrict(t, v.URL), queues(topology.Queue{Name: "legacy", Type: topology.Classic, Bare: true})))
}
