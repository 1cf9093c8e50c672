package storetest

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/outbox"
)

// mover is a store that can move a vhost. The suite tests that if a store can.
type mover interface {
	MoveVHost(ctx context.Context, from, to string) error
}

// format2 is set in each digest that this release writes.
const format2 idempotency.Digest = 1 << 63

// handleFunc marks a message as a consumer does, and returns the store's first answer.
type handleFunc func(idempotency.Mark) idempotency.Claim

func (handle handleFunc) in(vhost, id string, digest idempotency.Digest) idempotency.Claim {
	mark := markOf(id, digest)
	mark.VHost = vhost
	return handle(mark)
}

func leasing(t *testing.T, store idempotency.Store) handleFunc {
	return func(mark idempotency.Mark) idempotency.Claim {
		owner := newOwner()
		got := claim(t, store, mark.Key, owner, long)
		if got == acquired {
			must(t, store.Renew(t.Context(), mark.Key, owner, long))
			must(t, store.Complete(t.Context(), mark, owner))
		}
		return got
	}
}

func marking[Tx any](t *testing.T, store idempotency.TxStore[Tx]) handleFunc {
	return func(mark idempotency.Mark) idempotency.Claim { return commitMarks(t, store, mark)[0] }
}

func marksBelongToTheirVHost(t *testing.T, store idempotency.Purger, handle handleFunc) {
	vhosts := []string{"/", "a", "A", "a ", "\xff", strings.Repeat("v", 255)}
	for i, vhost := range vhosts {
		equal(t, "first claim in "+vhost, handle.in(vhost, "id", format2+idempotency.Digest(i)), acquired)
	}
	for i, vhost := range vhosts {
		equal(t, "second claim in "+vhost, handle.in(vhost, "id", format2), done(format2+idempotency.Digest(i)))
	}

	m, canMove := store.(mover)
	if !canMove {
		return
	}
	must(t, m.MoveVHost(t.Context(), "a", "new"))
	equal(t, "claim after a move", handle.in("new", "id", format2), done(format2+1))
	equal(t, "claim in the vhost that was left", handle.in("a", "id", format2), acquired)

	handle.in("new", "own", format2)
	must(t, m.MoveVHost(t.Context(), "/", "new"))
	equal(t, "claim of a moved mark", handle.in("new", "id", format2).State, idempotency.Done)
	equal(t, "claim of a mark from before the move", handle.in("new", "own", format2), done(format2))

	if err := m.MoveVHost(t.Context(), "/", "new"); err == nil || !strings.Contains(err.Error(), `"new"`) {
		t.Fatalf("a move from an unknown vhost returned %v, want an error that lists the known ones", err)
	}
	for _, to := range []string{"", "new", strings.Repeat("v", 256)} {
		if m.MoveVHost(t.Context(), "new", to) == nil {
			t.Fatalf("a move to %q succeeded", to)
		}
	}
}

func racingClaimsInNewVHosts(t *testing.T, store idempotency.Store) {
	const vhosts = 4
	var (
		winners  atomic.Int32
		claimers sync.WaitGroup
	)
	for i := range 3 * vhosts {
		claimers.Go(func() {
			key := idempotency.Key{VHost: strconv.Itoa(i % vhosts), Scope: "q", ID: "id"}
			got, err := store.Claim(t.Context(), key, newOwner(), long)
			if err != nil {
				t.Error(err)
			} else if got == acquired {
				winners.Add(1)
			}
		})
	}
	claimers.Wait()
	equal(t, "winners", winners.Load(), vhosts)
}

func outboxBelongsToItsFirstVHost(t *testing.T, b box) {
	refused := func(relay int64, vhost string) {
		t.Helper()
		if _, err := b.Lease(t.Context(), outbox.LeaseRequest{Relay: relay, VHost: vhost, For: long}); !errors.Is(err, outbox.ErrOtherVHost) {
			t.Fatalf("a relay for %q got %v, want ErrOtherVHost", vhost, err)
		}
	}
	b.lease(outbox.LeaseRequest{Relay: 1, VHost: "a"})
	refused(2, "A")
	equal(t, "quota beside a refused relay", b.lease(outbox.LeaseRequest{Relay: 1, VHost: "a"}).Quota, outbox.ShareCount)
	must(t, b.Resign(t.Context(), 1))
	refused(2, "A")

	if b.mover != nil {
		must(t, b.mover.MoveVHost(t.Context(), "a", "A"))
		refused(1, "a")
		equal(t, "shares after a move", b.lease(outbox.LeaseRequest{Relay: 2, VHost: "A"}).Held, outbox.AllShares)
	}
}
