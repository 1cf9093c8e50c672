package publisher

import (
	"context"
	"sync/atomic"
)

// Confirmation is the coming result of one message. It is safe for concurrent use.
type Confirmation struct {
	tracker *tracker // nil if the result was known from the start
	id      string
	// err is set once, before resolved.
	err      error
	resolved atomic.Bool

	// The tracker owns the next four fields.
	watchers int32         // those who wait for the result; without any, a failure is logged
	message  *message      // nil once resolved
	done     chan struct{} // made when first needed
	callback func(error)

	// keptIn is where a failure waits for Flush. unreadFailures owns it.
	keptIn *failureSet
}

// newConfirmation gives m its Confirmation, before t admits it.
func newConfirmation(t *tracker, m *message) *Confirmation {
	m.result = &Confirmation{tracker: t, id: m.MessageId, message: m}
	if !m.async {
		m.result.watchers = 1
	}
	return m.result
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
	if !c.resolved.Load() {
		if err := c.tracker.stopWatching(c, ctx.Err()); err != nil {
			return err
		}
	}
	return c.Err()
}

// Done is closed when the result is known.
func (c *Confirmation) Done() <-chan struct{} {
	if c.resolved.Load() {
		return closedChannel
	}
	return c.tracker.watch(c)
}

// Then has f called once with the result, which costs less than a goroutine that
// waits. f runs at once if the result is known, and otherwise on a goroutine that
// other messages depend on, so it must not block. Flush still reports a failure,
// unless f calls Err.
func (c *Confirmation) Then(f func(error)) {
	if c.resolved.Load() || !c.tracker.addCallback(c, f) {
		f(c.err)
	}
}

// Err returns the result once Done is closed, and ErrUnconfirmed until then.
func (c *Confirmation) Err() error {
	if !c.resolved.Load() {
		return ErrUnconfirmed
	}
	if c.err != nil && c.tracker != nil {
		c.tracker.unread.markRead(c)
	}
	return c.err
}

// doneChannel returns a channel that closes with the result. Only the tracker calls it.
func (c *Confirmation) doneChannel() <-chan struct{} {
	if c.message == nil {
		return closedChannel
	}
	if c.done == nil {
		c.done = make(chan struct{})
	}
	return c.done
}

func (c *Confirmation) resolve(err error) {
	c.err, c.message, c.callback = err, nil, nil
	c.resolved.Store(true)
	if c.done != nil {
		close(c.done)
	}
}
