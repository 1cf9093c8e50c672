package consuming

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

// bound is a queue that gets all that is sent to the exchange "shop".
func bound() topology.Queue {
	queue := work()
	queue.Bindings = []topology.Binding{{Exchange: "shop", Key: "#"}}
	return queue
}

// awaitOutcomes waits until count deliveries were handled, dropped or parked, and returns the counts.
func (r *running) awaitOutcomes(t *testing.T, count int) consumer.Stats {
	t.Helper()
	rig.Eventually(t, strconv.Itoa(count)+" outcomes", func() bool {
		got := r.Stats()
		return int(got.Handled+got.Duplicates+got.Parked+got.Discarded) >= count
	})
	got := r.Stats()
	got.Prefetch = 0
	return got
}

func TestMessageThatSaysSomethingElseIsNoRepeat(t *testing.T) {
	s := newScene(t, bound())
	c := s.consume(consumer.Config{}, failing())
	var total consumer.Stats
	for name, test := range map[string]struct {
		change func(*surehop.Message)
		repeat bool
	}{
		"routing key":    {change: func(m *surehop.Message) { m.RoutingKey = "order.paid" }},
		"exchange":       {change: func(m *surehop.Message) { m.Exchange = "" }},
		"type":           {change: func(m *surehop.Message) { m.Type = "paid" }},
		"order key":      {change: func(m *surehop.Message) { m.OrderKey = "other" }},
		"correlation ID": {change: func(m *surehop.Message) { m.CorrelationID = "other" }},
		"reply to":       {change: func(m *surehop.Message) { m.ReplyTo = "other" }},
		"header":         {change: func(m *surehop.Message) { m.Headers["from"], m.Headers["to"] = "b", "a" }},
		"nested header":  {change: func(m *surehop.Message) { m.Headers["items"] = map[string]any{"n": 2} }},
		"nothing":        {change: func(*surehop.Message) {}, repeat: true},
		"times":          {change: func(m *surehop.Message) { m.Timestamp, m.TTL = time.Now(), time.Hour }, repeat: true},
		"trace":          {change: func(m *surehop.Message) { m.Headers["traceparent"], m.Headers["X-B3-SpanId"] = "x", "y" }, repeat: true},
	} {
		first := surehop.Message{
			Exchange: "shop", RoutingKey: "work", ID: name, Body: []byte(`{"order":42}`),
			Headers: map[string]any{"from": "a", "to": "b", "items": map[string]any{"n": 1}},
		}
		second := first
		second.Headers = maps.Clone(first.Headers)
		test.change(&second)
		s.send(first)
		total.Handled++
		c.awaitOutcomes(t, int(total.Handled+total.Duplicates+total.Parked))
		if s.send(second); test.repeat {
			total.Duplicates++
		} else {
			total.Parked++
		}
		rig.Want(t, "after a change of "+name, c.awaitOutcomes(t, int(total.Handled+total.Duplicates+total.Parked)), total)
	}
}

func TestRetriedCopyIsARepeatWhateverAHookAddsToIt(t *testing.T) {
	s := newScene(t, bound())
	client := testapp.DialConfig(t, surehop.Config{URLs: []string{s.URL}, Hooks: surehop.Hooks{
		Publish: func(_ context.Context, m *surehop.Message) func(error) {
			m.Headers["sent-at"] = time.Now().UnixNano()
			return nil
		},
	}})
	var runs atomic.Int32
	c := s.consumeOn(client, consumer.Config{}, func(context.Context, *surehop.Delivery) error {
		if runs.Add(1) == 1 {
			return errFailed
		}
		return nil
	})
	msg := surehop.Message{Exchange: "shop", RoutingKey: "order.placed", ID: "a", UserID: "guest", Headers: map[string]any{"tags": []any{"x"}}}
	s.send(msg)
	c.awaitOutcomes(t, 1)
	s.send(msg)
	rig.Want(t, "outcomes", c.awaitOutcomes(t, 2), consumer.Stats{Handled: 1, Retried: 1, Duplicates: 1})
}

func TestMarkOfFormatOneStillCounts(t *testing.T) {
	s := newScene(t, work())
	store := memory(t)
	const digestOfBody = 4<<32 | 0x263fc950
	rig.Must(t, store.Complete(t.Context(), idempotency.Mark{VHost: s.Name, Scope: "work", ID: "a", Digest: digestOfBody}, idempotency.Owner{}))
	c := s.consume(consumer.Config{Store: store}, failing())
	s.send(surehop.Message{ID: "a", Body: []byte("body")}, surehop.Message{ID: "a", Body: []byte("else")})
	rig.Want(t, "outcomes", c.awaitOutcomes(t, 2), consumer.Stats{Duplicates: 1, Parked: 1})
}

func TestForwardedMessageIsHandledOnce(t *testing.T) {
	t.Parallel()
	next := func(m surehop.Message) surehop.Message {
		m.Exchange, m.RoutingKey = "shop", "step.2"
		return m
	}
	byBody := func(d *surehop.Delivery) string { return string(d.Body) }
	for name, test := range map[string]struct {
		id         string
		config     consumer.Config
		ownContext bool
		forward    func(*surehop.Delivery) surehop.Message
	}{
		"next step":   {id: "a", forward: func(d *surehop.Delivery) surehop.Message { return next(d.Message) }},
		"own context": {id: "7", ownContext: true, forward: func(d *surehop.Delivery) surehop.Message { return next(d.Message) }},
		"unchanged":   {id: "a", ownContext: true, forward: func(d *surehop.Delivery) surehop.Message { return d.Message }},
		"built again": {id: "a", forward: func(*surehop.Delivery) surehop.Message { return surehop.Message{RoutingKey: "work", ID: "a"} }},
		"no ID":       {config: consumer.Config{DedupKey: byBody}, ownContext: true, forward: func(d *surehop.Delivery) surehop.Message { return d.Message }},
		"same dedup key": {id: "a", config: consumer.Config{DedupKey: byBody}, forward: func(*surehop.Delivery) surehop.Message {
			return surehop.Message{RoutingKey: "work", Body: []byte("body")}
		}},
		"through a queue": {id: "a", forward: func(d *surehop.Delivery) surehop.Message {
			d.Exchange, d.RoutingKey = "", "detour"
			return d.Message
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, bound())
			s.declare(topology.Spec{Queues: []topology.Queue{{
				Name: "detour", Type: topology.Classic, Bare: true, MessageTTL: time.Millisecond, DeadLetterExchange: "shop",
			}}})
			// The first run forwards and fails. The second forwards again.
			var first atomic.Int32
			c := s.consume(test.config, func(ctx context.Context, d *surehop.Delivery) error {
				if d.Attempt == 1 && first.Add(1) > 1 {
					return nil
				}
				if test.ownContext {
					ctx = context.Background()
				}
				if err := s.pub.Publish(ctx, test.forward(d)); err != nil || d.Attempt == 2 {
					return err
				}
				return errFailed
			})
			s.sendRaw(amqp.Publishing{MessageId: test.id, Body: []byte("body")})
			rig.Want(t, "outcomes", c.awaitOutcomes(t, 3), consumer.Stats{Handled: 2, Retried: 1, Duplicates: 1})
		})
	}
}

func TestMessageCanBeForwardedAfterItsHandlerHasReturned(t *testing.T) {
	s := newScene(t, work())
	kept := make(chan surehop.Message, 2)
	c := s.consume(consumer.Config{}, func(_ context.Context, d *surehop.Delivery) error {
		kept <- d.Message
		return nil
	})
	s.send(surehop.Message{RoutingKey: "work", ID: "a"})
	c.awaitOutcomes(t, 1)
	forward := <-kept
	s.send(forward, forward)
	rig.Want(t, "outcomes", c.awaitOutcomes(t, 3), consumer.Stats{Handled: 2, Duplicates: 1})
}

func TestOneRunCanForwardSeveralMessagesToOneStep(t *testing.T) {
	s := newScene(t, bound())
	c := s.consume(consumer.Config{}, func(ctx context.Context, d *surehop.Delivery) (err error) {
		if d.RoutingKey == "part" {
			return nil
		}
		for _, part := range []string{"1", "2", "2", "3"} {
			d.RoutingKey, d.Body = "part", []byte(part)
			err = errors.Join(err, s.pub.Publish(ctx, d.Message))
		}
		if d.Attempt == 1 {
			return errFailed
		}
		return err
	})
	s.send(surehop.Message{Exchange: "shop", RoutingKey: "whole", ID: "a"})
	rig.Want(t, "outcomes", c.awaitOutcomes(t, 9), consumer.Stats{Handled: 4, Retried: 1, Duplicates: 5})
}

func TestMessageCanBeForwardedAgainAndToSeveralSteps(t *testing.T) {
	s := newScene(t, bound())
	s.declare(topology.Spec{Queues: []topology.Queue{{Name: "audit", Type: topology.Classic, Bare: true, Bindings: []topology.Binding{{Exchange: "shop", Key: "audit"}}}}})
	steps := map[string][]string{"start": {"left", "right"}, "left": {"end"}, "right": {"end"}}
	var j journal
	c, err := consumer.NewBatch(s.client, s.queue, func(_ context.Context, batch []*surehop.Delivery) (err error) {
		for _, d := range batch {
			_ = j.note(t.Context(), &surehop.Delivery{ID: d.RoutingKey})
			for _, d.RoutingKey = range steps[d.RoutingKey] {
				err = errors.Join(err, s.pub.Publish(t.Context(), d.Message))
			}
		}
		return err
	}, consumer.Config{})
	rig.Must(t, err)
	r := start(t, c)
	s.send(surehop.Message{Exchange: "shop", RoutingKey: "start", ID: "a", Headers: map[string]any{"CC": []string{"audit"}}})
	rig.Want(t, "outcomes", r.awaitOutcomes(t, 5), consumer.Stats{Handled: 5})
	rig.WantList(t, "steps", slices.Sorted(slices.Values(j.ids())), "end", "end", "left", "right", "start")
	rig.Want(t, "copies for the first CC", s.Depth(t, "audit"), 1)
}

func TestConsumersOfOneQueueShareTheDefaultStore(t *testing.T) {
	s := newScene(t, work())
	var j journal
	a, b := s.consume(consumer.Config{}, j.note), s.consume(consumer.Config{}, j.note)
	for _, msg := range numbered(20, 0) {
		s.send(msg, msg)
	}
	rig.Eventually(t, "all outcomes", func() bool { return j.len()+int(a.Stats().Duplicates+b.Stats().Duplicates) == 40 })
	j.wantEachOnce(t, 20)
}

func TestReadersOfOneStreamEachGetEverything(t *testing.T) {
	s := foreignScene(t, false, amqp.Table{"x-queue-type": "stream"})
	a, b := s.consume(consumer.Config{}, failing()), s.consume(consumer.Config{}, failing())
	s.send(named("a", "a")...)
	for _, reader := range []*running{a, b} {
		rig.Want(t, "outcomes", reader.awaitOutcomes(t, 2), consumer.Stats{Handled: 1, Duplicates: 1})
	}
}

func TestVHostsThatShareAStoreHaveTheirOwnMarks(t *testing.T) {
	t.Parallel()
	store := memory(t)
	for range 2 {
		s := sceneOn(t, rig.NewVhost(t), work())
		c := s.consume(consumer.Config{Store: store}, failing())
		s.send(named("a")...)
		rig.Want(t, "outcomes", c.awaitOutcomes(t, 1), consumer.Stats{Handled: 1})
	}
}

func TestUserIDIsOnlyWhatIsProven(t *testing.T) {
	s := newScene(t, work())
	alice, service := s.NewUser(t, rig.FullAccess), s.NewUser(t, rig.FullAccess)
	var j journal
	c := s.consumeOn(testapp.Dial(t, service.URL), consumer.Config{}, j.before(func(d *surehop.Delivery) error {
		if d.Attempt == 1 {
			return errFailed
		}
		return nil
	}))
	forged := amqp.Table{"x-surehop-routing-key": "work", "x-surehop-user-id": alice.Name}
	s.sendRaw(amqp.Publishing{MessageId: "forged", Headers: forged}, amqp.Publishing{MessageId: "signed", Headers: forged, UserId: "guest"})
	pub := testapp.Publisher(t, testapp.Dial(t, alice.URL), publisher.Config{})
	rig.Must(t, pub.Publish(rig.Context(t), surehop.Message{RoutingKey: "work", ID: "true", UserID: alice.Name}))
	c.awaitOutcomes(t, 3)
	rig.Want(t, "runs", j.len(), 6)
	for _, d := range j.all() {
		wanted := [2]string{"", alice.Name}
		if d.ID == "true" {
			wanted = [2]string{alice.Name, ""}
		}
		rig.Want(t, fmt.Sprintf("attempt %d at %s", d.Attempt, d.ID), [2]string{d.UserID, d.ClaimedUserID}, wanted)
	}
	err := pub.Publish(rig.Context(t), surehop.Message{RoutingKey: "work", Headers: forged})
	rig.Want(t, "the library's headers are refused", errors.Is(err, publisher.ErrInvalid), true)
}
