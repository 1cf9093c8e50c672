package publishing

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
)

var unroutable = surehop.Message{RoutingKey: "nobody"}

// onNewGoroutine returns the result of a call that another goroutine makes.
func onNewGoroutine(call func() error) error {
	result := make(chan error)
	go func() { result <- call() }()
	return <-result
}

func TestEachGoroutineHearsOfItsFailures(t *testing.T) {
	pub := testapp.DialPublisher(t, sharedVhost(t).URL, publisher.Config{})
	var handlers sync.WaitGroup
	for range 8 {
		handlers.Go(func() {
			for range 25 {
				_, err := pub.PublishAsync(t.Context(), unroutable)
				if err = errors.Join(err, pub.Flush(t.Context())); !errors.Is(err, publisher.ErrUnroutable) {
					t.Errorf("Flush gave %v", err)
					return
				}
			}
		})
	}
	handlers.Wait()
	rig.Must(t, pub.Close(t.Context()))
}

func TestAnotherGoroutinesFlushHidesNoFailure(t *testing.T) {
	v := sharedVhost(t)
	for _, last := range []string{"Flush", "Close", "Client.Close"} {
		t.Run(last, func(t *testing.T) {
			ctx, client := t.Context(), testapp.Dial(t, v.URL)
			pub := testapp.Publisher(t, client, publisher.Config{})
			publishAsync(t, pub, unroutable)
			wantFailure(t, onNewGoroutine(func() error { return pub.Flush(ctx) }), publisher.ErrUnroutable)
			publishAsync(t, pub, toInbox(1))
			call := pub.Flush
			switch last {
			case "Close":
				call = pub.Close
			case "Client.Close":
				call = client.Close
			}
			wantFailure(t, call(ctx), publisher.ErrUnroutable)
		})
	}
}

func TestAFailureThatWasWatchedButNotReadIsReported(t *testing.T) {
	v := sharedVhost(t)
	for name, watch := range map[string]func(*testing.T, *publisher.Confirmation){
		"Done": func(_ *testing.T, c *publisher.Confirmation) { c.Done() },
		"Then": func(_ *testing.T, c *publisher.Confirmation) { c.Then(func(error) {}) },
		"Wait": func(t *testing.T, c *publisher.Confirmation) {
			t.Helper()
			c.Done()
			wantFailure(t, c.Wait(within(t, time.Millisecond)), publisher.ErrUnconfirmed)
		},
	} {
		t.Run(name, func(t *testing.T) {
			proxy, url := v.Proxy(t)
			pub := testapp.DialPublisher(t, url, publisher.Config{})
			proxy.HoldReplies()
			watch(t, publishAsync(t, pub, unroutable))
			proxy.Restore()
			wantFailure(t, pub.Flush(t.Context()), publisher.ErrUnroutable)
		})
	}
}

func TestAFailureThatItsSenderHasHeardOfIsForgotten(t *testing.T) {
	pub := testapp.DialPublisher(t, sharedVhost(t).URL, publisher.Config{})
	request := func(msg surehop.Message) error {
		return onNewGoroutine(func() error {
			_, err := pub.PublishAsync(t.Context(), msg)
			return errors.Join(err, pub.Flush(t.Context()))
		})
	}
	for i := range 3 {
		wantFailure(t, request(unroutable), publisher.ErrUnroutable)
		rig.Must(t, request(toInbox(i)))
	}
}

func TestAMixOfFailuresDoesNotPassForNotSent(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "full", full)
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{MaxNacks: 2})
	publishAsync(t, pub, surehop.Message{RoutingKey: "full", OrderKey: "key"})
	publishAsync(t, pub, surehop.Message{RoutingKey: inbox, OrderKey: "key"})
	if err := pub.Flush(t.Context()); errors.Is(err, publisher.ErrNotSent) || !errors.Is(err, publisher.ErrRejected) {
		t.Errorf("Flush gave %v, which passes for not sent: %t", err, errors.Is(err, publisher.ErrNotSent))
	}
}
