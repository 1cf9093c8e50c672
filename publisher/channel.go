package publisher

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
)

// channel is an AMQP channel for publishing, with its listeners. One goroutine at a
// time writes to it.
type channel struct {
	conn    *broker.Conn
	amqp    *amqp.Channel
	closed  chan *amqp.Error
	returns chan amqp.Return // nil unless messages are mandatory
}

// openChannel opens a channel and puts it in its mode.
func openChannel(ctx context.Context, conn *broker.Conn, config Config, selectMode func(*amqp.Channel) error) (*channel, error) {
	raw, err := conn.Channel(ctx)
	if err != nil {
		return nil, err
	}
	ch := &channel{conn: conn, amqp: raw, closed: raw.NotifyClose(make(chan *amqp.Error, 1))}
	if config.mandatory() {
		// amqp091-go drops a return that finds no room, and the message then looks
		// confirmed. So there is room for all that can be in flight.
		ch.returns = raw.NotifyReturn(make(chan amqp.Return, config.MaxUnconfirmed))
	}
	if err := conn.Call(ctx, func() error { return selectMode(raw) }); err != nil {
		ch.close()
		return nil, err
	}
	return ch, nil
}

// write sends publishes in as few system calls as it can, and sets their confirms. It
// returns how many it wrote. After an error the next one may have left too.
func (ch *channel) write(publishes []*amqpPublish) (written int, err error) {
	ch.conn.BatchDirect(func() {
		for _, p := range publishes {
			if p.confirm, err = p.send(ch.amqp, ch.returns != nil); err != nil {
				return
			}
			written++
		}
	})
	return written, err
}

// ping waits for the reply to a request that changes nothing. A channel works in
// order, so the broker has then checked and routed all that was written before.
func (ch *channel) ping(ctx context.Context) error {
	return ch.conn.Call(ctx, func() error { return ch.amqp.Qos(0, 0, false) })
}

func (ch *channel) close() { ch.conn.CloseChannel(ch.amqp) }

func (ch *channel) ended() bool { return ch.amqp.IsClosed() || ch.conn.Err() != nil }

// cause waits for the channel's end, and says why it came. Call it only once.
func (ch *channel) cause() error {
	select {
	case reason := <-ch.closed:
		return closeCause(reason)
	case <-ch.conn.Done():
		return ch.conn.Err()
	}
}

func closeCause(reason *amqp.Error) error {
	if reason == nil {
		return amqp.ErrClosed
	}
	return reason
}
