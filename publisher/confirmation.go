package publisher

import (
	"context"
	"sync/atomic"
)

// Confirmation is the coming result of one message. It is safe for concurrent use.
type Confirmation struct {
	publisher *Publisher
	id        string
	// err is set once, before resolved.
	err      error
	resolved atomic.Bool

	// Publisher.mu guards the remaining fields.
	watchers int32         // those who will see the result
	entry    *entry        // nil once resolved
	done     chan struct{} // made when first needed
	hook     func(error)

	// keptIn is where a failure waits for Flush. unreadFailures owns it.
	keptIn *failureSet
}

// Resolved returns a Confirmation that has its result already, for fakes.
func Resolved(id string, result error) *Confirmation {
	c := &Confirmation{id: id}
	c.resolve(result)
	return c
}

var closedChannel = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

// ID returns the message's ID, generated or not.
func (c *Confirmation) ID() string { return c.id }

// Wait returns the message's result, as Publish would. If ctx ends first, Wait
// returns ErrUnconfirmed; the message goes on, and Wait can be called again.
func (c *Confirmation) Wait(ctx context.Context) error {
	select {
	case <-c.Done():
		return c.Err()
	case <-ctx.Done():
	}
	if err := c.stopWatching(ctx.Err()); err != nil {
		return err
	}
	return c.Err()
}

// stopWatching returns nil if the result has come after all.
func (c *Confirmation) stopWatching(cause error) error {
	if c.resolved.Load() {
		return nil
	}
	c.publisher.mu.Lock()
	defer c.publisher.unlock()
	if c.entry == nil {
		return nil
	}
	c.watchers--
	failure := c.entry.failure(ErrUnconfirmed, c.publisher.withConnectionState(cause))
	failure.MayHaveArrived = true
	return failure
}

// Done is closed when the result is known.
func (c *Confirmation) Done() <-chan struct{} {
	if c.resolved.Load() {
		return closedChannel
	}
	c.publisher.mu.Lock()
	defer c.publisher.unlock()
	c.watchers++
	return c.signal()
}

// Then has f called once with the result, which costs less than a goroutine that
// waits. f runs at once if the result is known, and otherwise on a goroutine that
// other messages depend on, so it must not block. Flush still reports a failure,
// unless f calls Err.
func (c *Confirmation) Then(f func(error)) {
	if c.resolved.Load() || !c.chain(f) {
		f(c.Err())
	}
}

// chain adds f to the hook, unless the result has come after all.
func (c *Confirmation) chain(f func(error)) bool {
	c.publisher.mu.Lock()
	defer c.publisher.unlock()
	if c.entry == nil {
		return false
	}
	c.watchers++
	if first := c.hook; first != nil {
		c.hook = func(err error) { first(err); f(err) }
	} else {
		c.hook = f
	}
	return true
}

// Err returns the result once Done is closed, and ErrUnconfirmed until then.
func (c *Confirmation) Err() error {
	if !c.resolved.Load() {
		return ErrUnconfirmed
	}
	if c.err != nil && c.publisher != nil {
		c.publisher.unread.markRead(c)
	}
	return c.err
}

// signal returns a channel that closes with the result. Publisher.mu is held.
func (c *Confirmation) signal() <-chan struct{} {
	if c.entry == nil {
		return closedChannel
	}
	if c.done == nil {
		c.done = make(chan struct{})
	}
	return c.done
}

func (c *Confirmation) resolve(err error) {
	c.err, c.entry, c.hook = err, nil, nil
	c.resolved.Store(true)
	if c.done != nil {
		close(c.done)
	}
}
