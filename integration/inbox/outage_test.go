package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/store/sqlstore"
	"github.com/surehop/surehop/surehoptest"
)

// proxiedLedger returns a ledger, and its store as seen through a proxy.
func proxiedLedger(t *testing.T, dialect sqlstore.Dialect) (*ledger, *sqlstore.Store, *surehoptest.Proxy) {
	t.Helper()
	db := testdb.OnServer(t, dialect)
	proxy, proxied := db.Proxy(t)
	return newLedger(t, db.Open(t), dialect), testdb.Store(t, proxied.Open(t), sqlstore.Config{Dialect: dialect}), proxy
}

func takeDown(proxy *surehoptest.Proxy) {
	proxy.Refuse()
	proxy.Cut()
}

// awaitKnocks waits until a paused consumer has tried its store several times.
func awaitKnocks(t *testing.T, c *instance, proxy *surehoptest.Proxy) {
	t.Helper()
	c.awaitPause(t)
	tries := proxy.Accepted() + 3
	rig.Eventually(t, "the consumer to try again", func() bool { return proxy.Accepted() >= tries })
}

func TestOutageInAGroupAcksAndParksNothing(t *testing.T) {
	testdb.InEach(t, func(t *testing.T, dialect sqlstore.Dialect) {
		l, store, proxy := proxiedLedger(t, dialect)
		ids := numbered(20)
		l.send(ids...)
		var broken atomic.Bool
		c := l.consume(store, consumer.Config{GroupCommit: 8}, func(ctx context.Context, tx *sql.Tx, d *surehop.Delivery) error {
			if d.ID == "10" && !broken.Swap(true) {
				takeDown(proxy)
			}
			if takeEffect(ctx, tx, d) != nil {
				return consumer.Permanent(errors.New("a handler that hides the cause"))
			}
			return nil
		})
		awaitKnocks(t, c, proxy)
		committed := len(l.effects())
		l.awaitOutcomes(outcomes{handled: uint64(committed)}, c)
		l.stopLeaving(len(ids)-committed, c)

		c = l.consume(store, consumer.Config{GroupCommit: 8}, takeEffect)
		awaitKnocks(t, c, proxy)
		proxy.Restore()
		l.awaitOutcomes(outcomes{handled: uint64(len(ids) - committed)}, c)
		rig.Must(t, c.client.Health().Consumers[0].Err)
		l.stopLeaving(0, c)
		wantIDs(t, "effects", l.effects(), ids...)
	}, sqlstore.Postgres, sqlstore.MySQL)
}

func TestUnclearCommitIsNotAckedUntilTheInboxSettlesIt(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]outcomes{"it happened": {duplicates: 1}, "it did not": {handled: 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l, store, proxy := proxiedLedger(t, sqlstore.Postgres)
			happens, held := want.duplicates > 0, make(chan struct{})
			c := l.consume(store, consumer.Config{}, func(ctx context.Context, tx *sql.Tx, d *surehop.Delivery) error {
				defer close(held)
				if happens {
					defer proxy.HoldReplies()
				} else {
					defer proxy.BlackHole()
				}
				return takeEffect(ctx, tx, d)
			})
			l.send("id")
			rig.Await(t, "the handler", held)
			rig.Eventually(t, "the commit", func() bool { return !happens || len(l.effects()) == 1 })
			takeDown(proxy)
			awaitKnocks(t, c, proxy)
			l.stopLeaving(1, c)

			l.finish(want, l.consume(l.store, consumer.Config{}, takeEffect))
			wantIDs(t, "effects", l.effects(), "id")
		})
	}
}

func TestLostAcksRepeatNoEffect(t *testing.T) {
	l := postgresLedger(t)
	proxy, url := l.vhost.Proxy(t)
	ids := numbered(300)
	l.send(ids...)
	var runs atomic.Int32
	c := l.start(url, func(client *surehop.Client) (*consumer.Consumer, error) {
		return consumer.NewTx(client, billing, l.store, func(ctx context.Context, tx *sql.Tx, d *surehop.Delivery) error {
			switch runs.Add(1) {
			case 50:
				proxy.BlackHole()
			case 90, 200:
				proxy.Cut()
				proxy.Restore()
			}
			return takeEffect(ctx, tx, d)
		}, consumer.Config{Concurrency: 2, GroupCommit: 8, Prefetch: 300})
	})
	rig.Eventually(t, "all effects, and some copies", func() bool { return len(l.effects()) >= len(ids) && c.Stats().Duplicates > 0 })
	wantIDs(t, "effects", l.effects(), ids...)
}

func TestConsumerWaitsForAMigrationAndSaysSo(t *testing.T) {
	l := postgresLedger(t)
	store := testdb.Store(t, l.db, sqlstore.Config{Dialect: l.dialect, TablePrefix: "later_"})
	l.send("id")
	c := l.consume(store, consumer.Config{}, takeEffect)
	c.awaitPause(t)
	if err := c.client.Health().Consumers[0].Err; !strings.Contains(err.Error(), "Migrate") {
		t.Errorf("the consumer's health is %v", err)
	}
	rig.Must(t, store.Migrate(rig.Context(t)))
	l.finish(outcomes{handled: 1}, c)
}

func TestHandlerThatKeepsBreakingItsConnectionIsCharged(t *testing.T) {
	l := postgresLedger(t)
	var runs atomic.Int32
	c := l.consume(l.store, consumer.Config{}, func(ctx context.Context, tx *sql.Tx, _ *surehop.Delivery) error {
		runs.Add(1)
		_, err := tx.ExecContext(ctx, "SELECT pg_terminate_backend(pg_backend_pid())")
		return err
	})
	l.send("id")
	l.finish(outcomes{parked: 1}, c)
	if runs.Load() != 4 {
		t.Errorf("the handler ran %d times, want 4", runs.Load())
	}
}
