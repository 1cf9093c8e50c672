package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/pgxstore"
	"github.com/surehop/surehop/store/sqlstore"
)

func TestMarkWritesAndOutboxCommitTogether(t *testing.T) {
	inEach(t, func(t *testing.T, l *ledger) {
		box, err := outbox.New(l.store, outbox.Config{})
		rig.Must(t, err)
		var mended atomic.Bool
		c := l.consume(l.store, consumer.Config{}, func(ctx context.Context, tx *sql.Tx, d *surehop.Delivery) error {
			err := errors.Join(takeEffect(ctx, tx, d), box.Add(ctx, tx, surehop.Message{RoutingKey: "next", ID: d.ID}))
			switch {
			case d.ID == "fails" && !mended.Load():
				return errFailed
			case d.ID == "panics":
				panic(errFailed)
			}
			return err
		})
		l.send("good", "fails", "panics", "good")
		l.awaitOutcomes(outcomes{handled: 1, duplicates: 1, parked: 2}, c)
		wantIDs(t, "effects", l.effects(), "good")

		mended.Store(true) // a parked message has no mark, so its replay runs
		l.send("fails")
		l.finish(outcomes{handled: 2, duplicates: 1, parked: 2}, c)
		wantIDs(t, "effects", l.effects(), "good", "fails")

		l.vhost.DeclareQueue(t, "next", nil)
		stop := testapp.Relay(t, box, l.pub)
		rig.Eventually(t, "an empty outbox", func() bool { return len(l.column("SELECT id FROM surehop_outbox")) == 0 })
		stop()
		wantIDs(t, "next messages", l.vhost.DrainIDs(l.t, "next"), "good", "fails")
	})
}

func TestCopiesInDifferentConsumersTakeEffectOnce(t *testing.T) {
	inEach(t, func(t *testing.T, l *ledger) {
		var instances []*instance
		for _, groupSize := range []int{0, 8, 32} {
			store := testdb.Store(t, l.db, sqlstore.Config{Dialect: l.dialect})
			instances = append(instances, l.consume(store, consumer.Config{Concurrency: 2, GroupCommit: groupSize, Prefetch: 64}, takeEffect))
		}
		ids := numbered(60)
		var copies []string
		for _, id := range ids {
			copies = append(copies, id, id, id, id)
		}
		l.send(copies...)
		l.finish(outcomes{handled: 60, duplicates: 180}, instances...)
		wantIDs(t, "effects", l.effects(), ids...)
	})
}

func TestCopyWaitsForTheFirstAndTakesOverIfThatRollsBack(t *testing.T) {
	l := postgresLedger(t)
	entered, fail := make(chan struct{}), make(chan struct{})
	first := l.consume(l.store, consumer.Config{Prefetch: 1}, func(ctx context.Context, tx *sql.Tx, d *surehop.Delivery) error {
		close(entered)
		select {
		case <-fail:
		case <-t.Context().Done():
		}
		return errors.Join(takeEffect(ctx, tx, d), errFailed)
	})
	l.send("id")
	rig.Await(t, "the first copy", entered)

	second := l.consume(testdb.Store(t, l.db, sqlstore.Config{Dialect: l.dialect, LockTimeout: 100 * time.Millisecond}), consumer.Config{}, takeEffect)
	l.send("id")
	waits := map[string]bool{}
	rig.Eventually(t, "the second copy to wait, give up and wait again", func() bool {
		for _, start := range l.column("SELECT query_start::text FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") {
			waits[start] = true
		}
		return len(waits) > 1
	})
	l.awaitOutcomes(outcomes{}, first, second)
	close(fail)
	l.finish(outcomes{handled: 1, parked: 1}, first, second)
	wantIDs(t, "effects", l.effects(), "id")
}

func TestDedupRulesHoldInATransaction(t *testing.T) {
	inEach(t, func(t *testing.T, l *ledger) {
		lookalikes := []string{"id", "ID", "id ", "id\x00"}
		l.send(append(lookalikes, lookalikes...)...)
		rig.Must(t, l.pub.Publish(rig.Context(t), surehop.Message{RoutingKey: billing.Name, ID: "id", Body: []byte("another body")}))
		rig.Must(t, l.vhost.Channel(t).Publish("", billing.Name, true, false, amqp.Publishing{}))
		c := l.consume(l.store, consumer.Config{GroupCommit: 16}, func(context.Context, *sql.Tx, *surehop.Delivery) error { return nil })
		l.finish(outcomes{handled: 4, duplicates: 4, parked: 2}, c)
	})
}

// gathered makes the first handler wait until all messages have been delivered,
// so that the rest form one group.
func (l *ledger) gathered(handler txHandler) txHandler {
	var begun atomic.Bool
	return func(ctx context.Context, tx *sql.Tx, d *surehop.Delivery) error {
		if !begun.Swap(true) {
			rig.Eventually(l.t, "all deliveries", func() bool { return l.vhost.Depth(l.t, billing.Name) == 0 })
		}
		return handler(ctx, tx, d)
	}
}

func TestGroupSharesATransactionAndItsCulpritIsChargedAlone(t *testing.T) {
	inEach(t, func(t *testing.T, l *ledger) {
		ids := numbered(60)
		l.send(ids...)
		runs := map[*sql.Tx]int{}
		c := l.consume(l.store, consumer.Config{GroupCommit: 32, Prefetch: 64}, l.gathered(func(ctx context.Context, tx *sql.Tx, d *surehop.Delivery) error {
			runs[tx]++
			err := takeEffect(ctx, tx, d)
			switch d.ID {
			case "20":
				err = errFailed
			case "21":
				panic(errFailed)
			case "45":
				_, err = tx.ExecContext(ctx, "SELECT * FROM nowhere")
			}
			return err
		}))
		l.finish(outcomes{handled: 57, parked: 3}, c)
		wantIDs(t, "effects", l.effects(), without(ids, "20", "21", "45")...)
		wantIDs(t, "parked", l.vhost.DrainIDs(l.t, billing.DeadQueue()), "20", "21", "45")
		if largest := slices.Max(slices.Collect(maps.Values(runs))); largest < 2 || largest > 32 {
			t.Errorf("the largest group had %d messages", largest)
		}
	})
}

func TestCulpritThatShowsOnlyLaterIsChargedAlone(t *testing.T) {
	l := postgresLedger(t)
	l.exec("CREATE TABLE deferred (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
	ids := numbered(30)
	l.send(ids...)
	c := l.consume(l.store, consumer.Config{GroupCommit: 32, Prefetch: 64}, l.gathered(func(ctx context.Context, tx *sql.Tx, d *surehop.Delivery) error {
		err := takeEffect(ctx, tx, d)
		switch d.ID {
		case "10": // fails the next handler
			_, _ = tx.ExecContext(ctx, "SELECT 1/0")
		case "20": // fails the commit
			_, err = tx.ExecContext(ctx, "INSERT INTO deferred VALUES (1), (1)")
		}
		return err
	}))
	l.finish(outcomes{handled: 28, parked: 2}, c)
	wantIDs(t, "effects", l.effects(), without(ids, "10", "20")...)
}

func TestBatchHandlerWithNativePgx(t *testing.T) {
	t.Parallel()
	for name, handler := range map[string]func(context.Context, pgx.Tx, []*surehop.Delivery) error{
		"one statement": func(ctx context.Context, tx pgx.Tx, batch []*surehop.Delivery) error {
			var ids []string
			for _, d := range batch {
				ids = append(ids, d.ID)
			}
			_, err := tx.Exec(ctx, "INSERT INTO effects SELECT unnest($1::text[])", ids)
			return err
		},
		"names each failure": func(ctx context.Context, tx pgx.Tx, batch []*surehop.Delivery) error {
			failures := consumer.Failures{}
			for _, d := range batch { // after the first error, PostgreSQL fails all that follow
				_, failures[d] = tx.Exec(ctx, insertEffect(d.ID))
			}
			return failures
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := rig.NewPostgres(t)
			l, ids := newLedger(t, db.Open(t), sqlstore.Postgres), numbered(20)
			l.exec("ALTER TABLE effects ADD CHECK (id NOT IN ('5', '12'))")
			l.send(append(ids, "0", "1", "2", "3")...)
			store := testdb.MigratedPgx(t, testdb.Pool(t, db.DSN, nil), pgxstore.Config{})
			var largest int
			c := l.start(l.vhost.URL, func(client *surehop.Client) (*consumer.Consumer, error) {
				return consumer.NewTxBatch(client, billing, store, func(ctx context.Context, tx pgx.Tx, batch []*surehop.Delivery) error {
					largest = max(largest, len(batch))
					return handler(ctx, tx, batch)
				}, consumer.Config{BatchSize: 4, BatchWait: time.Hour})
			})
			l.finish(outcomes{handled: 18, duplicates: 4, parked: 2}, c)
			wantIDs(t, "effects", l.effects(), without(ids, "5", "12")...)
			if largest != 4 {
				t.Errorf("the largest batch had %d messages, want 4", largest)
			}
		})
	}
}

func TestDeadlockCostsNoAttempt(t *testing.T) {
	inEach(t, func(t *testing.T, l *ledger) {
		l.exec("CREATE TABLE accounts (id int PRIMARY KEY, balance int)")
		l.exec("INSERT INTO accounts VALUES (0, 0), (1, 0)")
		var runs atomic.Int32
		bothLocked := make(chan struct{})
		c := l.consume(l.store, consumer.Config{Concurrency: 2, Prefetch: 2}, func(ctx context.Context, tx *sql.Tx, d *surehop.Delivery) error {
			if _, err := tx.ExecContext(ctx, "UPDATE accounts SET balance = balance + 1 WHERE id = "+d.ID); err != nil {
				return err
			}
			if runs.Add(1) == 2 {
				close(bothLocked)
			}
			<-bothLocked
			if _, err := tx.ExecContext(ctx, "UPDATE accounts SET balance = balance + 1 WHERE id = 1 - "+d.ID); err != nil {
				return consumer.Permanent(fmt.Errorf("credit: %w", err))
			}
			return nil
		})
		l.send("0", "1")
		l.finish(outcomes{handled: 2}, c)
		wantIDs(t, "balances", l.column("SELECT balance FROM accounts"), "2", "2")
		if runs.Load() < 3 {
			t.Error("there was no deadlock")
		}
	}, sqlstore.Postgres, sqlstore.MySQL)
}

func TestSerializationFailureCostsNoAttempt(t *testing.T) {
	t.Parallel()
	db := rig.NewPostgres(t)
	db.DSN += "&default_transaction_isolation=serializable"
	l, ids := newLedger(t, db.Open(t), sqlstore.Postgres), numbered(30)
	l.exec("CREATE TABLE counter AS SELECT 0 AS n")
	var runs atomic.Int32
	l.send(append(ids, ids...)...)
	c := l.consume(l.store, consumer.Config{Concurrency: 4, GroupCommit: 4}, func(ctx context.Context, tx *sql.Tx, _ *surehop.Delivery) error {
		if runs.Add(1) == 1 { // a change that this transaction's snapshot cannot have
			if _, err := l.db.ExecContext(ctx, "UPDATE counter SET n = n"); err != nil {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, "UPDATE counter SET n = n + 1")
		return err
	})
	l.finish(outcomes{handled: 30, duplicates: 30}, c)
	wantIDs(t, "the counter", l.column("SELECT n FROM counter"), "30")
}

func TestSlowHandlerIsChargedThoughItsTimeoutCutsTheConnection(t *testing.T) {
	l := postgresLedger(t)
	c := l.consume(l.store, consumer.Config{Timeout: 100 * time.Millisecond}, func(ctx context.Context, tx *sql.Tx, _ *surehop.Delivery) error {
		_, err := tx.ExecContext(ctx, "SELECT pg_sleep(60)")
		return fmt.Errorf("a handler that keeps only the text: %s", err.Error())
	})
	l.send("slow")
	l.finish(outcomes{parked: 1}, c)
}

func TestExpiredMarksArePurgedWhileConsumersWork(t *testing.T) {
	inEach(t, func(t *testing.T, l *ledger) {
		expiring := testdb.Store(t, l.db, sqlstore.Config{Dialect: l.dialect, Retention: time.Millisecond})
		var marks []idempotency.Mark
		for _, id := range numbered(1500) {
			marks = append(marks, idempotency.Mark{Scope: "other", ID: id})
		}
		rig.Must(t, expiring.Transact(rig.Context(t), func(ctx context.Context, tx *sql.Tx) error {
			_, err := expiring.MarkAll(ctx, tx, marks)
			return err
		}))
		l.send(numbered(100)...)
		cfg := consumer.Config{GroupCommit: 4}
		instances := []*instance{l.consume(l.store, cfg, takeEffect), l.consume(l.store, cfg, takeEffect)}
		l.awaitOutcomes(outcomes{handled: 100}, instances...)
		rig.Eventually(t, "only the new marks to be left", func() bool { return l.column("SELECT COUNT(*) FROM surehop_inbox")[0] == "100" })
	})
}
