package stores_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/sqlstore"
)

func newBox(t *testing.T, store *sqlstore.Store) *outbox.Outbox[*sql.Tx] {
	t.Helper()
	box, err := outbox.New(store, outbox.Config{})
	rig.Must(t, err)
	return box
}

// addInOwnTx adds a message in a transaction that the store did not begin.
func addInOwnTx(t *testing.T, db *sql.DB, store *sqlstore.Store) error {
	t.Helper()
	tx, err := db.BeginTx(rig.Context(t), nil)
	rig.Must(t, err)
	if err := newBox(t, store).Add(rig.Context(t), tx, surehop.Message{RoutingKey: "q"}); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func runScript(t *testing.T, db *sql.DB, script string) {
	t.Helper()
	exec(t, db, strings.Split(strings.TrimSuffix(script, ";\n"), ";\n")...)
}

func TestManyInstancesMigrateAtOnce(t *testing.T) {
	testdb.InEach(t, func(t *testing.T, dialect sqlstore.Dialect) {
		db := testdb.Open(t, dialect)
		var instances sync.WaitGroup
		for range 8 {
			store := testdb.Store(t, db, sqlstore.Config{Dialect: dialect})
			instances.Go(func() {
				if err := store.Migrate(rig.Context(t)); err != nil {
					t.Error(err)
				}
			})
		}
		instances.Wait()
		rig.Must(t, addInOwnTx(t, db, testdb.Store(t, db, sqlstore.Config{Dialect: dialect})))
	})
}

func TestMigrateDoesNotWaitForWritersWhenUpToDate(t *testing.T) {
	testdb.InEach(t, func(t *testing.T, dialect sqlstore.Dialect) {
		db, cfg := testdb.Open(t, dialect), sqlstore.Config{Dialect: dialect}
		store := testdb.Migrated(t, db, cfg)
		rig.Must(t, store.Transact(rig.Context(t), func(ctx context.Context, tx *sql.Tx) error {
			return errors.Join(newBox(t, store).Add(ctx, tx, surehop.Message{}), testdb.Store(t, db, cfg).Migrate(ctx))
		}))
	})
}

func TestSchemaSQLStandsInForMigrate(t *testing.T) {
	testdb.InEach(t, func(t *testing.T, dialect sqlstore.Dialect) {
		db := testdb.Open(t, dialect)
		store := testdb.Store(t, db, sqlstore.Config{Dialect: dialect, TablePrefix: "own_"})
		runScript(t, db, store.SchemaSQL())
		rig.Must(t, store.Check(rig.Context(t)))
		rig.Must(t, addInOwnTx(t, db, store))
	})
}

func TestUnusableSchemaSaysWhatToDo(t *testing.T) {
	testdb.InEach(t, func(t *testing.T, dialect sqlstore.Dialect) {
		ctx, db, cfg := rig.Context(t), testdb.Open(t, dialect), sqlstore.Config{Dialect: dialect}
		refused := func(remedy string) {
			t.Helper()
			store := testdb.Store(t, db, cfg)
			_, marking := mark(ctx, store, "id")
			_, claiming := store.Claim(ctx, markOf("id").Key, idempotency.Owner{}, rig.Patience)
			_, measuring := newBox(t, store).Backlog(ctx)
			for _, err := range []error{store.Check(ctx), marking, claiming, measuring, addInOwnTx(t, db, store)} {
				if !errors.Is(err, outbox.ErrSchema) || !strings.Contains(err.Error(), remedy) || store.Classify(err) != idempotency.Unavailable {
					t.Errorf("got %v, want ErrSchema with %q, as an outage", err, remedy)
				}
			}
		}
		refused("Migrate")

		testdb.Migrated(t, db, cfg)
		exec(t, db, "INSERT INTO surehop_version VALUES (3, 1)") // an additive change by a later release
		testdb.Migrated(t, db, cfg)
		exec(t, db, "INSERT INTO surehop_version VALUES (4, 4)")
		refused("upgrade")
		if err := testdb.Store(t, db, cfg).Migrate(ctx); !errors.Is(err, outbox.ErrSchema) {
			t.Errorf("Migrate of a newer schema returned %v", err)
		}
	})
}

func TestTablesInAnotherSchema(t *testing.T) {
	testdb.InEach(t, func(t *testing.T, dialect sqlstore.Dialect) {
		ctx, db := rig.Context(t), testdb.Open(t, dialect)
		name := "Order-" + newPrefix()
		quoted := map[sqlstore.Dialect]string{sqlstore.Postgres: `"` + name + `"`, sqlstore.MySQL: "`" + name + "`"}[dialect]
		exec(t, db, "CREATE SCHEMA "+quoted)
		store := testdb.Migrated(t, db, sqlstore.Config{Dialect: dialect, Schema: name})
		rig.Must(t, addInOwnTx(t, db, store))
		rig.Must(t, store.Complete(ctx, markOf("id"), idempotency.Owner{}))
		_, err := newBox(t, store).Discard(ctx, 1)
		rig.Must(t, err)

		var rows int
		rig.Must(t, db.QueryRowContext(ctx, "SELECT COUNT(*) FROM "+quoted+".surehop_outbox").Scan(&rows))
		if rows != 1 {
			t.Errorf("the schema's outbox has %d rows, want 1", rows)
		}
	}, sqlstore.Postgres, sqlstore.MySQL)
}

func TestBacklogEstimatesBeyondItsLimit(t *testing.T) {
	t.Parallel()
	db := testdb.Open(t, sqlstore.Postgres)
	box := newBox(t, testdb.Migrated(t, db, sqlstore.Config{Dialect: sqlstore.Postgres}))
	exec(t, db, "INSERT INTO surehop_outbox (lane, added_at, size, envelope) SELECT 0, 0, 0, '' FROM generate_series(1, 130000)",
		"DELETE FROM surehop_outbox WHERE id BETWEEN 2 AND 20001")
	backlog, err := box.Backlog(rig.Context(t))
	rig.Must(t, err)
	if backlog.Pending != 110_000 || !backlog.Approximate {
		t.Errorf("got %+v, want about 110,000 pending", backlog)
	}
}

func TestBadConfigIsRefusedByName(t *testing.T) {
	t.Parallel()
	db := testdb.Open(t, sqlstore.SQLite)
	for _, bad := range []struct {
		field string
		cfg   sqlstore.Config
	}{
		{"Dialect", sqlstore.Config{}},
		{"TablePrefix", sqlstore.Config{Dialect: sqlstore.MySQL, TablePrefix: "a; DROP TABLE b"}},
		{"TablePrefix", sqlstore.Config{Dialect: sqlstore.MySQL, TablePrefix: "Upper_"}},
		{"TablePrefix", sqlstore.Config{Dialect: sqlstore.MySQL, TablePrefix: "line\n"}},
		{"TablePrefix", sqlstore.Config{Dialect: sqlstore.Postgres, TablePrefix: strings.Repeat("a", 41)}},
		{"Schema", sqlstore.Config{Dialect: sqlstore.Postgres, Schema: `a"."b`}},
		{"Schema", sqlstore.Config{Dialect: sqlstore.SQLite, Schema: "main"}},
		{"Retention", sqlstore.Config{Dialect: sqlstore.SQLite, Retention: -1}},
		{"LockTimeout", sqlstore.Config{Dialect: sqlstore.SQLite, LockTimeout: -1}},
	} {
		if _, err := sqlstore.New(db, bad.cfg); err == nil || !strings.Contains(err.Error(), "Config."+bad.field) {
			t.Errorf("%+v: got %v, want an error that names %s", bad.cfg, err, bad.field)
		}
	}
}
