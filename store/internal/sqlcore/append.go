package sqlcore

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/surehop/surehop/outbox"
)

// maxBytesPerStatement keeps an insert of many rows well below MySQL's packet
// limit. A larger row goes alone.
const maxBytesPerStatement = 1 << 20

// Append serves package outbox; applications call Outbox.Add.
func (s *Store[Tx]) Append(ctx context.Context, tx Tx, due time.Time, records []outbox.Record) error {
	s.appends.Add(1)
	in, to := s.in(tx), s.destinationOf(due)
	// With one writer the check comes last, because a transaction that has read
	// cannot wait for the write lock.
	if s.writer == nil {
		if err := s.checkForAppend(ctx, in); err != nil {
			return err
		}
	}
	for len(records) > 0 {
		template, args, count := insertRecords(to, records)
		if err := s.insert(ctx, in, template, args); err != nil {
			return s.explainMissing(err)
		}
		records = records[count:]
	}
	return s.checkForAppend(ctx, in)
}

// checkForAppend uses the caller's transaction, because the pool may have no other connection.
func (s *Store[Tx]) checkForAppend(ctx context.Context, in session) error {
	if s.appendChecked.Load() || s.checked.Load() {
		return nil
	}
	err := s.checkIn(ctx, in)
	s.appendChecked.Store(err == nil)
	return err
}

// insert waits for the write lock where there is only one. A statement that
// finds it taken leaves the caller's transaction usable.
func (s *Store[Tx]) insert(ctx context.Context, tx session, template string, args []any) (err error) {
	if s.writer == nil {
		_, err = tx.exec(ctx, template, args...)
		return err
	}
	waiting := s.retryConflicts(ctx, func() error {
		if _, err = tx.exec(ctx, template, args...); err != nil && s.dialect.code(err) == s.dialect.staleSnapshot {
			err = fmt.Errorf("the transaction read before it took the write lock; begin it with the store's Transact or BEGIN IMMEDIATE: %w", err)
			return nil
		}
		return err
	})
	return cmp.Or(waiting, err)
}

// destination is the table that records go to, and the time that they get there.
type destination struct {
	insert string
	time   any // Unix milliseconds, or nil for {now}
}

func (s *Store[Tx]) destinationOf(due time.Time) destination {
	const intoOutbox = `INSERT INTO {outbox} (lane, size, envelope, body, added_at) VALUES `
	switch {
	case !due.IsZero():
		return destination{`INSERT INTO {scheduled} (lane, size, envelope, body, due_at) VALUES `, due.Add(time.Millisecond - 1).UnixMilli()}
	case s.dialect.embedded: // compiling {now} would make the insert a quarter slower
		return destination{intoOutbox, time.Now().UnixMilli()}
	default:
		return destination{insert: intoOutbox}
	}
}

// insertRecords returns a statement for the first count records.
func insertRecords(to destination, records []outbox.Record) (template string, args []any, count int) {
	args = make([]any, 0, 5*min(len(records), maxRowsPerStatement))
	total := 0
	for _, record := range records {
		size := len(record.Envelope) + len(record.Body)
		if total += size; count == maxRowsPerStatement || count > 0 && total > maxBytesPerStatement {
			break
		}
		args = append(args, record.Lane, int64(size), record.Envelope, record.Body)
		if to.time != nil {
			args = append(args, to.time)
		}
		count++
	}
	if to.time == nil {
		return to.insert + repeat(`(?, ?, ?, ?, {now})`, count), args, count
	}
	return to.insert + repeat(`(?, ?, ?, ?, ?)`, count), args, count
}
