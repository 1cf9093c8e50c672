// Package stores_test runs every store against a real server.
package stores_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/store/storetest"
)

func TestMain(m *testing.M) { rig.Main(m) }

// fullStore is all that a SQL store implements.
type fullStore[Tx any] interface {
	idempotency.Store
	idempotency.TxStore[Tx]
	storetest.OutboxStore[Tx]
}

func execSQL(ctx context.Context, tx *sql.Tx, query string) error {
	_, err := tx.ExecContext(ctx, query)
	return err
}

func execPgx(ctx context.Context, tx pgx.Tx, query string) error {
	_, err := tx.Exec(ctx, query)
	return err
}

func exec(t *testing.T, db *sql.DB, queries ...string) {
	t.Helper()
	for _, query := range queries {
		if _, err := db.ExecContext(rig.Context(t), query); err != nil {
			t.Fatalf("%s: %v", query, err)
		}
	}
}

func markOf(id string) idempotency.Mark {
	return idempotency.Mark{Scope: "billing", ID: id, Digest: idempotency.DigestOf([]byte(id))}
}

// mark commits one mark.
func mark[Tx any](ctx context.Context, store idempotency.TxStore[Tx], id string) (claim idempotency.Claim, err error) {
	err = store.Transact(ctx, func(ctx context.Context, tx Tx) error {
		claims, err := store.MarkAll(ctx, tx, []idempotency.Mark{markOf(id)})
		if err == nil {
			claim = claims[0]
		}
		return err
	})
	return claim, err
}
