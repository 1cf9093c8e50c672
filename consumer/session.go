package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/declare"
)

var (
	errCancelled = errors.New("the broker cancelled the subscription, as it does when a queue is deleted")
	errTooWide   = errors.New("the prefetch has become too wide for the handler")
	errOverflow  = errors.New("the prefetched messages were too large to hold, and were handed back")
)

// ackDelay is how long an ack may wait for others to share its frame.
const ackDelay = time.Millisecond

// session is one channel and the deliveries that came through it. Their acks go
// to that channel or nowhere. Only the goroutine that subscribes writes to it.
type session struct {
	*run

	conn     *broker.Conn
	ch       *amqp.Channel
	closed   <-chan *amqp.Error
	declared declare.Declared
	// losses and covered are those of the history when the session began.
	losses  int
	covered bool
	ctx     context.Context
	cancel  context.CancelCauseFunc
	vigil   vigil
	// shedding says that further deliveries are ignored, to go back with the rest.
	shedding atomic.Bool

	// Owned by the goroutine that subscribes.
	intakeEnded chan struct{} // of the latest subscription
	suspended   bool          // that one was cancelled on purpose
	frames      []settlement
	looks       <-chan time.Time // when to check for starvation; nil with AtMostOnce
	starvation  starvation
	// carried is how many deliveries were unacked when the latest subscription began.
	carried int

	mu            sync.Mutex // guards the fields below
	acks          acks
	toAck         jobList // see ackAhead
	subscriptions int     // how many there have been; the number of the latest
	window        int
	outstanding   int // deliveries of the latest subscription whose ack is not sent
	unacked       int // the same, of all subscriptions
	catchUp       catchUp
	lastOffset    int64
	endVigil      func()
}

func newSession(r *run, conn *broker.Conn, ch *amqp.Channel, declared declare.Declared) *session {
	s := &session{
		run: r, conn: conn, ch: ch, declared: declared, losses: r.past.losses, covered: r.past.covered,
		closed: ch.NotifyClose(make(chan *amqp.Error, 1)), endVigil: func() {},
	}
	s.ctx, s.cancel = context.WithCancelCause(r.work)
	return s
}

// call runs a call that waits for the broker. After an error the session must end.
func (s *session) call(ctx context.Context, call func() error) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	return s.conn.Call(ctx, call)
}

// consumerTag sorts as the subscriptions were made. That is the order in which a
// quorum queue takes their messages back when the channel ends.
func consumerTag(subscription int) string { return fmt.Sprintf("surehop-%010d", subscription) }

// consume starts a further subscription. Its deliveries are taken in after all
// those of the one before.
func (s *session) consume(window int) error {
	s.mu.Lock()
	s.subscriptions++
	number := s.subscriptions
	s.window, s.outstanding, s.carried = window, 0, s.unacked
	s.mu.Unlock()
	s.counts.prefetch.Store(int64(window))
	s.backlog.alertAt(s.starvingAt(window))

	// Not the intake's context: a call cut short would cost the acks of a clean stop.
	ctx := s.work
	if number == 1 {
		ctx = s.intake
	}
	args := s.consumeArgs()
	var deliveries <-chan amqp.Delivery
	err := s.call(ctx, func() (err error) {
		if err = s.ch.Qos(window, 0, false); err == nil {
			deliveries, err = s.ch.Consume(s.declared.Name, consumerTag(number), s.autoAck(), false, false, false, args)
		}
		return err
	})
	if err != nil {
		return err
	}
	// Only now, because a handler that started during a call cut short would lose its ack.
	previous, ended := s.intakeEnded, make(chan struct{})
	s.intakeEnded, s.suspended = ended, false
	if !s.broker.Go(func() { s.takeIn(previous, number, deliveries, ended) }) {
		return broker.ErrClosed
	}
	return nil
}

func (s *session) unsubscribe(ctx context.Context, subscription int) error {
	return s.call(ctx, func() error { return s.ch.Cancel(consumerTag(subscription), false) })
}

// settle has the delivery acked or rejected, unless the session ends first.
func (s *session) settle(j *job, reject bool) {
	if s.config.AtMostOnce {
		broker.Signal(s.wake)
		return
	}
	s.mu.Lock()
	s.acks.settle(&j.receipt, reject)
	pending, due := len(s.acks.pending), s.ackBatch()
	s.mu.Unlock()
	if pending == 1 || pending == due {
		broker.Signal(s.wake)
	}
}

// ackBatch is how many acks do not wait for more. s.mu is held.
func (s *session) ackBatch() int { return max(s.window/4, 1) }

// serve sends acks and steers the prefetch. It returns nil when the run has
// drained, and otherwise what ended the session.
func (s *session) serve() error {
	if s.config.AtMostOnce {
		return s.serveAtMostOnce()
	}
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	looks := time.NewTicker(lookInterval)
	defer looks.Stop()
	s.looks = looks.C
	var since time.Time // when the work that now waits was first seen
	for {
		if err := s.await(timer.C, s.drained); err != nil || isClosed(s.drained) {
			return err
		}
		if since.IsZero() {
			since = time.Now()
		}
		patience, err := s.steer(time.Since(since))
		switch {
		case err != nil:
			return err
		case patience > 0:
			timer.Reset(patience)
		default:
			since = time.Time{}
			s.sendAcks()
		}
	}
}

// await waits for something to do. An error says why the session is over.
func (s *session) await(timer <-chan time.Time, done <-chan struct{}) error {
	ended := s.intakeEnded
	if s.suspended {
		ended = nil
	}
	select {
	case <-s.wake:
	case <-timer:
	case <-done:
	case <-s.looks:
		return s.checkStarvation()
	case <-s.conn.Done():
		return s.conn.Err()
	case reason := <-s.closed:
		return s.explain(reason)
	case <-ended:
		if s.ch.IsClosed() {
			return s.explain(<-s.closed)
		}
		return errCancelled
	}
	return nil
}

func (s *session) explain(reason *amqp.Error) error {
	if reason == nil || !reason.Server {
		return cmp.Or(s.conn.Err(), error(amqp.ErrClosed))
	}
	return reason
}

func (s *session) sendAcks() {
	s.mu.Lock()
	for _, settled := range s.acks.pending {
		if s.unacked--; settled.subscription == s.subscriptions {
			s.outstanding--
		}
	}
	s.frames = s.acks.flush(s.frames[:0])
	s.mu.Unlock()
	s.conn.Batch(func() {
		for _, frame := range s.frames { // an error means that the channel has ended, which await reports
			if frame.reject {
				_ = s.ch.Reject(frame.tag, false)
			} else {
				_ = s.ch.Ack(frame.tag, frame.multiple)
			}
		}
	})
}

// lose ends the work on the session's deliveries.
func (s *session) lose(cause error) {
	s.mu.Lock() // after this, receive pauses nothing
	s.cancel(fmt.Errorf("the delivery can no longer be acked: %w", cause))
	s.mu.Unlock()
	if !s.config.AtMostOnce {
		s.backlog.clear()
		s.replaceStuckWorkers(s.ctx)
	}
}

// close ends the session after serve, and gives back what is not settled.
func (s *session) close(cause error) {
	s.lose(cmp.Or(cause, errStopped))
	s.leaveHistory(cause)
	s.sendAcks()
	if errors.Is(cause, errOverflow) && !s.declared.Lasting {
		if err := s.dropAnchor(); err != nil {
			s.log.Warn("an auto-delete queue may not survive the hand-over", zap.Error(err))
		}
	}
	if cause == nil || errors.Is(cause, errOverflow) || errors.Is(cause, errTooWide) {
		if err := s.takeLeave(); err != nil {
			s.log.Warn("the last acks may be lost, and their messages delivered again", zap.Error(err))
		}
	}
	s.conn.CloseChannel(s.ch)
	s.mu.Lock()
	endVigil := s.endVigil
	s.mu.Unlock()
	endVigil()
}

// takeLeave closes the channel after a round trip through the queue itself, because
// a quorum queue loses acks that are sent just before a close. The trip is one more
// subscription. A cancel would give back the deliveries on their way ahead of those
// held here, and start the next single active consumer too soon.
func (s *session) takeLeave() error {
	ctx, cancel := context.WithTimeout(context.Background(), lastWords)
	defer cancel()
	tag := consumerTag(s.subscriptions + 1)
	return s.conn.Call(ctx, func() error {
		if !s.config.AtMostOnce {
			if err := s.ch.Qos(1, 0, false); err != nil {
				return err
			}
			if _, err := s.ch.Consume(s.declared.Name, tag, false, false, false, false, nil); err != nil {
				return err
			}
		}
		return s.ch.Close()
	})
}

func (s *session) leaveHistory(cause error) {
	s.progress.prune()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.past.window, s.past.covered, s.past.declared = s.window, false, nil
	if errors.Is(cause, errOverflow) || errors.Is(cause, errTooWide) || errors.Is(cause, errStarved) {
		s.past.declared = new(s.declared)
	}
	switch {
	case errors.Is(cause, errOverflow) || errors.Is(cause, errTooWide):
		s.past.window = min(s.window, s.sizer.resize(s.window, load{}))
	case s.keyed.Load(): // see catchUp
		s.past.window, s.past.covered = min(s.window+s.carried, maxPrefetch), true
	}
	if !errors.Is(cause, errTooWide) {
		s.past.losses++
	}
	switch {
	case errors.Is(cause, errCancelled): // a stream that was deleted starts its offsets again
		s.past.resume = false
	case s.acks.oldest != nil:
		s.past.offset, s.past.resume = s.acks.oldest.offset, true
	case s.acks.received > 0:
		s.past.offset, s.past.resume = s.lastOffset+1, true
	}
}
