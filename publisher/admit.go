package publisher

import (
	"context"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/identity"
	"github.com/surehop/surehop/internal/wire"
)

// attendance says whether the caller stays for a message's result.
type attendance bool

const (
	awaited  attendance = true
	detached attendance = false
)

// submit checks msg, waits for room and admits a copy to the ledger, unless
// predecessor has failed. A refusal is a Confirmation with no publisher. The
// caller passes the result to the returned hook, if there is one.
func (p *Publisher) submit(ctx context.Context, msg *surehop.Message, mode attendance, predecessor *Confirmation) (*Confirmation, func(error)) {
	hook := p.identify(ctx, msg)
	refuse := func(kind, cause error) (*Confirmation, func(error)) {
		return Resolved(msg.ID, refusal(msg, kind, cause)), hook
	}
	publishing, err := p.prepare(msg)
	if err != nil {
		return refuse(ErrInvalid, err)
	}
	var now time.Time
	if mode == awaited {
		now = time.Now()
	}
	room := p.config.roomFor(publishing.Size())
	if err := p.reserve(ctx, room); err != nil {
		return refuse(ErrNotSent, err)
	}

	e := newEntry(msg, &publishing)
	c := &Confirmation{publisher: p, id: msg.ID, entry: e}
	_, hasDeadline := ctx.Deadline()
	e.result, e.room, e.expires = c, room, mode == detached || !hasDeadline
	e.oneNack = (*wire.Message)(msg).FailsOnNack()
	if mode == awaited {
		c.watchers = 1
	} else {
		c.hook, now = hook, time.Now() // its time starts after admission
		e.async, e.sender = true, p.unread.identifySender()
	}
	if err := p.admit(e, now, predecessor); err != nil {
		return refuse(ErrNotSent, err)
	}
	return c, hook
}

// VHost is the virtual host to which the publisher sends.
func (p *Publisher) VHost() string { return p.client.VHost() }

// identify gives msg its ID and shows it to the Publish hook.
func (p *Publisher) identify(ctx context.Context, msg *surehop.Message) (hook func(error)) {
	identity.Assign(ctx, (*wire.Message)(msg))
	if p.hooks.Publish == nil {
		return nil
	}
	shown := *msg // only this copy escapes to the heap
	shown.Headers = make(map[string]any, len(msg.Headers)+2)
	maps.Copy(shown.Headers, msg.Headers)
	hook = p.hooks.Publish(ctx, &shown)
	if shown.Metadata = msg.Metadata; shown.Headers != nil && (*wire.Message)(msg).Resent() {
		maps.Copy(shown.Headers, msg.Headers)
		identity.IgnoreAddedHeaders((*wire.Message)(&shown), msg.Headers)
	}
	*msg = shown
	return hook
}

func (p *Publisher) prepare(msg *surehop.Message) (wire.Publishing, error) {
	publishing, err := wire.Prepare((*wire.Message)(msg))
	if p.config.Transient {
		publishing.DeliveryMode = amqp.Transient
	}
	return publishing, err
}

// reserve waits for room in the window. Waiters are served in order.
func (p *Publisher) reserve(ctx context.Context, room int64) error {
	if ctx.Err() != nil {
		return contextCause(ctx)
	}
	if p.window.TryAcquire(room) {
		return nil
	}
	ctx, cancel := p.withDefaultDeadline(ctx, p.intake)
	defer cancel()
	if p.window.Acquire(ctx, room) != nil {
		return p.withConnectionState(contextCause(ctx))
	}
	return nil
}

func (p *Publisher) admit(e *entry, now time.Time, predecessor *Confirmation) error {
	p.mu.Lock()
	defer p.unlock()
	switch {
	case p.intake.Err() != nil:
		p.release(e)
		return ErrClosed
	case predecessor != nil && predecessor.err != nil:
		p.release(e)
		return ErrPredecessorFailed
	}
	p.ledger.admit(e, now)
	if !p.ticking {
		p.ticking = true
		broker.Signal(p.wakeSettler)
	}
	return nil
}

func refusal(msg *surehop.Message, kind, cause error) *Error {
	return &Error{Kind: kind, Cause: cause, ID: msg.ID, Exchange: msg.Exchange, RoutingKey: msg.RoutingKey}
}
