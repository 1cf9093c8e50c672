package stores_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/pgxstore"
	"github.com/surehop/surehop/store/redisstore"
	"github.com/surehop/surehop/store/sqlstore"
	"github.com/surehop/surehop/surehoptest"
)

// faulty is a store behind a proxy.
type faulty[Tx any] struct {
	fullStore[Tx]

	t       *testing.T
	dialect sqlstore.Dialect
	direct  *sql.DB
	proxy   *surehoptest.Proxy
	exec    func(context.Context, Tx, string) error
	// holdCommitReply, called last in a transaction, leaves its commit unanswered.
	holdCommitReply func()
}

// commitWatcher is a connection to MySQL, where the commit is not the only
// statement that follows a transaction's work.
type commitWatcher struct {
	net.Conn

	beforeCommit func()
}

func (c commitWatcher) Write(packet []byte) (int, error) {
	if bytes.HasSuffix(packet, []byte("COMMIT")) {
		c.beforeCommit()
	}
	return c.Conn.Write(packet)
}

func TestFaultsOnPostgres(t *testing.T) {
	t.Parallel()
	db := rig.NewPostgres(t)
	proxy, proxied := db.Proxy(t)
	store := testdb.Migrated(t, proxied.Open(t), sqlstore.Config{Dialect: sqlstore.Postgres})
	faulty[*sql.Tx]{store, t, sqlstore.Postgres, db.Open(t), proxy, execSQL, proxy.HoldReplies}.run()
}

func TestFaultsOnMySQL(t *testing.T) {
	t.Parallel()
	db := rig.NewMySQL(t)
	proxy, proxied := db.Proxy(t)
	var armed atomic.Bool
	mysql.RegisterDialContext("watched", func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		return commitWatcher{conn, func() {
			if armed.Swap(false) {
				proxy.HoldReplies()
			}
		}}, err
	})
	store := testdb.Migrated(t, testdb.OpenDSN(t, "mysql", strings.Replace(proxied.DSN, "@tcp(", "@watched(", 1)), sqlstore.Config{Dialect: sqlstore.MySQL})
	faulty[*sql.Tx]{store, t, sqlstore.MySQL, db.Open(t), proxy, execSQL, func() { armed.Store(true) }}.run()
}

// At this level MySQL locks other rows than at its default one.
func TestDeleteWaitsForNoOpenTransactionAtReadCommitted(t *testing.T) {
	t.Parallel()
	db := testdb.OpenDSN(t, "mysql", rig.NewMySQL(t).DSN+"?transaction_isolation=%27READ-COMMITTED%27")
	faulty[*sql.Tx]{fullStore: testdb.Migrated(t, db, sqlstore.Config{Dialect: sqlstore.MySQL}), t: t}.deleteBesideOpenTransaction()
}

func TestFaultsWithPgx(t *testing.T) {
	t.Parallel()
	db := rig.NewPostgres(t)
	proxy, proxied := db.Proxy(t)
	faulty[pgx.Tx]{testdb.MigratedPgx(t, testdb.Pool(t, proxied.DSN, nil), pgxstore.Config{}), t, sqlstore.Postgres, db.Open(t), proxy, execPgx, proxy.HoldReplies}.run()
}

func (f faulty[Tx]) run() {
	exec(f.t, f.direct, "CREATE TABLE accounts (id int PRIMARY KEY, balance int)", "INSERT INTO accounts VALUES (1, 0), (2, 0)")
	for _, step := range []struct {
		name string
		run  func(faulty[Tx])
	}{
		{"BadStatementIsTheHandlers", faulty[Tx].badStatement},
		{"DeadlockIsAConflict", faulty[Tx].deadlock},
		{"IgnoredDeadlockIsNoCommit", faulty[Tx].ignoredDeadlock},
		{"RefusedCommitIsTheHandlers", faulty[Tx].refusedCommit},
		{"DeleteWaitsForNoOpenTransaction", faulty[Tx].deleteBesideOpenTransaction},
		{"PromoteWaitsForNoOpenTransaction", faulty[Tx].promoteBesideOpenTransaction},
		{"LostConnectionIsAnOutage", faulty[Tx].lostConnection},
		{"UnansweredCommitIsAnOutage", faulty[Tx].unansweredCommit},
	} {
		f.t.Run(step.name, func(t *testing.T) {
			own := f
			own.t = t
			step.run(own)
		})
	}
}

func (f faulty[Tx]) want(fault idempotency.Fault, err error) {
	f.t.Helper()
	if err == nil || f.Classify(err) != fault {
		f.t.Errorf("got fault %d for %v, want %d", f.Classify(err), err, fault)
	}
}

func (f faulty[Tx]) transact(fn func(context.Context, Tx) error) error {
	return f.Transact(rig.Context(f.t), fn)
}

// recovered returns the state of a mark once the store works again.
func (f faulty[Tx]) recovered(id string) (state idempotency.State) {
	f.t.Helper()
	rig.Eventually(f.t, "the store to recover", func() bool {
		claim, err := mark(rig.Context(f.t), f.fullStore, id)
		if err != nil {
			f.want(idempotency.Unavailable, err)
		}
		state = claim.State
		return err == nil
	})
	return state
}

func (f faulty[Tx]) badStatement() {
	for _, query := range []string{"INSERT INTO accounts VALUES (1, 0)", "SELECT * FROM nowhere"} {
		f.want(idempotency.Failed, f.transact(func(ctx context.Context, tx Tx) error { return f.exec(ctx, tx, query) }))
	}
}

func (f faulty[Tx]) deadlock() {
	f.want(idempotency.Conflict, fmt.Errorf("handler: %w", f.lockCrosswise(func(err error) error { return err })))
}

func (f faulty[Tx]) ignoredDeadlock() {
	f.want(idempotency.Failed, f.lockCrosswise(func(error) error { return nil }))
}

// lockCrosswise deadlocks two transactions, which return what report makes of their errors.
func (f faulty[Tx]) lockCrosswise(report func(error) error) error {
	var (
		locked, finished sync.WaitGroup
		results          [2]error
	)
	locked.Add(len(results))
	for i := range results {
		finished.Go(func() {
			results[i] = f.transact(func(ctx context.Context, tx Tx) error {
				first := f.exec(ctx, tx, fmt.Sprint("UPDATE accounts SET balance = 1 WHERE id = ", 1+i))
				locked.Done()
				locked.Wait()
				return report(errors.Join(first, f.exec(ctx, tx, fmt.Sprint("UPDATE accounts SET balance = 2 WHERE id = ", 2-i))))
			})
		})
	}
	finished.Wait()
	return errors.Join(results[:]...)
}

func (f faulty[Tx]) refusedCommit() {
	f.want(idempotency.Failed, f.transact(func(ctx context.Context, tx Tx) error {
		switch tx := any(tx).(type) { // a handler that ends the transaction itself
		case *sql.Tx:
			return tx.Rollback()
		default:
			return tx.(pgx.Tx).Rollback(ctx)
		}
	}))
	if f.dialect != sqlstore.Postgres { // MySQL has neither aborted transactions nor deferred constraints
		return
	}
	f.want(idempotency.Failed, f.transact(func(ctx context.Context, tx Tx) error {
		_ = f.exec(ctx, tx, "SELECT 1/0")
		return nil
	}))
	exec(f.t, f.direct, "CREATE TABLE deferred (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
	f.want(idempotency.Failed, f.transact(func(ctx context.Context, tx Tx) error {
		rig.Must(f.t, f.exec(ctx, tx, "INSERT INTO deferred VALUES (1), (1)"))
		return nil
	}))
}

// deleteBesideOpenTransaction deletes runs of rows that have uncommitted ones on both sides.
func (f faulty[Tx]) deleteBesideOpenTransaction() {
	table, record := f.OutboxTable(), []outbox.Record{{Envelope: []byte{1}}}
	list := func() (rows []int64) {
		entries, err := table.List(rig.Context(f.t), outbox.AllShares, nil, 100)
		rig.Must(f.t, err)
		for _, entry := range entries {
			rows = append(rows, entry.Row)
		}
		return rows
	}
	rig.Must(f.t, f.transact(func(ctx context.Context, late Tx) error {
		rig.Must(f.t, f.Append(ctx, late, time.Time{}, record))
		for range 2 {
			rig.Must(f.t, f.transact(func(ctx context.Context, tx Tx) error {
				return f.Append(ctx, tx, time.Time{}, slices.Repeat(record, 20))
			}))
			rig.Must(f.t, f.Append(ctx, late, time.Time{}, record))
		}
		rows := list()
		ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
		defer cancel()
		// The later calls repeat rows that are gone, as after a takeover.
		for _, some := range [][]int64{rows[10:20], rows, rows} {
			rig.Must(f.t, table.Delete(ctx, some, time.Now().Add(time.Hour)))
		}
		return nil
	}))
	if left := list(); len(left) != 3 {
		f.t.Errorf("rows %v are left, want the three that committed late", left)
	}
}

// promoteBesideOpenTransaction moves nearly all of a table, where a planner prefers a scan.
func (f faulty[Tx]) promoteBesideOpenTransaction() {
	table, record, due := f.OutboxTable(), []outbox.Record{{Envelope: []byte{1}}}, time.Now().Add(-time.Hour)
	rig.Must(f.t, f.transact(func(ctx context.Context, tx Tx) error { return f.Append(ctx, tx, due, slices.Repeat(record, 500)) }))
	rig.Must(f.t, f.transact(func(ctx context.Context, late Tx) error {
		rig.Must(f.t, f.Append(ctx, late, due, record))
		ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
		defer cancel()
		_, err := table.Promote(ctx)
		return err
	}))
	backlog, err := table.Backlog(rig.Context(f.t))
	if err != nil || backlog.Scheduled != 1 {
		f.t.Errorf("%+v, %v; want only the message that committed late", backlog, err)
	}
}

func (f faulty[Tx]) lostConnection() {
	f.want(idempotency.Unavailable, f.transact(func(ctx context.Context, tx Tx) error {
		_, err := f.MarkAll(ctx, tx, []idempotency.Mark{markOf("cut")})
		rig.Must(f.t, err)
		f.proxy.Refuse()
		f.proxy.Cut()
		return fmt.Errorf("a handler that keeps only the text: %s", f.exec(ctx, tx, "SELECT 1").Error())
	}))
	f.want(idempotency.Unavailable, f.transact(func(context.Context, Tx) error { return nil }))
	f.proxy.Restore()
	if state := f.recovered("cut"); state != idempotency.Acquired {
		f.t.Errorf("the mark of a lost transaction has state %d", state)
	}
}

func (f faulty[Tx]) unansweredCommit() {
	for i, interrupt := range []func(context.CancelFunc){
		func(context.CancelFunc) { f.proxy.Cut() },
		func(cancel context.CancelFunc) { cancel() },
	} {
		id := fmt.Sprint("unanswered", i)
		f.recovered("warm-up")
		ctx, cancel := context.WithCancel(rig.Context(f.t))
		result := make(chan error, 1)
		go func() {
			result <- f.Transact(ctx, func(ctx context.Context, tx Tx) error {
				_, err := f.MarkAll(ctx, tx, []idempotency.Mark{markOf(id)})
				err = errors.Join(err, f.exec(ctx, tx, fmt.Sprintf("INSERT INTO accounts VALUES (%d, 0)", 10+i)))
				f.holdCommitReply()
				return err
			})
		}()
		rig.Eventually(f.t, "the commit to reach the database", func() bool {
			return f.direct.QueryRow(fmt.Sprint("SELECT id FROM accounts WHERE id = ", 10+i)).Scan(new(int)) == nil
		})
		interrupt(cancel)
		f.want(idempotency.Unavailable, <-result)
		cancel()
		f.proxy.Restore()
		if state := f.recovered(id); state != idempotency.Done {
			f.t.Errorf("the mark of a commit that happened has state %d", state)
		}
	}
}

func TestRedisHonoursTheContext(t *testing.T) {
	t.Parallel()
	proxy, proxied := rig.NewRedis(t).Proxy(t)
	store := newRedisStore(t, testdb.Redis(t, proxied), redisstore.Config{})
	rig.Must(t, store.Complete(rig.Context(t), markOf("warm-up"), idempotency.Owner{}))
	proxy.BlackHole()
	defer proxy.Restore()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := store.Claim(ctx, markOf("id").Key, idempotency.Owner{}, time.Hour); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v, want the context's error", err)
	}
}

func TestInboxAndLeasesShareMarks(t *testing.T) {
	testdb.InEach(t, func(t *testing.T, dialect sqlstore.Dialect) {
		ctx, owner := rig.Context(t), idempotency.Owner{1}
		store := testdb.Migrated(t, testdb.Open(t, dialect), sqlstore.Config{Dialect: dialect})
		_, err := store.Claim(ctx, markOf("id").Key, owner, time.Hour)
		rig.Must(t, err)
		if _, err := mark(ctx, store, "id"); store.Classify(err) != idempotency.Conflict {
			t.Fatalf("marking under a running lease returned %v, want a conflict", err)
		}
		rig.Must(t, store.Renew(ctx, markOf("id").Key, owner, time.Millisecond))
		rig.Eventually(t, "the inbox to take over the lapsed lease", func() bool {
			claim, _ := mark(ctx, store, "id")
			return claim.State == idempotency.Acquired
		})
		if claim, err := store.Claim(ctx, markOf("id").Key, owner, time.Hour); err != nil || claim.State != idempotency.Done {
			t.Fatalf("got %+v and %v, want Done", claim, err)
		}
	})
}

// Each store stands for a process, and none has a busy timeout.
func TestSQLiteWritersThatReadFirstTakeTurns(t *testing.T) {
	t.Parallel()
	db := testdb.Open(t, sqlstore.SQLite)
	exec(t, db, "CREATE TABLE counter AS SELECT 0 AS n")
	var writers sync.WaitGroup
	for range 4 {
		store := testdb.Migrated(t, db, sqlstore.Config{Dialect: sqlstore.SQLite})
		for range 10 {
			writers.Go(func() {
				err := store.Transact(rig.Context(t), func(ctx context.Context, tx *sql.Tx) error {
					var n int
					return errors.Join(tx.QueryRowContext(ctx, "SELECT n FROM counter").Scan(&n), execSQL(ctx, tx, fmt.Sprint("UPDATE counter SET n = ", n+1)))
				})
				if err != nil {
					t.Error(err)
				}
			})
		}
	}
	writers.Wait()
	var n int
	rig.Must(t, db.QueryRow("SELECT n FROM counter").Scan(&n))
	if n != 40 {
		t.Errorf("the counter is %d, want 40", n)
	}
}

func TestAddInAStaleSQLiteTransactionSaysWhatToDo(t *testing.T) {
	t.Parallel()
	db := testdb.Open(t, sqlstore.SQLite)
	store := testdb.Migrated(t, db, sqlstore.Config{Dialect: sqlstore.SQLite, LockTimeout: time.Hour})
	tx, err := db.Begin()
	rig.Must(t, err)
	defer func() { rig.Must(t, tx.Rollback()) }()
	rig.Must(t, tx.QueryRow("SELECT COUNT(*) FROM surehop_outbox").Scan(new(int)))
	rig.Must(t, addInOwnTx(t, db, store))
	if err := newBox(t, store).Add(rig.Context(t), tx, surehop.Message{}); err == nil || !strings.Contains(err.Error(), "BEGIN IMMEDIATE") {
		t.Errorf("got %v, want the remedy", err)
	}
}

func TestCommitThatSQLiteRefusesLeavesNothingOpen(t *testing.T) {
	t.Parallel()
	db := testdb.Open(t, sqlstore.SQLite)
	db.SetMaxOpenConns(1)
	store := testdb.Migrated(t, db, sqlstore.Config{Dialect: sqlstore.SQLite})
	exec(t, db, "PRAGMA foreign_keys = ON", "CREATE TABLE nodes (id int PRIMARY KEY, parent int REFERENCES nodes DEFERRABLE INITIALLY DEFERRED)")
	err := store.Transact(rig.Context(t), func(ctx context.Context, tx *sql.Tx) error {
		_, err := store.MarkAll(ctx, tx, []idempotency.Mark{markOf("id")})
		rig.Must(t, errors.Join(err, execSQL(ctx, tx, "INSERT INTO nodes VALUES (1, 2)")))
		return nil
	})
	if err == nil || store.Classify(err) != idempotency.Failed {
		t.Errorf("got %v, want the handler's failure", err)
	}
	if claim, err := mark(rig.Context(t), store, "id"); err != nil || claim.State != idempotency.Acquired {
		t.Errorf("the next transaction got %+v and %v", claim, err)
	}
}
