package testapp

import (
	"context"
	"sync"
	"testing"

	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/publisher"
)

// Loop is a call in progress that runs until its context ends, such as a consumer's Run.
type Loop struct {
	// Cancel ends the call's context.
	Cancel context.CancelFunc
	// Wait waits for the call and returns its result. It may be called again.
	Wait func() error
}

// Start calls run in a goroutine, and stops it when the test ends. The test judges the result.
func Start(t testing.TB, run func(context.Context) error) *Loop {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- run(ctx) }()
	l := &Loop{Cancel: cancel, Wait: sync.OnceValue(func() error { return <-ended })}
	t.Cleanup(func() { _ = l.Stop() })
	return l
}

// Stop cancels the call and returns its result.
func (l *Loop) Stop() error {
	l.Cancel()
	return l.Wait()
}

// Run is [Start] for a call that must return nil. stop ends it before the test does.
func Run(t testing.TB, run func(context.Context) error) (stop func()) {
	l := Start(t, func(ctx context.Context) error {
		if err := run(ctx); err != nil {
			t.Errorf("the loop returned %v", err)
		}
		return nil
	})
	return func() { _ = l.Stop() }
}

// Relay is [Run] for an outbox's relay.
func Relay[Tx any](t testing.TB, box *outbox.Outbox[Tx], pub *publisher.Publisher) (stop func()) {
	return Run(t, func(ctx context.Context) error { return box.Relay(ctx, pub) })
}
