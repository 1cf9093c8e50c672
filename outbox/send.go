package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/wire"
	"github.com/surehop/surehop/publisher"
)

// maxErrorSize bounds the text stored with a failed row.
const maxErrorSize = 2000

// errShareLost is the result of a row that was not sent because it has become
// another relay's.
var errShareLost = errors.New("the row's share was given up")

// result is the outcome of sending a row.
type result struct {
	row *row
	err error
}

// failedRow is a failure that waits to be recorded, while its lane stays stopped.
type failedRow struct {
	Failure

	lane      *lane
	messageID string
}

// dispatch takes a row that the plan wants sent.
func (r *relay) dispatch(next *row) {
	if r.plan.sending == 1 && !r.unanswered {
		r.answeredAt = time.Now()
	}
	r.outgoing <- next
}

// send is the goroutine that hands rows to the publisher, in the plan's order.
// Results come back in any order, so that a slow one delays no other.
func (r *relay) send(ctx context.Context) {
	for {
		select {
		case next := <-r.outgoing:
			if confirmation, err := r.publish(ctx, next); err != nil {
				r.results <- result{next, err}
			} else {
				confirmation.Then(func(error) { r.results <- result{next, confirmation.Err()} }) // Err keeps it from Flush
			}
		case <-ctx.Done():
			return
		}
	}
}

func (r *relay) publish(ctx context.Context, next *row) (*publisher.Confirmation, error) {
	if !Shares(r.sendable.Load()).hasLane(next.Lane) {
		return nil, errShareLost
	}
	if corrupt := next.content.corrupt; corrupt != nil {
		return nil, fmt.Errorf("%w: %w", publisher.ErrInvalid, corrupt)
	}
	// The publisher retries after a nack, which helps during a leader election. But the
	// rows for a full queue would fill its window and block all others. So after a
	// rejection, the first nack fails a row.
	at := r.rejectedAt.Load()
	failOnNack := at != nil && time.Since(*at) < 2*r.cfg.maxRetryDelay()
	return r.pub.PublishAsync(ctx, surehop.Message(wire.Resend(wire.Message(next.content.message), failOnNack)))
}

// settle acts on the outcome of a send.
func (r *relay) settle(res result) {
	row, err := res.row, res.err
	switch {
	case err == nil:
		r.answered()
		r.sent.add(row, r.answeredAt)
		r.plan.confirmed(row)
	case errors.Is(err, publisher.ErrUnroutable), errors.Is(err, publisher.ErrRejected), errors.Is(err, publisher.ErrInvalid):
		r.answered()
		if errors.Is(err, publisher.ErrRejected) {
			r.rejectedAt.Store(new(r.answeredAt))
		}
		r.failures = append(r.failures, r.countAttempt(row, err))
		r.plan.failed(row)
	default: // not the row's fault: a later listing returns it again
		r.plan.failed(row)
		r.plan.remove(row.lane)
		r.interrupted(err)
	}
}

func (r *relay) answered() {
	r.answeredAt, r.unanswered = time.Now(), false
}

// interrupted handles a send that ended without an answer from the broker.
func (r *relay) interrupted(err error) {
	switch {
	case errors.Is(err, errShareLost), r.ending:
	case errors.Is(err, publisher.ErrClosed), errors.Is(err, surehop.ErrClosed):
		r.ending, r.fatal = true, err
	default:
		if !r.unanswered {
			r.cfg.Logger.Warn("outbox relay waits for the broker", zap.Error(err))
		}
		r.unanswered = true
		r.listing.notBefore = time.Now().Add(r.cfg.PollInterval)
	}
}

// countAttempt returns the failure to record for a row.
func (r *relay) countAttempt(failed *row, err error) failedRow {
	attempts, text := failed.content.attempts+1, err.Error()
	return failedRow{
		Row:       failed.Row,
		Attempts:  attempts,
		Error:     strings.ToValidUTF8(text[:min(len(text), maxErrorSize)], "\uFFFD"),
		Park:      attempts >= r.cfg.MaxAttempts,
		Delay:     r.cfg.retryDelay(attempts),
		lane:      failed.lane,
		messageID: failed.content.message.ID,
	}
}

// hold starts to record the failures so far.
func (r *relay) hold(ctx context.Context) {
	if r.listing.busy || len(r.failures) == 0 {
		return
	}
	r.listing.busy = true
	failed := r.failures[:min(len(r.failures), batchSize)]
	r.failures = slices.Clone(r.failures[len(failed):])
	failures := make([]Failure, len(failed))
	for i, f := range failed {
		failures[i] = f.Failure
	}
	r.start(ctx, "record failures", queryTimeout, func(ctx context.Context) error {
		return r.table.Hold(ctx, failures)
	}, func() {
		r.listing.busy = false
		for _, f := range failed {
			r.plan.remove(f.lane)
		}
		r.report(failed)
	})
}

// report logs each parked row, and one line for all that will be tried again.
func (r *relay) report(failed []failedRow) {
	fields := func(f failedRow) []zap.Field {
		return []zap.Field{zap.Int64("row", f.Row), zap.String("message_id", f.messageID), zap.Int("attempts", f.Attempts), zap.String("error", f.Error)}
	}
	var retried []failedRow
	for _, f := range failed {
		if f.Park {
			r.cfg.Logger.Error("outbox row is parked", fields(f)...)
		} else {
			retried = append(retried, f)
		}
	}
	if len(retried) > 0 {
		r.cfg.Logger.Warn("outbox row failed and will be tried again", append(fields(retried[0]), zap.Int("other_rows", len(retried)-1))...)
	}
}
