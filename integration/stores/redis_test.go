package stores_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/store/redisstore"
	"github.com/surehop/surehop/store/storetest"
)

func TestVHostsStayApartAfterRedisWasFlushed(t *testing.T) {
	t.Parallel()
	ctx, client := rig.Context(t), testdb.Redis(t, rig.NewRedis(t))
	handle := func(store *redisstore.Store, vhost, id string, want idempotency.State) {
		t.Helper()
		mark := idempotency.Mark{VHost: vhost, Scope: "q", ID: id, Digest: 1 << 63}
		if claim, err := store.Claim(ctx, mark.Key, idempotency.Owner{1}, time.Hour); err != nil || claim.State != want {
			t.Fatalf("%s in %q: got %+v and %v, want state %d", id, vhost, claim, err, want)
		}
		rig.Must(t, store.Complete(ctx, mark, idempotency.Owner{1}))
	}
	live, restarted := newRedisStore(t, client, redisstore.Config{}), newRedisStore(t, client, redisstore.Config{})
	handle(live, "a", "before", idempotency.Acquired)
	handle(live, "", "before", idempotency.Done) // the first vhost has the keys of format 1

	rig.Must(t, client.FlushDB(ctx).Err())
	handle(restarted, "b", "one", idempotency.Acquired)
	handle(live, "a", "two", idempotency.Acquired)
	handle(live, "a", "one", idempotency.Acquired)
	handle(restarted, "b", "two", idempotency.Acquired)
	handle(restarted, "a", "two", idempotency.Done)
}

// One node has all slots. It still refuses a command whose keys are in different ones.
func TestRedisClusterConforms(t *testing.T) {
	t.Parallel()
	ctx, server := rig.Context(t), rig.PrivateDatabase(t, rig.StartRedisCluster).Server
	node := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer node.Close()
	rig.Must(t, node.ClusterAddSlotsRange(ctx, 0, 16383).Err())
	rig.Eventually(t, "the cluster", func() bool { return node.Exists(ctx, "key").Err() == nil })

	client := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: server.Addr()}}}}, nil
	}})
	t.Cleanup(func() { rig.Must(t, client.Close()) })
	storetest.Leases(t, func(t *testing.T, s storetest.Settings) idempotency.Store {
		store, err := redisstore.New(client, redisstore.Config{KeyPrefix: newPrefix(), Retention: s.Retention})
		rig.Must(t, err)
		return store
	})
}
