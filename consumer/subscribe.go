package consumer

import (
	"cmp"
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/internal/retry"
	"github.com/surehop/surehop/topology"
)

const (
	// callLimit bounds a call to a queue that does not answer, as when it has no leader.
	callLimit = 5 * time.Second
	// ghostLimit is longer than the broker takes to notice a silent connection.
	ghostLimit = 20 * time.Second
	// closeLimit is longer than a queue takes to hear that a channel was closed.
	closeLimit = time.Second

	argStreamOffset = "x-stream-offset"
)

// history is what a run's sessions leave to the next one.
type history struct {
	sessions int
	// losses counts the sessions that may have returned messages.
	losses int
	// window is the prefetch to start with. If covered, it takes all that was returned.
	window  int
	covered bool
	// patience is how many looks make the next session starved; see checkStarvation.
	patience int
	// renewal is the number of the latest session that replaced a starved one.
	renewal int
	// alone says that the queue had no other consumer at the last subscription.
	alone bool
	conn  *broker.Conn // of that subscription
	// offset is where a stream goes on, if resume is set.
	offset int64
	resume bool
	// declared is set if the last session ended of its own accord, and so left the queue as it was.
	declared *declare.Declared
	// anchor is set between a session that handed back its messages and the next.
	anchor *anchor
}

// subscribe makes sure of the queue and starts a session on it.
func (r *run) subscribe() (*session, error) {
	declared, err := r.ensure()
	if err != nil {
		return nil, err
	}
	if declared.Type == topology.Stream && r.onStream != nil {
		return nil, r.onStream
	}
	conn, err := r.broker.Consume.Conn(r.intake)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.intake, callLimit)
	defer cancel()
	ch, err := conn.Channel(ctx)
	if err != nil {
		return nil, err
	}
	s := newSession(r, conn, ch, declared)
	s.takeBackNotes()
	r.replaceable.Store(declared.Shared)
	if err = s.outwaitGhost(); err == nil {
		err = s.consume(s.firstWindow())
	}
	if err != nil {
		if reply, sent := broker.Reply(err); sent && reply.Code == amqp.NotFound {
			r.cutAnchor()
		}
		s.lose(err)
		conn.CloseChannel(ch)
		return nil, fmt.Errorf("subscribe: %w", err)
	}
	s.weighAnchor()
	r.past.sessions++
	r.past.conn = conn
	return s, nil
}

// ensure declares the queue, unless it is known to be the same as before.
func (r *run) ensure() (declare.Declared, error) {
	same := r.past.declared
	if !r.past.anchor.holds() { // a second try shows that it is not
		r.past.declared = nil
	}
	if same != nil && r.past.conn.Err() == nil {
		return *same, nil
	}
	return declare.Ensure(r.intake, r.broker, declare.Queue(r.queue))
}

// sizesItself reports whether the prefetch changes during a session.
func (r *run) sizesItself() bool {
	return r.config.Prefetch == 0 && !r.config.AtMostOnce && r.replaceable.Load()
}

func (s *session) firstWindow() int {
	window := cmp.Or(s.config.Prefetch, s.sizer.steady())
	switch {
	case s.config.AtMostOnce && !s.autoAck():
		return ackFirstWindow
	case s.sizesItself():
		window = cmp.Or(s.past.window, s.sizer.least)
	}
	if s.past.anchor.holds() {
		return max(min(window, s.past.anchor.ahead), 1)
	}
	return window
}

// outwaitGhost waits for the broker to drop the subscription of a lost connection.
// Until then that holds its messages, and later ones would overtake them.
func (s *session) outwaitGhost() error {
	mayBeShared := s.declared.Shared || s.queue.Existing && !s.queue.SingleActiveConsumer && s.declared.Type != topology.Stream
	if !mayBeShared || s.queue.Name == "" {
		return nil
	}
	patience := ghostLimit
	if s.conn == s.past.conn { // only the channel ended, so a consumer that stays is another instance
		patience = closeLimit
	}
	delays := retry.Backoff(10*time.Millisecond, 250*time.Millisecond)
	for limit := time.Now().Add(patience); ; {
		var queue amqp.Queue
		err := s.call(s.intake, func() (err error) {
			queue, err = broker.Inspect(s.ch, s.declared.Name)
			return err
		})
		if err != nil {
			return err
		}
		if s.past.anchor.holds() {
			queue.Consumers--
		}
		if queue.Consumers == 0 || !s.past.alone || !s.keyed.Load() || time.Now().After(limit) {
			s.past.alone = queue.Consumers == 0
			return nil
		}
		if err := retry.Sleep(s.intake, delays.NextBackOff()); err != nil {
			return err
		}
	}
}

func (s *session) consumeArgs() amqp.Table {
	switch {
	case s.declared.Type != topology.Stream:
		return nil
	case s.past.resume:
		return amqp.Table{argStreamOffset: s.past.offset}
	case !s.config.StreamSince.IsZero():
		return amqp.Table{argStreamOffset: s.config.StreamSince}
	}
	return amqp.Table{argStreamOffset: "first"}
}
