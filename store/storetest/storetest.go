// Package storetest is the conformance suite for stores. A store's tests call
// Leases, Inbox and Outbox for the contracts that it implements.
package storetest

import (
	"crypto/rand"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/surehop/surehop/idempotency"
)

// Settings is how a test needs its store configured. Zero asks for the default.
type Settings struct {
	Retention   time.Duration
	LockTimeout time.Duration
}

// Open returns an empty store that is ready for use, shares nothing with any
// other, and ends with the test. Tests run in parallel.
type Open[Store any] func(t *testing.T, settings Settings) Store

const (
	// long never runs out during a test, and short is waited for.
	long  = time.Hour
	short = 30 * time.Millisecond

	patience = time.Minute
)

type testCase[Store any] struct {
	name     string
	settings Settings
	run      func(*testing.T, Store)
}

func runAll[Store any](t *testing.T, open Open[Store], cases []testCase[Store]) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.run(t, open(t, c.settings))
		})
	}
}

// lookalikeKeys are distinct keys that a careless store would confuse.
func lookalikeKeys() []idempotency.Key {
	keys := []idempotency.Key{{Scope: "other", ID: "id"}, {Scope: "Q", ID: "id"}, {Scope: "qi", ID: "d"}, {Scope: "", ID: "qid"}}
	huge := strings.Repeat("x", 100_000)
	for _, id := range []string{
		"id", "ID", "id ", " id", "id\x00", "id\x00\x00", "íd", "\xff", "\xfe", `'; DROP TABLE x; -- ? $1 {now} \`,
		huge[:64], huge[:65], huge[:255], huge + "a", huge + "b",
	} {
		keys = append(keys, idempotency.Key{Scope: "q", ID: id})
	}
	return keys
}

func markOf(id string, digest idempotency.Digest) idempotency.Mark {
	return idempotency.Mark{Scope: "q", ID: id, Digest: digest}
}

var (
	acquired = idempotency.Claim{State: idempotency.Acquired}
	busy     = idempotency.Claim{State: idempotency.Busy}
)

func done(digest idempotency.Digest) idempotency.Claim {
	return idempotency.Claim{State: idempotency.Done, Digest: digest}
}

func newOwner() (owner idempotency.Owner) {
	_, _ = rand.Read(owner[:]) // never fails
	return owner
}

func purgeAll(t *testing.T, store idempotency.Purger) {
	t.Helper()
	for more := true; more; {
		var err error
		more, err = store.Purge(t.Context())
		must(t, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}
