package consumer

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
)

// anchor is a subscription that keeps an auto-delete queue alive from one session to
// the next. It cannot help taking one message, so it is given one that the next
// session will not reach at first. Such a queue is classic, and puts returned
// messages back in their places.
type anchor struct {
	conn *broker.Conn
	ch   *amqp.Channel
	// ahead is how many returned messages come before the anchor's.
	ahead int
}

// dropAnchor prepares for the session's end. Its last acks have been sent.
func (s *session) dropAnchor() error {
	ctx, cancel := context.WithTimeout(s.work, callLimit)
	defer cancel()
	ch, err := s.conn.Channel(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	newest, unacked := s.acks.newest, s.unacked
	s.mu.Unlock()
	s.past.anchor = &anchor{conn: s.conn, ch: ch, ahead: unacked - 1}
	return s.conn.Call(ctx, func() error {
		if err := ch.Qos(1, 0, false); err != nil {
			return err
		}
		// The priority makes it the one that gets the rejected message.
		_, err := ch.Consume(s.declared.Name, "surehop-anchor", false, false, false, false, amqp.Table{"x-priority": int32(1)})
		if err != nil || newest == nil {
			return err
		}
		return s.ch.Reject(newest.tag, true)
	})
}

// holds reports whether there is an anchor, and its channel is open.
func (a *anchor) holds() bool { return a != nil && !a.ch.IsClosed() }

// weighAnchor gives back the anchor's message, before any ack makes room for later ones.
func (s *session) weighAnchor() {
	if a := s.past.anchor; a.holds() {
		_ = s.call(s.work, a.ch.Close) // or it is closed below
	}
	s.cutAnchor()
}

// cutAnchor ends the anchor, if there is one, without waiting for the broker.
func (r *run) cutAnchor() {
	if a := r.past.anchor; a.holds() {
		a.conn.CloseChannel(a.ch)
	}
	r.past.anchor = nil
}
