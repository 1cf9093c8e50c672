package outbox

import (
	"context"
	"slices"
	"time"
)

const (
	// maxDeleteDelay is how long a confirmed row waits for others to be deleted with.
	maxDeleteDelay = 25 * time.Millisecond
	// The last rows of a backlog of at least minBacklog rows are deleted at once. Rows
	// that come one by one wait, or each would need a statement of its own.
	minBacklog = batchSize / 4
)

// sent is the confirmed rows that wait to be deleted.
type sent struct {
	// batches groups the rows by the second in which they were loaded. That keeps
	// rows from before and after a failover apart; see Table.Delete.
	batches  map[int64]sentBatch
	count    int
	since    time.Time
	deleting bool
	// sinceEmpty counts the rows confirmed since the last delete that found the plan empty.
	sinceEmpty int
}

// sentBatch is the arguments of one Table.Delete.
type sentBatch struct {
	rows    []int64
	addedBy time.Time
}

func (s *sent) add(confirmed *row, now time.Time) {
	if s.count == 0 {
		s.batches, s.since = map[int64]sentBatch{}, now
	}
	batch := s.batches[confirmed.content.loadedIn]
	batch.rows = append(batch.rows, confirmed.Row)
	if addedAt := confirmed.content.addedAt; addedAt.After(batch.addedBy) {
		batch.addedBy = addedAt
	}
	s.batches[confirmed.content.loadedIn] = batch
	s.count++
	s.sinceEmpty++
}

// wait returns how much longer the rows wait for others, given the plan's queued rows.
func (s *sent) wait(queued int, now time.Time) time.Duration {
	if s.count >= batchSize || queued == 0 && s.sinceEmpty >= minBacklog {
		return 0
	}
	return maxDeleteDelay - now.Sub(s.since)
}

// take returns the batches for a delete that starts now.
func (s *sent) take(queued int) map[int64]sentBatch {
	batches := s.batches
	s.batches, s.count, s.deleting = nil, 0, true
	if queued == 0 {
		s.sinceEmpty = 0
	}
	return batches
}

// delete starts to delete the confirmed rows, once they have waited long enough.
func (r *relay) delete(ctx context.Context, now time.Time) time.Duration {
	if r.sent.deleting || r.sent.count == 0 {
		return untilNextEvent
	}
	if wait := r.sent.wait(r.plan.queued, now); wait > 0 && !r.ending {
		return wait
	}
	batches := r.sent.take(r.plan.queued)
	r.start(ctx, "delete sent rows", queryTimeout, func(ctx context.Context) error {
		for _, batch := range batches {
			slices.Sort(batch.rows)
			if err := r.table.Delete(ctx, batch.rows, batch.addedBy); err != nil {
				return err
			}
		}
		return nil
	}, func() {
		r.sent.deleting = false
		for _, batch := range batches {
			r.plan.deleted(batch.rows)
		}
	})
	return untilNextEvent
}
