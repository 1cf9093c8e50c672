package publishing

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/store/sqlstore"
	"github.com/surehop/surehop/topology"
)

var writeOnly = rig.Permissions{Write: ".*"}

// requester is a client that waits for answers through direct reply-to.
type requester struct {
	channel *amqp.Channel
	address string
	answers <-chan amqp.Delivery
}

func newRequester(t *testing.T, v *rig.Vhost) requester {
	t.Helper()
	const replyTo = "amq.rabbitmq.reply-to"
	ch := v.Channel(t)
	answers, err := ch.Consume(replyTo, "", true, false, false, false, nil)
	rig.Must(t, err)
	rig.Must(t, ch.Publish("", inbox, false, false, amqp.Publishing{ReplyTo: replyTo}))
	rig.Eventually(t, "the request", func() bool { return v.Depth(t, inbox) == 1 })
	return requester{ch, v.Drain(t, inbox)[0].ReplyTo, answers}
}

func (r requester) answer(n int) surehop.Message {
	return surehop.Message{RoutingKey: r.address, ID: strconv.Itoa(n)}
}

func (r requester) wantAnswers(t *testing.T, ids ...int) {
	t.Helper()
	for _, id := range ids {
		select {
		case d := <-r.answers:
			if d.MessageId != strconv.Itoa(id) {
				t.Fatalf("got answer %s, want %d", d.MessageId, id)
			}
		case <-rig.Context(t).Done():
			t.Fatalf("answer %d never came", id)
		}
	}
}

// relayOne sends msg through an outbox, and checks that the first try worked.
func relayOne(t *testing.T, pub *publisher.Publisher, msg surehop.Message) {
	t.Helper()
	store := testdb.Migrated(t, testdb.Open(t, sqlstore.SQLite), sqlstore.Config{Dialect: sqlstore.SQLite})
	box, err := outbox.New[*sql.Tx](store, outbox.Config{})
	rig.Must(t, err)
	rig.Must(t, store.Transact(t.Context(), func(ctx context.Context, tx *sql.Tx) error { return box.Add(ctx, tx, msg) }))
	before := pub.Stats()
	stop := testapp.Relay(t, box, pub)
	rig.Eventually(t, "the row's result", func() bool { return pub.Stats() != before })
	stop()
	if after := pub.Stats(); after.Confirmed != before.Confirmed+1 || after.Failed != before.Failed {
		t.Errorf("the relay took the counts from %+v to %+v", before, after)
	}
}

func TestAnAnswerToDirectReplyToIsUnroutableOnlyIfItsRequesterHasGone(t *testing.T) {
	v := sharedVhost(t)
	pub := testapp.DialPublisher(t, v.NewUser(t, writeOnly).URL, publisher.Config{})
	staying, leaving := newRequester(t, v), newRequester(t, v)
	rig.Must(t, pub.Publish(t.Context(), staying.answer(1)))
	rig.Must(t, transact(t, pub, staying.answer(2), toInbox(0)))
	rig.Must(t, transactUnconfirmed(t.Context(), pub, staying.answer(3)))
	relayOne(t, pub, staying.answer(4))
	rig.Must(t, pub.Publish(t.Context(), leaving.answer(1)))
	leaving.wantAnswers(t, 1)
	rig.Must(t, leaving.channel.Close())

	wantFailure(t, pub.Publish(t.Context(), leaving.answer(2)), publisher.ErrUnroutable)
	wantFailure(t, transactUnconfirmed(t.Context(), pub, leaving.answer(3)), publisher.ErrUnroutable)
	wantFailure(t, pub.Publish(t.Context(), surehop.Message{RoutingKey: "amq.rabbitmq.reply-to.nonsense"}), publisher.ErrUnroutable)
	results := pub.PublishBatch(t.Context(), []surehop.Message{staying.answer(5), leaving.answer(4), toInbox(1), staying.answer(6)})
	wantFailure(t, results[1], publisher.ErrUnroutable)
	rig.Must(t, errors.Join(slices.Delete(results, 1, 2)...))
	staying.wantAnswers(t, 1, 2, 3, 4, 5, 6)
	if resent := pub.Stats().Resent; resent > 0 {
		t.Errorf("%d messages were resent", resent)
	}
}

// delayedType teaches a broker an exchange type that looks to a publisher as the
// delayed-message plugin's does: a fanout that routes no message with a delay.
const delayedType = `
	Passed = [{description, 0}, {serialise_events, 0}, {validate_binding, 2}, {create, 2}, {delete, 2}, {policy_changed, 2},
		{add_binding, 3}, {remove_bindings, 3}, {assert_args_equivalence, 2}, {info, 1}, {info, 2}],
	Source = [
		"-module(delaying).",
		"-behaviour(rabbit_exchange_type).",
		"-compile([export_all]).",
		"validate(_) -> ok.",
		"route(X, M, Options) -> case mc:x_header(<<\"x-delay\">>, M) of
			{_, Delay} when Delay > 0 -> [];
			_ -> rabbit_exchange_type_fanout:route(X, M, Options) end."
	] ++ [begin
		Args = lists:join(",", [[C] || C <- lists:seq($A, $A + Arity - 1)]),
		lists:flatten(io_lib:format("~s(~s) -> rabbit_exchange_type_fanout:~s(~s).", [Name, Args, Name, Args]))
	end || {Name, Arity} <- Passed],
	Forms = [begin {ok, Tokens, _} = erl_scan:string(S), {ok, Form} = erl_parse:parse_form(Tokens), Form end || S <- Source],
	{ok, delaying, Code} = compile:forms(Forms, []),
	{module, _} = code:load_binary(delaying, "delaying", Code),
	ok = rabbit_registry:register(exchange, <<"x-delayed-message">>, delaying).`

func TestDelayedMessageExchange(t *testing.T) {
	t.Parallel()
	node := rig.PrivateBroker(t, rig.BrokerConfig{})
	_, err := node.Ctl(rig.Context(t), "eval", delayedType)
	rig.Must(t, err)
	v := newVhost(t, node)
	const kind = "x-delayed-message"
	args := map[string]any{"x-delayed-type": "fanout"}
	admin := v.Channel(t)
	for _, name := range []string{"later", "unbound"} {
		rig.Must(t, admin.ExchangeDeclare(name, kind, true, false, false, false, args))
	}
	rig.Must(t, admin.QueueBind(inbox, "", "later", false, nil))
	rig.Must(t, admin.ExchangeDeclare("plain", "fanout", true, false, false, false, nil))
	after := func(delay any, exchange string) surehop.Message {
		return surehop.Message{Exchange: exchange, Headers: map[string]any{"x-delay": delay}}
	}

	t.Run("declared by someone else", func(t *testing.T) {
		pub := testapp.DialPublisher(t, v.URL, publisher.Config{})
		for _, delay := range []any{50, uint8(50), 50.5, "50", 0, -50} {
			rig.Must(t, pub.Publish(t.Context(), after(delay, "later")))
		}
		rig.Must(t, pub.Publish(t.Context(), surehop.Message{Exchange: "later"}))
		rig.Must(t, transact(t, pub, after(50, "later"), toInbox(0)))
		rig.Must(t, transactUnconfirmed(t.Context(), pub, after(50, "later")))
		relayOne(t, pub, after(50, "later"))
	})

	t.Run("other returns stay failures", func(t *testing.T) {
		pub := testapp.DialPublisher(t, v.URL, publisher.Config{})
		for _, msg := range []surehop.Message{{Exchange: "unbound"}, after(0, "unbound"), after(50, "plain"), after(50, "amq.direct"), after(50, "")} {
			if failure := wantFailure(t, pub.Publish(t.Context(), msg), publisher.ErrUnroutable); failure.MayHaveArrived {
				t.Errorf("%#v", failure)
			}
		}
		wantFailure(t, pub.Publish(t.Context(), after(50, "missing")), publisher.ErrRejected)
		if v.Channel(t).ExchangeDeclarePassive("missing", "", false, false, false, false, nil) == nil {
			t.Error("asking for the type of an exchange created it")
		}
	})

	t.Run("declared by this client, behind another exchange", func(t *testing.T) {
		client := testapp.Dial(t, v.URL)
		rig.Must(t, topology.Declare(t.Context(), client, topology.Spec{Exchanges: []topology.Exchange{
			{Name: "front"},
			{Name: "own", Kind: kind, Args: args, Bindings: []topology.Binding{{Exchange: "front", Key: "slow.*"}}},
		}}))
		pub := testapp.Publisher(t, client, publisher.Config{})
		rig.Must(t, pub.Publish(t.Context(), after(50, "own")))
		msg := after(50, "front")
		wantFailure(t, pub.Publish(t.Context(), msg), publisher.ErrUnroutable)
		msg.RoutingKey = "slow.one"
		rig.Must(t, pub.Publish(t.Context(), msg))
	})

	t.Run("by a user who may only write", func(t *testing.T) {
		client := testapp.Dial(t, v.NewUser(t, writeOnly).URL)
		pub := testapp.Publisher(t, client, publisher.Config{})
		rig.Must(t, pub.Publish(t.Context(), surehop.Message{Exchange: "later"}))
		wantFailure(t, pub.Publish(t.Context(), after(50, "plain")), publisher.ErrUnroutable)
		// The broker shows this user no exchange's type, so the error says how to state it.
		err := pub.Publish(t.Context(), after(50, "later"))
		if failure := wantFailure(t, err, publisher.ErrUnroutable); !failure.MayHaveArrived || !strings.Contains(err.Error(), "Existing") {
			t.Errorf("got %v", err)
		}
		rig.Must(t, topology.Declare(t.Context(), client, topology.Spec{Exchanges: []topology.Exchange{{Name: "later", Kind: kind, Existing: true}}}))
		rig.Must(t, pub.Publish(t.Context(), after(50, "later")))
	})
}
