package stores_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/pgxstore"
	"github.com/surehop/surehop/store/sqlstore"
)

func TestUncommittedRowsStayUnseenAtReadUncommitted(t *testing.T) {
	t.Parallel()
	db := testdb.OpenDSN(t, "mysql", rig.NewMySQL(t).DSN+"?transaction_isolation=%27READ-UNCOMMITTED%27")
	store := testdb.Migrated(t, db, sqlstore.Config{Dialect: sqlstore.MySQL})
	box, table, rollBack := newBox(t, store), store.OutboxTable(), errors.New("roll back")
	err := store.Transact(rig.Context(t), func(ctx context.Context, tx *sql.Tx) error {
		rig.Must(t, errors.Join(box.Add(ctx, tx, surehop.Message{}), box.AddAt(ctx, tx, time.UnixMilli(1), surehop.Message{})))
		if entries, err := table.List(ctx, outbox.AllShares, nil, 10); err != nil || len(entries) > 0 {
			t.Errorf("List returned %v and %v", entries, err)
		}
		if rows, err := table.Load(ctx, []int64{1}); err != nil || len(rows) > 0 {
			t.Errorf("Load returned %v and %v", rows, err)
		}
		if backlog, err := box.Backlog(ctx); err != nil || backlog != (outbox.Backlog{}) {
			t.Fatalf("Backlog returned %+v and %v", backlog, err)
		}
		if due, err := table.Promote(ctx); err != nil || due {
			t.Errorf("Promote returned %v and %v", due, err)
		}
		return rollBack
	})
	if !errors.Is(err, rollBack) {
		t.Fatal(err)
	}
}

func TestMySQLConformsWithOtherSessionDefaults(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"autocommit=0", "transaction_isolation=%27READ-UNCOMMITTED%27"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			conformSQL(t, testdb.OpenDSN(t, "mysql", withParameters(rig.NewMySQL(t).DSN, setting)), sqlstore.MySQL)
		})
	}
}

func TestWritesAreCommittedWithoutAutocommit(t *testing.T) {
	t.Parallel()
	server, ctx, cfg := rig.NewMySQL(t), rig.Context(t), sqlstore.Config{Dialect: sqlstore.MySQL}
	db := testdb.OpenDSN(t, "mysql", server.DSN+"?autocommit=0")
	db.SetMaxOpenConns(1)
	store := testdb.Migrated(t, db, cfg)
	exec(t, db, "SELECT * FROM surehop_inbox") // the application's own read leaves a transaction open
	_, err := newBox(t, store).Backlog(ctx)
	rig.Must(t, err)
	rig.Must(t, store.Complete(ctx, markOf("id"), idempotency.Owner{1}))
	rig.Must(t, db.Close())
	if claim, err := mark(ctx, testdb.Store(t, server.Open(t), cfg), "id"); err != nil || claim.State != idempotency.Done {
		t.Errorf("got %+v and %v, want Done", claim, err)
	}
}

func TestTablesLaterInTheSearchPathAreRefused(t *testing.T) {
	t.Parallel()
	server, ctx, cfg := rig.NewPostgres(t), rig.Context(t), sqlstore.Config{Dialect: sqlstore.Postgres}
	a := server.Open(t)
	testdb.Migrated(t, a, cfg)
	exec(t, a, "CREATE SCHEMA b")

	dsn := withParameters(server.DSN, "search_path=b,public")
	b := testdb.OpenDSN(t, "pgx", dsn)
	store := testdb.Store(t, b, cfg)
	native, err := pgxstore.New(testdb.Pool(t, dsn, nil), pgxstore.Config{})
	rig.Must(t, err)
	_, marking := mark(ctx, store, "id")
	for _, err := range []error{store.Migrate(ctx), store.Check(ctx), marking, addInOwnTx(t, b, store), native.Migrate(ctx)} {
		if !errors.Is(err, outbox.ErrSchema) || !strings.Contains(err.Error(), `Config.Schema to "b"`) || !strings.Contains(err.Error(), `"public"`) {
			t.Errorf("got %v, want ErrSchema with both remedies", err)
		}
	}
	for _, cfg.Schema = range []string{"public", "b"} {
		own := testdb.Migrated(t, b, cfg)
		rig.Must(t, addInOwnTx(t, b, own))
		if backlog, err := newBox(t, own).Backlog(ctx); err != nil || backlog.Pending != 1 {
			t.Errorf("schema %s has %+v and %v, want one row", cfg.Schema, backlog, err)
		}
	}
}

func TestJoinedErrorsGetTheFaultThatKeepsTheMessage(t *testing.T) {
	t.Parallel()
	db := testdb.Open(t, sqlstore.Postgres)
	store := testdb.Migrated(t, db, sqlstore.Config{Dialect: sqlstore.Postgres})
	raise := func(code string) error {
		_, err := db.ExecContext(rig.Context(t), "DO $$ BEGIN RAISE SQLSTATE '"+code+"'; END $$")
		return fmt.Errorf("handler: %w", err)
	}
	errs := map[idempotency.Fault]error{idempotency.Failed: raise("23505"), idempotency.Conflict: raise("40P01"), idempotency.Unavailable: raise("53100")}
	for a, first := range errs {
		for b, second := range errs {
			if got := store.Classify(fmt.Errorf("batch: %w", errors.Join(first, second))); got != max(a, b) {
				t.Errorf("faults %d and %d give %d", a, b, got)
			}
		}
	}
}

// Without the transaction, the message would be published for work that was rolled back.
func TestTransactReportsATransactionThatEndedEarly(t *testing.T) {
	testdb.InEach(t, func(t *testing.T, dialect sqlstore.Dialect) {
		ctx, db := rig.Context(t), testdb.Open(t, dialect)
		db.SetMaxOpenConns(1)
		store := testdb.Migrated(t, db, sqlstore.Config{Dialect: dialect})
		box := newBox(t, store)
		err := store.Transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
			rig.Must(t, execSQL(ctx, tx, "ROLLBACK"))
			if dialect != sqlstore.Postgres { // which ends no transaction by itself, and cannot refuse this
				_ = box.Add(ctx, tx, surehop.Message{})
			}
			return nil
		})
		if err == nil {
			t.Error("Transact reported a commit")
		}
		rig.Must(t, addInOwnTx(t, db, store)) // the connection is as it was
		if backlog, err := box.Backlog(ctx); err != nil || backlog.Pending != 1 {
			t.Errorf("got %+v and %v, want only the later row", backlog, err)
		}
	})
}
