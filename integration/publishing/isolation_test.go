package publishing

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
)

// amongGood publishes count messages to the exchange "good", of which spoil
// changes one in a hundred. Those must fail alone, for the reason given, and no
// other may arrive more than maxCopies times.
func amongGood(t *testing.T, v *rig.Vhost, pub *publisher.Publisher, count, maxCopies int, kind error, reason string, spoil func(*surehop.Message)) {
	t.Helper()
	bad := func(i int) bool { return i%100 == 50 }
	results := pub.PublishBatch(rig.Context(t), numbered(count, func(i int) surehop.Message {
		msg := surehop.Message{Exchange: "good", RoutingKey: "allowed", ID: strconv.Itoa(i)}
		if bad(i) {
			spoil(&msg)
		}
		return msg
	}))
	_, copies := arrivals(t, v, inbox)
	total := 0
	for i, err := range results {
		arrived := copies[strconv.Itoa(i)]
		total += arrived
		if !bad(i) {
			if err != nil || arrived < 1 || arrived > maxCopies {
				t.Fatalf("%s: good message %d got %v and arrived %d times", reason, i, err, arrived)
			}
		} else if wantFailure(t, err, kind); !strings.Contains(err.Error(), reason) || arrived > 0 {
			t.Fatalf("%s: bad message %d got %v and arrived %d times", reason, i, err, arrived)
		}
	}
	t.Logf("%s: %d arrivals for %d good messages", reason, total, count-count/100)
}

func goodVhost(t *testing.T, v *rig.Vhost) *rig.Vhost {
	t.Helper()
	declareExchange(t, v, "good")
	return v
}

func TestWhatWouldCloseAConnectionIsRefusedHere(t *testing.T) {
	v := goodVhost(t, sharedVhost(t))
	proxy, url := v.Proxy(t)
	pub := testapp.DialPublisher(t, url, publisher.Config{})
	var deep any
	for range 35 {
		deep = []any{deep}
	}
	header := func(name string, value any) func(*surehop.Message) {
		return func(m *surehop.Message) { m.Headers = map[string]any{name: value} }
	}
	for reason, spoil := range map[string]func(*surehop.Message){
		"RoutingKey is 256 bytes": func(m *surehop.Message) { m.RoutingKey = strings.Repeat("k", 256) },
		"direct reply-to":         func(m *surehop.Message) { m.ReplyTo = "amq.rabbitmq.reply-to" },
		"TTL":                     func(m *surehop.Message) { m.TTL = -time.Second },
		"the key is 256 bytes":    header(strings.Repeat("k", 256), 1),
		"NaN":                     header("h", math.NaN()),
		"levels deep":             header("h", deep),
		"8192 entries":            header("h", make([]bool, 8193)),
		"the limit is":            header("h", make([]byte, 131000)),
		"list of routing keys":    header("CC", "one"),
	} {
		amongGood(t, v, pub, 100, 1, publisher.ErrInvalid, reason, spoil)
	}
	// The largest that is accepted reaches a consumer, also with the broker's additions.
	rig.Must(t, pub.Publish(t.Context(), surehop.Message{RoutingKey: inbox, TTL: 10 * 365 * 24 * time.Hour, Headers: map[string]any{"h": make([]byte, 111<<10)}}))
	if len(v.Drain(t, inbox)) != 1 || proxy.Accepted() != 2 {
		t.Errorf("%d connections were made", proxy.Accepted())
	}
}

func TestBrokerRefusalFailsOneMessage(t *testing.T) {
	v := goodVhost(t, sharedVhost(t))
	declareExchange(t, v, "secret")
	rig.Must(t, v.Channel(t).ExchangeDeclare("internal", "fanout", true, false, true, false, nil))
	pub := testapp.DialPublisher(t, v.NewUser(t, rig.Permissions{Write: "^(good|internal|missing)"}).URL, publisher.Config{})
	for reason, spoil := range map[string]func(*surehop.Message){
		"no exchange 'missing'": func(m *surehop.Message) { m.Exchange = "missing" },
		"internal exchange":     func(m *surehop.Message) { m.Exchange = "internal" },
		"exchange 'secret'":     func(m *surehop.Message) { m.Exchange = "secret" },
		"user_id":               func(m *surehop.Message) { m.UserID = "bob" },
	} {
		amongGood(t, v, pub, 300, 2, publisher.ErrRejected, reason, spoil)
	}
}

func TestSteadyOnePercentOfEverNewMissingExchanges(t *testing.T) {
	v := goodVhost(t, sharedVhost(t))
	amongGood(t, v, testapp.DialPublisher(t, v.URL, publisher.Config{}), 5000, 2, publisher.ErrRejected, "no exchange",
		func(m *surehop.Message) { m.Exchange = "missing-" + m.ID })
}

func TestExchangeDeletedAfterUse(t *testing.T) {
	v := goodVhost(t, sharedVhost(t))
	declareExchange(t, v, "doomed")
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{})
	rig.Must(t, errors.Join(pub.PublishBatch(t.Context(), []surehop.Message{{Exchange: "good"}, {Exchange: "doomed"}})...))
	v.Drain(t, inbox)
	rig.Must(t, v.Channel(t).ExchangeDelete("doomed", false, false))
	amongGood(t, v, pub, 3000, 2, publisher.ErrRejected, "no exchange 'doomed'", func(m *surehop.Message) { m.Exchange = "doomed" })

	declareExchange(t, v, "doomed")
	rig.Must(t, pub.Publish(t.Context(), surehop.Message{Exchange: "doomed"}))
}

func TestSteadyOnePercentOfForbiddenTopics(t *testing.T) {
	v := goodVhost(t, sharedVhost(t))
	user := v.NewUser(t, rig.FullAccess)
	v.SetTopicPermissions(t, user.Name, "good", "^allowed$", ".*")
	amongGood(t, v, testapp.DialPublisher(t, user.URL, publisher.Config{}), 5000, 4, publisher.ErrRejected, "access to topic",
		func(m *surehop.Message) { m.RoutingKey = "forbidden-" + m.ID })
}

func TestNamesThatAreNotTextHarmNoOther(t *testing.T) {
	v := goodVhost(t, sharedVhost(t))
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{})
	results := pub.PublishBatch(rig.Context(t), []surehop.Message{
		toInbox(0), {Exchange: "\xff\x00"}, {UserID: "\xff"}, {RoutingKey: "\xff\n"}, {Exchange: "good", RoutingKey: "\xff", ID: "\xff"}, toInbox(1),
	})
	rig.Must(t, errors.Join(results[0], results[4], results[5]))
	wantFailure(t, results[1], publisher.ErrRejected)
	wantFailure(t, results[2], publisher.ErrRejected)
	wantFailure(t, results[3], publisher.ErrUnroutable)
}

func TestSlowQueueDelaysNoOther(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "slow", classic)
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{Timeout: rig.Patience})
	resume := suspend(t, v, "slow")
	for i := range 10 {
		publishAsync(t, pub, surehop.Message{RoutingKey: "slow"})
		rig.Must(t, pub.Publish(t.Context(), toInbox(i)))
	}
	if unconfirmed := pub.Unconfirmed(); unconfirmed.Count != 10 {
		t.Errorf("%+v", unconfirmed)
	}
	resume()
	rig.Must(t, pub.Flush(t.Context()))
}

func TestQueueThatNeverConfirmsCannotKeepTheWindow(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "stuck", classic)
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{MaxUnconfirmed: 4, Timeout: time.Second})
	rig.Must(t, pub.Publish(rig.Context(t), toInbox(0)))
	defer suspend(t, v, "stuck")()
	for range 4 {
		publishAsync(t, pub, surehop.Message{RoutingKey: "stuck"})
	}
	wantFailure(t, pub.Flush(t.Context()), publisher.ErrUnconfirmed, context.DeadlineExceeded)
	rig.Must(t, pub.Publish(rig.Context(t), toInbox(1)))
}

func TestBrokerWithLowLimits(t *testing.T) {
	t.Parallel()
	broker := rig.PrivateBroker(t, rig.BrokerConfig{Conf: []string{"channel_max = 16", "max_message_size = 4096", "frame_max = 8192"}})

	t.Run("message too large", func(t *testing.T) {
		v := goodVhost(t, newVhost(t, broker))
		pub := testapp.DialPublisher(t, v.URL, publisher.Config{MaxUnconfirmed: 300})
		amongGood(t, v, pub, 2000, 4, publisher.ErrRejected, "larger than", func(m *surehop.Message) { m.Body = make([]byte, 5000) })
		amongGood(t, v, pub, 200, 2, publisher.ErrRejected, "larger than", func(m *surehop.Message) { m.Body = make([]byte, 1<<20) })
		amongGood(t, v, pub, 200, 1, publisher.ErrInvalid, "frame_max", func(m *surehop.Message) { m.Headers = map[string]any{"h": make([]byte, 8100)} })
	})

	t.Run("many callers share a channel", func(t *testing.T) {
		v := newVhost(t, broker)
		pub := testapp.DialPublisher(t, v.URL, publisher.Config{MaxUnconfirmed: 500})
		var callers sync.WaitGroup
		var failed atomic.Int32
		for i := range 5000 {
			callers.Go(func() {
				if pub.Publish(t.Context(), toInbox(i)) != nil || pub.Unconfirmed().Count > 500 {
					failed.Add(1)
				}
			})
		}
		callers.Wait()
		if first, _ := arrivals(t, v, inbox); failed.Load() > 0 || len(first) != 5000 {
			t.Errorf("%d failed and %d arrived", failed.Load(), len(first))
		}
	})

	t.Run("closed publishers give back their channels", func(t *testing.T) {
		client := testapp.Dial(t, newVhost(t, broker).URL)
		for i := range 50 {
			pub := testapp.Publisher(t, client, publisher.Config{})
			rig.Must(t, pub.Publish(t.Context(), toInbox(i)))
			rig.Must(t, pub.Transact(t.Context(), func(tx *publisher.Tx) error { return tx.Publish(t.Context(), toInbox(i)) }))
			rig.Must(t, pub.Close(t.Context()))
		}
	})
}
