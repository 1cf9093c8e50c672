package subscription

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/retry"
)

// ackTime is how long a quorum queue needs to take the acks that its channel has.
const ackTime = 100 * time.Millisecond

// Close closes the channel, which returns the unacked deliveries in their order.
//
// A quorum queue loses acks that are sent just before a close, so Close first makes a
// round trip through the queue by starting one more consumer. A cancel would do too.
// But it would return the deliveries on their way ahead of those that are held, and
// start the next single active consumer too soon. After Cancel, Close waits instead,
// so that it takes no further message.
func (s *Subscription) Close(ctx context.Context) error {
	defer s.Abort()
	tag, cancelled := consumerTag(s.consumers+1), s.cancelled
	if cancelled && s.State().Received > 0 {
		if err := s.Sync(ctx); err != nil {
			return err
		}
		_ = retry.Sleep(ctx, ackTime) // the call below sees the end too
	}
	return s.conn.Call(ctx, func() error {
		if !cancelled {
			if err := s.ch.Qos(1, 0, false); err != nil {
				return err
			}
			if _, err := s.ch.Consume(s.queue, tag, false, false, false, false, nil); err != nil {
				return err
			}
		}
		return s.ch.Close()
	})
}

// Abort closes the channel in the background.
func (s *Subscription) Abort() { s.conn.CloseChannel(s.ch) }

// KeepAlive is a consumer that keeps an auto-delete queue alive from one subscription to
// the next. It cannot avoid taking one message, so it is given one that the next
// subscription will not reach at first. Such a queue is classic, and puts returned
// messages back in their places. A nil KeepAlive is a closed one.
type KeepAlive struct {
	holder *Subscription
	ahead  int
}

// OpenKeepAlive prepares for the subscription's Close. Its last acks have been sent.
func (s *Subscription) OpenKeepAlive(ctx context.Context) (*KeepAlive, error) {
	holder, err := Open(ctx, s.client, s.conn, s.queue)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	newest, unacked := s.acks.newest, s.unacked
	s.mu.Unlock()
	return &KeepAlive{holder: holder, ahead: unacked - 1}, s.call(ctx, func() error {
		if err := holder.ch.Qos(1, 0, false); err != nil {
			return err
		}
		// The priority makes it the one that gets the rejected message.
		_, err := holder.ch.Consume(s.queue, "surehop-keep-alive", false, false, false, false, amqp.Table{"x-priority": int32(1)})
		if err != nil || newest == nil {
			return err
		}
		return s.ch.Reject(newest.tag, true)
	})
}

// IsOpen reports whether k is a consumer of its queue.
func (k *KeepAlive) IsOpen() bool { return k != nil && !k.holder.ch.IsClosed() }

// Limit returns a first window that does not reach past k's message.
func (k *KeepAlive) Limit(window int) int {
	if !k.IsOpen() {
		return window
	}
	return max(min(window, k.ahead), 1)
}

// Close gives back k's message. Call it before any ack makes room for later ones.
func (k *KeepAlive) Close(ctx context.Context) {
	if k.IsOpen() && k.holder.call(ctx, k.holder.ch.Close) != nil {
		k.Abort()
	}
}

// Abort is Close without waiting for the broker.
func (k *KeepAlive) Abort() {
	if k.IsOpen() {
		k.holder.Abort()
	}
}
