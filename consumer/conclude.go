package consumer

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/handling"
	"github.com/surehop/surehop/internal/wire"
	"github.com/surehop/surehop/topology"
)

// requeuePause keeps a message that is always requeued from becoming a hot loop.
const requeuePause = 100 * time.Millisecond

// conclude acts on a job's verdict. Every path ends in settle, or in handing the
// job back to the backlog.
func (r *run) conclude(j *job) {
	switch action := j.Verdict.Action; {
	case j.renewal != nil:
		r.awaitRenewal(j)
	case action == handling.Handled:
		r.counts.handled.Add(1)
		r.settle(j, false)
	case action == handling.Duplicate:
		r.report(j, &r.counts.duplicates, surehop.EventDuplicate)
		r.settle(j, false)
	case action == handling.Discard:
		r.log.Info("discarded a message", zap.String("id", j.Delivery.ID), zap.Error(j.Verdict.Err))
		r.report(j, &r.counts.discarded, surehop.EventDiscarded)
		r.settle(j, false)
	case j.ctx.Err() != nil: // the broker has taken the message back
		r.backlog.finish(j)
	case j.early != nil:
		trail := *j.early
		j.early = nil
		r.delay(j, time.Until(trail.NotBefore), trail)
	case action == handling.Retry:
		r.delay(j, j.Verdict.Delay, r.charge(j))
	case action == handling.Requeue:
		r.requeue(j)
	case action == handling.Park:
		r.park(j)
	default:
		r.offerAgain(j, j.Verdict.Delay)
	}
}

func (r *run) settle(j *job, reject bool) {
	r.progress.forget(j)
	r.backlog.finish(j)
	j.session.settle(j, reject)
}

func (r *run) report(j *job, count *atomic.Uint64, kind surehop.EventKind) {
	count.Add(1)
	r.judge.Report(kind, j.Delivery.Queue, j.Delivery.ID)
}

func (r *run) offerAgain(j *job, after time.Duration) {
	j.notBefore = time.Now().Add(after)
	r.backlog.again(j)
}

// failure is the trail of a job whose attempt has just failed. fmt survives an
// Error method that panics.
func failure(j *job) wire.Trail {
	return wire.Trail{Attempts: j.Delivery.Attempt, Error: fmt.Sprint(j.Verdict.Err), FailedAt: time.Now(), Queue: j.Delivery.Queue}
}

// charge moves a job on to its next attempt, and returns the trail of the failed one.
func (r *run) charge(j *job) wire.Trail {
	r.log.Warn("a handler failed; the message will be retried",
		zap.String("id", j.Delivery.ID), zap.Int("attempt", j.Delivery.Attempt), zap.Error(j.Verdict.Err))
	r.report(j, &r.counts.retried, surehop.EventRetried)
	trail := failure(j)
	j.Delivery.Attempt++
	return trail
}

// delay has a job wait in the longest retry queue that fits; it comes back early
// if that is too short. A job with a key waits here, to keep its place.
func (r *run) delay(j *job, wait time.Duration, trail wire.Trail) {
	var hop time.Duration
	for _, declared := range r.judge.Delays {
		if declared <= wait {
			hop = max(hop, declared)
		}
	}
	due := time.Now().Add(wait)
	if hop == 0 || j.key != "" || !j.session.declared.Retry {
		r.waitHere(j, due)
		return
	}
	if hop < wait {
		trail.NotBefore = due
	}
	r.copyTo(j, copyPlan{queue: r.queue.RetryQueue(hop), trail: trail, otherwise: func(error) { r.waitHere(j, due) }})
}

func (r *run) waitHere(j *job, until time.Time) {
	j.notBefore = until
	r.progress.remember(j)
	r.backlog.again(j)
}

// requeue sends a copy, because a nack would count toward the queue's delivery limit.
func (r *run) requeue(j *job) {
	if j.key != "" || j.session.declared.Type == topology.Stream {
		r.offerAgain(j, requeuePause)
		return
	}
	plan := backOfQueue(j)
	plan.pause, plan.otherwise = requeuePause, func(error) { r.backlog.again(j) }
	r.copyTo(j, plan)
}

// backOfQueue is tried once, because a full queue may be waiting for the job's own ack.
func backOfQueue(j *job) copyPlan {
	return copyPlan{queue: j.session.declared.Name, trail: wire.Trail{Attempts: j.Delivery.Attempt - 1}, once: true}
}

var errNoDeadQueue = errors.New("the queue has no dead queue")

func (r *run) park(j *job) {
	parked := func() {
		r.log.Error("parked a message", zap.String("id", j.Delivery.ID), zap.Int("attempt", j.Delivery.Attempt), zap.Error(j.Verdict.Err))
		r.report(j, &r.counts.parked, surehop.EventParked)
	}
	cannotCopy := func(why error) {
		switch {
		case j.session.declared.DeadLetters: // the broker moves it, without the reason
			parked()
			r.settle(j, true)
		case j.Verdict.Exhausted:
			r.charge(j)
			r.waitHere(j, time.Now().Add(slices.Max(append([]time.Duration{time.Second}, r.judge.Delays...))))
		default:
			r.log.Error("holding a message that cannot be parked",
				zap.String("id", j.Delivery.ID), zap.Error(j.Verdict.Err), zap.NamedError("cause", why))
			r.counts.held.Add(1)
			r.backlog.hold(j)
		}
	}
	switch {
	case errors.Is(j.Verdict.Err, errUnreadable):
		cannotCopy(errUnreadable)
	case !j.session.declared.Dead:
		cannotCopy(errNoDeadQueue)
	default:
		r.copyTo(j, copyPlan{queue: r.queue.DeadQueue(), trail: failure(j), confirmed: parked, otherwise: cannotCopy})
	}
}
