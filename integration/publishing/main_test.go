// Package publishing tests the client and the publisher against real brokers.
package publishing

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
)

func TestMain(m *testing.M) { rig.Main(m) }

// inbox is the queue that most tests publish to, through the default exchange.
const inbox = "inbox"

var (
	quorum  = amqp.Table{"x-queue-type": "quorum"}
	classic = amqp.Table{"x-queue-type": "classic"}
	// full nacks every message.
	full = amqp.Table{"x-queue-type": "classic", "x-max-length": int32(0), "x-overflow": "reject-publish"}
)

// newVhost returns a vhost with the queue inbox.
func newVhost(t *testing.T, broker *rig.Broker) *rig.Vhost {
	t.Helper()
	v := broker.NewVhost(t)
	v.DeclareQueue(t, inbox, quorum)
	return v
}

func sharedVhost(t *testing.T) *rig.Vhost {
	t.Helper()
	t.Parallel()
	return newVhost(t, rig.SharedBroker(t))
}

// declareExchange binds the exchange to inbox for every key.
func declareExchange(t *testing.T, v *rig.Vhost, name string) {
	t.Helper()
	ch := v.Channel(t)
	rig.Must(t, ch.ExchangeDeclare(name, "topic", true, false, false, false, nil))
	rig.Must(t, ch.QueueBind(inbox, "#", name, false, nil))
}

func within(t *testing.T, limit time.Duration) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(rig.Context(t), limit)
	t.Cleanup(cancel)
	return ctx
}

func toInbox(n int) surehop.Message {
	return surehop.Message{RoutingKey: inbox, ID: strconv.Itoa(n), Body: []byte("body")}
}

func numbered(count int, message func(int) surehop.Message) []surehop.Message {
	msgs := make([]surehop.Message, count)
	for i := range msgs {
		msgs[i] = message(i)
	}
	return msgs
}

func publishAsync(t *testing.T, pub *publisher.Publisher, msg surehop.Message) *publisher.Confirmation {
	t.Helper()
	confirmation, err := pub.PublishAsync(t.Context(), msg)
	rig.Must(t, err)
	return confirmation
}

// arrivals empties a queue. It returns the IDs in order of first arrival, and
// the number of copies of each.
func arrivals(t *testing.T, v *rig.Vhost, queue string) (first []string, copies map[string]int) {
	t.Helper()
	copies = map[string]int{}
	for _, d := range v.Drain(t, queue) {
		if copies[d.MessageId]++; copies[d.MessageId] == 1 {
			first = append(first, d.MessageId)
		}
	}
	return first, copies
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

// onTime checks that call returns with its context. It logs the real delay, and
// its bound leaves room for a busy machine: the faults in use last far longer.
func onTime(t *testing.T, what string, call func(ctx context.Context) error) error {
	t.Helper()
	ctx := within(t, 300*time.Millisecond)
	deadline, _ := ctx.Deadline()
	err := call(ctx)
	late := time.Since(deadline)
	if t.Logf("%s returned %v after its deadline", what, late); late > 2*time.Second {
		t.Errorf("%s outlived its deadline", what)
	}
	return err
}

// suspend stops a classic queue's process, so that it confirms nothing.
func suspend(t *testing.T, v *rig.Vhost, queue string) (resume func()) {
	t.Helper()
	signal := func(verb string) {
		_, err := v.Broker.Ctl(rig.Context(t), "eval", `{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"`+v.Name+`">>, queue, <<"`+queue+`">>)), sys:`+verb+`(amqqueue:get_pid(Q)).`)
		rig.Must(t, err)
	}
	signal("suspend")
	return func() { signal("resume") }
}
