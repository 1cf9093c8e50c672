package inbox_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/store/redisstore"
	"github.com/surehop/surehop/store/sqlstore"
	"github.com/surehop/surehop/surehoptest"
)

// leasing is a scene with a lease store, which is also reachable through a proxy.
type leasing struct {
	*scene

	direct, proxied idempotency.Store
	proxy           *surehoptest.Proxy
}

func onEachLeaseStore(t *testing.T, test func(*testing.T, leasing)) {
	t.Helper()
	const redis sqlstore.Dialect = "redis"
	testdb.InEach(t, func(t *testing.T, kind sqlstore.Dialect) {
		var db *rig.DB
		open := func(db *rig.DB) idempotency.Store {
			return testdb.Migrated(t, db.Open(t), sqlstore.Config{Dialect: kind})
		}
		if kind == redis {
			db, open = rig.NewRedis(t), func(db *rig.DB) idempotency.Store {
				store, err := redisstore.New(testdb.Redis(t, db), redisstore.Config{})
				rig.Must(t, err)
				return store
			}
		} else {
			db = testdb.OnServer(t, kind)
		}
		proxy, proxied := db.Proxy(t)
		test(t, leasing{newScene(t), open(db), open(proxied), proxy})
	}, sqlstore.Postgres, sqlstore.MySQL, redis)
}

func (s *scene) consumeAt(url string, cfg consumer.Config, handler consumer.Handler) *instance {
	s.t.Helper()
	return s.start(url, func(client *surehop.Client) (*consumer.Consumer, error) {
		return consumer.New(client, billing, handler, cfg)
	})
}

// watched counts a store's busy answers and renewals.
type watched struct {
	idempotency.Store

	busy, renewals atomic.Int32
}

func (w *watched) Claim(ctx context.Context, key idempotency.Key, owner idempotency.Owner, lease time.Duration) (idempotency.Claim, error) {
	claim, err := w.Store.Claim(ctx, key, owner, lease)
	if claim.State == idempotency.Busy {
		w.busy.Add(1)
	}
	return claim, err
}

func (w *watched) Renew(ctx context.Context, key idempotency.Key, owner idempotency.Owner, lease time.Duration) error {
	defer w.renewals.Add(1)
	return w.Store.Renew(ctx, key, owner, lease)
}

// calls records the IDs that handlers ran for.
type calls struct {
	mu  sync.Mutex
	ids []string
}

func (c *calls) handle(_ context.Context, d *surehop.Delivery) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ids = append(c.ids, d.ID)
	return nil
}

func TestLeasesRunEachMessageOnceAcrossConsumers(t *testing.T) {
	onEachLeaseStore(t, func(t *testing.T, l leasing) {
		var ran calls
		cfg := consumer.Config{Store: l.direct, Concurrency: 2, Lease: time.Hour}
		single := l.consumeAt(l.vhost.URL, cfg, ran.handle)
		batch := l.start(l.vhost.URL, func(client *surehop.Client) (*consumer.Consumer, error) {
			return consumer.NewBatch(client, billing, func(ctx context.Context, batch []*surehop.Delivery) error {
				for _, d := range batch {
					_ = ran.handle(ctx, d)
				}
				return nil
			}, cfg)
		})
		ids := numbered(30)
		for _, id := range ids {
			l.send(id, id, id)
		}
		l.finish(outcomes{handled: 30, duplicates: 60}, single, batch)
		wantIDs(t, "runs", ran.ids, ids...)
	})
}

// The first consumer loses its connection in the handler, and the second gets the
// only copy. An ack there would lose the message when the first then fails.
func TestBusyRedeliveryWaitsUnacked(t *testing.T) {
	onEachLeaseStore(t, func(t *testing.T, l leasing) {
		link, url := l.vhost.Proxy(t)
		entered, fail := make(chan struct{}), make(chan struct{})
		l.consumeAt(url, consumer.Config{Store: l.direct, Lease: time.Hour}, func(context.Context, *surehop.Delivery) error {
			close(entered)
			<-fail
			return errFailed
		})
		l.send("id")
		rig.Await(t, "the handler", entered)
		takeDown(link)

		var ran calls
		store := &watched{Store: l.direct}
		second := l.consumeAt(l.vhost.URL, consumer.Config{Store: store}, ran.handle)
		rig.Eventually(t, "the copy to be found busy", func() bool { return store.busy.Load() > 2 })
		l.awaitOutcomes(outcomes{}, second)
		close(fail)
		l.finish(outcomes{handled: 1}, second)
		wantIDs(t, "runs", ran.ids, "id")
	})
}

func TestLeaseIsRenewedAndThenTakenOverFromASilentOwner(t *testing.T) {
	onEachLeaseStore(t, func(t *testing.T, l leasing) {
		link, url := l.vhost.Proxy(t)
		owner, cancelled := &watched{Store: l.proxied}, make(chan error, 1)
		l.consumeAt(url, consumer.Config{Store: owner, Lease: time.Second}, func(ctx context.Context, _ *surehop.Delivery) error {
			<-ctx.Done()
			select {
			case cancelled <- context.Cause(ctx):
			default:
			}
			return ctx.Err()
		})
		l.send("id")
		rig.Eventually(t, "a whole lease of renewals", func() bool { return owner.renewals.Load() > 3 })
		takeDown(l.proxy)
		if cause := rig.Await(t, "the handler's context to end", cancelled); !errors.Is(cause, idempotency.ErrLeaseLost) {
			t.Errorf("the handler was cancelled by %v", cause)
		}
		takeDown(link)
		l.finish(outcomes{handled: 1}, l.consumeAt(l.vhost.URL, consumer.Config{Store: l.direct}, new(calls).handle))
	})
}

func TestLeaseStoreOutageRepeatsTheMarkButNotTheHandler(t *testing.T) {
	onEachLeaseStore(t, func(t *testing.T, l leasing) {
		var ran calls
		c := l.consumeAt(l.vhost.URL, consumer.Config{Store: l.proxied, Lease: time.Hour}, func(ctx context.Context, d *surehop.Delivery) error {
			_ = ran.handle(ctx, d)
			switch len(ran.ids) {
			case 1:
				takeDown(l.proxy)
			case 2: // a failure that the outage may have caused
				takeDown(l.proxy)
				return errFailed
			}
			return nil
		})
		for i, id := range []string{"succeeds", "fails"} {
			l.send(id)
			awaitKnocks(t, c, l.proxy)
			l.awaitOutcomes(outcomes{handled: uint64(i)}, c)
			l.proxy.Restore()
			l.awaitOutcomes(outcomes{handled: uint64(i + 1)}, c)
		}
		l.send("succeeds")
		l.finish(outcomes{handled: 2, duplicates: 1}, c)
		wantIDs(t, "runs", ran.ids, "succeeds", "fails", "fails")
	})
}
