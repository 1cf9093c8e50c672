package sqlcore

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/surehop/surehop/idempotency"
)

// A PostgreSQL commit waits for the synchronous standby. If that wait is cancelled,
// the commit becomes visible although a failover would lose it. So:
//
//   - A query whose rows lead to an ack or a publish tests {replicated}. Its own
//     commit then waits for the standby, which has all earlier commits by then.
//   - A cancelled commit reports success, with a warning that drivers do not pass
//     on. A commit that took unusually long is therefore checked.

var errNoStandby = errors.New("no synchronous standby is connected")

// commitTimer knows how long one kind of commit usually takes.
type commitTimer struct {
	usual atomic.Int64 // a moving average, in nanoseconds
}

// limit is the duration from which a commit may have waited until it was cancelled.
func (t *commitTimer) limit() time.Duration {
	return 2*time.Duration(t.usual.Load()) + 2*time.Millisecond
}

// record caps took, so that one long wait hardly changes the limit.
func (t *commitTimer) record(took time.Duration) {
	t.usual.Add((int64(min(took, t.limit())) - t.usual.Load()) / 8)
}

// confirm checks a commit that began at start and has just reported success. A nil
// timer stands for a commit that a failover may lose.
func (s *Store[Tx]) confirm(ctx context.Context, timer *commitTimer, start time.Time) error {
	if timer == nil || s.dialect.awaitStandby == "" {
		return nil
	}
	took := time.Since(start)
	if took > timer.limit() {
		if err := s.awaitStandby(ctx); err != nil {
			return &faultError{idempotency.Unavailable, fmt.Errorf("the commit may not have reached the standby: %w", err)}
		}
	}
	timer.record(took)
	return nil
}

func (s *Store[Tx]) awaitStandby(ctx context.Context) error {
	waited, err := collect(ctx, s.pool(), oneColumn[int64], s.dialect.awaitStandby)
	if err != nil || len(waited) == 0 {
		return err
	}
	// That wait can have been cancelled too.
	standbys, err := collect(ctx, s.pool(), oneColumn[int64], s.dialect.listStandbys)
	if err == nil && len(standbys) == 0 {
		return errNoStandby
	}
	return err
}
