package sqlcore

import (
	"context"
	"slices"
	"time"

	"github.com/surehop/surehop/outbox"
)

// maxCounted is where Backlog stops counting, which bounds its cost.
const maxCounted = 100_000

func (t table[Tx]) Backlog(ctx context.Context) (outbox.Backlog, error) {
	// Rows beyond the counted ones are estimated from the span of their numbers.
	count := func(table string) string {
		return `(SELECT COUNT(*) + COALESCE((SELECT MAX(id) FROM ` + table + `) - MAX(id), 0)
			FROM (SELECT id FROM ` + table + ` ORDER BY id LIMIT ?) counted)`
	}
	type measures struct{ pending, scheduled, parked, oldest int64 }
	rows, err := readByKey(ctx, t.Store, t.byKey(),
		func(m *measures) []any { return []any{&m.pending, &m.scheduled, &m.parked, &m.oldest} },
		`SELECT `+count("{outbox}")+`, `+count("{scheduled}")+`,
			(SELECT COUNT(*) FROM (SELECT id FROM {outbox} WHERE held_until = `+parked+` LIMIT ?) counted),
			COALESCE((SELECT {now} - added_at FROM {outbox} ORDER BY id LIMIT 1), 0)`,
		maxCounted, maxCounted, maxCounted)
	if err != nil {
		return outbox.Backlog{}, err
	}
	m := rows[0]
	return outbox.Backlog{
		Pending:     m.pending,
		Parked:      m.parked,
		Scheduled:   m.scheduled,
		OldestAge:   time.Duration(max(m.oldest, 0)) * time.Millisecond,
		Approximate: max(m.pending, m.scheduled) > maxCounted,
	}, nil
}

func (t table[Tx]) Parked(ctx context.Context, after int64, limit int) ([]outbox.Stored, error) {
	found, err := readByKey(ctx, t.Store, t.byKey(),
		func(r *storedRow) []any { return []any{&r.row, &r.addedAt, &r.attempts, &r.envelope, &r.lastError} },
		`SELECT id, added_at, attempts, envelope, last_error FROM {outbox}
		WHERE held_until = `+parked+` AND id > ? ORDER BY id LIMIT ?`, after, limit)
	return toStored(found), err
}

func (t table[Tx]) Retry(ctx context.Context, rows []int64) (int, error) {
	return t.changeParked(ctx, `UPDATE {outbox} {by key} SET attempts = 0, held_until = NULL, last_error = NULL`, rows)
}

func (t table[Tx]) Discard(ctx context.Context, rows []int64) (int, error) {
	return t.changeParked(ctx, `{delete outbox}`, rows)
}

func (t table[Tx]) changeParked(ctx context.Context, change string, rows []int64) (total int, err error) {
	for chunk := range slices.Chunk(rows, maxRowsPerStatement) {
		changed, err := t.write(ctx, change+` WHERE id {in} AND held_until = `+parked, numbers(chunk))
		if err != nil {
			return total, err
		}
		total += int(changed)
	}
	return total, nil
}
