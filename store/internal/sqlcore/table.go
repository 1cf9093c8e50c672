package sqlcore

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/surehop/surehop/outbox"
)

// parked is the held_until of a row that waits for an operator.
const parked = "9223372036854775807"

// table implements outbox.Table, apart from the methods that applications see.
type table[Tx any] struct {
	*Store[Tx]
}

// OutboxTable serves package outbox; applications use an outbox.Outbox.
func (s *Store[Tx]) OutboxTable() outbox.Table {
	return table[Tx]{s}
}

func (t table[Tx]) Woken() <-chan struct{} {
	t.wakeMu.Lock()
	defer t.wakeMu.Unlock()
	if t.woken == nil {
		t.woken = make(chan struct{})
	}
	return t.woken
}

func (t table[Tx]) Wake() {
	t.wake()
}

func (s *Store[Tx]) wake() {
	s.wakeMu.Lock()
	defer s.wakeMu.Unlock()
	if s.woken != nil {
		close(s.woken)
		s.woken = nil
	}
}

func (t table[Tx]) List(ctx context.Context, shares outbox.Shares, skip []int64, limit int) ([]outbox.Entry, error) {
	return readByKey(ctx, t.Store, t.byKey(), func(e *outbox.Entry) []any { return []any{&e.Row, &e.Lane, &e.Size} },
		`SELECT id, lane, size FROM {outbox} o {by key}
		WHERE ({share bit} & ?) <> 0 AND lane {not in} AND {lane is free} ORDER BY id LIMIT ?`,
		int64(shares), numbers(skip), limit)
}

// storedRow is an outbox.Stored as the columns have it.
type storedRow struct {
	row, addedAt, attempts    int64
	envelope, body, lastError []byte
}

func toStored(rows []storedRow) []outbox.Stored {
	stored := make([]outbox.Stored, len(rows))
	for i, r := range rows {
		stored[i] = outbox.Stored{
			Row: r.row, Envelope: r.envelope, Body: r.body,
			AddedAt: time.UnixMilli(r.addedAt), Attempts: int(r.attempts), Error: string(r.lastError),
		}
	}
	return stored
}

func (t table[Tx]) Load(ctx context.Context, rows []int64) ([]outbox.Stored, error) {
	found, err := readByKey(ctx, t.Store, txOptions{opening: t.dialect.planLoad, timer: &t.loadTimer},
		func(r *storedRow) []any { return []any{&r.row, &r.addedAt, &r.attempts, &r.envelope, &r.body} },
		`SELECT id, added_at, attempts, envelope, body FROM {outbox} {by key} WHERE {id in} AND {replicated}`, numbers(rows))
	return toStored(found), err
}

func (t table[Tx]) Delete(ctx context.Context, rows []int64, addedBy time.Time) error {
	return t.writeByKey(ctx, `{delete outbox} WHERE id {in} AND added_at <= ?`, numbers(rows), addedBy.UnixMilli())
}

// Hold changes many rows in one statement, so that a frozen relay keeps none locked.
func (t table[Tx]) Hold(ctx context.Context, failures []outbox.Failure) error {
	for chunk := range slices.Chunk(failures, maxRowsPerStatement) {
		var (
			attempts, texts, delays []any
			rows                    numbers
		)
		for _, f := range chunk {
			attempts, texts = append(attempts, f.Row, f.Attempts), append(texts, f.Row, []byte(f.Error))
			delays, rows = append(delays, f.Row, f.Park, millis(f.Delay)), append(rows, f.Row)
		}
		set := func(column, value string) string {
			return column + ` = CASE id` + strings.Repeat(` WHEN ? THEN `+value, len(chunk)) + ` ELSE ` + column + ` END`
		}
		err := t.writeByKey(ctx, `UPDATE {outbox} {by key} SET `+
			set("attempts", "?")+`, `+set("last_error", "?")+`, `+set("held_until", `CASE WHEN ? THEN `+parked+` ELSE {now} + ? END`)+
			` WHERE id {in} AND COALESCE(held_until, 0) <> `+parked, slices.Concat(attempts, texts, delays, []any{rows})...)
		if err != nil {
			return err
		}
	}
	return nil
}

func (t table[Tx]) Promote(ctx context.Context) (bool, error) {
	const batchSize = 1000
	const named = ` WHERE id {in} AND size >= 0` // without a second column, MySQL ignores {by key}
	due, err := read(ctx, t.Store, oneColumn[int64],
		`SELECT id FROM {scheduled} WHERE due_at <= {now} ORDER BY due_at, id LIMIT ?`, batchSize)
	if err != nil || len(due) == 0 {
		return false, err
	}
	return true, t.transactOwn(ctx, txOptions{opening: t.dialect.limitIdling}, func(tx session) error {
		// Another relay may have moved some of them since.
		ids, err := collect(ctx, tx, oneColumn[int64], `SELECT id FROM {scheduled} {by key}`+named+` ORDER BY id {for update}`, numbers(due))
		if err != nil || len(ids) == 0 {
			return err
		}
		_, err = tx.exec(ctx, `INSERT INTO {outbox} (lane, size, envelope, body, added_at)
			SELECT lane, size, envelope, body, {now} FROM {scheduled} {by key}`+named+` ORDER BY due_at, id`, numbers(ids))
		if err != nil {
			return err
		}
		_, err = tx.exec(ctx, `{delete scheduled}`+named, numbers(ids))
		return err
	})
}

// byKey describes a transaction whose statements follow the outbox's indexes.
func (s *Store[Tx]) byKey() txOptions {
	return txOptions{opening: s.dialect.planByKey}
}

// writeByKey is write for a statement that must follow the outbox's indexes.
func (s *Store[Tx]) writeByKey(ctx context.Context, template string, args ...any) error {
	if s.dialect.planByKey == nil {
		_, err := s.write(ctx, template, args...)
		return err
	}
	if err := s.ready(ctx); err != nil {
		return err
	}
	return s.transactOwn(ctx, s.byKey(), func(tx session) error {
		_, err := tx.exec(ctx, template, args...)
		return err
	})
}

// readByKey is read for a query that must follow the outbox's indexes.
func readByKey[Tx, T any](ctx context.Context, s *Store[Tx], options txOptions, columns func(*T) []any, template string, args ...any) (rows []T, err error) {
	if options.opening == nil {
		return read(ctx, s, columns, template, args...)
	}
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	err = s.transactOwn(ctx, options, func(tx session) error {
		rows, err = collect(ctx, tx, columns, template, args...)
		return err
	})
	return rows, err
}
