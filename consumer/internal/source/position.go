package source

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/consumer/internal/subscription"
	"github.com/surehop/surehop/internal/wire"
)

// position is where the next subscription begins.
type position interface {
	// args returns the arguments for its consumer.
	args() amqp.Table
	// leave notes how far a subscription got.
	leave(sub *subscription.Subscription, end subscription.End)
}

// queueHead is the position in a queue, where the broker keeps track.
type queueHead struct{}

func (queueHead) args() amqp.Table                                   { return nil }
func (queueHead) leave(*subscription.Subscription, subscription.End) {}

// streamOffset is the position in a stream. It is also the stream's resizer.
type streamOffset struct {
	since  time.Time // where to begin; zero is the oldest message
	offset int64
	known  bool
}

func (o *streamOffset) args() amqp.Table {
	switch {
	case o.known:
		return amqp.Table{wire.HeaderStreamOffset: o.offset}
	case !o.since.IsZero():
		return amqp.Table{wire.HeaderStreamOffset: o.since}
	}
	return amqp.Table{wire.HeaderStreamOffset: "first"}
}

func (o *streamOffset) leave(sub *subscription.Subscription, end subscription.End) {
	if end.Reason == subscription.CancelledByBroker { // a stream that was deleted starts its offsets again
		o.known = false
	} else if unsettled, _, ok := sub.Offsets(); ok {
		o.offset, o.known = unsettled, true
	}
}

// resize cancels first, because two consumers of a stream both get every message.
func (o *streamOffset) resize(ctx context.Context, sub *subscription.Subscription, next subscription.Consumer) (resizing, error) {
	if err := sub.Cancel(ctx); err != nil {
		return resized, err
	}
	next.Args = o.args()
	if _, offset, ok := sub.Offsets(); ok {
		next.Args = amqp.Table{wire.HeaderStreamOffset: offset}
	}
	return resized, sub.Consume(ctx, next)
}
