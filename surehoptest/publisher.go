package surehoptest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/publisher"
)

// Fault is what a [Publisher] makes of one message.
type Fault uint8

// Each fault but NoFault gives the publisher error of its name.
const (
	NoFault Fault = iota
	Invalid
	Unroutable
	Rejected
	NotSent
	// UnconfirmedLost is ErrUnconfirmed for a message that did not arrive.
	UnconfirmedLost
	// UnconfirmedArrived is ErrUnconfirmed for a message that did. The caller
	// cannot tell the two apart.
	UnconfirmedArrived
)

var errInjected = errors.New("a fault injected by surehoptest")

// Publisher is a [publisher.Interface] that records messages in place of sending
// them. It checks them and gives them IDs as the real one does. The zero value
// is ready, and it is safe for concurrent use.
type Publisher struct {
	mu      sync.Mutex
	next    []Fault
	rule    func(surehop.Message) Fault
	arrived []sealed
}

var _ publisher.Interface = (*Publisher)(nil)

// FailNext gives faults to the next valid messages, one each and in order,
// after those of earlier calls.
func (p *Publisher) FailNext(faults ...Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.next = append(p.next, faults...)
}

// FailWhen has rule choose the fault of each message that FailNext does not
// cover. It runs on the publishing goroutine. Nil removes the rule.
func (p *Publisher) FailWhen(rule func(surehop.Message) Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rule = rule
}

// Messages returns copies of the messages that arrived, in order and as a
// consumer would see them. A message that arrived twice is there twice.
func (p *Publisher) Messages() []surehop.Message {
	p.mu.Lock()
	defer p.mu.Unlock()
	msgs := make([]surehop.Message, len(p.arrived))
	for i, s := range p.arrived {
		msgs[i] = s.open()
	}
	return msgs
}

// Publish records msg, or returns a [*publisher.Error].
func (p *Publisher) Publish(ctx context.Context, msg surehop.Message) error {
	return p.send(ctx, &msg, nil)
}

// PublishAsync returns ErrInvalid and ErrNotSent at the call, and any other
// result in a Confirmation that is already done.
func (p *Publisher) PublishAsync(ctx context.Context, msg surehop.Message) (*publisher.Confirmation, error) {
	err := p.send(ctx, &msg, nil)
	if errors.Is(err, publisher.ErrInvalid) || errors.Is(err, publisher.ErrNotSent) {
		return nil, err
	}
	return publisher.Resolved(msg.ID, err), nil
}

// PublishBatch returns the result of each message at its index. Once a message
// fails, the later ones with its OrderKey are not sent.
func (p *Publisher) PublishBatch(ctx context.Context, msgs []surehop.Message) []error {
	results := make([]error, len(msgs))
	stopped := map[string]error{}
	for i, msg := range msgs {
		if results[i] = p.send(ctx, &msg, stopped[msg.OrderKey]); results[i] != nil && msg.OrderKey != "" {
			stopped[msg.OrderKey] = publisher.ErrPredecessorFailed
		}
	}
	return results
}

// send gives msg its ID and its result. A hindrance keeps it from being sent.
func (p *Publisher) send(ctx context.Context, msg *surehop.Message, hindrance error) error {
	sent, err := seal(ctx, msg)
	if err != nil {
		return Invalid.result(msg, err)
	}
	if err := cmp.Or(ctx.Err(), hindrance); err != nil {
		return NotSent.result(msg, err)
	}
	fault := p.faultFor(msg)
	if fault == NoFault || fault == UnconfirmedArrived {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.arrived = append(p.arrived, sent)
	}
	return fault.result(msg, errInjected)
}

func (p *Publisher) faultFor(msg *surehop.Message) Fault {
	p.mu.Lock()
	fault, rule := NoFault, p.rule
	if len(p.next) > 0 {
		fault, rule, p.next = p.next[0], nil, p.next[1:]
	}
	p.mu.Unlock()
	if rule != nil {
		return rule(*msg)
	}
	return fault
}

func (f Fault) result(msg *surehop.Message, cause error) error {
	failure := &publisher.Error{ID: msg.ID, Exchange: msg.Exchange, RoutingKey: msg.RoutingKey, Cause: cause}
	switch f {
	case NoFault:
		return nil
	case Invalid:
		failure.Kind = publisher.ErrInvalid
	case Unroutable:
		failure.Kind = publisher.ErrUnroutable
	case NotSent:
		failure.Kind = publisher.ErrNotSent
	case Rejected:
		failure.Kind, failure.MayHaveArrived = publisher.ErrRejected, true
	case UnconfirmedLost, UnconfirmedArrived:
		failure.Kind, failure.MayHaveArrived = publisher.ErrUnconfirmed, true
	default:
		panic(fmt.Sprintf("surehoptest: %d is not a Fault", f))
	}
	return failure
}
