// Package republish publishes confirmed copies of consumed messages: to a retry
// queue, to the dead queue, or to the back of their own.
package republish

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/retry"
	"github.com/surehop/surehop/internal/wire"
	"github.com/surehop/surehop/publisher"
)

// Config describes a Republisher.
type Config struct {
	Publisher publisher.Interface
	// Stop ends the waiting between tries.
	Stop context.Context
	// Declare declares the side queues again.
	Declare func(context.Context)
	Log     *zap.Logger
}

// Copy says what to publish, and where.
type Copy struct {
	Message surehop.Message
	Trail   wire.Trail
	Queue   string
	// Login is the consumer's user, who vouches for the message's UserID.
	Login string
}

func (c Copy) rerouted() surehop.Message {
	return surehop.Message(wire.Reroute(wire.Message(c.Message), c.Trail, c.Queue, c.Login))
}

// Republisher is safe for concurrent use.
type Republisher struct {
	config Config

	mu       sync.Mutex // guards the fields below
	running  int
	idle     chan struct{} // closed when running falls to zero
	failing  int           // copies that have failed and are still being tried
	latest   error         // of those
	declared time.Time
}

// New returns a republisher.
func New(config Config) *Republisher { return &Republisher{config: config} }

// Go runs a task that makes copies on a goroutine of its own.
func (r *Republisher) Go(task func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running++; r.running == 1 {
		r.idle = make(chan struct{})
	}
	go func() {
		task()
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.running--; r.running == 0 {
			close(r.idle)
		}
	}()
}

// Wait waits until no task of Go is running, or until ctx ends.
func (r *Republisher) Wait(ctx context.Context) {
	r.mu.Lock()
	idle, running := r.idle, r.running
	r.mu.Unlock()
	if running > 0 {
		select {
		case <-idle:
		case <-ctx.Done():
		}
	}
}

// Err says why copies are failing, or is nil.
func (r *Republisher) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest
}

// Once publishes a copy and returns the result.
func (r *Republisher) Once(ctx context.Context, c Copy) error {
	msg := c.rerouted()
	err := r.config.Publisher.Publish(ctx, msg)
	if refused(err) && msg.UserID != "" { // with a token, the broker knows the user by another name
		msg.UserID = ""
		return r.config.Publisher.Publish(ctx, msg)
	}
	return err
}

// OnceEach publishes copies in their order, and returns the result of each. If the
// first fails, as it does without permission, the others are not tried.
func (r *Republisher) OnceEach(ctx context.Context, copies []Copy) []error {
	if len(copies) == 0 {
		return nil
	}
	if err := r.Once(ctx, copies[0]); err != nil {
		return slices.Repeat([]error{err}, len(copies))
	}
	msgs := make([]surehop.Message, len(copies)-1)
	for i, c := range copies[1:] {
		msgs[i] = c.rerouted()
	}
	return append([]error{nil}, r.config.Publisher.PublishBatch(ctx, msgs)...)
}

// Persist publishes a copy until it is confirmed. It fails if no further try can
// help, or if ctx or Config.Stop ends.
func (r *Republisher) Persist(ctx context.Context, c Copy) error {
	err := r.Once(ctx, c)
	mayYetWork := func() bool {
		return err != nil && !refused(err) && !errors.Is(err, publisher.ErrInvalid) && ctx.Err() == nil && r.config.Stop.Err() == nil
	}
	if !mayYetWork() {
		return err
	}
	defer r.noteFailing(fmt.Errorf("cannot move messages to %q: %w", c.Queue, err))()
	for delays := retry.Backoff(100*time.Millisecond, 5*time.Second); mayYetWork(); {
		if errors.Is(err, publisher.ErrUnroutable) && r.mayDeclare() {
			r.config.Declare(ctx) // the next try shows whether it helped
		}
		select {
		case <-time.After(delays.NextBackOff()):
			err = r.Once(ctx, c)
		case <-ctx.Done():
		case <-r.config.Stop.Done():
		}
	}
	return err
}

// refused reports whether the broker closed a channel over the message.
func refused(err error) bool {
	_, replied := broker.Reply(err)
	return replied && errors.Is(err, publisher.ErrRejected)
}

func (r *Republisher) noteFailing(err error) (end func()) {
	r.mu.Lock()
	r.failing++
	r.latest = err
	first := r.failing == 1
	r.mu.Unlock()
	if first {
		r.config.Log.Error("keeping deliveries unacked until their copies are confirmed", zap.Error(err))
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.failing--; r.failing == 0 {
			r.latest = nil
		}
	}
}

// mayDeclare lets one copy a second declare the missing queue for them all.
func (r *Republisher) mayDeclare() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.declared) < time.Second {
		return false
	}
	r.declared = time.Now()
	return true
}
