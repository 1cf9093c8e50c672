package publisher

import (
	"context"
	"errors"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
)

// line is an AMQP channel and the entries in flight on it.
type line struct {
	conn    *broker.Conn
	channel *amqp.Channel
	closed  chan *amqp.Error
	returns chan amqp.Return

	// Only the sender's lines use the remaining fields, and Publisher.mu guards them.
	pending []*entry // in order of sending
	// labels and highestID serve returnable.
	labels    map[uint64]*entry
	highestID string
	// quiet is how long the line has owed answers and given none, and doubted asks
	// the sender to find out why. See watch.
	quiet   time.Duration
	doubted bool
}

// openLine opens a channel and puts it in its mode.
func openLine(ctx context.Context, conn *broker.Conn, config Config, selectMode func(*amqp.Channel) error) (*line, error) {
	channel, err := conn.Channel(ctx)
	if err != nil {
		return nil, err
	}
	l := &line{conn: conn, channel: channel, closed: channel.NotifyClose(make(chan *amqp.Error, 1))}
	if config.mandatory() {
		// amqp091-go drops a return that finds no room, and the message then looks
		// confirmed. So there is room for all that can be in flight.
		l.returns = channel.NotifyReturn(make(chan amqp.Return, config.MaxUnconfirmed))
		l.labels = map[uint64]*entry{}
	}
	if err := conn.Call(ctx, func() error { return selectMode(channel) }); err != nil {
		conn.CloseChannel(channel)
		return nil, err
	}
	return l, nil
}

// closing is ready once the channel has closed. A nil line never is.
func (l *line) closing() <-chan *amqp.Error {
	if l == nil {
		return nil
	}
	return l.closed
}

func (l *line) dead() bool { return l.channel.IsClosed() || l.conn.Err() != nil }

// cause says why a dead line died. It can be asked once.
func (l *line) cause() error {
	select {
	case reason := <-l.closed:
		return closeCause(reason)
	case <-l.conn.Done():
		return l.conn.Err()
	}
}

func closeCause(reason *amqp.Error) error {
	if reason == nil {
		return amqp.ErrClosed
	}
	return reason
}

// carry adds an entry that is about to be sent.
func (l *line) carry(e *entry) {
	l.pending = append(l.pending, e)
	l.highestID = max(l.highestID, e.publishing.MessageId)
}

// harvest tells the ledger of answers that have arrived, in whatever order. They
// mostly come in order, so unless it is thorough it stops at a long gap behind some.
func (l *line) harvest(ledger *ledger, thorough bool, onReturn func(*entry)) {
	const longGap = 64
	end := 0 // of the answers in pending
	for i, e := range l.pending {
		if !thorough && end > 0 && i == end+longGap {
			break
		}
		if e.flight.confirm != nil && isDone(e.flight.confirm.Done()) {
			// A closing channel resolves its confirms as if they were nacks.
			e.flight.acked = e.flight.confirm.Acked()
			e.flight.answered = e.flight.acked || !l.channel.IsClosed()
			end, l.quiet = i+1, 0
		}
	}
	// A return comes before its confirm, so those of all answers are here by now.
	l.matchReturns()
	kept := slices.DeleteFunc(l.pending[:end], func(e *entry) bool {
		if !e.flight.answered {
			return false
		}
		l.expectNoReturn(e)
		switch failure := e.flight.routing.failure(e.flight.returned); {
		case failure != nil:
			if errors.Is(failure.Kind, ErrUnroutable) {
				onReturn(e)
			}
			e.lost = e.lost || failure.MayHaveArrived
			ledger.refused(e, failure.Kind, failure.Cause)
		case e.flight.acked:
			ledger.confirmed(e)
		default:
			ledger.nacked(e, time.Now())
		}
		return true
	})
	l.pending = slices.Delete(l.pending, len(kept), end)
}

// forsakenRoom is the part of the window that is held by entries admitted
// before cutoff, whose confirms nobody waits for any more.
func (l *line) forsakenRoom(cutoff time.Time) (room int64) {
	for _, e := range l.pending {
		if e.result == nil && e.admitted.Before(cutoff) {
			room += e.room
		}
	}
	return room
}

func isDone(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
