package publisher

import (
	"context"
	"errors"
	"time"

	"github.com/surehop/surehop"
)

// Publish returns nil once the broker has routed and confirmed msg. Any other
// result is an [*Error]. It returns when ctx ends, or after Config.Timeout if
// ctx has no deadline, and msg is then not sent again.
//
// Like every publishing call, it keeps nothing of msg's Body and Headers, and
// changes neither.
func (p *Publisher) Publish(ctx context.Context, msg surehop.Message) error {
	c, hook := p.submit(ctx, &msg, synchronous, nil)
	return p.await(ctx, c, hook)
}

// PublishAsync waits only for room among the unconfirmed messages. ctx covers
// that wait and nothing later; the message then has Config.Timeout to be
// confirmed. A failure that nobody waits for is logged. Flush and Close report one
// that nobody has read.
func (p *Publisher) PublishAsync(ctx context.Context, msg surehop.Message) (*Confirmation, error) {
	c, hook := p.submit(ctx, &msg, asynchronous, nil)
	if c.tracker == nil { // refused at the call
		return nil, p.await(ctx, c, hook)
	}
	return c, nil
}

// PublishBatch publishes msgs pipelined, and returns the result of each at its
// index; [Join] makes one error of them. It is not atomic: each message is
// resent, and fails, on its own. Once a message fails, the later ones with its
// OrderKey are not sent. Once one runs out of Config.Timeout, nothing further is.
func (p *Publisher) PublishBatch(ctx context.Context, msgs []surehop.Message) []error {
	type submitted struct {
		*Confirmation

		hook func(error)
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	results := make([]error, 0, len(msgs))
	var open []submitted // submitted, and not yet in results
	collect := func() {
		err := p.await(ctx, open[0].Confirmation, open[0].hook)
		if errors.Is(err, errTimedOut) {
			giveUp(errTimedOut)
		}
		results, open = append(results, err), open[1:]
	}
	lastOfKey := map[string]*Confirmation{}
	for _, msg := range msgs {
		c, hook := p.submit(ctx, &msg, synchronous, lastOfKey[msg.OrderKey])
		if msg.OrderKey != "" {
			lastOfKey[msg.OrderKey] = c
		}
		for open = append(open, submitted{c, hook}); len(open) > 0 && open[0].resolved.Load(); {
			collect()
		}
	}
	for len(open) > 0 {
		collect()
	}
	return results
}

// await returns the result of a message that its caller waits for, and gives up
// on the message when ctx ends.
func (p *Publisher) await(ctx context.Context, c *Confirmation, hook func(error)) error {
	select {
	case <-c.Done():
	case <-ctx.Done():
		if !c.resolved.Load() {
			p.tracker.abandon(c, contextCause(ctx))
		}
	}
	if hook != nil {
		hook(c.err)
	}
	return c.err
}

// withDefaultDeadline gives ctx Config.Timeout unless it has a deadline, and
// ends it with until.
func (p *Publisher) withDefaultDeadline(ctx, until context.Context) (context.Context, func()) {
	cancelTimeout := func() {}
	if _, has := ctx.Deadline(); !has {
		ctx, cancelTimeout = context.WithDeadlineCause(ctx, time.Now().Add(p.config.Timeout), errTimedOut)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(until, func() { cancel(ErrClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
		cancelTimeout()
	}
}
