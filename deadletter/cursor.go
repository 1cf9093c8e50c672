package deadletter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/retry"
)

const (
	// Windows grow from firstWindow to maxWindow messages, as long as that many of
	// the largest message so far fit in windowBytes.
	firstWindow = 4
	maxWindow   = 500
	windowBytes = 16 << 20
	// idleWait is how long to wait for a delivery before asking whether any is left.
	idleWait = 250 * time.Millisecond
	// maxBundle is the most messages that RabbitMQ 3.13 keeps in order when one
	// command returns them.
	maxBundle = 32
	// returnsAtOnce is how many nacks are in flight. With more than 32 commands for a
	// quorum queue, the broker's channel buffers them and sends them in any order.
	returnsAtOnce = 16
	// returnWait bounds the wait for the broker to show the kept messages again.
	returnWait = 10 * time.Second
)

// cursor moves through a queue. It leaves unacked the messages that it does not
// remove, and keeps no copy of them. One prefetch limit cannot both cover a deep
// queue and bound memory, so each window has a subscription of its own.
type cursor struct {
	conn   *broker.Conn
	ch     *amqp.Channel
	closed chan *amqp.Error
	queue  string
	total  int // ready when the cursor was opened
	// alone says that the queue had no consumer then. Later, RabbitMQ 3.13 counts
	// the cursor's own cancelled subscriptions.
	alone bool

	windows int // so far
	bundles []bundle
	size    int // of the next window
	largest int // body so far
	removed bool
	taken   int // messages so far
	// amongReturned says that the latest message had been given back before, so the next may have too.
	amongReturned bool
}

// bundle is a run of unacked messages that one nack gives back.
type bundle struct {
	held    int
	lastTag uint64
}

func openCursor(ctx context.Context, client *broker.Client, queue string) (*cursor, error) {
	conn, err := client.Consume.Conn(ctx)
	if err != nil {
		return nil, err
	}
	ch, err := conn.Channel(ctx)
	if err != nil {
		return nil, err
	}
	c := &cursor{conn: conn, ch: ch, queue: queue, size: firstWindow, closed: ch.NotifyClose(make(chan *amqp.Error, 1))}
	state, err := c.inspect(ctx)
	if err != nil {
		conn.CloseChannel(ch)
		if reply, sent := broker.Reply(err); sent && reply.Code == amqp.NotFound {
			err = fmt.Errorf("%w: %s", ErrNoQueue, reply.Reason)
		}
		return nil, err
	}
	c.total, c.alone = state.Messages, state.Consumers == 0
	return c, nil
}

func (c *cursor) ready(ctx context.Context) (int, error) {
	state, err := c.inspect(ctx)
	return state.Messages, err
}

func (c *cursor) inspect(ctx context.Context) (amqp.Queue, error) {
	var state amqp.Queue
	err := c.conn.Call(ctx, func() (err error) {
		state, err = broker.Inspect(c.ch, c.queue)
		return err
	})
	if err != nil {
		return amqp.Queue{}, err
	}
	return state, nil
}

// next returns up to most messages, or none if the queue has run out. Each
// result goes to settle before next is called again.
func (c *cursor) next(ctx context.Context, most int) ([]amqp.Delivery, error) {
	size := min(c.size, most)
	deliveries, err := c.read(ctx, size, size)
	for i := range deliveries {
		c.largest = max(c.largest, len(deliveries[i].Body))
	}
	c.taken += len(deliveries)
	c.amongReturned = len(deliveries) > 0 && deliveries[len(deliveries)-1].Redelivered
	c.size = max(1, min(4*c.size, maxWindow, windowBytes/(c.largest+1)))
	return deliveries, err
}

// read subscribes with a prefetch of size, and cancels once it has awaited messages.
func (c *cursor) read(ctx context.Context, size, awaited int) ([]amqp.Delivery, error) {
	c.windows++
	tag := fmt.Sprintf("surehop-dead-%d", c.windows)
	var incoming <-chan amqp.Delivery
	err := c.conn.Call(ctx, func() (err error) {
		if err = c.ch.Qos(size, 0, false); err == nil {
			incoming, err = c.ch.Consume(c.queue, tag, false, false, false, false, nil)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	deliveries, err := c.receive(ctx, incoming, awaited)
	if err == nil {
		err = c.conn.Call(ctx, func() error { return c.ch.Cancel(tag, false) })
	}
	if err != nil {
		return nil, err
	}
	for d := range incoming {
		deliveries = append(deliveries, d)
	}
	return deliveries, nil
}

func (c *cursor) receive(ctx context.Context, incoming <-chan amqp.Delivery, size int) ([]amqp.Delivery, error) {
	deliveries := make([]amqp.Delivery, 0, size)
	idle := time.NewTimer(idleWait)
	defer idle.Stop()
	for len(deliveries) < size {
		select {
		case d, open := <-incoming:
			if !open {
				return nil, c.lost()
			}
			deliveries = append(deliveries, d)
		case <-idle.C:
			if left, err := c.ready(ctx); err != nil || left == 0 {
				return deliveries, err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		idle.Reset(idleWait)
	}
	return deliveries, nil
}

// lost says why the subscription ended.
func (c *cursor) lost() error {
	select {
	case reason := <-c.closed:
		if reason != nil {
			return fmt.Errorf("read %q: %w", c.queue, reason)
		}
	default:
	}
	return fmt.Errorf("read %q: the queue was deleted, or the connection closed", c.queue)
}

// settle removes the deliveries whose tags are in remove, and holds the others.
func (c *cursor) settle(ctx context.Context, deliveries []amqp.Delivery, remove map[uint64]bool) error {
	var held []uint64
	for i := range deliveries {
		if tag := deliveries[i].DeliveryTag; !remove[tag] {
			held = append(held, tag)
		}
	}
	for tags := range slices.Chunk(held, maxBundle) {
		c.bundles = append(c.bundles, bundle{held: len(tags), lastTag: tags[len(tags)-1]})
	}
	if len(remove) == 0 {
		return nil
	}
	c.removed = true
	return c.conn.Call(ctx, func() (err error) {
		c.conn.Batch(func() {
			for i := 0; i < len(deliveries) && err == nil; i++ {
				if tag := deliveries[i].DeliveryTag; remove[tag] {
					err = c.ch.Ack(tag, false)
				}
			}
		})
		return err
	})
}

// close gives back what is held, in order, and waits until it shows again.
func (c *cursor) close(ctx context.Context) error {
	defer c.conn.CloseChannel(c.ch)
	if err := c.holdReturned(ctx); err != nil {
		return err
	}
	if c.removed {
		if err := c.flushAcks(ctx); err != nil {
			return err
		}
	}
	expected, err := c.ready(ctx)
	if err != nil {
		return err
	}
	inStep := c.alone // with another reader, the count may never be reached
	for group := range slices.Chunk(c.bundles, returnsAtOnce) {
		for _, b := range group {
			if err := c.conn.Call(ctx, func() error { return c.ch.Nack(b.lastTag, true, true) }); err != nil {
				return err
			}
			expected += b.held
		}
		inStep = inStep && c.awaitReady(ctx, expected)
	}
	return ctx.Err()
}

// holdReturned takes the rest of the messages that an earlier reader gave back. A
// quorum queue would put the ones that are held now behind them.
func (c *cursor) holdReturned(ctx context.Context) error {
	for c.amongReturned && c.taken < c.total {
		deliveries, err := c.next(ctx, c.total-c.taken)
		if err == nil {
			err = c.settle(ctx, deliveries, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitReady waits until count messages are ready. Another reader may take them
// first, so not seeing them is no failure.
func (c *cursor) awaitReady(ctx context.Context, count int) (seen bool) {
	waiting, cancel := context.WithTimeout(ctx, returnWait)
	defer cancel()
	return backoff.Retry(func() error {
		if ready, err := c.ready(ctx); err == nil && ready < count {
			return errNotBack
		}
		return nil
	}, backoff.WithContext(retry.Backoff(time.Millisecond, 50*time.Millisecond), waiting)) == nil
}

var errNotBack = errors.New("the messages are not back yet")

// flushAcks subscribes and cancels once more. Without that, a quorum queue can
// lose the acks that were sent just before the channel closes.
func (c *cursor) flushAcks(ctx context.Context) error {
	deliveries, err := c.read(ctx, 1, 0)
	if err != nil {
		return err
	}
	return c.settle(ctx, deliveries, nil)
}
