package consumer

import (
	"context"

	"github.com/surehop/surehop/internal/broker"
)

// ackFirstWindow is the prefetch of a session that acks ahead of its handlers. It is
// held on top of a flood, whatever the messages' size.
const ackFirstWindow = 64

// autoAck reports whether the broker acks for the session. It then ignores the prefetch,
// and only a cancel stops a flood. Where that could delete the queue, an AtMostOnce
// session acks by itself, ahead of its handlers.
func (s *session) autoAck() bool { return s.config.AtMostOnce && s.declared.Lasting }

func flooded(held, bytes int) bool { return held > 4*widestWindow || bytes > windowBytes }

// takeAtMostOnce is the intake's last step for a job.
func (s *session) takeAtMostOnce(j *job) {
	if !s.autoAck() {
		s.mu.Lock()
		s.toAck.pushBack(j)
		s.mu.Unlock()
	} else if !flooded(s.backlog.add(j)) {
		return
	}
	broker.Signal(s.wake)
}

// serveAtMostOnce is serve for such a consumer. It bounds memory by holding back its
// acks, or by cancelling the subscription, while the workers catch up.
func (s *session) serveAtMostOnce() error {
	for {
		if err := s.await(nil, s.intake.Done()); err != nil {
			return err
		}
		var err error
		switch l := s.backlog.load(); {
		case s.intake.Err() != nil:
			return s.finishIntake()
		case !s.autoAck():
			if !flooded(l.held, l.bytes) {
				err = s.ackAhead(s.work)
			}
		case !s.suspended && flooded(l.held, l.bytes):
			s.suspended = true
			err = s.unsubscribe(s.work, s.subscriptions)
		case s.suspended && !flooded(4*l.held, 4*l.bytes):
			err = s.consume(s.window)
		}
		if err != nil {
			return err
		}
	}
}

// ackAhead gives the jobs that have arrived to the backlog, once the broker has their ack.
func (s *session) ackAhead(ctx context.Context) error {
	s.mu.Lock()
	jobs := s.toAck
	s.toAck = jobList{}
	s.mu.Unlock()
	if jobs.len == 0 {
		return nil
	}
	tag := jobs.last.receipt.tag
	err := s.call(ctx, func() error {
		if err := s.ch.Ack(tag, true); err != nil {
			return err
		}
		return s.ch.Qos(ackFirstWindow, 0, false) // its reply follows the ack
	})
	for err == nil && jobs.len > 0 {
		s.backlog.add(jobs.popFront())
	}
	return err
}

// finishIntake cancels the subscription and takes in what it had been sent.
func (s *session) finishIntake() error {
	ctx, cancel := context.WithTimeout(s.work, lastWords)
	defer cancel()
	if !s.suspended {
		if err := s.unsubscribe(ctx, s.subscriptions); err != nil {
			return err
		}
	}
	select {
	case <-s.intakeEnded:
	case <-ctx.Done():
	}
	return s.ackAhead(ctx)
}
