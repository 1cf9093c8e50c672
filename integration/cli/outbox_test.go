package cli

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/sqlstore"
)

// database returns an empty one, with its URL.
func database(t *testing.T, dialect sqlstore.Dialect) (*sql.DB, string) {
	t.Helper()
	switch dialect {
	case sqlstore.Postgres:
		db := rig.NewPostgres(t)
		return db.Open(t), db.DSN
	case sqlstore.MySQL:
		db := rig.NewMySQL(t)
		return db.Open(t), "mysql://" + strings.NewReplacer("tcp(", "", ")", "").Replace(db.DSN)
	default:
		path := filepath.Join(t.TempDir(), "shop.db")
		db, err := sql.Open("sqlite", path)
		rig.Must(t, err)
		t.Cleanup(func() { rig.Must(t, db.Close()) })
		rig.Must(t, db.Ping())
		return db, "sqlite:" + path
	}
}

func TestOutboxFromMigrationToRepair(t *testing.T) {
	t.Parallel()
	for _, dialect := range []sqlstore.Dialect{sqlstore.Postgres, sqlstore.MySQL, sqlstore.SQLite} {
		t.Run(string(dialect), func(t *testing.T) { testOutbox(newShell(t), dialect) })
	}
}

func testOutbox(s shell, dialect sqlstore.Dialect) {
	t := s.t
	db, url := database(t, dialect)
	s.env = append(s.env, "DATABASE_URL="+url)
	s.run(1, "outbox", "status").says("surehop migrate")
	s.run(0, "migrate").says("up to date")

	store, err := sqlstore.New(db, sqlstore.Config{Dialect: dialect})
	rig.Must(t, err)
	box, err := outbox.New(store, outbox.Config{})
	rig.Must(t, err)
	rig.Must(t, store.Transact(rig.Context(t), func(ctx context.Context, tx *sql.Tx) error {
		return box.Add(ctx, tx, surehop.Message{ID: "good", RoutingKey: "q"},
			surehop.Message{ID: "early", RoutingKey: "later"}, surehop.Message{ID: "bad\x1b\u009b", RoutingKey: "never"})
	}))
	s.run(0, "outbox", "status").says("PENDING PARKED SCHEDULED OLDEST 3 0 0")
	backlog := func(pending, parked int64) {
		rig.Eventually(t, "the relay", func() bool {
			b, err := box.Backlog(rig.Context(t))
			return err == nil && b.Pending == pending && b.Parked == parked
		})
	}

	s.plainQueue("q")
	var log strings.Builder
	relay := s.command("outbox", "relay", "--max-attempts", "1")
	relay.Stdout, relay.Stderr = &log, &log
	rig.Must(t, relay.Start())
	backlog(2, 2)
	s.run(0, "outbox", "parked").says(`bad\x1b\u009b`, "unroutable", "2 rows parked")
	early := fmt.Sprint(records[struct{ Row int64 }](s.run(0, "outbox", "parked", "--json"))[0].Row)

	s.plainQueue("later")
	s.run(1, "outbox", "retry", early, "999").says("Retried 1 row.", "not parked")
	backlog(1, 1)
	s.run(4, "outbox", "discard", "--all").says("delete 1 parked row")
	s.run(0, "outbox", "discard", "--all", "--yes").says("Discarded 1 row.")
	s.run(0, "outbox", "status", "--json").says(`"pending":0,"parked":0`)

	rig.Must(t, relay.Process.Signal(syscall.SIGTERM))
	rig.Must(t, relay.Wait())
	if text := log.String(); !strings.Contains(text, "Relayed 2 messages.") || strings.ContainsAny(text, "\x1b\u009b") {
		t.Errorf("the relay wrote %q", text)
	}
	equal(t, append(s.v.DrainIDs(s.t, "q"), s.v.DrainIDs(s.t, "later")...), []string{"good", "early"})

	moved := shellOn(t, rig.NewVhost(t))
	moved.env = append(moved.env, "DATABASE_URL="+url)
	moved.run(1, "outbox", "relay").says("another vhost's", "surehop migrate vhost")
	moved.run(1, "migrate", "vhost", "typo", moved.v.Name, "--yes").says("nothing of", s.v.Name)
	moved.run(4, "migrate", "vhost", s.v.Name, moved.v.Name).says("give the outbox")
	moved.run(0, "migrate", "vhost", s.v.Name, moved.v.Name, "--yes").says("Moved")
	s.run(1, "outbox", "relay").says("another vhost's", moved.v.Name)
}
