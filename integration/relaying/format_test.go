package relaying_test

import (
	"database/sql"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/sqlstore"
)

// The files are databases as format 1 left them. They never change, and every
// release passes this test.
func TestFormat1OpensWhole(t *testing.T) {
	testdb.InEach(t, func(t *testing.T, dialect sqlstore.Dialect) {
		db := format1Database(t, dialect)
		store := testdb.Store(t, db, sqlstore.Config{Dialect: dialect})
		if err := store.Check(rig.Context(t)); !errors.Is(err, outbox.ErrSchema) || !strings.Contains(err.Error(), "Migrate") {
			t.Errorf("Check before the migration returned %v", err)
		}
		rig.Must(t, store.Migrate(rig.Context(t)))
		wantFormat1Marks(t, store)
		wantFormat1Outbox(t, serviceOn(t, db, dialect, outbox.Config{}))
	})
}

func TestSchemaSQLUpdatesFormat1(t *testing.T) {
	testdb.InEach(t, func(t *testing.T, dialect sqlstore.Dialect) {
		db := format1Database(t, dialect)
		store := testdb.Store(t, db, sqlstore.Config{Dialect: dialect})
		runScript(t, db, store.SchemaSQL())
		wantFormat1Marks(t, store)
		var oldestReader int
		if err := db.QueryRow("SELECT MAX(oldest_reader) FROM surehop_version").Scan(&oldestReader); err != nil || oldestReader != 1 {
			t.Errorf("the oldest reader is %d, %v; the first release could not run beside this one", oldestReader, err)
		}
	})
}

func format1Database(t *testing.T, dialect sqlstore.Dialect) *sql.DB {
	t.Helper()
	script, err := os.ReadFile("testdata/format1/" + string(dialect) + ".sql")
	rig.Must(t, err)
	db := testdb.Open(t, dialect)
	runScript(t, db, string(script))
	return db
}

func runScript(t *testing.T, db *sql.DB, script string) {
	t.Helper()
	for statement := range strings.SplitSeq(strings.TrimSuffix(script, ";\n"), ";\n") {
		_, err := db.Exec(statement)
		rig.Must(t, err)
	}
}

func wantFormat1Marks(t *testing.T, store *sqlstore.Store) {
	done := idempotency.Claim{State: idempotency.Done, Digest: idempotency.DigestOf([]byte("body"))}
	for id, want := range map[string]idempotency.Claim{
		"marked\x00 ":            done,
		strings.Repeat("x", 300): done,
		"completed":              done,
		"leased":                 {State: idempotency.Busy},
	} {
		for _, vhost := range []string{"", "first", "second"} {
			if vhost == "second" && want != done { // a lease does not say which format it has
				continue
			}
			got, err := store.Claim(rig.Context(t), idempotency.Key{VHost: vhost, Scope: "billing", ID: id}, idempotency.Owner{9}, time.Hour)
			if err != nil || got != want {
				t.Errorf("%.20q in %q: got %+v and %v, want %+v", id, vhost, got, err, want)
			}
		}
	}
}

func wantFormat1Outbox(t *testing.T, s *sqlService) {
	s.add(message("new", "parked-key"))
	s.vhost.DeclareQueue(s.t, "due", nil)
	s.relay()
	rig.Eventually(t, "the due message", func() bool { return s.vhost.Depth(t, "due") == 1 })
	s.awaitPending(3)

	rig.Must(t, s.publisher().Publish(rig.Context(t), fullMessage()))
	both := s.vhost.Drain(t, queue)
	if len(both) != 2 {
		t.Fatalf("%d messages arrived, want the stored one and the direct one", len(both))
	}
	wantIdentical(t, both[0], both[1])

	row := s.awaitParked(1)[0]
	if row.Message.ID != "parked" || row.Attempts != 20 || row.Error != "unroutable" || row.AddedAt.Unix() != 1_700_000_000 {
		t.Errorf("the parked row is %+v", row)
	}
	_, err := s.Retry(rig.Context(t), row.Row)
	rig.Must(t, err)
	s.awaitPending(0)
	s.wantArrived(queue, "parked", "behind", "new")
	if scheduled := s.backlog().Scheduled; scheduled != 1 {
		t.Errorf("%d messages are still scheduled, want 1", scheduled)
	}
}
