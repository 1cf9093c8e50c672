package consuming

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/topology"
)

func memory(t *testing.T) *idempotency.Memory {
	t.Helper()
	store, err := idempotency.NewMemory(idempotency.MemoryConfig{})
	rig.Must(t, err)
	return store
}

func TestDedupRules(t *testing.T) {
	first := amqp.Publishing{MessageId: "a", Type: "x", Body: []byte("one")}
	reused := amqp.Publishing{MessageId: "a", Type: "y", Body: []byte("two")}
	renamed := amqp.Publishing{MessageId: "b", Type: "x", Body: []byte("one")}
	anonymous := amqp.Publishing{Body: []byte("one")}
	byType := func(d *surehop.Delivery) string { return d.Type }
	t.Parallel()
	s := sceneOn(t, rig.NewVhost(t), work())
	for _, c := range []struct {
		name   string
		config consumer.Config
		sent   []amqp.Publishing
		want   consumer.Stats
		reason string
	}{
		{"a copy", consumer.Config{}, []amqp.Publishing{first, first, renamed}, consumer.Stats{Handled: 2, Duplicates: 1}, ""},
		{"a reused ID", consumer.Config{}, []amqp.Publishing{first, reused}, consumer.Stats{Handled: 1, Parked: 1}, "same ID and a different body"},
		{"a reused ID, allowed", consumer.Config{ReusedIDIsDuplicate: true}, []amqp.Publishing{first, reused}, consumer.Stats{Handled: 1, Duplicates: 1}, ""},
		{"a key function", consumer.Config{DedupKey: byType}, []amqp.Publishing{first, renamed, reused}, consumer.Stats{Handled: 2, Duplicates: 1}, ""},
		{"no ID", consumer.Config{}, []amqp.Publishing{anonymous, anonymous}, consumer.Stats{Handled: 2, NoID: 2}, ""},
		{"no ID, with a chosen store", consumer.Config{Store: memory(t)}, []amqp.Publishing{anonymous}, consumer.Stats{Parked: 1}, "consumer.Config.DedupKey"},
		{"dedup off", consumer.Config{DisableDedup: true}, []amqp.Publishing{first, first}, consumer.Stats{Handled: 2}, ""},
	} {
		t.Log(c.name)
		c.config.Scope = c.name // or the cases would share the default store
		r := s.consume(c.config, failing())
		s.sendRaw(c.sent...)
		rig.Eventually(t, "all to be settled", func() bool {
			got := r.Stats()
			return int(got.Handled+got.Duplicates+got.Parked) == len(c.sent)
		})
		s.stopEmpty(r)
		got := r.Stats()
		got.Prefetch = 0
		rig.Want(t, c.name, got, c.want)
		if c.reason != "" {
			wantText(t, s.parked(1)[0].Error, c.reason)
		}
	}
}

func TestCopyWaitsForTheOutcomeOfTheFirst(t *testing.T) {
	s := newScene(t, work())
	release := make(chan error)
	var j journal
	var concurrent atomic.Int32
	c := s.consume(consumer.Config{Concurrency: 3}, func(ctx context.Context, d *surehop.Delivery) error {
		if _ = j.note(ctx, d); d.ID != "a" {
			return nil
		}
		if concurrent.Add(1) > 1 {
			t.Error("two copies ran at once")
		}
		defer concurrent.Add(-1)
		return <-release
	})
	s.send(named("a", "a", "marker")...)
	rig.Eventually(t, "the message behind the copy", func() bool { return slices.Contains(j.ids(), "marker") })
	rig.Want(t, "duplicates while the first runs", c.Stats().Duplicates, 0)

	release <- consumer.Discard(nil) // only a success is marked, so the copy runs
	release <- nil
	s.stopEmpty(c)
	rig.Want(t, "runs", j.len(), 3)
}

// brokenStore counts the claims that it fails.
type brokenStore struct {
	*idempotency.Memory

	claims atomic.Int32
}

func (b *brokenStore) Claim(context.Context, idempotency.Key, idempotency.Owner, time.Duration) (idempotency.Claim, error) {
	b.claims.Add(1)
	return idempotency.Claim{}, errFailed
}

func TestAtMostOnceDrainBacksOffFromABrokenStore(t *testing.T) {
	s := newScene(t, topology.Queue{Name: "work", Type: topology.Classic, Retry: []time.Duration{}})
	store := &brokenStore{Memory: memory(t)}
	c := s.consume(consumer.Config{AtMostOnce: true, Store: store, DrainTimeout: 300 * time.Millisecond}, failing())
	s.send(named("a")...)
	rig.Eventually(t, "a claim", func() bool { return store.claims.Load() > 0 })
	rig.Want(t, "the drain timed out", errors.Is(c.Stop(), consumer.ErrDrainTimeout), true)
	rig.Want(t, "claims in a hot loop", store.claims.Load() > 50, false)
}
