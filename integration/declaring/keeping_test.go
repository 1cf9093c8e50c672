package declaring

import (
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/topology"
)

func TestRequeuesNeverDropOrReorderAMessage(t *testing.T) {
	t.Parallel()
	v, _ := declared(t, queues(topology.Queue{Name: "billing", Retry: noRetry}))
	s, ch := newSender(t, v), v.Channel(t)
	for _, queue := range []string{"billing", "billing.dead", "billing.crashes"} {
		s.send("", queue, "first")
		s.send("", queue, "second")
		for range 30 { // RabbitMQ 4 gives up after 20 by default
			rig.Must(t, get(t, ch, queue).Reject(true))
			rig.Eventually(t, "the requeue", func() bool {
				state, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
				return err == nil && state.Messages == 2
			})
		}
		expect(t, v, queue, "first", "second")
	}
}

func TestRejectedAndExpiredMessagesReachTheDeadQueue(t *testing.T) {
	t.Parallel()
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		v, _ := declared(t, queues(
			topology.Queue{Name: "a", Type: kind, Retry: noRetry},
			topology.Queue{Name: "b", Type: kind, Retry: noRetry, MessageTTL: time.Millisecond},
		))
		s := newSender(t, v)
		s.send("", "a", "rejected")
		rig.Must(t, get(t, v.Channel(t), "a").Reject(false))
		s.send("", "b", "expired")
		expect(t, v, "a.dead", "rejected")
		expect(t, v, "b.dead", "expired")
	}
}

func TestTheUsersOwnDeadLetterExchange(t *testing.T) {
	t.Parallel()
	v, _ := declared(t, topology.Spec{
		Exchanges: []topology.Exchange{{Name: "dlx", Kind: topology.Direct}},
		Queues: []topology.Queue{
			{Name: "offers", MessageTTL: time.Millisecond, DeadLetterExchange: "dlx", DeadLetterKey: "late", Retry: noRetry},
			{Name: "audit", Bare: true, Bindings: []topology.Binding{{Exchange: "dlx", Key: "late"}}},
		},
	})
	newSender(t, v).send("", "offers", "expired")
	expect(t, v, "audit", "expired")
	expect(t, v, "offers.dead")
}

func TestAFullQueueRefusesAndKeepsTheOldest(t *testing.T) {
	t.Parallel()
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		v, _ := declared(t, queues(topology.Queue{Name: "small", Type: kind, MaxLength: 3, Retry: noRetry}))
		var accepted []string
		for s := newSender(t, v); s.try("", "small", amqp.Publishing{Body: []byte(strconv.Itoa(len(accepted)))}); {
			if accepted = append(accepted, strconv.Itoa(len(accepted))); len(accepted) > 100 {
				t.Fatalf("a %s queue of 3 took 100 messages", kind)
			}
		}
		expect(t, v, "small", accepted...)
	}
}

func TestChangingTheDelaysStrandsNothing(t *testing.T) {
	t.Parallel()
	before := topology.Queue{Name: "billing", Retry: []time.Duration{700 * time.Millisecond}}
	after := topology.Queue{Name: "billing", Retry: []time.Duration{time.Millisecond, time.Hour}}
	v, _ := declared(t, queues(before))
	s := newSender(t, v)
	s.send("", before.RetryQueue(before.Retry[0]), "old delay")
	testapp.Declare(t, testapp.DialStrict(t, v.URL), queues(after))
	s.send("", after.RetryQueue(time.Hour), "waits")
	expect(t, v, "billing", "old delay")
	s.send("", after.RetryQueue(time.Millisecond), "new delay")
	expect(t, v, "billing", "new delay")
}

func TestADeletedQueueDoesNotJamTheRetriesOfAnother(t *testing.T) {
	t.Parallel()
	delays := []time.Duration{10 * time.Millisecond}
	v, _ := declared(t, queues(topology.Queue{Name: "a", Retry: delays}, topology.Queue{Name: "b", Retry: delays}))
	deleteQueues(t, v, "a")
	s := newSender(t, v)
	for range 50 { // more than the broker dead-letters at once
		s.send("", "a.retry.10ms", "stuck")
	}
	s.send("", "b.retry.10ms", "on time")
	expect(t, v, "b", "on time")
}

func TestADelayedMessageIsKeptUntilItsQueueAcceptsIt(t *testing.T) {
	t.Parallel()
	// By default the broker tries again after three minutes.
	b := rig.PrivateBroker(t, rig.BrokerConfig{})
	_, err := b.Ctl(rig.Context(t), "eval", "application:set_env(rabbit, dead_letter_worker_publisher_confirm_timeout, 200).")
	rig.Must(t, err)
	v := b.NewVhost(t)
	client := testapp.DialStrict(t, v.URL)
	spec := queues(topology.Queue{Name: "billing", Retry: []time.Duration{time.Millisecond}})
	testapp.Declare(t, client, spec)
	deleteQueues(t, v, "billing")

	newSender(t, v).send("", "billing.retry.1ms", "delayed")
	rig.Eventually(t, "the delay to end", func() bool { return v.Depth(t, "billing.retry.1ms") == 0 })
	testapp.Declare(t, client, spec)
	expect(t, v, "billing", "delayed")
}
