package publishing

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

// adding ignores the errors of Publish, as a careless caller would.
func adding(ctx context.Context, msgs []surehop.Message) func(*publisher.Tx) error {
	return func(tx *publisher.Tx) error {
		for _, msg := range msgs {
			_ = tx.Publish(ctx, msg)
		}
		return nil
	}
}

func transact(t *testing.T, pub *publisher.Publisher, msgs ...surehop.Message) error {
	t.Helper()
	return pub.Transact(t.Context(), adding(t.Context(), msgs))
}

func transactUnconfirmed(ctx context.Context, pub *publisher.Publisher, msgs ...surehop.Message) error {
	return pub.TransactUnconfirmed(ctx, adding(ctx, msgs))
}

// inBothModes runs a test once for Transact and once for TransactUnconfirmed.
// The transact that it gets publishes msgs in that mode.
func inBothModes(t *testing.T, test func(t *testing.T, v *rig.Vhost, transact transactFunc)) {
	t.Helper()
	t.Parallel()
	t.Run("confirmed", func(t *testing.T) { test(t, sharedVhost(t), transact) })
	t.Run("unconfirmed", func(t *testing.T) {
		test(t, sharedVhost(t), func(t *testing.T, pub *publisher.Publisher, msgs ...surehop.Message) error {
			t.Helper()
			return transactUnconfirmed(t.Context(), pub, msgs...)
		})
	})
}

type transactFunc = func(*testing.T, *publisher.Publisher, ...surehop.Message) error

func TestTransactReturnsNilOnlyIfAFullQuorumQueueTookTheMessage(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "theirs", amqp.Table{"x-queue-type": "quorum", "x-max-length": int32(2), "x-overflow": "reject-publish"})
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{MaxNacks: 1})
	accepted := 0
	for range 20 {
		if err := transact(t, pub, surehop.Message{RoutingKey: "theirs"}); err == nil {
			accepted++
		} else {
			wantFailure(t, err, publisher.ErrRejected)
		}
	}
	if held := len(v.Drain(t, "theirs")); held != accepted || accepted == 20 {
		t.Errorf("nil came %d times, and the queue holds %d", accepted, held)
	}
}

func TestTransactionSendsNothingIfOneMessageIsForbidden(t *testing.T) {
	inBothModes(t, func(t *testing.T, v *rig.Vhost, transact transactFunc) {
		declareExchange(t, v, "open")
		declareExchange(t, v, "closed")
		user := v.NewUser(t, rig.Permissions{Write: "^open$"})
		v.SetTopicPermissions(t, user.Name, "open", "^allowed$", ".*")
		pub := testapp.DialPublisher(t, user.URL, publisher.Config{})
		good := surehop.Message{Exchange: "open", RoutingKey: "allowed"}
		for _, bad := range []surehop.Message{{Exchange: "closed"}, {Exchange: "open"}, {Exchange: "open", RoutingKey: "allowed", UserID: "guest"}} {
			if failure := wantFailure(t, transact(t, pub, good, bad), publisher.ErrRejected); failure.MayHaveArrived {
				t.Errorf("%#v", failure)
			}
		}
		rig.Must(t, transact(t, pub, good, surehop.Message{Exchange: "open", RoutingKey: "allowed", UserID: user.Name}))
		if arrived := len(v.Drain(t, inbox)); arrived != 2 {
			t.Errorf("%d messages arrived", arrived)
		}
	})
}

func TestTransactionCommitsOrRollsBackWhole(t *testing.T) {
	inBothModes(t, func(t *testing.T, v *rig.Vhost, transact transactFunc) {
		pub := testapp.DialPublisher(t, v.URL, publisher.Config{})
		changedMind := errors.New("changed my mind")
		if err := pub.Transact(t.Context(), func(tx *publisher.Tx) error {
			return errors.Join(tx.Publish(t.Context(), toInbox(-1)), changedMind)
		}); !errors.Is(err, changedMind) {
			t.Errorf("got %v", err)
		}
		wantFailure(t, transact(t, pub, toInbox(-2), surehop.Message{TTL: -1}), publisher.ErrInvalid)
		wantFailure(t, transact(t, pub, numbered(2049, toInbox)...), publisher.ErrInvalid)
		err := transact(t, pub, toInbox(-3), surehop.Message{Exchange: "missing"}, toInbox(-4))
		if failure := wantFailure(t, err, publisher.ErrRejected); failure.MayHaveArrived || !strings.Contains(err.Error(), "no exchange 'missing'") {
			t.Errorf("%#v", failure)
		}
		rig.Must(t, transact(t, pub, toInbox(1), toInbox(2)))
		if first, _ := arrivals(t, v, inbox); !slices.Equal(first, []string{"1", "2"}) {
			t.Errorf("arrived: %v", first)
		}
	})
}

func TestTransactionReportsReturnsAndPartialCommits(t *testing.T) {
	inBothModes(t, func(t *testing.T, v *rig.Vhost, transact transactFunc) {
		v.DeclareQueue(t, "full", full)
		pub := testapp.DialPublisher(t, v.URL, publisher.Config{})
		err := transact(t, pub, toInbox(1), surehop.Message{RoutingKey: "nobody", ID: "lonely"})
		if failure := wantFailure(t, err, publisher.ErrUnroutable); failure.ID != "lonely" || len(v.Drain(t, inbox)) != 1 {
			t.Errorf("got %v", err)
		}
		if failure := wantFailure(t, transact(t, pub, toInbox(2), surehop.Message{RoutingKey: "full"}), publisher.ErrRejected); !failure.MayHaveArrived {
			t.Errorf("%#v", failure)
		}
	})
}

func TestUnconfirmedTransactionRefusesAQueueThatWouldLoseItsMessages(t *testing.T) {
	v := sharedVhost(t)
	client := testapp.Dial(t, v.URL)
	rig.Must(t, topology.Declare(t.Context(), client, topology.Spec{
		Exchanges: []topology.Exchange{{Name: "shop", Kind: topology.Topic}},
		Queues: []topology.Queue{
			{Name: "bounded", MaxLength: 2, Bindings: []topology.Binding{{Exchange: "shop", Key: "order.*"}}},
			{Name: "roomy", Bindings: []topology.Binding{{Exchange: "shop", Key: "#"}}},
		},
	}))
	pub := testapp.Publisher(t, client, publisher.Config{})
	err := transactUnconfirmed(t.Context(), pub, surehop.Message{Exchange: "shop", RoutingKey: "order.placed"})
	if wantFailure(t, err, publisher.ErrInvalid); !strings.Contains(err.Error(), `"bounded"`) {
		t.Errorf("got %v", err)
	}
	rig.Must(t, transactUnconfirmed(t.Context(), pub, surehop.Message{Exchange: "shop", RoutingKey: "user.joined"}))
	rig.Must(t, transact(t, pub, surehop.Message{Exchange: "shop", RoutingKey: "order.placed"}))
}

func TestTransactionIsSentAgainAfterALostCommit(t *testing.T) {
	inBothModes(t, func(t *testing.T, v *rig.Vhost, transact transactFunc) {
		proxy, url := v.Proxy(t)
		pub := testapp.DialPublisher(t, url, publisher.Config{})
		rig.Must(t, transact(t, pub, toInbox(0)))
		proxy.HoldReplies()
		result := make(chan error)
		go func() { result <- transact(t, pub, toInbox(1), toInbox(2)) }()
		rig.Eventually(t, "the commit", func() bool { return v.Depth(t, inbox) == 3 })
		proxy.Cut()
		proxy.Restore()
		rig.Must(t, <-result)
		if first, copies := arrivals(t, v, inbox); len(first) != 3 || copies["1"] != 2 || copies["2"] != 2 {
			t.Errorf("arrived: %v", copies)
		}
	})
}

func TestTransactionWaitsForEarlierMessagesOfItsKeys(t *testing.T) {
	inBothModes(t, func(t *testing.T, v *rig.Vhost, transact transactFunc) {
		pub := testapp.DialPublisher(t, v.URL, publisher.Config{})
		msgs := numbered(50, toInbox)
		var want []string
		for i := range msgs {
			msgs[i].OrderKey, want = "key", append(want, msgs[i].ID)
		}
		for _, msg := range msgs[:49] {
			publishAsync(t, pub, msg)
		}
		rig.Must(t, transact(t, pub, msgs[49]))
		if first, _ := arrivals(t, v, inbox); !slices.Equal(first, want) {
			t.Errorf("arrived: %v", first)
		}
	})
}

func TestConcurrentTransactionsKeepTheirOwnResults(t *testing.T) {
	inBothModes(t, func(t *testing.T, v *rig.Vhost, transact transactFunc) {
		pub := testapp.DialPublisher(t, v.URL, publisher.Config{})
		results := make([]error, 100)
		var callers sync.WaitGroup
		for i := range results {
			callers.Go(func() { results[i] = transact(t, pub, surehop.Message{RoutingKey: []string{inbox, "nobody"}[i%2]}) })
		}
		callers.Wait()
		for i := 0; i < len(results); i += 2 {
			rig.Must(t, results[i])
			wantFailure(t, results[i+1], publisher.ErrUnroutable)
		}
	})
}

func TestCommitsThatAreNeverAnsweredHoldUpNothing(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "stuck", classic)
	client := testapp.Dial(t, v.URL)
	defer suspend(t, v, "stuck")()
	forsake := func(pub *publisher.Publisher, count int) {
		ctx, leave := context.WithCancel(rig.Context(t))
		var callers sync.WaitGroup
		for range count {
			callers.Go(func() { _ = transactUnconfirmed(ctx, pub, toInbox(0), surehop.Message{RoutingKey: "stuck"}) })
		}
		rig.Eventually(t, "the commits", func() bool { return v.Depth(t, inbox) >= count })
		leave()
		callers.Wait()
		v.Drain(t, inbox)
	}

	closing := testapp.Publisher(t, client, publisher.Config{Timeout: time.Hour})
	forsake(closing, 1)
	if err := closing.Close(within(t, 20*time.Second)); err != nil {
		t.Errorf("Close waited for a commit whose caller had left: %v", err)
	}

	pub := testapp.Publisher(t, client, publisher.Config{Timeout: time.Second})
	forsake(pub, 16)
	rig.Must(t, transactUnconfirmed(within(t, 20*time.Second), pub, toInbox(1)))
}

func TestIdleTransactionsLeaveChannelsForPublishing(t *testing.T) {
	inBothModes(t, func(t *testing.T, v *rig.Vhost, transact transactFunc) {
		pub := testapp.DialPublisher(t, v.URL+"?channel_max=4", publisher.Config{})
		results := make([]error, 50)
		var callers sync.WaitGroup
		for i := range results {
			callers.Go(func() { results[i] = transact(t, pub, toInbox(i)) })
		}
		callers.Wait()
		rig.Must(t, errors.Join(results...))
		rig.Must(t, pub.Publish(within(t, 20*time.Second), toInbox(0)))
	})
}
