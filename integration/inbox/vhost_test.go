package inbox_test

import (
	"context"
	"testing"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/store/redisstore"
)

func TestVHostsThatShareADatabaseHaveTheirOwnMarks(t *testing.T) {
	inEach(t, func(t *testing.T, first *ledger) {
		first.db.SetMaxOpenConns(1)
		rig.Must(t, first.store.Complete(rig.Context(t),
			idempotency.Mark{Scope: billing.Name, ID: "format 1", Digest: idempotency.DigestOf([]byte("body"))}, idempotency.Owner{1}))
		second, moved := *first, *first
		second.scene, moved.scene = newScene(t), newScene(t)
		run := func(l *ledger, want outcomes) {
			l.send("id", "id", "format 1")
			l.finish(want, l.consume(l.store, consumer.Config{GroupCommit: 4}, takeEffect))
		}
		run(first, outcomes{handled: 1, duplicates: 2})
		run(&second, outcomes{handled: 1, duplicates: 2})
		rig.Must(t, first.store.MoveVHost(rig.Context(t), second.vhost.Name, moved.vhost.Name))
		run(&moved, outcomes{duplicates: 3})
		wantIDs(t, "effects", first.effects(), "id", "id")
	})
}

func TestVHostsThatShareARedisHaveTheirOwnMarks(t *testing.T) {
	t.Parallel()
	store, err := redisstore.New(testdb.Redis(t, rig.NewRedis(t)), redisstore.Config{})
	rig.Must(t, err)
	rig.Must(t, store.Complete(rig.Context(t),
		idempotency.Mark{Scope: billing.Name, ID: "format 1", Digest: idempotency.DigestOf([]byte("body"))}, idempotency.Owner{1}))
	for range 2 {
		s := newScene(t)
		s.send("id", "id", "format 1")
		s.finish(outcomes{handled: 1, duplicates: 2}, s.start(s.vhost.URL, func(client *surehop.Client) (*consumer.Consumer, error) {
			return consumer.New(client, billing, func(context.Context, *surehop.Delivery) error { return nil }, consumer.Config{Store: store})
		}))
	}
}
