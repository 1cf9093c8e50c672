package sqlcore

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/internal/retry"
)

// retryConflicts repeats step while it meets conflicts, for at most the lock timeout.
func (s *Store[Tx]) retryConflicts(ctx context.Context, step func() error) error {
	err := step()
	if err == nil || s.Classify(err) != idempotency.Conflict {
		return err
	}
	delays := retry.Backoff(time.Millisecond, 25*time.Millisecond)
	delays.MaxElapsedTime = s.cfg.LockTimeout
	return backoff.Retry(func() error {
		err := step()
		if err != nil && s.Classify(err) != idempotency.Conflict {
			return backoff.Permanent(err)
		}
		return err
	}, backoff.WithContext(delays, ctx))
}

func (s *Store[Tx]) in(tx Tx) session {
	return session{s.driver.In(tx), s.statements}
}

func (s *Store[Tx]) pool() session {
	return session{s.driver, s.statements}
}

// transactOwn runs fn in a transaction of the store's own, again after a conflict.
func (s *Store[Tx]) transactOwn(ctx context.Context, options txOptions, fn func(session) error) error {
	return s.retryConflicts(ctx, func() error {
		_, err := s.transact(ctx, options, func(tx Transaction[Tx]) error { return fn(s.in(tx.Tx())) })
		return err
	})
}

// write runs one statement and commits it.
func (s *Store[Tx]) write(ctx context.Context, template string, args ...any) (affected int64, err error) {
	if err := s.ready(ctx); err != nil {
		return 0, err
	}
	exec := func(in session) (err error) {
		affected, err = in.exec(ctx, template, args...)
		return err
	}
	if s.manualCommit.Load() {
		err = s.transactOwn(ctx, txOptions{}, exec)
		return affected, err
	}
	if err := s.lockWriter(ctx); err != nil {
		return 0, err
	}
	defer s.unlockWriter()
	err = s.retryConflicts(ctx, func() error { return exec(s.pool()) })
	return affected, err
}

// writeConfirmed is write for a change that leads to an ack.
func (s *Store[Tx]) writeConfirmed(ctx context.Context, template string, args ...any) (int64, error) {
	start := time.Now()
	affected, err := s.write(ctx, template, args...)
	if err != nil {
		return 0, err
	}
	return affected, s.confirm(ctx, &s.statementTimer, start)
}

// readCommitted gives fn a session that sees the committed rows, and no others.
func (s *Store[Tx]) readCommitted(ctx context.Context, fn func(session) error) error {
	if s.dialect.readCommitted == "" {
		return fn(s.pool())
	}
	set := []string{s.dialect.readCommitted}
	if s.manualCommit.Load() { // the connection's last user may have left a transaction open
		set = []string{"COMMIT", s.dialect.readCommitted}
	}
	_, err := s.transact(ctx, txOptions{settings: Settings{Set: set}}, func(tx Transaction[Tx]) error { return fn(s.in(tx.Tx())) })
	return err
}

// read is collect outside any caller's transaction.
func read[Tx, T any](ctx context.Context, s *Store[Tx], columns func(*T) []any, template string, args ...any) (rows []T, err error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	err = s.retryConflicts(ctx, func() error {
		return s.readCommitted(ctx, func(in session) (err error) {
			rows, err = collect(ctx, in, columns, template, args...)
			return err
		})
	})
	return rows, err
}

// readConfirmed is read for a query that tests {replicated}.
func readConfirmed[Tx, T any](ctx context.Context, s *Store[Tx], columns func(*T) []any, template string, args ...any) ([]T, error) {
	start := time.Now()
	rows, err := read(ctx, s, columns, template, args...)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	return rows, s.confirm(ctx, &s.statementTimer, start)
}
