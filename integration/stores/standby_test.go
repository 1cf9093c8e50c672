package stores_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/pgxstore"
	"github.com/surehop/surehop/store/sqlstore"
)

func TestNothingIsConfirmedWhileTheStandbyIsAway(t *testing.T) {
	t.Parallel()
	server := rig.PrivateDatabase(t, rig.StartPostgres)
	admin := server.Open(t)
	t.Run("sqlstore", func(t *testing.T) {
		withoutStandby[*sql.Tx](t, admin, testdb.Migrated(t, server.Open(t), sqlstore.Config{Dialect: sqlstore.Postgres, TablePrefix: newPrefix()}))
	})
	t.Run("pgxstore", func(t *testing.T) {
		withoutStandby[pgx.Tx](t, admin, testdb.MigratedPgx(t, testdb.Pool(t, server.DSN, nil), pgxstore.Config{TablePrefix: newPrefix()}))
	})
}

const waitsForStandby = " FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

// requireStandby returns once commits wait for a standby that does not exist, or no longer do.
func requireStandby(t *testing.T, admin *sql.DB, name string) {
	t.Helper()
	exec(t, admin, "ALTER SYSTEM SET synchronous_standby_names = '"+name+"'", "SELECT pg_reload_conf()")
	rig.Eventually(t, "the setting to take effect", func() bool {
		waited, _ := cancelWaits(t, admin, func(ctx context.Context) error {
			_, err := admin.ExecContext(ctx, "SELECT pg_logical_emit_message(true, 'test', '')")
			return err
		})
		return waited == (name != "")
	})
}

// cancelWaits runs call while an operator cancels each wait for the standby.
// PostgreSQL then answers the commit with success and a warning.
func cancelWaits(t *testing.T, admin *sql.DB, call func(context.Context) error) (waited bool, err error) {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- call(rig.Context(t)) }()
	rig.Eventually(t, "the call to return", func() bool {
		var cancelled int
		rig.Must(t, admin.QueryRow("SELECT COUNT(pg_cancel_backend(pid))"+waitsForStandby+" AND query_start < now() - interval '0.25 s'").Scan(&cancelled))
		waited = waited || cancelled > 0
		return len(result) > 0
	})
	return waited, <-result
}

// giveUp runs call, and ends its context once it waits for the standby.
func giveUp(t *testing.T, admin *sql.DB, call func(context.Context) error) error {
	t.Helper()
	waiting := func() (count int) {
		rig.Must(t, admin.QueryRow("SELECT COUNT(*)"+waitsForStandby).Scan(&count))
		return count
	}
	ctx, cancel := context.WithCancel(rig.Context(t))
	result := make(chan error, 1)
	go func() { result <- call(ctx) }()
	rig.Eventually(t, "the call to wait or return", func() bool { return len(result) > 0 || waiting() > 0 })
	cancel()
	err := <-result
	rig.Eventually(t, "the driver to cancel the wait", func() bool { return waiting() == 0 })
	return err
}

func withoutStandby[Tx any](t *testing.T, admin *sql.DB, store fullStore[Tx]) {
	owner := idempotency.Owner{1}
	_, err := store.Claim(rig.Context(t), markOf("leased").Key, owner, time.Hour)
	rig.Must(t, err)
	markID := func(ctx context.Context) error { _, err := mark(ctx, store, "id"); return err }
	complete := func(ctx context.Context) error { return store.Complete(ctx, markOf("leased"), owner) }
	steps := []struct {
		name string
		call func(context.Context) error
	}{
		{"a mark", markID},
		{"its duplicate", markID},
		{"a claim of it", func(ctx context.Context) error {
			_, err := store.Claim(ctx, markOf("id").Key, owner, time.Hour)
			return err
		}},
		{"the end of a lease", complete},
		{"its repetition", complete},
		{"an outbox row", func(ctx context.Context) error {
			return store.Transact(ctx, func(ctx context.Context, tx Tx) error {
				return store.Append(ctx, tx, time.Time{}, []outbox.Record{{Envelope: []byte{1}}})
			})
		}},
		{"a relay's load of it", func(ctx context.Context) error {
			_, err := store.OutboxTable().Load(ctx, []int64{1})
			return err
		}},
	}

	requireStandby(t, admin, "away")
	for _, step := range steps {
		if giveUp(t, admin, step.call) == nil {
			t.Errorf("%s was confirmed without a wait", step.name)
		}
		if _, err := cancelWaits(t, admin, step.call); err == nil || store.Classify(err) != idempotency.Unavailable {
			t.Errorf("%s returned %v after a cancelled wait, want an outage", step.name, err)
		}
	}
	requireStandby(t, admin, "")
	for _, step := range steps {
		rig.Must(t, step.call(rig.Context(t)))
	}
}
