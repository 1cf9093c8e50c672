package outbox_test

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/bits"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/storetest"
)

// memoryStore is an outbox.Store in memory. It follows the clock of testing/synctest.
type memoryStore struct {
	mu sync.Mutex // guards all fields

	// fault, if set, is asked about each call of a relay. It gives the call's
	// duration, and whether the call fails before or after it takes effect.
	fault     func() (takes time.Duration, failsBefore, failsAfter bool)
	schemaErr error

	rows, scheduled []*memoryRow
	lastRow         int64
	vhost           string
	relays          map[int64]memoryRelay
	owners          [outbox.ShareCount]int64
	woken           chan struct{}
}

type memoryRow struct {
	outbox.Stored

	lane      int64
	heldUntil time.Time // or when it is due
	parked    bool
}

type memoryRelay struct {
	until   time.Time
	stalled bool
}

type memoryTx struct{ rows []*memoryRow }

var errDatabase = errors.New("the database is away")

func newMemoryStore() *memoryStore {
	return &memoryStore{relays: map[int64]memoryRelay{}, woken: make(chan struct{})}
}

func TestMemoryStoreConforms(t *testing.T) {
	storetest.Outbox(t, func(*testing.T, storetest.Settings) storetest.OutboxStore[*memoryTx] { return newMemoryStore() })
}

func (s *memoryStore) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *memoryStore) call(ctx context.Context, do func()) error {
	var (
		takes                   time.Duration
		failsBefore, failsAfter bool
	)
	s.locked(func() {
		if s.fault != nil {
			takes, failsBefore, failsAfter = s.fault()
		}
	})
	if !failsBefore {
		s.locked(do)
	}
	select { // the answer is out of date when it arrives
	case <-time.After(takes):
	case <-ctx.Done():
		return ctx.Err()
	}
	if failsBefore || failsAfter {
		return errDatabase
	}
	return nil
}

func (s *memoryStore) Transact(ctx context.Context, fn func(context.Context, *memoryTx) error) error {
	var tx memoryTx
	if err := fn(ctx, &tx); err != nil {
		return err
	}
	s.locked(func() {
		for _, row := range tx.rows {
			if row.heldUntil.IsZero() {
				s.insert(row)
			} else {
				s.scheduled = append(s.scheduled, row)
			}
		}
	})
	s.Wake()
	return nil
}

func (s *memoryStore) insert(row *memoryRow) {
	s.lastRow++
	row.Row, row.AddedAt, row.heldUntil = s.lastRow, time.Now(), time.Time{}
	s.rows = append(s.rows, row)
}

func (*memoryStore) Append(_ context.Context, tx *memoryTx, due time.Time, records []outbox.Record) error {
	for _, r := range records {
		tx.rows = append(tx.rows, &memoryRow{Envelope: r.Envelope, Body: r.Body, lane: r.Lane, heldUntil: due})
	}
	return nil
}

func (s *memoryStore) OutboxTable() outbox.Table { return s }

func (s *memoryStore) Check(ctx context.Context) (schemaErr error) {
	err := s.call(ctx, func() { schemaErr = s.schemaErr })
	return cmp.Or(err, schemaErr)
}

func (s *memoryStore) Woken() (woken <-chan struct{}) {
	s.locked(func() { woken = s.woken })
	return woken
}

func (s *memoryStore) Wake() {
	s.locked(func() {
		close(s.woken)
		s.woken = make(chan struct{})
	})
}

func (s *memoryStore) Lease(ctx context.Context, request outbox.LeaseRequest) (lease outbox.Lease, refusal error) {
	err := s.call(ctx, func() {
		if s.vhost = cmp.Or(s.vhost, request.VHost); s.vhost != request.VHost {
			refusal = outbox.ErrOtherVHost
			return
		}
		s.relays[request.Relay] = memoryRelay{time.Now().Add(request.For), request.Stalled}
		maps.DeleteFunc(s.relays, func(_ int64, r memoryRelay) bool { return !r.until.After(time.Now()) })
		lease.Quota = s.quota(request.Relay)
		for share, owner := range s.owners {
			if owner == request.Relay && request.Release&(1<<share) != 0 {
				s.owners[share] = 0
			} else if owner == request.Relay {
				lease.Held |= 1 << share
			}
		}
		for share, owner := range s.owners {
			if _, live := s.relays[owner]; !live && bits.OnesCount32(uint32(lease.Held)) < lease.Quota {
				s.owners[share] = request.Relay
				lease.Held |= 1 << share
			}
		}
	})
	return lease, cmp.Or(err, refusal)
}

func (s *memoryStore) quota(relay int64) int {
	all := slices.Sorted(maps.Keys(s.relays))
	working := slices.DeleteFunc(slices.Clone(all), func(id int64) bool { return s.relays[id].stalled })
	if len(working) == 0 {
		working = all
	}
	if rank := slices.Index(working, relay); rank >= 0 {
		return (outbox.ShareCount + rank) / len(working)
	}
	return 0
}

func (s *memoryStore) Resign(ctx context.Context, relay int64) error {
	return s.call(ctx, func() { delete(s.relays, relay) })
}

func (s *memoryStore) Promote(ctx context.Context) (due bool, err error) {
	err = s.call(ctx, func() {
		slices.SortStableFunc(s.scheduled, func(a, b *memoryRow) int { return a.heldUntil.Compare(b.heldUntil) })
		for ; len(s.scheduled) > 0 && !s.scheduled[0].heldUntil.After(time.Now()); s.scheduled = s.scheduled[1:] {
			s.insert(s.scheduled[0])
			due = true
		}
	})
	return due, err
}

func (s *memoryStore) List(ctx context.Context, shares outbox.Shares, skip []int64, limit int) (entries []outbox.Entry, err error) {
	err = s.call(ctx, func() {
		skip = slices.Clone(skip)
		for _, r := range s.rows {
			if r.parked || r.heldUntil.After(time.Now()) {
				skip = append(skip, r.lane)
			}
		}
		for _, r := range s.rows {
			if len(entries) < limit && shares&(1<<(r.lane%outbox.ShareCount)) != 0 && !slices.Contains(skip, r.lane) {
				entries = append(entries, outbox.Entry{Row: r.Row, Lane: r.lane, Size: int64(len(r.Envelope) + len(r.Body))})
			}
		}
	})
	return entries, err
}

// find returns those of the rows that exist.
func (s *memoryStore) find(rows ...int64) (found []*memoryRow) {
	for _, id := range rows {
		if i, exists := slices.BinarySearchFunc(s.rows, id, func(r *memoryRow, id int64) int { return cmp.Compare(r.Row, id) }); exists {
			found = append(found, s.rows[i])
		}
	}
	return found
}

func (s *memoryStore) Load(ctx context.Context, rows []int64) (stored []outbox.Stored, err error) {
	err = s.call(ctx, func() {
		for _, r := range s.find(rows...) {
			stored = append(stored, r.Stored)
		}
	})
	return stored, err
}

func (s *memoryStore) Delete(ctx context.Context, rows []int64, addedBy time.Time) error {
	return s.call(ctx, func() {
		s.rows = slices.DeleteFunc(s.rows, func(r *memoryRow) bool { return slices.Contains(rows, r.Row) && !r.AddedAt.After(addedBy) })
	})
}

func (s *memoryStore) Hold(ctx context.Context, failures []outbox.Failure) error {
	return s.call(ctx, func() {
		for _, f := range failures {
			if found := s.find(f.Row); len(found) > 0 && !found[0].parked {
				r := found[0]
				r.Attempts, r.Error, r.parked, r.heldUntil = f.Attempts, f.Error, f.Park, time.Now().Add(f.Delay)
			}
		}
	})
}

func (s *memoryStore) Backlog(context.Context) (b outbox.Backlog, _ error) {
	s.locked(func() {
		b.Pending, b.Scheduled = int64(len(s.rows)), int64(len(s.scheduled))
		for _, r := range s.rows {
			b.OldestAge = max(b.OldestAge, time.Since(r.AddedAt))
			if r.parked {
				b.Parked++
			}
		}
	})
	return b, nil
}

func (s *memoryStore) Retry(ctx context.Context, rows []int64) (count int, err error) {
	err = s.call(ctx, func() {
		for _, r := range s.find(rows...) {
			if r.parked {
				r.Attempts, r.Error, r.parked, r.heldUntil = 0, "", false, time.Time{}
				count++
			}
		}
	})
	return count, err
}

func (s *memoryStore) Discard(ctx context.Context, rows []int64) (count int, err error) {
	err = s.call(ctx, func() {
		before := len(s.rows)
		s.rows = slices.DeleteFunc(s.rows, func(r *memoryRow) bool { return r.parked && slices.Contains(rows, r.Row) })
		count = before - len(s.rows)
	})
	return count, err
}

func (s *memoryStore) Parked(ctx context.Context, after int64, limit int) (page []outbox.Stored, err error) {
	err = s.call(ctx, func() {
		for _, r := range s.rows {
			if r.parked && r.Row > after && len(page) < limit {
				page = append(page, r.Stored)
				page[len(page)-1].Body = nil
			}
		}
	})
	return page, err
}
