package consuming

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/topology"
)

// foreignScene has a queue that someone else declared.
func foreignScene(t *testing.T, autoDelete bool, args amqp.Table) *scene {
	t.Helper()
	queue := work()
	queue.Existing = true
	s := newScene(t, queue)
	_, err := s.Channel(t).QueueDeclare(queue.Name, true, autoDelete, false, false, args)
	rig.Must(t, err)
	return s
}

// readOnly returns the URL of a user who may only read the scene's queue.
func (s *scene) readOnly() string {
	s.t.Helper()
	return s.NewUser(s.t, rig.Permissions{Read: "^" + s.queue.Name + "$"}).URL
}

func TestExistingQueueIsConsumedAsItIs(t *testing.T) {
	t.Parallel()
	for name, args := range map[string]amqp.Table{
		"quorum":      {"x-queue-type": "quorum", "x-delivery-limit": 1, "x-max-length": 10_000},
		"classic":     {"x-queue-type": "classic", "x-max-priority": 5, "x-message-ttl": 600_000},
		"auto-delete": {"x-queue-type": "classic"},
	} {
		t.Run(name, func(t *testing.T) {
			s := foreignScene(t, name == "auto-delete", args)
			s.send(numbered(1000, 0)...)
			c := s.consume(consumer.Config{}, failing("3"))
			rig.Want(t, "attempts", s.parked(1)[0].Attempts, 2)
			rig.Eventually(t, "the others", func() bool { return c.Stats().Handled == 999 })
		})
	}
}

func TestWithoutPermissionRetriesStayInTheProcess(t *testing.T) {
	s := foreignScene(t, false, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 1})
	s.send(named("recovers", "hopeless", "fine")...)
	var j journal
	c := s.consumeOn(testapp.Dial(t, s.readOnly()), consumer.Config{}, j.before(func(d *surehop.Delivery) error {
		switch {
		case d.ID == "hopeless":
			return consumer.Permanent(errFailed)
		case d.ID == "recovers" && d.Attempt < 4: // past its last delay
			return errFailed
		}
		return nil
	}))
	rig.Eventually(t, "two successes", func() bool { return c.Stats().Handled == 2 })
	rig.Must(t, c.Stop())
	rig.Want(t, "runs", j.len(), 4+1+1)
	rig.Want(t, "held", c.Stats().Held, 1)
	rig.Want(t, "messages left", s.left(), 1)
}

func TestConsumerThatHoldsItsWholePrefetchIsUnhealthy(t *testing.T) {
	s := newScene(t, topology.Queue{Name: "work", Temporary: true})
	c := s.consume(consumer.Config{Prefetch: 2}, func(context.Context, *surehop.Delivery) error { return consumer.Permanent(nil) })
	s.send(named("a")...)
	rig.Eventually(t, "one held message", func() bool { return c.Stats().Held == 1 })
	rig.Must(t, s.client.Health().Err())
	s.send(named("b")...)
	rig.Eventually(t, "the report", func() bool { return strings.Contains(fmt.Sprint(s.client.Health().Err()), "cannot be parked") })
}

func TestHeldMessagesAreNoFaultWhileThePrefetchCanWiden(t *testing.T) {
	s := newScene(t, topology.Queue{Name: "work", Temporary: true})
	c := s.consume(consumer.Config{}, func(context.Context, *surehop.Delivery) error {
		time.Sleep(150 * time.Millisecond) // so slow that its pace alone would keep the window narrow
		return consumer.Permanent(nil)
	})
	s.send(numbered(4, 0)...)
	rig.Eventually(t, "four held messages", func() bool { return c.Stats().Held == 4 })
	rig.Must(t, s.client.Health().Err())
}

func TestUnstatedSingleActiveConsumerStaysWithOneInstance(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"classic", "quorum"} {
		for user, configure := range map[string]string{"owner": ".*", "reader": ""} {
			t.Run(kind+" "+user, func(t *testing.T) {
				s := foreignScene(t, false, amqp.Table{"x-queue-type": kind, "x-single-active-consumer": true})
				url := s.NewUser(t, rig.Permissions{Configure: configure, Read: ".*"}).URL
				active, standby := s.consumeOn(testapp.Dial(t, url), consumer.Config{}, failing()), s.consumeOn(testapp.Dial(t, url), consumer.Config{}, failing())
				s.send(numbered(1000, 0)...)
				rig.Eventually(t, "all messages", func() bool { return active.Stats().Handled+standby.Stats().Handled >= 1000 })
				rig.Want(t, "handled by the standby", standby.Stats().Handled, 0)
				rig.Want(t, "the prefetch suits a quick handler", active.Stats().Prefetch >= 16, true)
			})
		}
	}
}

func TestReplacedQueueIsLookedAtAgain(t *testing.T) {
	s := foreignScene(t, false, nil)
	c := s.consume(consumer.Config{}, failing())
	rig.Want(t, "the first prefetch", c.Stats().Prefetch, 2)
	ch := s.Channel(t)
	_, err := ch.QueueDelete("work", false, false, false)
	rig.Must(t, err)
	_, err = ch.QueueDeclare("work", true, false, false, false, amqp.Table{"x-single-active-consumer": true})
	rig.Must(t, err)
	rig.Eventually(t, "the prefetch of a single active consumer", func() bool { return c.Stats().Prefetch == 512 })
}

func TestWithoutPermissionToPublishTheBrokerParks(t *testing.T) {
	s := newScene(t, work())
	user := s.NewUser(t, rig.Permissions{Configure: ".*", Read: ".*", Write: "^work"})
	s.send(named("a")...)
	var j journal
	c := s.consumeOn(testapp.Dial(t, user.URL), consumer.Config{}, j.before(func(*surehop.Delivery) error { return errFailed }))
	j.awaitRuns(t, 2)
	rig.Eventually(t, "a verdict", func() bool { return c.Stats().Retried >= 2 || c.Stats().Parked == 1 })
	rig.Must(t, c.Stop())
	rig.Eventually(t, "the message to be kept", func() bool { return s.left()+s.Depth(t, s.queue.DeadQueue()) == 1 })
}

func TestDefaultDeliveryLimitIsNotReachedByRestarts(t *testing.T) {
	s := foreignScene(t, false, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 20})
	s.send(surehop.Message{OrderKey: "key"})
	for range 25 {
		started := make(chan struct{}, 1)
		c := s.consume(consumer.Config{DrainTimeout: time.Millisecond}, func(ctx context.Context, _ *surehop.Delivery) error {
			started <- struct{}{}
			<-ctx.Done()
			return ctx.Err()
		})
		rig.Await(t, "the handler", started)
		rig.Want(t, "the drain timed out", errors.Is(c.Stop(), consumer.ErrDrainTimeout), true)
	}
	rig.Want(t, "the message, or a copy of it, is left", s.left() > 0, true)
}

// wear has the queue's first count messages returned so often, the last time by giveBack.
func (s *scene) wear(count, returns int) (giveBack func()) {
	s.t.Helper()
	for ; ; returns-- {
		ch := s.Channel(s.t)
		s.awaitDepth(s.queue.Name, count)
		deliveries, err := ch.Consume(s.queue.Name, "wear", false, false, false, false, nil)
		rig.Must(s.t, err)
		for range count {
			rig.Await(s.t, "a message", deliveries)
		}
		rig.Must(s.t, ch.Cancel("wear", false))
		giveBack = func() { rig.Must(s.t, ch.Close()) }
		if returns == 1 {
			return giveBack
		}
		giveBack()
	}
}

func TestDefaultDeliveryLimitIsNotReachedWhileTheWorkerIsBusy(t *testing.T) {
	t.Parallel()
	for key, returns := range map[string]int{"": 12, "key": 17} {
		t.Run(fmt.Sprintf("key %q", key), func(t *testing.T) {
			s := foreignScene(t, false, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 20})
			s.send(numbered(3, 0)...)
			giveBack := s.wear(3, returns)
			s.send(named("slow")...)
			release := make(chan struct{})
			var arrivals, runs journal
			noteArrival := func(d *surehop.Delivery) string {
				_ = arrivals.note(t.Context(), d)
				return key
			}
			c := s.consume(consumer.Config{OrderKey: noteArrival, Prefetch: 10, DisableDedup: true}, runs.before(func(*surehop.Delivery) error {
				select {
				case <-release:
				case <-t.Context().Done():
				}
				return nil
			}))
			runs.awaitRuns(t, 1)
			giveBack()
			arrivals.awaitRuns(t, 1+3+3)
			for _, d := range arrivals.all()[1+3:] {
				rig.Want(t, "a fresh copy is redelivered", d.Redelivered, false)
			}
			close(release)
			rig.Eventually(t, "the copies", func() bool { return c.Stats().Handled == 4 })
			s.stopEmpty(c)
			ids := runs.ids()[1:]
			if key == "" {
				slices.Sort(ids)
			}
			rig.WantList(t, "runs", ids, "0", "1", "2")
		})
	}
}

func TestWornMessageThatCannotBeCopiedKeepsItsPlace(t *testing.T) {
	s := foreignScene(t, false, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 20})
	msgs := numbered(6, 1)
	s.send(msgs[:3]...)
	s.wear(3, 17)()
	s.awaitDepth("work", 3)
	s.send(msgs[3:]...)
	var j journal
	c := s.consumeOn(testapp.Dial(t, s.readOnly()), consumer.Config{}, j.note)
	j.awaitRuns(t, len(msgs))
	s.stopEmpty(c)
	j.wantKeyOrder(t)
	j.wantEachOnce(t, len(msgs))
}

func TestAnyHeadersAreOrdinaryInput(t *testing.T) {
	s := newScene(t, work())
	when := time.Unix(1_700_000_000, 0)
	odd := amqp.Table{
		"nil": nil, "int8": int8(-1), "uint8": uint8(200), "int16": int16(-2), "uint32": uint32(1 << 31), "float": float32(1.5),
		"bytes": []byte{0, 255}, "time": when, "decimal": amqp.Decimal{Scale: 2, Value: 314}, "text": "\xff\x00",
		"x-surehop-attempts": "many", "x-surehop-routing-key": int32(7),
	}
	deep := amqp.Table{}
	for range 40 {
		deep = amqp.Table{"in": deep}
	}
	huge := amqp.Table{"filler": strings.Repeat("x", 125<<10)} // leaves no room for a trail
	s.sendRaw(
		amqp.Publishing{MessageId: "odd", Headers: odd},
		amqp.Publishing{MessageId: "deep", Headers: deep},
		amqp.Publishing{MessageId: "huge", Headers: huge},
		amqp.Publishing{MessageId: "plain"},
	)
	var j journal
	c := s.consume(consumer.Config{}, j.before(func(d *surehop.Delivery) error {
		if d.ID == "plain" || d.ID == "odd" && d.Attempt == 2 {
			return nil
		}
		return errFailed
	}))
	s.awaitDepth(s.queue.DeadQueue(), 2) // deep and huge
	rig.Eventually(t, "the successes", func() bool { return c.Stats().Handled == 2 })
	s.stopEmpty(c)
	rig.WantList(t, "runs", slices.Sorted(slices.Values(j.ids())), "huge", "huge", "odd", "odd", "plain")
	for _, d := range j.all() {
		for name, value := range odd {
			if d.ID == "odd" && !strings.HasPrefix(name, "x-surehop-") && !reflect.DeepEqual(d.Headers[name], value) {
				t.Errorf("attempt %d: header %s is %#v", d.Attempt, name, d.Headers[name])
			}
		}
	}
}

func TestConflictEndsTheFirstRun(t *testing.T) {
	s := foreignScene(t, false, amqp.Table{"x-queue-type": "classic"})
	c, err := consumer.New(s.client, work(), failing(), consumer.Config{})
	rig.Must(t, err)
	if err := c.Run(rig.Context(t)); !errors.As(err, new(*topology.ConflictError)) {
		t.Fatalf("got %v, want a conflict", err)
	}
}

func TestStreamGoesOnWhereItWas(t *testing.T) {
	t.Parallel()
	queue := work()
	queue.Type = topology.Stream
	t.Run("own stream", func(t *testing.T) { resumeStream(t, newScene(t, queue)) })
	t.Run("existing queue", func(t *testing.T) { resumeStream(t, foreignScene(t, false, amqp.Table{"x-queue-type": "stream"})) })
}

func resumeStream(t *testing.T, s *scene) {
	t.Helper()
	s.send(numbered(700, 0)...)
	proxy, url := s.Proxy(t)
	var j journal
	c := s.consumeOn(testapp.Dial(t, url), consumer.Config{DisableDedup: true}, j.before(func(d *surehop.Delivery) error {
		return failing("5")(t.Context(), d)
	}))
	rig.Want(t, "parked", s.parked(1)[0].ID, "5")
	rig.Eventually(t, "all to be settled", func() bool { return c.Stats().Handled == 699 && c.Stats().Parked == 1 })
	proxy.Cut()
	s.send(named("after")...)
	rig.Eventually(t, "the new message", func() bool { return slices.Contains(j.ids(), "after") })
	rig.Want(t, "runs", j.len(), 700+1+1)
}

func TestUnstatedStreamEndsARunThatCannotReadOne(t *testing.T) {
	s := foreignScene(t, false, amqp.Table{"x-queue-type": "stream"})
	store, err := idempotency.NewMemory(idempotency.MemoryConfig{})
	rig.Must(t, err)
	for field, config := range map[string]consumer.Config{"Config.Scope": {Store: store}, "Config.AtMostOnce": {AtMostOnce: true}} {
		c, err := consumer.New(s.client, s.queue, failing(), config)
		rig.Must(t, err)
		if err := c.Run(rig.Context(t)); !strings.Contains(fmt.Sprint(err), field) {
			t.Errorf("got %v, want an error about %s", err, field)
		}
	}
}

func TestTemporaryQueuesComeBackWithTheirBindings(t *testing.T) {
	s := newScene(t, work())
	for i, queue := range []topology.Queue{{Temporary: true}, {Name: "auto", Temporary: true, AutoDelete: true}} {
		key := fmt.Sprint("news.", i)
		queue.Bindings = []topology.Binding{{Exchange: "shop", Key: key}}
		s.queue = queue
		proxy, url := s.Proxy(t)
		var j journal
		c := s.consumeOn(testapp.Dial(t, url), consumer.Config{}, j.note)
		first := c.Subscribed()
		proxy.Cut()
		rig.Eventually(t, "the loss", func() bool { return c.Subscribed() != first })
		rig.Eventually(t, "a message", func() bool { // the broker may delete the old queue late
			_ = s.pub.Publish(rig.Context(t), surehop.Message{Exchange: "shop", RoutingKey: key})
			return j.len() > 0
		})
	}
}

func TestAtMostOnceNeverRetriesAndFinishesWhatArrived(t *testing.T) {
	const flood, count = 17_000, 17_500 // a flood is more than it holds in memory
	queue := work()
	queue.Type = topology.Classic
	s := newScene(t, queue)
	msgs := numbered(count, 0)
	s.send(msgs[:flood]...)
	release := make(chan struct{})
	c := s.consume(consumer.Config{AtMostOnce: true}, func(_ context.Context, d *surehop.Delivery) error {
		<-release
		return failing("0")(t.Context(), d)
	})
	s.left()
	s.send(msgs[flood:]...)
	rig.Want(t, "later messages stay in the queue", s.left() >= count-flood, true)
	close(release)
	rig.Eventually(t, "more than the first flood", func() bool { return c.Stats().Handled > flood })
	rig.Must(t, c.Stop())
	rig.Want(t, "discarded", c.Stats().Discarded, 1)
	rig.Want(t, "handled or left", int(c.Stats().Handled)+s.left(), count-1)
}

func TestAtMostOnceLeavesAFloodInAnAutoDeleteQueue(t *testing.T) {
	const count, size = 600, 128 << 10 // it holds 256 of these, and its prefetch
	s := foreignScene(t, true, nil)
	msgs, body := numbered(count, 1), make([]byte, size)
	for i := range msgs {
		msgs[i].Body = body
	}
	s.send(msgs...)
	release := make(chan struct{})
	var arrivals, runs journal
	noteArrival := func(d *surehop.Delivery) string {
		_ = arrivals.note(t.Context(), d)
		return d.OrderKey
	}
	c := s.consume(consumer.Config{AtMostOnce: true, OrderKey: noteArrival}, runs.before(func(*surehop.Delivery) error {
		select {
		case <-release:
		case <-t.Context().Done():
		}
		return errFailed
	}))
	arrivals.awaitRuns(t, 256)
	if depth := s.Depth(t, "work"); depth < count/4 {
		t.Fatalf("only %d messages stayed in the queue", depth)
	}
	close(release)
	rig.Eventually(t, "all messages", func() bool { return c.Stats().Discarded == count })
	runs.wantKeyOrder(t)
	runs.wantEachOnce(t, count)
}

func TestAtMostOnceAcksBeforeItHandlesOnAnAutoDeleteQueue(t *testing.T) {
	s := foreignScene(t, true, nil)
	started := make(chan struct{})
	proxy, url := s.Proxy(t)
	s.consumeOn(testapp.Dial(t, url), consumer.Config{AtMostOnce: true, DrainTimeout: time.Millisecond}, func(ctx context.Context, _ *surehop.Delivery) error {
		close(started)
		<-ctx.Done()
		return nil
	})
	s.send(named("running")...)
	rig.Await(t, "the handler", started)
	others, err := s.Channel(t).Consume("work", "", true, false, false, false, nil)
	rig.Must(t, err)
	proxy.Refuse()
	proxy.Cut()
	rig.Eventually(t, "the loss", func() bool {
		q, _ := s.Queue(t, "work")
		return q.Consumers == 1
	})
	s.send(named("next")...)
	rig.Want(t, "what another consumer gets", rig.Await(t, "a message", others).MessageId, "next")
}
