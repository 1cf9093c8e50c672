// Package relaying_test runs outbox relays between real databases and a real broker.
package relaying_test

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/goleak"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/store/pgxstore"
	"github.com/surehop/surehop/store/sqlstore"
	"github.com/surehop/surehop/store/storetest"
)

func TestMain(m *testing.M) {
	rig.Main(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1")) // GORM has no way to end it
}

// queue is where messages go unless a test says otherwise.
const queue = "out"

// service is an application with a database, an outbox and a vhost.
type service[Tx any] struct {
	*outbox.Outbox[Tx]

	t     testing.TB
	store storetest.OutboxStore[Tx]
	vhost *rig.Vhost
	db    *sql.DB // nil with native pgx
}

type sqlService = service[*sql.Tx]

func newService[Tx any](t testing.TB, store storetest.OutboxStore[Tx], cfg outbox.Config) *service[Tx] {
	t.Helper()
	cfg.Logger = cmp.Or(cfg.Logger, testapp.Logger(t))
	box, err := outbox.New(store, cfg)
	rig.Must(t, err)
	s := &service[Tx]{Outbox: box, t: t, store: store, vhost: rig.NewVhost(t)}
	s.vhost.DeclareQueue(s.t, queue, nil)
	return s
}

func serviceOn(t testing.TB, db *sql.DB, dialect sqlstore.Dialect, cfg outbox.Config) *sqlService {
	t.Helper()
	s := newService[*sql.Tx](t, testdb.Migrated(t, db, sqlstore.Config{Dialect: dialect}), cfg)
	s.db = db
	return s
}

func postgresService(t *testing.T, cfg outbox.Config) *sqlService {
	t.Helper()
	return serviceOn(t, testdb.Open(t, sqlstore.Postgres), sqlstore.Postgres, cfg)
}

func pgxService(t *testing.T, tracer pgx.QueryTracer) *service[pgx.Tx] {
	t.Helper()
	store := testdb.MigratedPgx(t, testdb.Pool(t, rig.NewPostgres(t).DSN, tracer), pgxstore.Config{})
	return newService[pgx.Tx](t, store, outbox.Config{})
}

// inEach runs a test in parallel for each dialect, or for the given ones.
func inEach(t *testing.T, cfg outbox.Config, test func(*testing.T, *sqlService), dialects ...sqlstore.Dialect) {
	t.Helper()
	testdb.InEach(t, func(t *testing.T, dialect sqlstore.Dialect) {
		test(t, serviceOn(t, testdb.Open(t, dialect), dialect, cfg))
	}, dialects...)
}

func (s *service[Tx]) add(msgs ...surehop.Message) {
	s.t.Helper()
	s.addAt(time.Time{}, msgs...)
}

func (s *service[Tx]) addAt(due time.Time, msgs ...surehop.Message) {
	s.t.Helper()
	rig.Must(s.t, s.store.Transact(rig.Context(s.t), func(ctx context.Context, tx Tx) error { return s.AddAt(ctx, tx, due, msgs...) }))
}

// lock holds the rows of tables until release is called.
func (s *service[Tx]) lock(tables ...string) (release func()) {
	s.t.Helper()
	tx, err := s.db.BeginTx(s.t.Context(), nil)
	rig.Must(s.t, err)
	for _, table := range tables {
		_, err = tx.Exec("UPDATE " + table + " SET size = size + 1")
		rig.Must(s.t, err)
	}
	return func() { rig.Must(s.t, tx.Rollback()) }
}

// sessions counts the other sessions of a PostgreSQL database that meet a condition.
func (s *service[Tx]) sessions(condition string) (count int) {
	s.t.Helper()
	rig.Must(s.t, s.db.QueryRow(`SELECT COUNT(*) FROM pg_stat_activity
		WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid() AND `+condition).Scan(&count))
	return count
}

func (s *service[Tx]) exec(query string) {
	s.t.Helper()
	_, err := s.db.ExecContext(rig.Context(s.t), query)
	rig.Must(s.t, err)
}

func (s *service[Tx]) publisher() *publisher.Publisher {
	s.t.Helper()
	return testapp.DialPublisher(s.t, s.vhost.URL, publisher.Config{})
}

func (s *service[Tx]) relay() (stop func()) {
	return testapp.Relay(s.t, s.Outbox, s.publisher())
}

func (s *service[Tx]) backlog() outbox.Backlog {
	s.t.Helper()
	backlog, err := s.Backlog(rig.Context(s.t))
	rig.Must(s.t, err)
	return backlog
}

func (s *service[Tx]) awaitPending(count int64) {
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprint(count, " pending rows"), func() bool { return s.backlog().Pending == count })
}

func (s *service[Tx]) awaitParked(count int64) (parked []outbox.Parked) {
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprint(count, " parked rows"), func() bool { return s.backlog().Parked == count })
	for row, err := range s.Parked(rig.Context(s.t)) {
		rig.Must(s.t, err)
		parked = append(parked, row)
	}
	return parked
}

// awaitOwners waits until the shares are divided among count relays.
func (s *service[Tx]) awaitOwners(count int) {
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprint(count, " relays to own all shares"), func() bool {
		var owners, shares int
		rig.Must(s.t, s.db.QueryRow("SELECT COUNT(DISTINCT relay), COUNT(*) FROM surehop_shares WHERE relay IN (SELECT id FROM surehop_relays)").Scan(&owners, &shares))
		return owners == count && shares == outbox.ShareCount
	})
}

func (s *service[Tx]) wantArrived(queue string, want ...string) {
	s.t.Helper()
	rig.WantList(s.t, queue, s.vhost.DrainIDs(s.t, queue), want...)
}

func message(id, orderKey string) surehop.Message {
	return surehop.Message{RoutingKey: queue, ID: id, OrderKey: orderKey, Body: []byte(id)}
}

// series returns the messages "key/n" for n in [from, to), with keys taking turns.
func series(keys, from, to int) (msgs []surehop.Message) {
	for n := from; n < to; n++ {
		for key := range keys {
			msgs = append(msgs, message(fmt.Sprint(key, "/", n), strconv.Itoa(key)))
		}
	}
	return msgs
}

// wantSeries checks that all of a series first arrived in order, and returns
// the number of repeats.
func wantSeries(t *testing.T, ids []string, keys, length int) (repeats int) {
	t.Helper()
	next := map[string]int{}
	for _, id := range ids {
		key, number, _ := strings.Cut(id, "/")
		n, err := strconv.Atoi(number)
		rig.Must(t, err)
		switch {
		case n > next[key]:
			t.Fatalf("%s arrived before %s/%d", id, key, next[key])
		case n == next[key]:
			next[key]++
		default:
			repeats++
		}
	}
	if got := len(ids) - repeats; got != keys*length {
		t.Fatalf("%d distinct messages arrived, want %d", got, keys*length)
	}
	return repeats
}
