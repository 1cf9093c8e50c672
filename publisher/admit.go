package publisher

import (
	"context"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/identity"
	"github.com/surehop/surehop/internal/wire"
)

// callMode says whether the caller waits for a message's result.
type callMode uint8

const (
	synchronous callMode = iota
	asynchronous
)

// submit checks msg, waits for room and gives a copy to the tracker, unless
// predecessor has failed. A refusal is a Confirmation with no tracker. The caller
// passes the result to the returned hook, if there is one.
func (p *Publisher) submit(ctx context.Context, msg *surehop.Message, mode callMode, predecessor *Confirmation) (*Confirmation, func(error)) {
	hook := p.identify(ctx, msg)
	refuse := func(kind, cause error) (*Confirmation, func(error)) {
		return Resolved(msg.ID, refusal(msg, kind, cause)), hook
	}
	publishing, err := p.prepare(msg)
	if err != nil {
		return refuse(ErrInvalid, err)
	}
	var now time.Time
	if mode == synchronous {
		now = time.Now()
	}
	room := p.tracker.window.roomFor(publishing.Size())
	if err := p.reserve(ctx, room); err != nil {
		return refuse(ErrNotSent, err)
	}

	m := newMessage(msg, &publishing)
	_, hasDeadline := ctx.Deadline()
	m.room, m.async = room, mode == asynchronous
	m.expires = m.async || !hasDeadline
	c := newConfirmation(p.tracker, m)
	if m.async {
		c.callback, m.sender = hook, p.tracker.unread.identifySender()
		now = time.Now() // its Timeout starts after the wait for room
	}
	if err := p.tracker.admit(now, predecessor, m); err != nil {
		p.tracker.window.Release(room)
		m.recycle()
		return refuse(ErrNotSent, err)
	}
	return c, hook
}

// submitAll waits for room, and gives the tracker all of msgs or none. ctx must have a deadline.
func (p *Publisher) submitAll(ctx context.Context, msgs []*message) ([]*Confirmation, error) {
	room := p.tracker.window.share(msgs)
	if err := p.reserve(ctx, room); err != nil {
		return nil, err
	}
	confirmations := make([]*Confirmation, len(msgs))
	for i, m := range msgs {
		confirmations[i] = newConfirmation(p.tracker, m)
	}
	if err := p.tracker.admit(time.Now(), nil, msgs...); err != nil {
		p.tracker.window.Release(room)
		return nil, err
	}
	return confirmations, nil
}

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

// reserve waits for room in the window.
func (p *Publisher) reserve(ctx context.Context, room int64) error {
	if ctx.Err() != nil {
		return contextCause(ctx)
	}
	if p.tracker.window.TryAcquire(room) {
		return nil
	}
	ctx, cancel := p.withDefaultDeadline(ctx, p.intake)
	defer cancel()
	if p.tracker.window.Acquire(ctx, room) != nil {
		return withConnectionState(p.client, contextCause(ctx))
	}
	return nil
}

func refusal(msg *surehop.Message, kind, cause error) *Error {
	return &Error{Kind: kind, Cause: cause, ID: msg.ID, Exchange: msg.Exchange, RoutingKey: msg.RoutingKey}
}
