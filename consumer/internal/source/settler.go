package source

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer/internal/republish"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/internal/dispatch"
	"github.com/surehop/surehop/internal/handling"
	"github.com/surehop/surehop/internal/retry"
	"github.com/surehop/surehop/internal/sidequeue"
	"github.com/surehop/surehop/internal/wire"
)

var errNoDeadQueue = errors.New("the queue has no dead queue")

// settler takes the steps that dispatch.Route chooses for the messages of one
// subscription. It never changes, and is safe for concurrent use.
type settler struct {
	queue       dispatch.Queue
	name, login string
	stop        context.Context
	executor    *handling.Executor
	republisher *republish.Republisher
	progress    *progress
	counts      *Counts
	log         *zap.Logger
}

func newSettler(c *Config, declared declare.Declared, login string, republisher *republish.Republisher, progress *progress) *settler {
	return &settler{
		queue: dispatch.Queue{
			Delays: c.Executor.Delays, HasRetry: declared.Retry, HasDead: declared.Dead,
			DeadLetters: declared.DeadLetters, Stream: declared.Type == declare.Stream,
		},
		name: declared.Name, login: login, stop: c.Stop, executor: c.Executor,
		republisher: republisher, progress: progress, counts: c.Counts, log: c.Log,
	}
}

func (s *settler) conclude(m *message) {
	switch {
	case m.replacement != nil:
		s.awaitReplacement(m)
	case m.early != nil:
		trail := *m.early
		m.early = nil
		s.take(m, dispatch.Postpone(time.Until(trail.NotBefore), m.Key != "", s.queue), trail, nil)
	default:
		step := dispatch.Route(m.Result, m.Key != "", s.queue)
		switch {
		case step.Move == dispatch.Ack:
			s.ack(m)
		case m.Context().Err() != nil: // the broker takes the message back
			m.Hold()
		case step.Move == dispatch.CopyToDead && m.unreadable:
			s.take(m, dispatch.Fallback(m.Result, step, s.queue), wire.Trail{}, errUnreadable)
		default:
			s.take(m, step, trailOf(m), errNoDeadQueue)
		}
	}
}

// trailOf describes the attempt that has just failed. fmt survives an Error method that panics.
func trailOf(m *message) wire.Trail {
	if m.Result.Action != handling.Retry && m.Result.Action != handling.Park {
		return wire.Trail{Attempts: m.Delivery.Attempt - 1}
	}
	return wire.Trail{Attempts: m.Delivery.Attempt, Error: fmt.Sprint(m.Result.Err), FailedAt: time.Now(), Queue: m.Delivery.Queue}
}

func (s *settler) ack(m *message) {
	switch m.Result.Action {
	case handling.Duplicate:
		s.report(m, &s.counts.Duplicates, surehop.EventDuplicate)
	case handling.Discard:
		s.log.Info("discarded a message", zap.String("id", m.Delivery.ID), zap.Error(m.Result.Err))
		s.report(m, &s.counts.Discarded, surehop.EventDiscarded)
	default:
		s.counts.Handled.Add(1)
	}
	s.finish(m)
	m.receipt.Ack()
}

// take takes any step but Ack. A copy carries trail, and noCopy is the reason for a Hold.
func (s *settler) take(m *message, step dispatch.Step, trail wire.Trail, noCopy error) {
	if step.NextAttempt {
		s.log.Warn("a handler failed; the message will be retried", s.failure(m)...)
		s.report(m, &s.counts.Retried, surehop.EventRetried)
		m.Delivery.Attempt++
	}
	switch step.Move {
	case dispatch.Wait:
		if m.Result.Action != handling.Wait {
			s.progress.remember(m, time.Now().Add(step.Delay))
		}
		m.Again(step.Delay)
	case dispatch.Reject:
		s.reportParked(m)
		s.finish(m)
		m.receipt.Reject()
	case dispatch.Hold:
		s.log.Error("holding a message that cannot be parked", append(s.failure(m), zap.NamedError("cause", noCopy))...)
		s.counts.Held.Add(1)
		m.Hold()
	default:
		s.republisher.Go(func() { s.copy(m, step, trail) })
	}
}

// copy acks m once its copy is confirmed.
func (s *settler) copy(m *message, step dispatch.Step, trail wire.Trail) {
	ctx, due := m.Context(), time.Now().Add(step.Delay)
	var err error
	switch step.Move {
	case dispatch.CopyToBack: // tried once, because a full queue may be waiting for this message's own ack
		if err = retry.Sleep(s.stop, step.Delay); err == nil {
			err = s.republisher.Once(ctx, s.copyOf(m, s.name, trail))
		}
	case dispatch.CopyToRetry:
		if step.RetryDelay < step.Delay {
			trail.NotBefore = due
		}
		err = s.republisher.Persist(ctx, s.copyOf(m, sidequeue.Retry(s.name, step.RetryDelay), trail))
	default:
		if err = s.republisher.Persist(ctx, s.copyOf(m, sidequeue.Dead(s.name), trail)); err == nil {
			s.reportParked(m)
		}
	}
	switch {
	case err == nil:
		s.finish(m)
		m.receipt.Ack()
	case ctx.Err() != nil || s.stop.Err() != nil:
		m.Hold()
	default:
		step.Delay = time.Until(due)
		s.take(m, dispatch.Fallback(m.Result, step, s.queue), trail, err)
	}
}

func (s *settler) copyOf(m *message, queue string, trail wire.Trail) republish.Copy {
	return republish.Copy{Message: m.Delivery.Message, Trail: trail, Queue: queue, Login: s.login}
}

// awaitReplacement takes over a message whose turn has come. Without a copy, its handler runs.
func (s *settler) awaitReplacement(m *message) {
	s.republisher.Go(func() {
		if <-m.replacement.done; m.replacement.copied {
			s.finish(m)
			return
		}
		m.replacement = nil
		m.Again(0)
	})
}

func (s *settler) finish(m *message) {
	s.progress.forget(m)
	m.Done()
}

func (s *settler) failure(m *message) []zap.Field {
	return []zap.Field{zap.String("id", m.Delivery.ID), zap.Int("attempt", m.Delivery.Attempt), zap.Error(m.Result.Err)}
}

func (s *settler) reportParked(m *message) {
	s.log.Error("parked a message", s.failure(m)...)
	s.report(m, &s.counts.Parked, surehop.EventParked)
}

func (s *settler) report(m *message, count *atomic.Uint64, kind surehop.EventKind) {
	count.Add(1)
	s.executor.Report(kind, m.Delivery.Queue, m.Delivery.ID)
}
