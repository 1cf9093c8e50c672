package bench

import (
	"context"
	"errors"
	"time"
	"uuid"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"

	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/store/redisstore"
)

const leaseLength = 30 * time.Second

// leasing is Surehop's lease store, and the two steps by hand on the same server.
type leasing struct {
	store    idempotency.Store
	claim    func(ctx context.Context, id, owner string) (acquired bool, err error)
	complete func(ctx context.Context, id, owner string) error
}

func wideLeases() []comparison {
	return []comparison{
		leaseCase("Redis", redisLeasing, singleWorkers, 5000),
		leaseCase(postgres.name, sqlLeasing(postgres), singleWorkers, 2000),
		leaseCase(mysql.name, sqlLeasing(mysql), singleWorkers, 1000),
		leaseCase(sqlite.name, sqlLeasing(sqlite), 1, 400),
	}
}

func leaseCase(name string, open func(context.Context, *trial) (leasing, error), workers, messages int) comparison {
	ours := consuming("Consumer", func(ctx context.Context, t *trial, arrivals *tally) (loop, error) {
		leases, err := open(ctx, t)
		if err != nil {
			return nil, err
		}
		return t.consumer(ctx, consumer.Config{Concurrency: workers, Store: leases.store}, arrivals.handler)
	}).ours()
	byHand := consuming("by hand", func(ctx context.Context, t *trial, arrivals *tally) (loop, error) {
		leases, err := open(ctx, t)
		if err != nil {
			return nil, err
		}
		return t.subscription(workers, ackingEach(func(ctx context.Context, d *amqp.Delivery) error {
			owner := uuid.NewV4().String()
			if acquired, err := leases.claim(ctx, d.MessageId, owner); !acquired {
				return errors.Join(errors.New("a new message could not be claimed"), err)
			}
			arrivals.add(d.Body)
			return leases.complete(ctx, d.MessageId, owner)
		}))
	})
	return versus("Leases, "+name, load{messages: messages}, byHand, ours)
}

func sqlLeasing[Tx any](e engine[Tx]) func(context.Context, *trial) (leasing, error) {
	return func(ctx context.Context, t *trial) (leasing, error) {
		db, err := e.open(ctx, t)
		if err != nil {
			return leasing{}, err
		}
		claim, complete := db.insertMark(), db.bind("UPDATE hand_inbox SET expires_at = ?, owner = NULL WHERE id = ? AND owner = ?")
		return leasing{
			store: db.store,
			claim: func(ctx context.Context, id, owner string) (bool, error) {
				inserted, err := db.execNow(ctx, claim, id, time.Now().Add(leaseLength).UnixMilli(), owner)
				return inserted == 1, err
			},
			complete: func(ctx context.Context, id, owner string) error {
				_, err := db.execNow(ctx, complete, time.Now().Add(retention).UnixMilli(), id, owner)
				return err
			},
		}, nil
	}
}

func redisLeasing(ctx context.Context, t *trial) (leasing, error) {
	return keep(t.site, "Redis", func() (leasing, error) {
		dsn, err := t.site.lab.newDatabase(ctx, "Redis", rig.StartRedis)
		if err != nil {
			return leasing{}, err
		}
		options, err := redis.ParseURL(dsn)
		if err != nil {
			return leasing{}, err
		}
		client := redis.NewClient(options)
		t.site.onClose(client.Close)
		store, err := redisstore.New(client, redisstore.Config{})
		return leasing{
			store: store,
			claim: func(ctx context.Context, id, owner string) (bool, error) {
				return client.SetNX(ctx, id, owner, leaseLength).Result()
			},
			complete: func(ctx context.Context, id, _ string) error { return client.Set(ctx, id, "done", retention).Err() },
		}, err
	})
}
