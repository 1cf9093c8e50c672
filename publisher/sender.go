package publisher

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/retry"
)

const (
	// batchBytes is about how much is sent in one write.
	batchBytes = 64 << 10
	// probeWait is how long a probe waits for the confirm of the one before it, which
	// would have to be sent again if this one closed the channel.
	probeWait = 25 * time.Millisecond
	// After suspectClosures closed channels a publish is probed, and after maxClosures
	// it is taken for their cause.
	suspectClosures = 2
	maxClosures     = 5
)

var errClogged = errors.New("the broker never answered for half the window")

// sender is the one goroutine that writes to the confirm channels. It can get stuck
// in a write, so no caller ever waits for it.
type sender struct {
	client   *broker.Client
	config   Config
	tracker  *tracker
	channels *channelList
	// freeChannels closes the publisher's other channels that are idle.
	freeChannels func()

	conn          *broker.Conn
	stopListening func()
	// main carries the publishes that trust knows, pipelined. probe carries the
	// others, one at a time. Each is nil until it is needed.
	main, probe *confirmChannel
	lastProbe   *amqp.DeferredConfirmation
	trust       trust
	lookup      lookup
	batch       []*amqpPublish
}

// run sends until ctx ends or the client closes.
func (s *sender) run(ctx context.Context) {
	defer s.leaveConnection(ErrClosed)
	delays := retry.Backoff(10*time.Millisecond, time.Second)
	for s.awaitWork(ctx) {
		err := s.sendSome(ctx)
		switch {
		case err == nil:
			delays.Reset()
		case errors.Is(err, broker.ErrClosed) || ctx.Err() != nil:
			return
		case s.conn.Err() == nil:
			s.client.Log.Warn("could not open a channel for publishing", zap.Error(err))
			s.freeChannels() // they may hold all that channel_max allows
			s.lookup.close()
			_ = retry.Sleep(ctx, delays.NextBackOff()) // awaitWork notices the end
		}
	}
}

// awaitWork looks after the channels until a message is ready. It is false once ctx
// has ended and wakeSender has been signalled.
func (s *sender) awaitWork(ctx context.Context) bool {
	for ctx.Err() == nil {
		for _, ch := range s.channels.all() {
			switch {
			case ch.ended():
				s.retire(ch, ch.cause())
			case ch.clogged.Load():
				s.retire(ch, errClogged)
			case ch.needsPing.Swap(false) && ch.ping(ctx) == nil:
				ch.quietTicks.Store(0)
			}
		}
		if s.tracker.hasWork() {
			return true
		}
		select {
		case <-s.tracker.wakeSender:
		case reason := <-s.main.closing():
			s.retire(s.main, closeCause(reason))
		case reason := <-s.probe.closing():
			s.retire(s.probe, closeCause(reason))
		}
	}
	return false
}

// sendSome sends one batch or one probe, or gets the connection or channel for it.
func (s *sender) sendSome(ctx context.Context) (err error) {
	if s.conn == nil || s.conn.Err() != nil {
		return s.joinConnection(ctx)
	}
	if _, lifted := s.conn.Blocked(); lifted != nil {
		// What stays here during an alarm can still be reported as not sent.
		select {
		case <-lifted:
		case <-ctx.Done():
		}
		return nil
	}
	var found, known, trusted bool // about the last publish that the tracker offered
	size, frameSize := 0, s.conn.FrameSize()
	s.batch = s.tracker.take(s.batch[:0], func(p *amqpPublish) bool {
		found, known = true, s.trust.knows(p.content)
		trusted = known && p.closures < suspectClosures && p.checkFrame(frameSize) == nil
		if !trusted || s.main == nil || size >= batchBytes {
			return false
		}
		size += p.Size()
		return s.main.pending.add(p)
	})
	switch {
	case len(s.batch) > 0:
		s.sendBatch(ctx)
	case !found:
	case trusted && s.main == nil:
		s.main, err = s.open(ctx)
	case s.probe == nil:
		s.probe, err = s.open(ctx)
	default:
		s.sendProbe(ctx, !known)
	}
	return err
}

func (s *sender) sendBatch(ctx context.Context) {
	ch := s.main
	written, err := s.write(ctx, ch)
	if err != nil { // the publish that failed may have left; those after it did not
		unsent := s.batch[written+1:]
		ch.pending.removeLast(len(unsent))
		s.tracker.unsent(unsent)
	}
	s.handOver(ch, written)
	if err != nil {
		s.retire(ch, ch.cause())
	}
}

// sendProbe sends the next publish alone, followed by a ping. The reply shows that the
// broker accepted it, however slow its queue is to confirm. A return or a close before
// the reply belongs to this publish.
func (s *sender) sendProbe(ctx context.Context, likelyToFail bool) {
	if likelyToFail && s.lastProbe != nil {
		select {
		case <-s.lastProbe.Done():
		case <-time.After(probeWait):
		}
	}
	ch, offers := s.probe, 0
	s.batch = s.tracker.take(s.batch[:0], func(p *amqpPublish) bool {
		offers++
		return offers == 1 && ch.pending.add(p)
	})
	if len(s.batch) == 0 {
		return
	}
	p := s.batch[0]
	if err := p.checkFrame(s.conn.FrameSize()); err != nil {
		s.refuseProbe(p, tooLargeForFrame(err, p.resend))
		return
	}
	_, err := s.write(ctx, ch)
	if err == nil {
		err = ch.ping(ctx)
	}
	if err != nil {
		if ch.ended() {
			err = ch.cause()
		}
		s.blame(p, err)
		s.retire(ch, err)
		return
	}

	s.trust.noteAccepted(p.content)
	s.lastProbe, p.closures = p.confirm, 0
	ch.pending.markRouted(p)
	s.handOver(ch, 1)
	if s.main == nil { // a publisher with one kind of message needs one channel
		s.main, s.probe, s.lastProbe = ch, nil, nil
	}
}

// blame fails a probed publish if cause shows that the broker will not take it.
func (s *sender) blame(p *amqpPublish, cause error) {
	reply, refused := broker.Reply(cause)
	if !refused || reply.Code == amqp.ConnectionForced {
		return
	}
	// The broker also closes a connection because of its own troubles.
	closedConnection := !reply.Recover
	if closedConnection {
		if p.closures++; p.closures < maxClosures {
			return
		}
	}
	s.trust.noteRefused(p.content, reply)
	s.refuseProbe(p, outcome{kind: ErrRejected, cause: reply, mayHaveArrived: closedConnection})
}

func (s *sender) refuseProbe(p *amqpPublish, why outcome) {
	s.probe.pending.removeLast(1)
	s.tracker.refuse(p, why)
}

func (s *sender) write(ctx context.Context, ch *confirmChannel) (written int, err error) {
	if s.config.mandatory() {
		s.lookup.setRouting(ctx, s.batch)
	}
	return ch.write(s.batch)
}

// handOver leaves the written part of the batch to the settler. It settles those that
// have their answer already, because nothing would wake the settler for them.
func (s *sender) handOver(ch *confirmChannel, written int) {
	if ch.pending.markWritten(s.batch[:written]) {
		s.batch = ch.collect(s.batch[:0], true)
		s.tracker.settle(s.batch)
	}
}

func (s *sender) joinConnection(ctx context.Context) error {
	if s.conn != nil {
		s.leaveConnection(s.conn.Err())
	}
	conn, err := s.client.Publish.Conn(ctx)
	if err != nil {
		return err
	}
	s.conn, s.stopListening = conn, conn.Listen(s.tracker.wakeSettler)
	s.lookup = lookup{client: s.client, conn: conn}
	return nil
}

func (s *sender) leaveConnection(cause error) {
	for _, ch := range s.channels.all() {
		s.retire(ch, cause)
	}
	if s.conn != nil {
		s.stopListening()
		s.lookup.close()
	}
}

func (s *sender) open(ctx context.Context) (*confirmChannel, error) {
	opened, err := openChannel(ctx, s.conn, s.config, func(raw *amqp.Channel) error {
		if s.config.AtMostOnce {
			return nil
		}
		return raw.Confirm(false)
	})
	if err != nil {
		return nil, err
	}
	ch := &confirmChannel{channel: opened, pending: newPendingPublishes(opened.returns, opened.amqp.IsClosed)}
	s.channels.add(ch)
	return ch, nil
}

// retire closes a channel, and gives back what had no answer on it.
func (s *sender) retire(ch *confirmChannel, cause error) {
	s.channels.remove(ch)
	s.tracker.settle(ch.collect(nil, true))
	unanswered := ch.pending.takeAll()
	if reply, refused := broker.Reply(cause); ch == s.main && refused && reply.Code != amqp.ConnectionForced {
		s.client.Log.Warn("the broker closed a publishing channel; looking for the message at fault", zap.Error(cause))
		s.trust.forget()
		for _, p := range unanswered {
			p.closures++
		}
	}
	s.tracker.lost(unanswered, cause)
	if ch == s.main {
		s.main = nil
	} else {
		s.probe, s.lastProbe = nil, nil
	}
	ch.close()
}
