package publisher

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/retry"
)

// batchBytes is about how much is sent in one piece.
const batchBytes = 64 << 10

var errWedged = errors.New("the broker never answered for half the window")

// sender is the one goroutine that writes to the publisher's confirm channels.
// It may get stuck in a write, so no caller ever waits for it.
type sender struct {
	p *Publisher
	// main carries trusted messages, pipelined. probe carries the others, one at
	// a time. Only the sender sets them, under Publisher.mu.
	main, probe *line

	// The remaining fields are the sender's alone.
	conn          *broker.Conn
	stopListening func()
	trust         trust
	lookup        lookup
	lastProbe     *amqp.DeferredConfirmation
	batch         []*entry
	confirms      []*amqp.DeferredConfirmation
}

func (s *sender) run() {
	defer s.leaveConnection(ErrClosed)
	delays := retry.Backoff(10*time.Millisecond, time.Second)
	for s.awaitWork() {
		err := s.sendSome()
		switch {
		case err == nil:
			delays.Reset()
		case errors.Is(err, broker.ErrClosed) || s.p.life.Err() != nil:
			return
		case s.conn.Err() == nil:
			s.p.log.Warn("could not open a channel for publishing", zap.Error(err))
			s.p.transactions.closeIdle()                    // they may hold all that channel_max allows
			_ = retry.Sleep(s.p.life, delays.NextBackOff()) // awaitWork notices the end
		}
	}
}

// awaitWork retires dead lines until an entry is ready. It is false at the end.
func (s *sender) awaitWork() bool {
	for s.p.life.Err() == nil {
		for _, l := range s.lines() {
			if l != nil && l.dead() {
				s.retire(l, l.cause())
			} else if l != nil {
				s.dispelDoubt(l)
			}
		}
		s.p.mu.Lock()
		work, wedged := s.p.ledger.peek() != nil, s.p.wedged
		s.p.wedged, s.p.senderIdle = nil, !work
		s.p.unlock()
		switch {
		case wedged != nil && (wedged == s.main || wedged == s.probe):
			s.retire(wedged, errWedged)
			continue
		case work:
			return true
		}
		select {
		case <-s.p.wakeSender:
		case reason := <-s.main.closing():
			s.retire(s.main, closeCause(reason))
		case reason := <-s.probe.closing():
			s.retire(s.probe, closeCause(reason))
		}
	}
	return false
}

func (s *sender) lines() [2]*line { return [...]*line{s.main, s.probe} }

// sendSome sends one batch or one probe, or prepares the way for it.
func (s *sender) sendSome() error {
	if s.conn == nil || s.conn.Err() != nil {
		return s.joinConnection()
	}
	if _, lifted := s.conn.Blocked(); lifted != nil {
		// What stays here during an alarm can still be reported as not sent.
		select {
		case <-lifted:
		case <-s.p.life.Done():
		}
		return nil
	}
	s.p.mu.Lock()
	s.gather()
	s.takeTrusted()
	next := s.p.ledger.peek()
	trusted, novel := next != nil && s.trusts(next), next != nil && !s.trust.knows(next)
	s.p.unlock()
	switch {
	case len(s.batch) > 0:
		s.sendBatch()
	case trusted && s.main == nil:
		return s.open(&s.main)
	case next == nil || trusted:
	case s.probe == nil:
		return s.open(&s.probe)
	default:
		s.probeNext(novel)
	}
	return nil
}

func (s *sender) joinConnection() error {
	if s.conn != nil {
		s.leaveConnection(s.conn.Err())
	}
	conn, err := s.p.client.Publish.Conn(s.p.life)
	if err != nil {
		return err
	}
	s.conn, s.stopListening = conn, conn.Listen(s.p.wakeSettler)
	s.lookup = lookup{client: s.p.client, conn: conn}
	return nil
}

func (s *sender) leaveConnection(cause error) {
	for _, l := range s.lines() {
		if l != nil {
			s.retire(l, cause)
		}
	}
	if s.conn != nil {
		s.stopListening()
		s.lookup.close()
	}
}

func (s *sender) open(slot **line) error {
	l, err := openLine(s.p.life, s.conn, s.p.config, func(ch *amqp.Channel) error {
		if s.p.config.AtMostOnce {
			return nil
		}
		return ch.Confirm(false)
	})
	s.p.mu.Lock()
	*slot = l
	s.p.unlock()
	return err
}

// retire gives up a line, and queues again what had no answer on it.
func (s *sender) retire(l *line, cause error) {
	reply, sent := broker.Reply(cause)
	bounced := l == s.main && sent && reply.Code != amqp.ConnectionForced
	if bounced {
		s.trust.forget()
		s.p.log.Warn("the broker closed a publishing channel; looking for the message at fault", zap.Error(cause))
	}
	s.p.mu.Lock()
	s.p.harvest(l, true)
	for _, e := range l.pending {
		if bounced {
			e.bounces++
		}
		s.p.ledger.lost(e, cause)
	}
	l.pending, l.labels = nil, nil
	if l == s.main {
		s.main = nil
	} else {
		s.probe, s.lastProbe = nil, nil
	}
	s.p.unlock()
	l.conn.CloseChannel(l.channel)
}

// trusts reports whether e may go on the main line. Publisher.mu is held.
func (s *sender) trusts(e *entry) bool {
	return e.bounces < suspectBounces && s.trust.knows(e) && checkFrame(e, s.conn) == nil &&
		(s.main == nil || s.main.returnable(e.label()) == nil)
}

// checkFrame holds e to a broker's frame_max, which may be below the usual one.
// A consumer's frame also needs room for the headers that the broker adds.
func checkFrame(e *entry, conn *broker.Conn) error {
	frame := conn.FrameSize()
	if limit := frame - min(frame/4, 8<<10); e.publishing.PropertiesSize > limit {
		return fmt.Errorf("headers and properties are %d bytes long; the broker's frame_max allows %d", e.publishing.PropertiesSize, limit)
	}
	return nil
}

// gather lets callers that are ready to run add to the batch. One confirm wakes
// many of them, and the first would otherwise cost a write of its own. A lone
// caller is not held up. Publisher.mu is held, but not throughout.
func (s *sender) gather() {
	const enough = 128
	l := &s.p.ledger
	for seen := 0; l.count > 1 && seen < l.ready && l.ready < enough; {
		seen = l.ready
		s.p.unlock()
		runtime.Gosched()
		s.p.mu.Lock()
	}
}

// takeTrusted fills the batch from the front of the queue. Publisher.mu is held.
func (s *sender) takeTrusted() {
	s.batch = s.batch[:0]
	for size := 0; s.main != nil && size < batchBytes; {
		e := s.p.ledger.peek()
		if e == nil || !s.trusts(e) {
			return
		}
		s.launch(e, s.main)
		s.batch = append(s.batch, e)
		size += e.size()
	}
}

func (s *sender) launch(e *entry, l *line) {
	s.p.ledger.launch(e)
	l.carry(e)
	if e.sends > 1 {
		s.p.stats.Resent++
		s.p.report(surehop.EventResent, e)
	}
}

func (s *sender) sendBatch() {
	l, mandatory := s.main, s.p.config.mandatory()
	var err error
	s.confirms = s.confirms[:0]
	if mandatory {
		s.lookup.setRouting(s.p.life, s.batch)
	}
	s.conn.BatchDirect(func() {
		for _, e := range s.batch {
			var confirm *amqp.DeferredConfirmation
			if confirm, err = e.send(l.channel, mandatory); err != nil {
				return
			}
			s.confirms = append(s.confirms, confirm)
		}
	})

	s.p.mu.Lock()
	written := len(s.confirms)
	if err != nil { // the entry that failed may have left; those after it did not
		unsent := s.batch[written+1:]
		l.pending = l.pending[:len(l.pending)-len(unsent)]
		for _, e := range unsent {
			l.expectNoReturn(e)
			s.p.ledger.unsent(e)
		}
	}
	s.recordSent(l, s.batch[:written], s.confirms)
	s.p.unlock()
	if err != nil {
		s.retire(l, l.cause())
	}
}

// recordSent lets the settler see the entries' confirms. Publisher.mu is held.
func (s *sender) recordSent(l *line, sent []*entry, confirms []*amqp.DeferredConfirmation) {
	if s.p.config.AtMostOnce {
		l.pending = slices.Delete(l.pending, 0, len(sent))
		for _, e := range sent {
			s.p.ledger.confirmed(e)
		}
		return
	}
	for i, e := range sent {
		e.flight.confirm = confirms[i]
		if isDone(confirms[i].Done()) { // the settler has already been and gone
			broker.Signal(s.p.wakeSettler)
		}
	}
}
