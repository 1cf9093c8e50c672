package storetest

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/surehop/surehop/idempotency"
)

// Inbox checks the contract of idempotency.TxStore. The store must allow
// several transactions to be asked for at once.
func Inbox[Tx any](t *testing.T, open Open[idempotency.TxStore[Tx]]) {
	runAll(t, open, []testCase[idempotency.TxStore[Tx]]{
		{name: "AnswersInTheOrderGiven", run: answersInTheOrderGiven[Tx]},
		{name: "OnlyACommitMarks", run: onlyACommitMarks[Tx]},
		{name: "HandlerErrorsAreItsOwn", run: handlerErrorsAreItsOwn[Tx]},
		{name: "ConcurrentCopiesTakeEffectOnce", run: concurrentCopiesTakeEffectOnce[Tx]},
		{name: "WaitThatRunsOutIsAConflict", settings: Settings{LockTimeout: 10 * short}, run: waitThatRunsOutIsAConflict[Tx]},
		{name: "KeysAreBytes", run: inboxKeysAreBytes[Tx]},
		{name: "MarksBelongToTheirVHost", run: func(t *testing.T, store idempotency.TxStore[Tx]) {
			marksBelongToTheirVHost(t, store, marking(t, store))
		}},
		{name: "JoinedConflictIsAConflict", settings: Settings{LockTimeout: 10 * short}, run: joinedConflictIsAConflict[Tx]},
		{name: "MarksExpire", settings: Settings{Retention: short}, run: inboxMarksExpire[Tx]},
	})
}

// tryMarks marks in a transaction of its own, which then ends as finish says.
func tryMarks[Tx any](ctx context.Context, store idempotency.TxStore[Tx], finish func() error, marks ...idempotency.Mark) (claims []idempotency.Claim, err error) {
	err = store.Transact(ctx, func(ctx context.Context, tx Tx) error {
		if claims, err = store.MarkAll(ctx, tx, marks); err != nil {
			return err
		}
		return finish()
	})
	return claims, err
}

func commit() error { return nil }

// commitMarks tries again after a conflict, as a consumer does.
func commitMarks[Tx any](t *testing.T, store idempotency.TxStore[Tx], marks ...idempotency.Mark) (claims []idempotency.Claim) {
	t.Helper()
	eventually(t, "a transaction without a conflict", func() bool {
		var err error
		if claims, err = tryMarks(t.Context(), store, commit, marks...); err != nil && store.Classify(err) != idempotency.Conflict {
			t.Fatal(err)
		}
		return err == nil
	})
	return claims
}

func numberedMarks(count int) []idempotency.Mark {
	marks := make([]idempotency.Mark, count)
	for i := range marks {
		marks[i] = markOf(strconv.Itoa(i), math.MaxUint64-idempotency.Digest(i))
	}
	return marks
}

func answersInTheOrderGiven[Tx any](t *testing.T, store idempotency.TxStore[Tx]) {
	marks := numberedMarks(600)
	var earlier []idempotency.Mark
	want := slices.Repeat([]idempotency.Claim{acquired}, len(marks))
	for i := 0; i < len(marks); i += 3 {
		earlier, want[i] = append(earlier, marks[i]), done(marks[i].Digest)
		marks[i].Digest = 7
	}
	commitMarks(t, store, earlier...)
	purgeAll(t, store)
	equal(t, "claims", commitMarks(t, store, marks...), want)
	equal(t, "number of claims for no marks", len(commitMarks(t, store)), 0)
}

func onlyACommitMarks[Tx any](t *testing.T, store idempotency.TxStore[Tx]) {
	mark, failure := markOf("id", 1), errors.New("the handler failed")
	if _, err := tryMarks(t.Context(), store, func() error { return failure }, mark); !errors.Is(err, failure) {
		t.Fatalf("got %v, want the handler's error", err)
	}
	func() {
		defer func() { equal[any](t, "the panic", recover(), failure) }()
		_, _ = tryMarks(t.Context(), store, func() error { panic(failure) }, mark)
	}()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := tryMarks(ctx, store, func() error { cancel(); return nil }, mark); err == nil {
		t.Fatal("a cancelled transaction reported a commit")
	}
	equal(t, "first commit", commitMarks(t, store, mark)[0], acquired)
	equal(t, "second commit", commitMarks(t, store, mark)[0], done(1))
}

// codedError is an application's error, whose code SQLite uses for a busy database.
type codedError struct{}

func (codedError) Error() string { return "not found" }
func (codedError) Code() int     { return 5 }

// A handler meets these errors at other servers. Calling them an outage of the
// store would repeat its message for ever.
func handlerErrorsAreItsOwn[Tx any](t *testing.T, store idempotency.TxStore[Tx]) {
	for _, failure := range []error{errors.New("deadlock detected"), io.EOF, context.DeadlineExceeded, &net.OpError{Op: "dial", Err: net.ErrClosed}, codedError{}} {
		_, err := tryMarks(t.Context(), store, func() error { return failure })
		equal(t, "fault of "+failure.Error(), store.Classify(err), idempotency.Failed)
	}
}

func concurrentCopiesTakeEffectOnce[Tx any](t *testing.T, store idempotency.TxStore[Tx]) {
	var (
		effects atomic.Int32
		copies  sync.WaitGroup
	)
	const count = 100
	for i := range 6 {
		marks := numberedMarks(count)
		if i%2 == 1 { // would deadlock a store that locks in the order given
			slices.Reverse(marks)
		}
		copies.Go(func() {
			claims, err := tryMarks(t.Context(), store, commit, marks...)
			if err != nil {
				t.Error(err)
			}
			for _, got := range claims {
				if got == acquired {
					effects.Add(1)
				}
			}
		})
	}
	copies.Wait()
	equal(t, "effects", effects.Load(), count)
}

// waitForOpenMark returns the error of a transaction that needs the mark of an open one.
func waitForOpenMark[Tx any](t *testing.T, store idempotency.TxStore[Tx], mark idempotency.Mark) (waited error) {
	t.Helper()
	rollBack := errors.New("roll back")
	eventually(t, "the first copy to be marked", func() bool {
		_, err := tryMarks(t.Context(), store, func() error {
			_, waited = tryMarks(t.Context(), store, commit, mark)
			return rollBack
		}, mark)
		return errors.Is(err, rollBack)
	})
	if waited == nil {
		t.Fatal("a second copy committed while the first was open")
	}
	return waited
}

func waitThatRunsOutIsAConflict[Tx any](t *testing.T, store idempotency.TxStore[Tx]) {
	mark := markOf("id", 1)
	waited := waitForOpenMark(t, store, mark)
	equal(t, "fault of "+waited.Error(), store.Classify(waited), idempotency.Conflict)
	equal(t, "claim after both failed", commitMarks(t, store, mark)[0], acquired)
}

func joinedConflictIsAConflict[Tx any](t *testing.T, store idempotency.TxStore[Tx]) {
	conflict := waitForOpenMark(t, store, markOf("id", 1))
	for _, err := range []error{errors.Join(io.EOF, conflict), errors.Join(conflict, io.EOF)} {
		equal(t, "fault of "+err.Error(), store.Classify(err), idempotency.Conflict)
	}
}

func inboxKeysAreBytes[Tx any](t *testing.T, store idempotency.TxStore[Tx]) {
	var (
		marks []idempotency.Mark
		want  []idempotency.Claim
	)
	for i, key := range lookalikeKeys() {
		mark := idempotency.Mark{Key: key, Digest: idempotency.Digest(i)}
		equal(t, "first claim", commitMarks(t, store, mark)[0], acquired)
		marks, want = append(marks, mark), append(want, done(mark.Digest))
	}
	equal(t, "second claims", commitMarks(t, store, marks...), want)
}

func inboxMarksExpire[Tx any](t *testing.T, store idempotency.TxStore[Tx]) {
	marks, last := numberedMarks(600), markOf("last", 0)
	commitMarks(t, store, marks...)
	commitMarks(t, store, last)
	eventually(t, "the last mark to be forgotten", func() bool {
		purgeAll(t, store)
		return commitMarks(t, store, last)[0] == acquired
	})
	equal(t, "claims of the earlier marks", commitMarks(t, store, marks...), slices.Repeat([]idempotency.Claim{acquired}, len(marks)))
}
