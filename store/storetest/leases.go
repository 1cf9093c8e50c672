package storetest

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/surehop/surehop/idempotency"
)

// Leases checks the contract of idempotency.Store.
func Leases(t *testing.T, open Open[idempotency.Store]) {
	runAll(t, open, []testCase[idempotency.Store]{
		{name: "ClaimThenComplete", run: claimThenComplete},
		{name: "ReleaseNeedsTheToken", run: releaseNeedsTheToken},
		{name: "LapsedLeaseIsTakenOver", run: lapsedLeaseIsTakenOver},
		{name: "RenewSetsTheEnd", run: renewSetsTheEnd},
		{name: "OneOfManyClaimsWins", run: oneOfManyClaimsWins},
		{name: "KeysAreBytes", run: leaseKeysAreBytes},
		{name: "MarksBelongToTheirVHost", run: func(t *testing.T, store idempotency.Store) { marksBelongToTheirVHost(t, store, leasing(t, store)) }},
		{name: "OneClaimWinsInEachNewVHost", run: racingClaimsInNewVHosts},
		{name: "MarksExpire", settings: Settings{Retention: short}, run: leaseMarksExpire},
	})
}

func claim(t *testing.T, store idempotency.Store, key idempotency.Key, owner idempotency.Owner, lease time.Duration) idempotency.Claim {
	t.Helper()
	got, err := store.Claim(t.Context(), key, owner, lease)
	must(t, err)
	return got
}

func lost(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, idempotency.ErrLeaseLost) {
		t.Fatalf("%s: got %v, want ErrLeaseLost", what, err)
	}
}

func claimThenComplete(t *testing.T, store idempotency.Store) {
	mark, owner := markOf("id", math.MaxUint64), newOwner()
	for range 20 { // often enough that some fall in the same millisecond
		equal(t, "claim by the owner", claim(t, store, mark.Key, owner, long), acquired)
		must(t, store.Renew(t.Context(), mark.Key, owner, long))
		must(t, store.Renew(t.Context(), mark.Key, owner, long))
	}
	equal(t, "claim by another", claim(t, store, mark.Key, newOwner(), long), busy)
	must(t, store.Complete(t.Context(), mark, owner))
	must(t, store.Complete(t.Context(), mark, owner))
	must(t, store.Release(t.Context(), mark.Key, owner))
	purgeAll(t, store)
	equal(t, "claim by the owner after success", claim(t, store, mark.Key, owner, long), done(mark.Digest))
	equal(t, "claim by another after success", claim(t, store, mark.Key, newOwner(), long), done(mark.Digest))
}

func releaseNeedsTheToken(t *testing.T, store idempotency.Store) {
	key, owner, other := markOf("id", 0).Key, newOwner(), newOwner()
	claim(t, store, key, owner, long)
	must(t, store.Release(t.Context(), key, other))
	lost(t, "renewal by another", store.Renew(t.Context(), key, other, long))
	equal(t, "claim after another's release", claim(t, store, key, other, long), busy)
	must(t, store.Release(t.Context(), key, owner))
	lost(t, "renewal after release", store.Renew(t.Context(), key, owner, long))
	equal(t, "claim after the owner's release", claim(t, store, key, other, long), acquired)
}

func lapsedLeaseIsTakenOver(t *testing.T, store idempotency.Store) {
	mark, stale, heir := markOf("id", 1), newOwner(), newOwner()
	claim(t, store, mark.Key, stale, short)
	eventually(t, "the takeover", func() bool { return claim(t, store, mark.Key, heir, long) == acquired })

	lost(t, "renewal by the stale owner", store.Renew(t.Context(), mark.Key, stale, long))
	must(t, store.Release(t.Context(), mark.Key, stale))
	equal(t, "claim by the stale owner", claim(t, store, mark.Key, stale, long), busy)

	lost(t, "success of the stale owner", store.Complete(t.Context(), mark, stale))
	if err := store.Complete(t.Context(), markOf("id", 2), heir); !errors.Is(err, idempotency.ErrLeaseLost) {
		must(t, err)
	}
	must(t, store.Release(t.Context(), mark.Key, heir))
	equal(t, "the record", claim(t, store, mark.Key, newOwner(), long), done(1))
}

func renewSetsTheEnd(t *testing.T, store idempotency.Store) {
	key, owner := markOf("id", 0).Key, newOwner()
	claim(t, store, key, owner, long)
	must(t, store.Renew(t.Context(), key, owner, short))
	eventually(t, "the shortened lease to end", func() bool { return claim(t, store, key, newOwner(), long) == acquired })
}

func oneOfManyClaimsWins(t *testing.T, store idempotency.Store) {
	fresh, lapsed, clock := markOf("fresh", 0).Key, markOf("lapsed", 0).Key, markOf("clock", 0).Key
	claim(t, store, lapsed, newOwner(), short)
	claim(t, store, clock, newOwner(), short)
	eventually(t, "the leases to end", func() bool { return claim(t, store, clock, newOwner(), long) == acquired })

	for _, key := range []idempotency.Key{fresh, lapsed} {
		var (
			winners  atomic.Int32
			claimers sync.WaitGroup
		)
		for range 8 {
			claimers.Go(func() {
				got, err := store.Claim(t.Context(), key, newOwner(), long)
				if err != nil {
					t.Error(err)
				} else if got == acquired {
					winners.Add(1)
				}
			})
		}
		claimers.Wait()
		equal(t, "winners of "+key.ID, winners.Load(), 1)
	}
}

func leaseKeysAreBytes(t *testing.T, store idempotency.Store) {
	owner := newOwner()
	for i, key := range lookalikeKeys() {
		equal(t, "first claim", claim(t, store, key, owner, long), acquired)
		must(t, store.Complete(t.Context(), idempotency.Mark{Key: key, Digest: idempotency.Digest(i)}, owner))
	}
	for i, key := range lookalikeKeys() {
		equal(t, "second claim", claim(t, store, key, owner, long), done(idempotency.Digest(i)))
	}
}

func leaseMarksExpire(t *testing.T, store idempotency.Store) {
	mark, running, owner := markOf("handled", 1), markOf("running", 0).Key, newOwner()
	claim(t, store, running, owner, long)
	claim(t, store, mark.Key, owner, long)
	must(t, store.Complete(t.Context(), mark, owner))
	eventually(t, "the mark to be forgotten", func() bool {
		purgeAll(t, store)
		return claim(t, store, mark.Key, newOwner(), long) == acquired
	})
	equal(t, "claim of a lease that outlasts the retention", claim(t, store, running, newOwner(), long), busy)
}
