package source

import (
	"cmp"
	"context"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/consumer/internal/subscription"
	"github.com/surehop/surehop/consumer/internal/window"
	"github.com/surehop/surehop/internal/dispatch"
)

// flooded reports whether an at-most-once flow holds as much as it may.
func flooded(messages, bytes int) bool {
	return messages > 4*window.MaxAdaptive || bytes > window.TargetBytes
}

// atMostOnce is what the two flows for consumer.Config.AtMostOnce share.
type atMostOnce struct {
	life    Life
	counts  *Counts
	sub     *subscription.Subscription
	decoder decoder
	input   *dispatch.Input
}

func (f *atMostOnce) consume(ctx context.Context, c subscription.Consumer) error {
	f.counts.Prefetch.Store(int64(c.Window))
	return f.sub.Consume(ctx, c)
}

// decode ignores a delay, because waiting in a retry queue would need an ack.
func (f *atMostOnce) decode(d *amqp.Delivery, receipt *subscription.Receipt) *message {
	m := f.decoder.decode(d, receipt)
	if m.early != nil {
		m.early, m.Decided = nil, false
	}
	return m
}

// serveWith calls step after each event. At the stop it cancels, takes in what was
// sent until then, and calls last.
func (f *atMostOnce) serveWith(step func(dispatch.Load) error, last func(context.Context) error) subscription.End {
	for f.life.Stop.Err() == nil {
		if end := f.sub.Wait(nil, f.life.Stop.Done()); end.Ended() {
			return end
		}
		if err := step(f.input.Load()); err != nil {
			return subscription.Failure(err)
		}
	}
	ctx, cancel := context.WithTimeout(f.life.Work, ShutdownGrace)
	defer cancel()
	err := f.sub.Cancel(ctx)
	if err == nil {
		err = last(ctx)
	}
	return cmp.Or(subscription.Failure(err), subscription.End{Reason: subscription.Stopped})
}

func (*atMostOnce) finish(subscription.End) int { return 0 }

func (*atMostOnce) problem() error { return nil }

// autoAckFlow lets the broker ack. That ignores the prefetch, so only a cancel stops a flood.
type autoAckFlow struct{ atMostOnce }

func (f *autoAckFlow) start() error { return f.consume(f.life.Stop, f.consumer()) }

func (f *autoAckFlow) consumer() subscription.Consumer {
	return subscription.Consumer{AutoAck: true, Deliver: func(d *amqp.Delivery, receipt *subscription.Receipt) {
		if flooded(f.input.Add(&f.decode(d, receipt).Job)) {
			f.sub.Wake()
		}
	}}
}

func (f *autoAckFlow) serve() subscription.End {
	return f.serveWith(func(l dispatch.Load) error {
		switch cancelled := f.sub.Cancelled(); {
		case !cancelled && flooded(l.Jobs, l.Bytes):
			return f.sub.Cancel(f.life.Work)
		case cancelled && !flooded(4*l.Jobs, 4*l.Bytes) && f.life.Stop.Err() == nil:
			return f.consume(f.life.Work, f.consumer())
		}
		return nil
	}, func(context.Context) error { return nil })
}

// ackFirstWindow is held on top of a flood, whatever the messages' size.
const ackFirstWindow = 64

// ackFirstFlow acks ahead of its handlers, and stops a flood by holding back those acks.
// It is for a queue that a cancel could delete.
type ackFirstFlow struct {
	atMostOnce

	mu      sync.Mutex
	unacked []*message // guarded by mu
}

func (f *ackFirstFlow) start() error {
	return f.consume(f.life.Stop, subscription.Consumer{Window: ackFirstWindow, Deliver: func(d *amqp.Delivery, receipt *subscription.Receipt) {
		m := f.decode(d, receipt)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.unacked = append(f.unacked, m)
		f.sub.Wake()
	}})
}

func (f *ackFirstFlow) serve() subscription.End {
	return f.serveWith(func(l dispatch.Load) error {
		if flooded(l.Jobs, l.Bytes) {
			return nil
		}
		return f.ackArrivals(f.life.Work)
	}, f.ackArrivals)
}

// ackArrivals gives the messages that have arrived to the scheduler, once the broker has their ack.
func (f *ackFirstFlow) ackArrivals(ctx context.Context) error {
	f.mu.Lock()
	arrivals := f.unacked
	f.unacked = nil
	f.mu.Unlock()
	if len(arrivals) == 0 {
		return nil
	}
	for _, m := range arrivals {
		m.receipt.Ack()
	}
	f.sub.SendAcks()
	if err := f.sub.Sync(ctx); err != nil {
		return err
	}
	for _, m := range arrivals {
		f.input.Add(&m.Job)
	}
	return nil
}
