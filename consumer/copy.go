package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/internal/retry"
	"github.com/surehop/surehop/internal/wire"
	"github.com/surehop/surehop/publisher"
)

// copyPlan says where a job's message goes on.
type copyPlan struct {
	queue string
	trail wire.Trail
	pause time.Duration // before the first try
	once  bool
	// confirmed, which may be nil, runs before the ack.
	confirmed func()
	// otherwise takes over the job if no further try can help.
	otherwise func(error)
}

// copyTo publishes a copy of the job's message in the background, and acks the
// job once that is confirmed. Until then it keeps trying.
func (r *run) copyTo(j *job, plan copyPlan) {
	r.copies.Go(func() {
		switch err := r.publishCopy(j.ctx, j, plan); {
		case err == nil:
			if plan.confirmed != nil {
				plan.confirmed()
			}
			r.settle(j, false)
		case j.ctx.Err() != nil || r.intake.Err() != nil:
			r.backlog.hold(j)
		default:
			plan.otherwise(err)
		}
	})
}

func (r *run) publishCopy(ctx context.Context, j *job, plan copyPlan) error {
	if plan.pause > 0 {
		if err := retry.Sleep(r.intake, plan.pause); err != nil {
			return err
		}
	}
	msg := surehop.Message(wire.Reroute(wire.Message(j.Delivery.Message), plan.trail, plan.queue, j.session.conn.User))
	err := r.publisher.Publish(ctx, msg)
	if _, refused := broker.Reply(err); refused && msg.UserID != "" { // with a token, the broker knows the user by another name
		msg.UserID = ""
		err = r.publisher.Publish(ctx, msg)
	}
	worthAnotherTry := func() bool {
		_, refused := broker.Reply(err)
		refused = refused && errors.Is(err, publisher.ErrRejected)
		return err != nil && !refused && !errors.Is(err, publisher.ErrInvalid) && ctx.Err() == nil && r.intake.Err() == nil
	}
	if plan.once || !worthAnotherTry() {
		return err
	}
	defer r.trouble.begin(fmt.Errorf("cannot move messages to %q: %w", plan.queue, err), r.log)()
	for delays := retry.Backoff(100*time.Millisecond, 5*time.Second); worthAnotherTry(); {
		if errors.Is(err, publisher.ErrUnroutable) && r.trouble.mayDeclare() {
			_, _ = declare.Ensure(ctx, r.broker, declare.Queue(r.queue)) // the next try shows whether it helped
		}
		select {
		case <-time.After(delays.NextBackOff()):
			err = r.publisher.Publish(ctx, msg)
		case <-ctx.Done():
		case <-r.intake.Done():
		}
	}
	return err
}

// copyTrouble follows the copies that have failed and are still being tried.
type copyTrouble struct {
	mu       sync.Mutex
	count    int
	latest   error
	declared time.Time
}

func (t *copyTrouble) begin(err error, log *zap.Logger) (end func()) {
	t.mu.Lock()
	t.count++
	t.latest = err
	first := t.count == 1
	t.mu.Unlock()
	if first {
		log.Error("keeping deliveries unacked until their copies are confirmed", zap.Error(err))
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.count--; t.count == 0 {
			t.latest = nil
		}
	}
}

func (t *copyTrouble) err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.latest
}

// mayDeclare lets one copy a second declare the missing queue for them all.
func (t *copyTrouble) mayDeclare() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.declared) < time.Second {
		return false
	}
	t.declared = time.Now()
	return true
}
