package publisher_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/simbroker"
	"github.com/surehop/surehop/publisher"
)

// The queues of a simulation. full nacks every message, and no queue is named nobody.
const inbox, full, nobody = "inbox", "full", "nobody"

// simulation is a publisher on the model of a broker.
type simulation struct {
	*publisher.Publisher

	t      *testing.T
	broker *simbroker.Broker
	app    *simbroker.Client // the faults between the publisher and the broker
	client *surehop.Client
	logs   *observer.ObservedLogs
}

type setup struct {
	config publisher.Config
	broker simbroker.Config
	hooks  surehop.Hooks
}

func simulate(t *testing.T, with setup, test func(*testing.T, *simulation)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{t: t, broker: simbroker.New(with.broker)}
		defer s.broker.Close()
		s.app = s.broker.Client("app")
		s.declareQueue(inbox, amqp.Table{"x-queue-type": "quorum"})
		s.declareQueue(full, amqp.Table{"x-max-length": int32(0), "x-overflow": "reject-publish"})
		core, logs := observer.New(zap.WarnLevel)
		client, err := surehop.Dial(t.Context(), surehop.Config{
			URLs: []string{simbroker.URL}, DialContext: s.app.DialContext, Logger: zap.New(core), Hooks: with.hooks,
		})
		must(t, err)
		defer func() { _ = client.Close(s.within(time.Second)) }() // tests leave failures and faults behind
		s.client, s.logs = client, logs
		s.Publisher, err = publisher.New(client, with.config)
		must(t, err)
		test(t, s)
	})
}

// administer lends use a channel of another program.
func (s *simulation) administer(use func(*amqp.Channel) error) {
	s.t.Helper()
	conn, err := amqp.DialConfig(simbroker.URL, amqp.Config{Dial: s.broker.Client("admin").Dial})
	must(s.t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	must(s.t, err)
	must(s.t, use(ch))
}

func (s *simulation) declareQueue(name string, args amqp.Table) {
	s.t.Helper()
	s.administer(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, args)
		return err
	})
}

// declareExchange binds the exchange to inbox, with the key inbox.
func (s *simulation) declareExchange(name, kind string, args amqp.Table) {
	s.t.Helper()
	s.administer(func(ch *amqp.Channel) error {
		return errors.Join(ch.ExchangeDeclare(name, kind, true, false, false, false, args), ch.QueueBind(inbox, inbox, name, false, nil))
	})
}

func (s *simulation) within(limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), limit)
	s.t.Cleanup(cancel)
	return ctx
}

func (s *simulation) async(msg surehop.Message) *publisher.Confirmation {
	s.t.Helper()
	confirmation, err := s.PublishAsync(s.t.Context(), msg)
	must(s.t, err)
	return confirmation
}

// arrived returns the IDs in inbox, with their copies.
func (s *simulation) arrived() (ids []string) {
	for _, msg := range s.broker.Ready(inbox) {
		ids = append(ids, msg.MessageId)
	}
	return ids
}

func (s *simulation) wantArrived(ids ...string) {
	s.t.Helper()
	if got := s.arrived(); !slices.Equal(got, ids) {
		s.t.Fatalf("inbox holds %q, want %q", got, ids)
	}
}

func to(queue string, id int) surehop.Message {
	return surehop.Message{RoutingKey: queue, ID: strconv.Itoa(id)}
}

func keyed(queue string, id int) surehop.Message {
	msg := to(queue, id)
	msg.OrderKey = "key"
	return msg
}

// adding returns a function for Transact that adds msgs.
func adding(ctx context.Context, msgs ...surehop.Message) func(*publisher.Tx) error {
	return func(tx *publisher.Tx) error {
		for _, msg := range msgs {
			_ = tx.Publish(ctx, msg) // Transact reports it
		}
		return nil
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantFailure checks that err has the given kind and no other, and the causes.
func wantFailure(t *testing.T, err, kind error, causes ...error) publisher.Error {
	t.Helper()
	failure, ok := errors.AsType[*publisher.Error](err)
	if !ok {
		t.Fatalf("got %v, want %v", err, kind)
	}
	for _, other := range []error{publisher.ErrInvalid, publisher.ErrUnroutable, publisher.ErrRejected, publisher.ErrNotSent, publisher.ErrUnconfirmed} {
		if errors.Is(failure, other) != errors.Is(kind, other) {
			t.Fatalf("got %v, want %v", err, kind)
		}
	}
	for _, cause := range causes {
		if !errors.Is(err, cause) {
			t.Fatalf("%v does not show %v", err, cause)
		}
	}
	return *failure
}
