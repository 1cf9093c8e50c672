package sqlcore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/surehop/surehop/idempotency"
)

// rollbackTimeout bounds the wait for a rollback. After it the connection is
// closed, which also rolls back.
const rollbackTimeout = 2 * time.Second

// Transact runs fn in a transaction, once. It commits if fn returns nil, and
// otherwise rolls back and returns fn's error; it also rolls back on a panic.
// It returns nil only if the commit certainly happened. If fn added to the
// outbox, the commit wakes the relays that run on this store.
func (s *Store[Tx]) Transact(ctx context.Context, fn func(ctx context.Context, tx Tx) error) error {
	if group := idempotency.GroupFrom(ctx); group != nil {
		return s.transactGuarded(ctx, group, fn)
	}
	_, err := s.transactWatched(ctx, func(ctx context.Context, tx Tx, w *watch) error {
		if err := fn(ctx, tx); err != nil {
			return err
		}
		return cmp.Or(ctx.Err(), w.check(ctx))
	})
	return err
}

// transactWatched is a transaction in which an application's code runs.
func (s *Store[Tx]) transactWatched(ctx context.Context, fn func(context.Context, Tx, *watch) error) (ending, error) {
	if err := s.ready(ctx); err != nil {
		return rolledBack, err
	}
	options := txOptions{timer: &s.txTimer}
	if !s.manualCommit.Load() {
		options.settings = s.dialect.noAutocommit
	}
	appends := s.appends.Load()
	end, err := s.transact(ctx, options, func(tx Transaction[Tx]) error {
		w := &watch{Watcher: tx.Watch(), tx: s.in(tx.Tx()), dialect: s.dialect}
		if err := w.start(ctx); err != nil {
			return s.storeFault("begin a transaction", err)
		}
		return fn(ctx, tx.Tx(), w)
	})
	if err == nil && s.appends.Load() != appends { // perhaps by another transaction, which is harmless
		s.wake()
	}
	return end, err
}

// txOptions describes a transaction.
type txOptions struct {
	settings Settings
	// opening is its first statements.
	opening []string
	// timer is nil if a failover may lose the commit.
	timer *commitTimer
}

// ending is how the store ended a transaction.
type ending uint8

const (
	rolledBack     ending = iota
	commitSent            // whatever the answer was
	closedByCaller        // a method of Tx had ended it already
	connectionLost
)

func (s *Store[Tx]) transact(ctx context.Context, options txOptions, fn func(Transaction[Tx]) error) (end ending, err error) {
	if err := s.lockWriter(ctx); err != nil {
		return end, err
	}
	defer s.unlockWriter()
	tx, err := s.begin(ctx, options.settings)
	if err != nil {
		return end, s.storeFault("begin a transaction", err)
	}

	defer func() {
		if end == commitSent {
			return
		}
		switch failure := rollback(ctx, tx); {
		case errors.Is(failure, ErrTxClosed):
			end = closedByCaller
		case failure != nil:
			end = connectionLost
		}
		// A network error can come from the database or from another server that fn uses.
		// If the rollback fails too, it was the database, unless fn's own deadline closed
		// the connection.
		if end == connectionLost && err != nil && !isContextError(err) && s.Classify(err) == idempotency.Failed {
			err = &faultError{idempotency.Unavailable, err}
		}
	}()
	if err := s.in(tx.Tx()).execAll(ctx, options.opening); err != nil {
		return end, err
	}
	if err := fn(tx); err != nil {
		return end, err
	}
	end = commitSent
	start := time.Now()
	switch err := tx.Commit(ctx); {
	case err == nil:
		return end, s.confirm(ctx, options.timer, start)
	case errors.Is(err, ErrNotCommitted):
		return end, err
	default:
		return end, &faultError{idempotency.Unavailable, fmt.Errorf("the outcome of the commit is unknown: %w", err)}
	}
}

// begin takes the write lock at once where there is only one, because a
// transaction that has read cannot wait for it.
func (s *Store[Tx]) begin(ctx context.Context, settings Settings) (tx Transaction[Tx], err error) {
	if s.dialect.lockForWriting == "" {
		return s.driver.Begin(ctx, settings)
	}
	err = s.retryConflicts(ctx, func() error {
		if tx, err = s.driver.Begin(ctx, settings); err != nil {
			return err
		}
		if _, err = s.in(tx.Tx()).exec(ctx, s.dialect.lockForWriting); err != nil {
			_ = rollback(ctx, tx) // nothing was written
		}
		return err
	})
	return tx, err
}

func rollback[Tx any](ctx context.Context, tx Transaction[Tx]) error {
	ctx, cancel := context.WithTimeout(ctx, rollbackTimeout)
	defer cancel()
	return tx.Rollback(ctx)
}

func (s *Store[Tx]) lockWriter(ctx context.Context) error {
	if s.writer == nil {
		return nil
	}
	select {
	case s.writer <- struct{}{}:
		return nil
	case <-ctx.Done():
		return &faultError{idempotency.Unavailable, ctx.Err()}
	case <-time.After(s.cfg.LockTimeout):
		return s.lockTimedOut("the database's write lock")
	}
}

func (s *Store[Tx]) unlockWriter() {
	if s.writer != nil {
		<-s.writer
	}
}
