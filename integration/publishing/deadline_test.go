package publishing

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
)

func large(n int) surehop.Message {
	msg := toInbox(n)
	msg.Body = make([]byte, 1<<20)
	return msg
}

// everyCallReturns runs each call on a connection where nothing is confirmed,
// with enough bytes to fill the socket. It closes the client.
func everyCallReturns(t *testing.T, client *surehop.Client, pub *publisher.Publisher) {
	t.Helper()
	timedOut := func(what string, call func(ctx context.Context) error) {
		t.Helper()
		if err := onTime(t, what, call); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s gave %v", what, err)
		}
	}
	batch := numbered(12, large)
	timedOut("PublishBatch", func(ctx context.Context) error {
		results := pub.PublishBatch(ctx, batch)
		return results[len(results)-1]
	})
	timedOut("Publish", func(ctx context.Context) error { return pub.Publish(ctx, batch[0]) })
	timedOut("Transact", func(ctx context.Context) error {
		return pub.Transact(ctx, func(tx *publisher.Tx) error { return tx.Publish(ctx, batch[0]) })
	})
	timedOut("PublishAsync", func(ctx context.Context) (err error) {
		for err == nil {
			_, err = pub.PublishAsync(ctx, batch[0])
		}
		return err
	})
	timedOut("Flush", pub.Flush)
	timedOut("Publisher.Close", pub.Close)
	_ = onTime(t, "Client.Close", client.Close)
}

func TestCallsReturnInABlackHole(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	client := testapp.DialConfig(t, surehop.Config{URLs: []string{url}, Heartbeat: time.Minute})
	pub := testapp.Publisher(t, client, publisher.Config{})
	rig.Must(t, pub.Publish(t.Context(), large(0)))
	proxy.BlackHole()
	everyCallReturns(t, client, pub)
	if err := onTime(t, "Dial", func(ctx context.Context) error {
		_, err := surehop.Dial(ctx, surehop.Config{URLs: []string{url}})
		return err
	}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Dial gave %v", err)
	}
}

func TestSilentBrokerIsLeftForTheNextURL(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	client := testapp.DialConfig(t, surehop.Config{URLs: []string{url, v.URL}, Heartbeat: 2 * time.Second})
	pub := testapp.Publisher(t, client, publisher.Config{})
	rig.Must(t, pub.Publish(t.Context(), large(0)))
	proxy.BlackHole()
	rig.Must(t, errors.Join(pub.PublishBatch(rig.Context(t), numbered(20, large))...))
	if health := client.Health(); health.Publishing.Address != v.Broker.Addr() {
		t.Errorf("%+v", health)
	}
}

func TestDefaultDeadline(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	pub := testapp.DialPublisher(t, url, publisher.Config{Timeout: 300 * time.Millisecond, MaxUnconfirmed: 4})
	rig.Must(t, pub.Publish(rig.Context(t), toInbox(0)))
	proxy.BlackHole()
	wantFailure(t, pub.Publish(t.Context(), toInbox(1)), publisher.ErrUnconfirmed, context.DeadlineExceeded)
	wantFailure(t, publishAsync(t, pub, toInbox(2)).Wait(t.Context()), publisher.ErrUnconfirmed, context.DeadlineExceeded)
	// A long batch waits for one time-out, and not for one after another.
	results := pub.PublishBatch(t.Context(), numbered(10000, toInbox))
	wantFailure(t, results[len(results)-1], publisher.ErrNotSent, context.DeadlineExceeded)
	proxy.Restore()
}

func TestLateConfirmsAreNotCreditedToOthers(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "full", full)
	proxy, url := v.Proxy(t)
	pub := testapp.DialPublisher(t, url, publisher.Config{MaxNacks: 1})
	rig.Must(t, pub.Publish(t.Context(), toInbox(0)))
	proxy.HoldReplies()
	ctx, abandon := context.WithCancel(t.Context())
	results := make(chan []error)
	go func() { results <- pub.PublishBatch(ctx, numbered(5, toInbox)) }()
	rig.Eventually(t, "their arrival", func() bool { return v.Depth(t, inbox) == 6 })
	abandon()
	for _, err := range <-results {
		wantFailure(t, err, publisher.ErrUnconfirmed, context.Canceled)
	}
	doomed := publishAsync(t, pub, surehop.Message{RoutingKey: "full"})
	proxy.Restore()
	wantFailure(t, doomed.Wait(t.Context()), publisher.ErrRejected)
	rig.Must(t, pub.Close(t.Context()))
}

// An errgroup cancels its context with the first failure as the cause.
func TestCancellersReasonLendsNoKind(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	pub := testapp.DialPublisher(t, url, publisher.Config{})
	rig.Must(t, pub.Publish(t.Context(), toInbox(0)))
	proxy.HoldReplies()
	defer proxy.Restore()
	ctx, cancel := context.WithCancelCause(t.Context())
	result := make(chan error)
	go func() { result <- pub.Publish(ctx, toInbox(1)) }()
	rig.Eventually(t, "its arrival", func() bool { return v.Depth(t, inbox) == 2 })
	cancel(&publisher.Error{Kind: publisher.ErrNotSent, Cause: publisher.ErrClosed})
	wantFailure(t, <-result, publisher.ErrUnconfirmed, context.Canceled)
}

func TestClientClosesItsPublishersTogether(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	client := testapp.DialConfig(t, surehop.Config{URLs: []string{url}, Heartbeat: time.Minute})
	proxy.BlackHole()
	config := publisher.Config{Timeout: time.Hour}
	pubs := []*publisher.Publisher{testapp.Publisher(t, client, config), testapp.Publisher(t, client, config)}
	for _, pub := range pubs {
		publishAsync(t, pub, toInbox(0))
	}
	closed := make(chan error, 1)
	go func() { closed <- client.Close(t.Context()) }()
	for _, pub := range pubs {
		rig.Eventually(t, "the publisher to refuse messages", func() bool {
			_, err := pub.PublishAsync(t.Context(), toInbox(1))
			return errors.Is(err, publisher.ErrClosed)
		})
	}
	proxy.Restore()
	rig.Must(t, <-closed)
}

func TestCallsReturnWhileTheBrokerIsDown(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	client := testapp.Dial(t, url)
	proxy.Refuse()
	proxy.Cut()
	everyCallReturns(t, client, testapp.Publisher(t, client, publisher.Config{}))
}
