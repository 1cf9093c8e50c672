package declaring

import (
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
	"github.com/surehop/surehop/topology"
)

var oneDelay = []time.Duration{time.Second}

func tryEnsure(t *testing.T, client *surehop.Client, q topology.Queue) (declare.Declared, error) {
	return declare.Ensure(rig.Context(t), broker.Of(client), declare.Queue(q))
}

func ensure(t *testing.T, client *surehop.Client, q topology.Queue, want declare.Declared) {
	t.Helper()
	got, err := tryEnsure(t, client, q)
	if want.Name, want.Traits = q.Name, got.Traits; err != nil || got != want {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestEnsureSaysWhatAConsumerCanUse(t *testing.T) {
	t.Parallel()
	client := testapp.DialStrict(t, rig.NewVhost(t).URL)
	ensure(t, client, topology.Queue{Name: "quorum", Retry: oneDelay}, declare.Declared{Retry: true, Dead: true, Crashes: true, DeadLetters: true})
	ensure(t, client, topology.Queue{Name: "classic", Type: topology.Classic, Retry: oneDelay}, declare.Declared{Retry: true, Dead: true, Crashes: true, DeadLetters: true})
	ensure(t, client, topology.Queue{Name: "stream", Type: topology.Stream}, declare.Declared{Dead: true})
	ensure(t, client, topology.Queue{Name: "own", DeadLetterExchange: "amq.fanout", Retry: noRetry}, declare.Declared{Dead: true, Crashes: true})
	ensure(t, client, topology.Queue{Name: "temporary", Temporary: true}, declare.Declared{})
}

func TestAnExistingQueueIsTakenAsItIs(t *testing.T) {
	t.Parallel()
	v := rig.NewVhost(t)
	client, ch := testapp.DialStrict(t, v.URL), v.Channel(t)
	theirs := topology.Queue{Name: "theirs", Existing: true, Retry: oneDelay}

	_, err := tryEnsure(t, client, theirs)
	if drift, ok := errors.AsType[*topology.ConflictError](err); !ok || len(drift.Missing) != 1 || len(list(t, v, "queues")) > 0 {
		t.Fatalf("want it reported missing and nothing created, got %v", err)
	}
	for _, name := range []string{"theirs", "theirs.dead", "theirs.retry.1s"} {
		_, err = ch.QueueDeclare(name, true, false, false, false, amqp.Table{"x-max-priority": 3})
		rig.Must(t, err)
	}
	ensure(t, client, theirs, declare.Declared{Dead: true, Crashes: true})
	theirs.Retry = []time.Duration{time.Minute}
	ensure(t, client, theirs, declare.Declared{Retry: true, Dead: true, Crashes: true})
}

func TestEnsureFindsOutTheTraitsOfAnExistingQueue(t *testing.T) {
	t.Parallel()
	v := rig.NewVhost(t)
	owner, reader, ch := testapp.DialStrict(t, v.URL), testapp.DialStrict(t, v.NewUser(t, rig.Permissions{Read: ".*"}).URL), v.Channel(t)
	const quorum, classic, stream = topology.Quorum, topology.Classic, topology.Stream
	for name, c := range map[string]struct {
		kind                             topology.QueueType
		args                             amqp.Table
		transient, autoDelete, notShared bool
	}{
		"plain":       {kind: classic},
		"auto-delete": {kind: classic, transient: true, autoDelete: true, args: amqp.Table{"x-expires": 600_000}},
		"single":      {kind: classic, notShared: true, args: amqp.Table{"x-single-active-consumer": true, "x-max-priority": uint8(3)}},
		"stream":      {kind: stream, notShared: true, args: amqp.Table{"x-queue-type": "stream"}},
		"quorum": {kind: quorum, args: amqp.Table{
			"x-queue-type": "quorum", "x-single-active-consumer": false, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "7",
			"x-max-length": 10, "x-overflow": "reject-publish", "x-message-ttl": 600_000, "x-delivery-limit": 0,
		}},
		"single quorum": {kind: quorum, notShared: true, args: amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true}},
		"limited":       {kind: quorum, args: amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 3}},
		"single limited": {kind: quorum, notShared: true, args: amqp.Table{
			"x-queue-type": "quorum", "x-single-active-consumer": true, "x-quorum-initial-group-size": 1, "x-delivery-limit": 7, "x-expires": 600_000,
		}},
	} {
		_, err := ch.QueueDeclare(name, !c.transient, c.autoDelete, false, false, c.args)
		rig.Must(t, err)
		newSender(t, v).send("", name, "untouched")
		limit, limited := c.args["x-delivery-limit"].(int)
		for client, want := range map[*surehop.Client]declare.Traits{
			owner:  {Type: c.kind, Shared: !c.notShared, Lasting: !c.autoDelete, Foreign: true, DeliveryLimit: limit, HasDeliveryLimit: limited},
			reader: {Type: c.kind, Lasting: c.kind != classic, Foreign: true},
		} {
			// Temporary spares it the side queues.
			got, err := tryEnsure(t, client, topology.Queue{Name: name, Existing: true, Temporary: true})
			if err != nil || got.Traits != want {
				t.Errorf("%s: got %+v, %v; want %+v", name, got.Traits, err, want)
			}
		}
		if c.kind != stream {
			left, err := ch.Consume(name, "", true, false, false, false, nil)
			rig.Must(t, err)
			if (<-left).Redelivered {
				t.Errorf("%s: its message was taken", name)
			}
		}
	}
}

func TestEnsureDoesNotGuessTheTypeOfAQueueThatItCannotRead(t *testing.T) {
	t.Parallel()
	v := rig.NewVhost(t)
	_, err := v.Channel(t).QueueDeclare("theirs", true, false, false, false, amqp.Table{"x-queue-type": "stream"})
	rig.Must(t, err)
	client := testapp.DialStrict(t, v.NewUser(t, rig.Permissions{Configure: ".*", Write: ".*"}).URL)
	_, err = tryEnsure(t, client, topology.Queue{Name: "theirs", Existing: true, Retry: noRetry})
	if found := list(t, v, "queues"); err == nil || len(found) != 1 {
		t.Fatalf("got %v, and the queues %v", err, found)
	}
}

func TestEnsureMakesDoWithoutPermission(t *testing.T) {
	t.Parallel()
	spec := shop(topology.Queue{Name: "billing", Retry: oneDelay})
	v, _ := declared(t, spec)
	client := testapp.DialStrict(t, v.NewUser(t, rig.Permissions{Read: "^billing"}).URL)
	billing := spec.Queues[0]
	ensure(t, client, billing, declare.Declared{Retry: true, Dead: true, Crashes: true})
	deleteQueues(t, v, "billing.retry.1s", "billing.dead")
	ensure(t, client, billing, declare.Declared{Crashes: true})

	if _, err := tryEnsure(t, client, topology.Queue{Name: "billing2"}); err == nil || !strings.Contains(err.Error(), "ACCESS_REFUSED") {
		t.Errorf("a queue that cannot be created: got %v", err)
	}
	if err := topology.Declare(rig.Context(t), client, spec); err == nil || !strings.Contains(err.Error(), "set Existing") {
		t.Errorf("Declare without permission: got %v", err)
	}
}

func TestTemporaryQueuesLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	spec := shop(topology.Queue{Temporary: true})
	spec.Queues = append(spec.Queues, topology.Queue{Name: "cache", Temporary: true})
	v, client := declared(t, spec)
	own, err := tryEnsure(t, client, spec.Queues[0])
	rig.Must(t, err)
	if found := list(t, v, "queues"); len(found) != 2 || !found[own.Name].Exclusive || !found["cache"].Exclusive {
		t.Fatalf("got %q among %v", own.Name, found)
	}
	newSender(t, v).send("shop", "order.placed", "hello")
	if body := getOnConsumingConnection(t, client, own.Name); body != "hello" {
		t.Fatalf("got %q", body)
	}
	rig.Must(t, client.Close(rig.Context(t)))
	rig.Eventually(t, "the queues to go", func() bool { return len(list(t, v, "queues")) == 0 })
}

func TestEnsureBringsBackADeletedExchange(t *testing.T) {
	t.Parallel()
	spec := shop(topology.Queue{Name: "billing", Retry: noRetry})
	v, client := declared(t, spec)
	rig.Must(t, v.Channel(t).ExchangeDelete("shop", false, false))
	ensure(t, client, spec.Queues[0], declare.Declared{Dead: true, Crashes: true, DeadLetters: true})
	newSender(t, v).send("shop", "order.placed", "routed")
	expect(t, v, "billing", "routed")
}
