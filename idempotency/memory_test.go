package idempotency

import (
	"strconv"
	"testing"
	"time"
)

func TestMemoryRemembersItsCapacityAndNoMoreThanTwiceThat(t *testing.T) {
	const capacity = 100
	m, err := NewMemory(MemoryConfig{Capacity: capacity})
	if err != nil {
		t.Fatal(err)
	}
	key := func(n int) Key { return Key{Scope: "q", ID: strconv.Itoa(n)} }
	for n := range 10 * capacity {
		if claim, _ := m.Claim(t.Context(), key(n), Owner{1}, time.Minute); claim.State != Acquired {
			t.Fatalf("new key %d: %+v", n, claim)
		}
		if err := m.Complete(t.Context(), Mark{key(n), Digest(n)}, Owner{1}); err != nil {
			t.Fatal(err)
		}
		oldest := max(n-capacity+1, 0)
		if claim, _ := m.Claim(t.Context(), key(oldest), Owner{2}, time.Minute); claim != (Claim{Done, Digest(oldest)}) {
			t.Fatalf("after key %d, key %d: %+v", n, oldest, claim)
		}
		if kept := m.recent.len + m.older.len + len(m.leases); kept > 2*capacity {
			t.Fatalf("%d entries are kept", kept)
		}
	}
}

// Stores keep digests, so these values never change.
func TestDigestIsAStoredFormat(t *testing.T) {
	if got := DigestOf([]byte("123456789")); got != 9<<32|0xE3069283 {
		t.Errorf("got %#x", got)
	}
}
