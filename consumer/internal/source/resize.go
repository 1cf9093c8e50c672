package source

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/consumer/internal/subscription"
)

// resizer changes a subscription's window without changing the order of its messages.
type resizer interface {
	resize(ctx context.Context, sub *subscription.Subscription, next subscription.Consumer) (resizing, error)
}

// resizing is how far a resizer got.
type resizing uint8

const (
	resized resizing = iota
	// needsFullWindow asks for acks to be held back until the window is full.
	needsFullWindow
	// needsHandBack says that only a new subscription can have another window.
	needsHandBack
)

// secondConsumer is the resizer for a queue that serves all its consumers. While two
// have room, the broker gives messages to each in turn, which changes their order. So
// the old one must be full.
type secondConsumer struct{}

func (secondConsumer) resize(ctx context.Context, sub *subscription.Subscription, next subscription.Consumer) (resizing, error) {
	if !sub.State().Full {
		return needsFullWindow, nil
	}
	return resized, sub.Consume(ctx, next)
}

// higherPriority is secondConsumer for a quorum queue with a single active consumer, from
// RabbitMQ 4 on. The new consumer goes ahead of all that stand by. Only the active one
// has a full window, so no other instance raises its priority.
type higherPriority struct{ priority int32 }

func (h *higherPriority) resize(ctx context.Context, sub *subscription.Subscription, next subscription.Consumer) (resizing, error) {
	next.Args = amqp.Table{"x-priority": h.priority + 1}
	result, err := secondConsumer{}.resize(ctx, sub, next)
	if result == resized {
		h.priority++
	}
	return result, err
}

// newSubscription is the resizer for any other queue that may have a single active consumer.
// After a cancel, another instance would start while this one still holds messages.
type newSubscription struct{}

func (newSubscription) resize(context.Context, *subscription.Subscription, subscription.Consumer) (resizing, error) {
	return needsHandBack, nil
}
