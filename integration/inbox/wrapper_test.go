package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/store/sqlstore"
)

type txStore = idempotency.TxStore[*sql.Tx]

// narrowStore has only the methods of the interface.
type narrowStore struct{ txStore }

// ownStore begins its transactions itself.
type ownStore struct {
	txStore

	db *sql.DB
}

func (s ownStore) Transact(ctx context.Context, fn func(context.Context, *sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := fn(ctx, tx); err != nil {
		return err
	}
	return tx.Commit()
}

// splittingStore writes each mark with a call of its own.
type splittingStore struct{ txStore }

func (s splittingStore) MarkAll(ctx context.Context, tx *sql.Tx, marks []idempotency.Mark) (claims []idempotency.Claim, err error) {
	for i := range marks {
		claim, err := s.txStore.MarkAll(ctx, tx, marks[i:i+1])
		if err != nil {
			return nil, err
		}
		claims = append(claims, claim...)
	}
	return claims, nil
}

// tenantStore prepares each transaction, wraps its error, and counts marks.
type tenantStore struct {
	*sqlstore.Store

	largestGroup *atomic.Int64
}

func (s tenantStore) Transact(ctx context.Context, fn func(context.Context, *sql.Tx) error) error {
	err := s.Store.Transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, "SET LOCAL app.tenant = 'acme'"); err != nil {
			return err
		}
		return fn(ctx, tx)
	})
	if err != nil {
		return fmt.Errorf("tenant acme: %w", err)
	}
	return nil
}

func (s tenantStore) MarkAll(ctx context.Context, tx *sql.Tx, marks []idempotency.Mark) ([]idempotency.Claim, error) {
	s.largestGroup.Store(max(s.largestGroup.Load(), int64(len(marks))))
	return s.Store.MarkAll(ctx, tx, marks)
}

func TestHandlersCommitLosesNothingWithAnyStore(t *testing.T) {
	inEach(t, func(t *testing.T, l *ledger) {
		for name, store := range map[string]txStore{"narrow": narrowStore{l.store}, "own": ownStore{l.store, l.db}, "splitting": splittingStore{l.store}} {
			for shape, cfg := range shapes {
				parked := l.settle(l.consumerOn(store), cfg, func(tx anyTx, id string) error {
					err := errors.Join(tx.exec(insertEffect(id+" first")), tx.exec(insertEffect(id+" second")))
					if id == "4" {
						return errors.Join(err, tx.commit())
					}
					return err
				})
				// With its own store, message 4 is charged for the commit that then fails.
				if problem := checkEffects(l.effects(), parked); problem != "" || shape != "batch" && len(without(parked, "4")) > 0 {
					t.Errorf("%s, %s: %s; effects %q, parked %q", name, shape, problem, l.effects(), parked)
				}
			}
		}
	})
}

func TestWrapperIsCalledAndKeepsItsGroups(t *testing.T) {
	l := postgresLedger(t)
	for _, shape := range []string{"group", "batch"} {
		store := tenantStore{l.store, new(atomic.Int64)}
		parked := l.settle(l.consumerOn(store), shapes[shape], func(tx anyTx, id string) error {
			return tx.exec("INSERT INTO effects SELECT '" + id + "' WHERE current_setting('app.tenant', true) = 'acme'")
		})
		wantIDs(t, shape+": parked", parked)
		wantIDs(t, shape+": effects", l.effects(), numbered(8)...)
		if size := store.largestGroup.Load(); size < 2 {
			t.Errorf("%s: the wrapper's MarkAll got at most %d marks, want a group", shape, size)
		}
	}
}

func TestPartialCommitIsParkedBehindAWrappersError(t *testing.T) {
	l := postgresLedger(t)
	parked := l.settle(l.consumerOn(tenantStore{l.store, new(atomic.Int64)}), shapes["alone"], func(tx anyTx, id string) error {
		if id == "4" {
			return errors.Join(tx.commit(), errFailed)
		}
		return nil
	})
	wantIDs(t, "parked", parked, "4")
}
