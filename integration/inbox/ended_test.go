package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/store/pgxstore"
	"github.com/surehop/surehop/store/sqlstore"
)

// anyTx is a transaction of either driver.
type anyTx struct {
	exec             func(query string) error
	commit, rollback func() error
}

func sqlTx(ctx context.Context, tx *sql.Tx) anyTx {
	return anyTx{func(query string) error { _, err := tx.ExecContext(ctx, query); return err }, tx.Commit, tx.Rollback}
}

func pgxTx(ctx context.Context, tx pgx.Tx) anyTx {
	return anyTx{
		func(query string) error { _, err := tx.Exec(ctx, query); return err },
		func() error { return tx.Commit(ctx) }, func() error { return tx.Rollback(ctx) },
	}
}

type ending struct {
	name string
	only sqlstore.Dialect
	end  func(anyTx) error
}

func statement(query string) func(anyTx) error {
	return func(tx anyTx) error { return tx.exec(query) }
}

var endings = []ending{
	{name: "Commit", end: func(tx anyTx) error { return tx.commit() }},
	{name: "Rollback", end: func(tx anyTx) error { return tx.rollback() }},
	{name: "COMMIT statement", end: statement("COMMIT")},
	{name: "ROLLBACK statement", end: statement("ROLLBACK")},
	{name: "COMMIT AND CHAIN", only: sqlstore.Postgres, end: statement("COMMIT AND CHAIN")},
	{name: "ROLLBACK AND CHAIN", only: sqlstore.Postgres, end: statement("ROLLBACK AND CHAIN")},
	{name: "ROLLBACK, then BEGIN", end: func(tx anyTx) error { return errors.Join(tx.exec("ROLLBACK"), tx.exec("BEGIN")) }},
	{name: "COMMIT, BEGIN and an error", only: sqlstore.Postgres, end: statement("COMMIT; BEGIN; SELECT 1 / 0")},
	{name: "BEGIN", only: sqlstore.MySQL, end: statement("BEGIN")},
	{name: "DDL", only: sqlstore.MySQL, end: statement("DROP TABLE IF EXISTS nowhere")},
	{name: "trigger", only: sqlstore.SQLite, end: statement("INSERT INTO guarded VALUES (1)")},
	{name: "conflict clause", only: sqlstore.SQLite, end: statement("INSERT OR ROLLBACK INTO guarded VALUES (NULL)")},
}

var shapes = map[string]consumer.Config{
	"alone": {},
	"group": {GroupCommit: 8, Prefetch: 8},
	"batch": {BatchSize: 8, BatchWait: rig.Patience},
}

// consumeAny runs handle for each message. A batch goes on after a failure, and names it.
func consumeAny[Tx any](l *ledger, store idempotency.TxStore[Tx], wrap func(context.Context, Tx) anyTx, cfg consumer.Config, handle func(anyTx, string) error) *instance {
	var begun atomic.Bool
	return l.start(l.vhost.URL, func(client *surehop.Client) (*consumer.Consumer, error) {
		if cfg.BatchSize == 0 {
			return consumer.NewTx(client, billing, store, func(ctx context.Context, tx Tx, d *surehop.Delivery) error {
				if cfg.GroupCommit > 0 && !begun.Swap(true) { // so that the rest form one group
					rig.Eventually(l.t, "all deliveries", func() bool { return l.vhost.Depth(l.t, billing.Name) == 0 })
				}
				return handle(wrap(ctx, tx), d.ID)
			}, cfg)
		}
		return consumer.NewTxBatch(client, billing, store, func(ctx context.Context, tx Tx, batch []*surehop.Delivery) error {
			failures := consumer.Failures{}
			for _, d := range batch {
				failures[d] = handle(wrap(ctx, tx), d.ID)
			}
			return failures
		}, cfg)
	})
}

type anyConsumer func(cfg consumer.Config, handle func(tx anyTx, id string) error) *instance

// inEachDriver runs a test for each dialect, for native pgx, and for drivers
// behind a wrapper that hides their own methods.
func inEachDriver(t *testing.T, test func(t *testing.T, l *ledger, wrapped bool, consume anyConsumer)) {
	t.Helper()
	inEach(t, func(t *testing.T, l *ledger) { test(t, l, false, l.sqlConsumer) })
	for _, dialect := range []sqlstore.Dialect{sqlstore.Postgres, sqlstore.SQLite} {
		t.Run("wrapped "+string(dialect), func(t *testing.T) {
			t.Parallel()
			l := newLedger(t, testdb.OpenWrapped(t, dialect), dialect)
			test(t, l, true, l.sqlConsumer)
		})
	}
	t.Run("pgx", func(t *testing.T) {
		t.Parallel()
		db := rig.NewPostgres(t)
		l, store := newLedger(t, db.Open(t), sqlstore.Postgres), testdb.MigratedPgx(t, testdb.Pool(t, db.DSN, nil), pgxstore.Config{})
		test(t, l, false, func(cfg consumer.Config, handle func(anyTx, string) error) *instance {
			return consumeAny[pgx.Tx](l, store, pgxTx, cfg, handle)
		})
	})
}

// settle runs eight messages through handle, and returns the IDs of those that were parked.
func (l *ledger) settle(consume anyConsumer, cfg consumer.Config, handle func(anyTx, string) error) []string {
	l.t.Helper()
	l.exec("DELETE FROM effects")
	l.exec("DELETE FROM surehop_inbox")
	l.send(numbered(8)...)
	c := consume(cfg, handle)
	rig.Eventually(l.t, "all outcomes", func() bool { return outcomesOf(c).total() >= 8 })
	l.stopLeaving(0, c)
	return l.vhost.DrainIDs(l.t, billing.DeadQueue())
}

// Each handler writes twice, and that of message 4 ends the transaction in between.
func TestTransactionThatEndsUnderTheHandlerLosesAndRepeatsNothing(t *testing.T) {
	inEachDriver(t, func(t *testing.T, l *ledger, wrapped bool, consume anyConsumer) {
		if l.dialect == sqlstore.SQLite {
			l.exec("CREATE TABLE guarded (n int NOT NULL)")
			l.exec("CREATE TRIGGER refuse BEFORE INSERT ON guarded WHEN new.n = 1 BEGIN SELECT RAISE(ROLLBACK, 'refused'); END")
		}
		for _, e := range endings {
			if e.only != "" && e.only != l.dialect {
				continue
			}
			for shape, cfg := range shapes {
				for _, swallows := range []bool{false, true} {
					parked := l.settle(consume, cfg, func(tx anyTx, id string) error {
						err := tx.exec(insertEffect(id + " first"))
						if id == "4" {
							if ended := e.end(tx); ended != nil && !swallows {
								return ended
							}
						}
						return errors.Join(err, tx.exec(insertEffect(id+" second")))
					})
					effects := l.effects()
					problem := checkEffects(effects, parked)
					// Where a batch can commit a part of its writes, nobody knows whose they are.
					mayCommitPart := shape == "batch" && (l.dialect != sqlstore.SQLite || wrapped)
					if len(without(parked, "4")) > 0 && !mayCommitPart {
						problem = "other messages were parked"
					}
					if marks := l.column("SELECT id FROM surehop_inbox WHERE digest IS NOT NULL"); len(marks) > 8-len(parked) {
						problem = "a parked message has a mark, so its replay would be dropped"
					}
					if problem != "" {
						t.Errorf("%s, %s, swallows=%v: %s; effects %q, parked %q", e.name, shape, swallows, problem, effects, parked)
					}
				}
			}
		}
	})
}

func checkEffects(effects, parked []string) (problem string) {
	if len(slices.Compact(slices.Sorted(slices.Values(effects)))) < len(effects) {
		return "a write was repeated"
	}
	for _, id := range without(numbered(8), parked...) {
		if !slices.Contains(effects, id+" first") || !slices.Contains(effects, id+" second") {
			return "message " + id + " was acked without its effects"
		}
	}
	return ""
}

func TestHandlerThatAlwaysCommitsTakesEffectOnce(t *testing.T) {
	inEachDriver(t, func(t *testing.T, l *ledger, _ bool, consume anyConsumer) {
		for _, shape := range []string{"alone", "group"} {
			parked := l.settle(consume, shapes[shape], func(tx anyTx, id string) error {
				return errors.Join(tx.exec(insertEffect(id)), tx.commit())
			})
			wantIDs(t, shape+": parked", parked)
			wantIDs(t, shape+": effects", l.effects(), numbered(8)...)
		}
	})
}

// The process could die at the moment of the check, and nothing would take the marks back.
func TestHandlersCommitNeverMarksAMessageThatHasNotRun(t *testing.T) {
	inEachDriver(t, func(t *testing.T, l *ledger, _ bool, consume anyConsumer) {
		l.settle(consume, shapes["group"], func(tx anyTx, id string) error {
			err := errors.Join(tx.exec(insertEffect(id)), tx.commit())
			if marks, effects := len(l.column("SELECT id FROM surehop_inbox WHERE digest IS NOT NULL")), len(l.effects()); marks != effects {
				t.Errorf("%d marks are committed for %d effects", marks, effects)
			}
			return err
		})
	})
}

func TestIgnoredErrorAfterAChainedCommitParksTheMessage(t *testing.T) {
	l := postgresLedger(t)
	parked := l.settle(l.sqlConsumer, shapes["alone"], func(tx anyTx, id string) error {
		if id == "4" {
			_ = errors.Join(tx.exec("COMMIT AND CHAIN"), tx.exec(insertEffect(id)), tx.exec("SELECT 1 / 0"))
		}
		return nil
	})
	wantIDs(t, "parked", parked, "4")
}

func TestHandlersOwnSavepointIsNoEarlyEnd(t *testing.T) {
	inEachDriver(t, func(t *testing.T, l *ledger, _ bool, consume anyConsumer) {
		for shape, cfg := range shapes {
			parked := l.settle(consume, cfg, func(tx anyTx, id string) error {
				_ = errors.Join(tx.exec("SAVEPOINT own"), tx.exec(insertEffect(id)), tx.exec("SELECT nothing"))
				return errors.Join(tx.exec("ROLLBACK TO SAVEPOINT own"), tx.exec(insertEffect(id)))
			})
			wantIDs(t, shape+": parked", parked)
			wantIDs(t, shape+": effects", l.effects(), numbered(8)...)
		}
	})
}

func TestIgnoredDeadlockRepeatsNoWrite(t *testing.T) {
	inEach(t, func(t *testing.T, l *ledger) {
		l.prepareDeadlocks()
		for shape, cfg := range shapes {
			var deadlocked atomic.Bool
			parked := l.settle(l.sqlConsumer, cfg, func(tx anyTx, id string) error {
				_ = tx.exec(insertEffect(id + " first"))
				if id == "4" && !deadlocked.Swap(true) {
					l.loseDeadlock(tx)
				}
				_ = tx.exec(insertEffect(id + " second"))
				return nil
			})
			effects := l.effects()
			if problem := checkEffects(effects, parked); problem != "" || len(effects) != 2*(8-len(parked)) || len(without(parked, "4")) > 0 {
				t.Errorf("%s: %s; effects %q, parked %q", shape, problem, effects, parked)
			}
		}
	}, sqlstore.MySQL)
}

// The deadlock undoes what came after the DDL statement's commit, and nothing before it.
func TestCommitAndThenAnIgnoredDeadlockLoseNothing(t *testing.T) {
	inEach(t, func(t *testing.T, l *ledger) {
		l.prepareDeadlocks()
		var committed, deadlocked atomic.Bool
		parked := l.settle(l.sqlConsumer, shapes["group"], func(tx anyTx, id string) error {
			_ = tx.exec(insertEffect(id + " first"))
			if id == "3" && !committed.Swap(true) {
				_ = tx.exec("DROP TABLE IF EXISTS nowhere")
			} else if id == "5" && !deadlocked.Swap(true) {
				l.loseDeadlock(tx)
			}
			return tx.exec(insertEffect(id + " second"))
		})
		if problem := checkEffects(l.effects(), parked); problem != "" {
			t.Errorf("%s; effects %q, parked %q", problem, l.effects(), parked)
		}
	}, sqlstore.MySQL)
}

func (l *ledger) sqlConsumer(cfg consumer.Config, handle func(anyTx, string) error) *instance {
	return consumeAny[*sql.Tx](l, l.store, sqlTx, cfg, handle)
}

func (l *ledger) consumerOn(store txStore) anyConsumer {
	return func(cfg consumer.Config, handle func(anyTx, string) error) *instance {
		return consumeAny(l, store, sqlTx, cfg, handle)
	}
}

func (l *ledger) prepareDeadlocks() {
	l.exec("CREATE TABLE accounts (id int PRIMARY KEY, balance int)")
	l.exec("INSERT INTO accounts VALUES (0, 0), (1, 0)")
	l.exec("CREATE TABLE ballast (id int)")
}

// loseDeadlock deadlocks tx with a larger transaction, which MySQL lets win.
func (l *ledger) loseDeadlock(tx anyTx) {
	other, err := l.db.BeginTx(rig.Context(l.t), nil)
	rig.Must(l.t, err)
	winner := sqlTx(rig.Context(l.t), other)
	rig.Must(l.t, errors.Join(
		winner.exec("INSERT INTO ballast WITH RECURSIVE n AS (SELECT 1 AS i UNION SELECT i + 1 FROM n WHERE i < 500) SELECT i FROM n"),
		winner.exec("UPDATE accounts SET balance = 1 WHERE id = 1"), tx.exec("UPDATE accounts SET balance = 1 WHERE id = 0")))
	won := make(chan error)
	go func() {
		won <- errors.Join(winner.exec("UPDATE accounts SET balance = 1 WHERE id = 0"), winner.rollback())
	}()
	if tx.exec("UPDATE accounts SET balance = 1 WHERE id = 1") == nil {
		l.t.Error("there was no deadlock")
	}
	rig.Must(l.t, <-won)
}
