package publisher

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
)

const (
	// probeCourtesy is how long a probe waits for the confirm of the one before
	// it, which would have to be sent again if this one closed the channel.
	probeCourtesy = 25 * time.Millisecond
	// maxBounces is how many channels and connections the broker may close on an
	// entry before that is taken for the cause.
	maxBounces = 5
)

// probeNext sends the next entry alone, followed by a request that has a reply.
// A channel works in order, so the reply shows that the broker accepted the
// message, however slow its queue is to confirm. A return or a close before the
// reply is this message's alone.
func (s *sender) probeNext(likelyToFail bool) {
	if likelyToFail && s.lastProbe != nil {
		select {
		case <-s.lastProbe.Done():
		case <-time.After(probeCourtesy):
		}
	}
	l := s.probe
	e := s.takeForProbe()
	if e == nil {
		return
	}
	if s.p.config.mandatory() {
		s.lookup.setRouting(s.p.life, []*entry{e})
	}
	confirm, err := e.send(l.channel, s.p.config.mandatory())
	if err == nil {
		err = s.conn.Call(s.p.life, func() error { return l.channel.Qos(0, 0, false) })
	}
	if err != nil {
		if l.dead() {
			err = l.cause()
		}
		s.blame(e, err)
		s.retire(l, err)
		return
	}

	s.trust.noteAccepted(e)
	s.lastProbe = confirm
	s.p.mu.Lock()
	defer s.p.unlock()
	l.matchReturns()
	l.expectNoReturn(e)
	e.bounces = 0
	s.recordSent(l, []*entry{e}, []*amqp.DeferredConfirmation{confirm})
	if s.main == nil { // a publisher with one kind of message needs one channel
		s.main, s.probe, s.lastProbe = l, nil, nil
	}
}

func (s *sender) takeForProbe() *entry {
	s.p.mu.Lock()
	defer s.p.unlock()
	e := s.p.ledger.peek()
	if e == nil {
		return nil
	}
	if err := checkFrame(e, s.conn); err != nil {
		kind := ErrInvalid
		if e.sends > 0 { // another node took it
			kind = ErrRejected
		}
		s.p.ledger.fail(e, e.failure(kind, err))
		return nil
	}
	s.launch(e, s.probe)
	return e
}

// blame fails the probed entry if cause shows that the broker will not have it.
func (s *sender) blame(e *entry, cause error) {
	reply, sent := broker.Reply(cause)
	if !sent || reply.Code == amqp.ConnectionForced {
		return
	}
	s.p.mu.Lock()
	defer s.p.unlock()
	if !reply.Recover { // it closed the connection, as it also does over its own troubles
		if e.bounces++; e.bounces < maxBounces {
			return
		}
		e.lost = true
	}
	s.trust.noteRefused(e, reply)
	s.probe.expectNoReturn(e)
	s.probe.pending = s.probe.pending[:len(s.probe.pending)-1]
	s.p.ledger.refused(e, ErrRejected, reply)
}
