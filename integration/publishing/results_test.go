package publishing

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"uuid"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
)

func TestEveryPropertyArrives(t *testing.T) {
	v := sharedVhost(t)
	type colour string
	sent := time.Unix(1800000000, 0)
	rig.Must(t, testapp.DialPublisher(t, v.URL, publisher.Config{}).Publish(t.Context(), surehop.Message{
		RoutingKey: inbox, Body: []byte("body"), OrderKey: "key",
		ContentType: "a", ContentEncoding: "b", CorrelationID: "c", ReplyTo: "d", Type: "e", AppID: "f", UserID: "guest",
		Timestamp: sent, TTL: time.Hour + time.Nanosecond, Priority: 3,
		Headers: map[string]any{
			"int": 1<<32 + 5, "uint64": uint64(math.MaxInt64), "named": colour("red"),
			"strings": []string{"a"}, "labels": map[string]string{"k": "v"}, "map": map[string]any{"n": uint16(1)},
		},
	}))

	d := v.Drain(t, inbox)[0]
	if id, err := uuid.Parse(d.MessageId); err != nil || id[6]>>4 != 7 {
		t.Errorf("generated ID %q", d.MessageId)
	}
	got := fmt.Sprintln(string(d.Body), d.ContentType, d.ContentEncoding, d.CorrelationId, d.ReplyTo, d.Type, d.AppId, d.UserId,
		d.Timestamp.Equal(sent), d.Expiration, d.Priority, d.DeliveryMode)
	if got != "body a b c d e f guest true 3600001 0 2\n" {
		t.Errorf("properties: %s", got)
	}
	if _, backedUp := d.Headers["x-surehop-backup"].([]byte); !backedUp {
		t.Error("the lists and maps have no backup for streams")
	}
	delete(d.Headers, "x-surehop-backup")
	delete(d.Headers, "x-delivery-count")
	if want := (amqp.Table{
		"int": int64(1<<32 + 5), "uint64": int64(math.MaxInt64), "named": "red", "x-surehop-order-key": "key", "x-surehop-priority": uint8(3),
		"strings": []any{"a"}, "labels": amqp.Table{"k": "v"}, "map": amqp.Table{"n": uint16(1)},
	}); !reflect.DeepEqual(d.Headers, want) {
		t.Errorf("headers: %#v", d.Headers)
	}

	rig.Must(t, testapp.DialPublisher(t, v.URL, publisher.Config{}).Publish(t.Context(), surehop.Message{RoutingKey: inbox, Priority: 3}))
	if priority := v.Drain(t, inbox)[0].Priority; priority != 3 {
		t.Errorf("a message with no OrderKey has priority %d", priority)
	}
}

func TestCallerMayReuseBodyAndHeaders(t *testing.T) {
	v := sharedVhost(t)
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{})
	body, inner := make([]byte, 1), make([]byte, 1)
	headers := map[string]any{"inner": []any{inner}}
	for i := range 200 {
		body[0], inner[0], headers["n"] = byte(i), byte(i), i
		publishAsync(t, pub, surehop.Message{RoutingKey: inbox, OrderKey: "key", Body: body, Headers: headers})
	}
	rig.Must(t, pub.Flush(t.Context()))

	if len(headers) != 2 || headers["n"] != 199 {
		t.Errorf("the caller's headers were changed: %v", headers)
	}
	deliveries := v.Drain(t, inbox)
	for i, d := range deliveries {
		if len(deliveries) != 200 || d.Body[0] != byte(i) || d.Headers["n"] != int64(i) || !reflect.DeepEqual(d.Headers["inner"], []any{[]byte{byte(i)}}) {
			t.Fatalf("message %d of %d arrived as %v, %v", i, len(deliveries), d.Body, d.Headers)
		}
	}
}

func TestUnroutableIsAnError(t *testing.T) {
	v := sharedVhost(t)
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{})
	err := pub.Publish(t.Context(), surehop.Message{Exchange: "amq.direct", RoutingKey: "nobody", ID: "lonely"})
	failure := wantFailure(t, err, publisher.ErrUnroutable)
	if failure.ID != "lonely" || failure.Exchange != "amq.direct" || failure.RoutingKey != "nobody" || failure.MayHaveArrived {
		t.Errorf("%#v", failure)
	}
	// More returns than the window holds, all pipelined.
	for _, err := range pub.PublishBatch(t.Context(), numbered(5000, func(int) surehop.Message { return surehop.Message{RoutingKey: "nobody"} })) {
		wantFailure(t, err, publisher.ErrUnroutable)
	}
	if stats := pub.Stats(); stats != (publisher.Stats{Failed: 5001, Returned: 5001}) {
		t.Errorf("%+v", stats)
	}
}

func TestReturnsMatchWhenIDsRepeat(t *testing.T) {
	v := sharedVhost(t)
	rig.Must(t, v.Channel(t).QueueBind(inbox, "", "amq.headers", false, amqp.Table{"wanted": true}))
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{})
	pick := func(routable bool) string { return map[bool]string{true: inbox, false: "nobody"}[routable] }
	for name, differBy := range map[string]func(routable bool) surehop.Message{
		"key": func(routable bool) surehop.Message { return surehop.Message{RoutingKey: pick(routable)} },
		"header": func(routable bool) surehop.Message {
			return surehop.Message{Exchange: "amq.headers", Headers: map[string]any{"wanted": routable}}
		},
		"BCC": func(routable bool) surehop.Message {
			return surehop.Message{RoutingKey: "nobody", Headers: map[string]any{"BCC": []string{pick(routable)}}}
		},
	} {
		results := pub.PublishBatch(t.Context(), numbered(120, func(i int) surehop.Message {
			msg := differBy(i%3 != 2)
			msg.ID = "same"
			return msg
		}))
		for i, err := range results {
			if errors.Is(err, publisher.ErrUnroutable) != (i%3 == 2) || (err == nil) != (i%3 != 2) {
				t.Fatalf("differing by %s, message %d got %v", name, i, err)
			}
		}
		if arrived := len(v.Drain(t, inbox)); arrived != 80 {
			t.Errorf("differing by %s, %d arrived", name, arrived)
		}
	}
}

// Early nacks between late multiple-acks are what amqp091-go's listener gets wrong.
func TestNackIsNeverSuccess(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "full", full)
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{MaxNacks: 2})
	results := pub.PublishBatch(t.Context(), numbered(600, func(i int) surehop.Message {
		return surehop.Message{RoutingKey: []string{inbox, "full"}[i%2]}
	}))
	for i := 0; i < len(results); i += 2 {
		rig.Must(t, results[i])
		wantFailure(t, results[i+1], publisher.ErrRejected)
	}
	if arrived, resent := len(v.Drain(t, inbox)), pub.Stats().Resent; arrived != 300 || resent != 300 {
		t.Errorf("%d arrived and %d were resent; only the nacked ones should be", arrived, resent)
	}
}

func TestNackedMessageIsResentUntilThereIsRoom(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "tight", amqp.Table{"x-queue-type": "classic", "x-max-length": int32(1), "x-overflow": "reject-publish"})
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{MaxNacks: 100})
	rig.Must(t, pub.Publish(t.Context(), surehop.Message{RoutingKey: "tight", ID: "first"}))
	second := publishAsync(t, pub, surehop.Message{RoutingKey: "tight"})
	rig.Eventually(t, "a resend", func() bool { return pub.Stats().Resent > 0 })
	_, _, err := v.Channel(t).Get("tight", true)
	rig.Must(t, err)
	rig.Must(t, second.Wait(t.Context()))
	if first, _ := arrivals(t, v, "tight"); !slices.Equal(first, []string{second.ID()}) {
		t.Errorf("the queue holds %v", first)
	}
}

func TestUnseenFailuresAreLoggedAndReportedOnce(t *testing.T) {
	v := sharedVhost(t)
	core, logs := observer.New(zap.ErrorLevel)
	pub := testapp.Publisher(t, testapp.DialConfig(t, surehop.Config{URLs: []string{v.URL}, Logger: zap.New(core)}), publisher.Config{})
	astray := func(id string) *publisher.Confirmation {
		return publishAsync(t, pub, surehop.Message{RoutingKey: "nobody", ID: id})
	}

	wantFailure(t, astray("seen").Wait(t.Context()), publisher.ErrUnroutable)
	astray("unseen")
	if failure := wantFailure(t, pub.Flush(t.Context()), publisher.ErrUnroutable); failure.ID != "unseen" {
		t.Errorf("Flush reported %v", failure)
	}
	rig.Must(t, pub.Flush(t.Context()))
	rig.Eventually(t, "the log entry", func() bool { return strings.Contains(fmt.Sprint(logs.All()), `"unseen"`) })

	for i := range 500 {
		astray(strconv.Itoa(i))
	}
	err := pub.Close(t.Context())
	if wantFailure(t, err, publisher.ErrUnroutable); !strings.HasPrefix(err.Error(), "500 messages failed") {
		t.Errorf("Close reported %v", err)
	}
	wantFailure(t, pub.Publish(t.Context(), toInbox(0)), publisher.ErrNotSent, publisher.ErrClosed)
}

func TestAsyncContextCoversOnlyAdmission(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	pub := testapp.DialPublisher(t, url, publisher.Config{})
	proxy.BlackHole()
	request, finish := context.WithCancel(t.Context())
	confirmation, err := pub.PublishAsync(request, toInbox(0))
	rig.Must(t, err)
	finish()
	wantFailure(t, confirmation.Wait(request), publisher.ErrUnconfirmed, context.Canceled)
	_, err = pub.PublishAsync(request, toInbox(1))
	wantFailure(t, err, publisher.ErrNotSent, context.Canceled)

	proxy.Restore()
	rig.Must(t, confirmation.Wait(t.Context()))
	if first, _ := arrivals(t, v, inbox); !slices.Equal(first, []string{"0"}) {
		t.Errorf("arrived: %v", first)
	}
}

func TestClientCloseWaitsForOpenPublishers(t *testing.T) {
	v := sharedVhost(t)
	client := testapp.Dial(t, v.URL)
	pub := testapp.Publisher(t, client, publisher.Config{})
	for i := range 500 {
		publishAsync(t, pub, toInbox(i))
	}
	rig.Must(t, client.Close(t.Context()))
	if first, _ := arrivals(t, v, inbox); len(first) != 500 {
		t.Errorf("%d arrived", len(first))
	}
	if _, err := publisher.New(client, publisher.Config{}); !errors.Is(err, surehop.ErrClosed) || !errors.Is(client.Health().Err(), surehop.ErrClosed) {
		t.Errorf("after Close: %v, %v", err, client.Health().Err())
	}
}

func TestWeakerModes(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "classic", classic)
	v.DeclareQueue(t, "full", full)
	client := testapp.Dial(t, v.URL)

	transient := testapp.Publisher(t, client, publisher.Config{Transient: true})
	rig.Must(t, transient.Publish(t.Context(), surehop.Message{RoutingKey: "classic"}))
	if mode := v.Drain(t, "classic")[0].DeliveryMode; mode != amqp.Transient {
		t.Errorf("delivery mode %d", mode)
	}

	events := testapp.Publisher(t, client, publisher.Config{AllowUnroutable: true, MaxNacks: 1})
	rig.Must(t, events.Publish(t.Context(), surehop.Message{RoutingKey: "nobody"}))
	wantFailure(t, events.Publish(t.Context(), surehop.Message{RoutingKey: "full"}), publisher.ErrRejected)

	once := testapp.Publisher(t, client, publisher.Config{AtMostOnce: true})
	rig.Must(t, once.Publish(t.Context(), surehop.Message{RoutingKey: "full"}))
	wantFailure(t, once.Publish(t.Context(), surehop.Message{Exchange: "missing"}), publisher.ErrRejected)
	rig.Must(t, errors.Join(once.PublishBatch(t.Context(), numbered(3000, func(int) surehop.Message { return surehop.Message{RoutingKey: "classic"} }))...))

	if transient.Guaranteed() || events.Guaranteed() || once.Guaranteed() || !testapp.Publisher(t, client, publisher.Config{}).Guaranteed() {
		t.Error("Guaranteed must be true for the zero config alone")
	}
	rig.Must(t, client.Close(t.Context()))
	rig.Eventually(t, "the unconfirmed messages", func() bool { return v.Depth(t, "classic") == 3000 })
}

func TestHooksSeeEachMessageOnce(t *testing.T) {
	v := sharedVhost(t)
	var mu sync.Mutex
	var seen []string
	note := func(text string) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, text)
	}
	client := testapp.DialConfig(t, surehop.Config{URLs: []string{v.URL}, Hooks: surehop.Hooks{
		Publish: func(_ context.Context, msg *surehop.Message) func(error) {
			msg.Headers["trace"] = msg.ID
			return func(err error) { note(fmt.Sprint(msg.ID, " ", err == nil)) }
		},
		Event: func(event surehop.Event) { note(fmt.Sprint(event.MessageID, " ", event.Kind)) },
	}})
	pub := testapp.Publisher(t, client, publisher.Config{})
	rig.Must(t, pub.Publish(t.Context(), toInbox(1)))
	publishAsync(t, pub, toInbox(2))
	pub.PublishBatch(t.Context(), []surehop.Message{toInbox(3), {ID: "4", RoutingKey: "nobody"}, {ID: "5", TTL: -1}})
	rig.Must(t, pub.Transact(t.Context(), func(tx *publisher.Tx) error { return tx.Publish(t.Context(), toInbox(6)) }))
	rig.Must(t, client.Close(t.Context()))

	if slices.Sort(seen); !slices.Equal(seen, []string{"1 true", "2 true", "3 true", "4 false", "4 returned", "5 false", "6 true"}) {
		t.Errorf("hooks saw %q", seen)
	}
	for _, d := range v.Drain(t, inbox) {
		if d.Headers["trace"] != d.MessageId {
			t.Errorf("message %s has headers %v", d.MessageId, d.Headers)
		}
	}
}

// A caller that got ErrUnconfirmed sends the very same message again.
func TestReturnIsNotTakenForAnEarlierCopy(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "slow", classic)
	admin := v.Channel(t)
	rig.Must(t, admin.QueueBind("slow", "key", "amq.direct", false, nil))
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{Timeout: rig.Patience})
	msg := surehop.Message{Exchange: "amq.direct", RoutingKey: "key", ID: "same"}
	rig.Must(t, pub.Publish(t.Context(), msg))
	resume := suspend(t, v, "slow")
	first := publishAsync(t, pub, msg)
	wantFailure(t, pub.Publish(t.Context(), surehop.Message{Exchange: "amq.direct"}), publisher.ErrUnroutable) // so first has been routed

	rig.Must(t, admin.QueueUnbind("slow", "key", "amq.direct", nil))
	err := pub.Publish(t.Context(), msg)
	resume()
	wantFailure(t, err, publisher.ErrUnroutable)
	rig.Must(t, first.Wait(t.Context()))
}

func TestFanOutIsRejectedIfOneQueueIsFull(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "full", full)
	declareExchange(t, v, "both")
	rig.Must(t, v.Channel(t).QueueBind("full", "#", "both", false, nil))
	err := testapp.DialPublisher(t, v.URL, publisher.Config{MaxNacks: 1}).Publish(t.Context(), surehop.Message{Exchange: "both"})
	if failure := wantFailure(t, err, publisher.ErrRejected); !failure.MayHaveArrived {
		t.Errorf("%#v", failure)
	}
	rig.Eventually(t, "the other queue's copy", func() bool { return v.Depth(t, inbox) == 1 })
}

func TestAlternateExchangeCountsOnlyIfItRoutes(t *testing.T) {
	v := sharedVhost(t)
	rig.Must(t, v.Channel(t).ExchangeDeclare("first", "direct", true, false, false, false, amqp.Table{"alternate-exchange": "second"}))
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{})
	wantFailure(t, pub.Publish(t.Context(), surehop.Message{Exchange: "first"}), publisher.ErrUnroutable)
	declareExchange(t, v, "second")
	rig.Must(t, pub.Publish(t.Context(), surehop.Message{Exchange: "first"}))
}

func TestAtMostOnceIsNeverResent(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	pub := testapp.DialPublisher(t, url, publisher.Config{AtMostOnce: true})
	rig.Must(t, pub.Publish(t.Context(), toInbox(0)))
	rig.Must(t, v.Channel(t).QueueBind(inbox, "", "amq.fanout", false, nil))
	rig.Must(t, pub.Publish(t.Context(), surehop.Message{Exchange: "amq.fanout"})) // opens the side channel

	declareExchange(t, v, "new")
	proxy.HoldReplies()
	// The first message for an exchange waits for the broker, so it is in flight at the cut.
	inDoubt := publishAsync(t, pub, surehop.Message{Exchange: "new"})
	rig.Eventually(t, "its arrival", func() bool { return v.Depth(t, inbox) == 3 })
	proxy.Cut()
	proxy.Restore()
	wantFailure(t, inDoubt.Wait(t.Context()), publisher.ErrUnconfirmed)
}
