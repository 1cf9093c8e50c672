package storetest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/surehop/surehop/outbox"
)

// OutboxStore is an outbox.Store with a way to run transactions.
type OutboxStore[Tx any] interface {
	outbox.Store[Tx]
	Transact(ctx context.Context, fn func(ctx context.Context, tx Tx) error) error
}

// Outbox checks the contracts of outbox.Store and outbox.Table.
func Outbox[Tx any](t *testing.T, open Open[OutboxStore[Tx]]) {
	erased := func(t *testing.T, settings Settings) box {
		store := open(t, settings)
		m, _ := store.(mover)
		return box{store.OutboxTable(), t, m, func(due time.Time, records []outbox.Record, result error) error {
			return store.Transact(t.Context(), func(ctx context.Context, tx Tx) error {
				return cmp.Or(store.Append(ctx, tx, due, records), result)
			})
		}}
	}
	runAll(t, erased, []testCase[box]{
		{name: "RecordsComeBackWhole", run: recordsComeBackWhole},
		{name: "OnlyACommitAddsAndWakes", run: onlyACommitAddsAndWakes},
		{name: "ListFilters", run: listFilters},
		{name: "DeleteTakesOnlyItsRows", run: deleteTakesOnlyItsRows},
		{name: "RowsBetweenNeighboursAreLeftAlone", run: rowsBetweenNeighboursAreLeftAlone},
		{name: "HeldRowHoldsItsLane", run: heldRowHoldsItsLane},
		{name: "ParkedRowsWaitForAnOperator", run: parkedRowsWaitForAnOperator},
		{name: "DueRecordsArePromotedOnce", run: dueRecordsArePromotedOnce},
		{name: "RelaysDivideTheShares", run: relaysDivideTheShares},
		{name: "SilentRelayLosesItsShares", run: silentRelayLosesItsShares},
		{name: "OutboxBelongsToItsFirstVHost", run: outboxBelongsToItsFirstVHost},
	})
}

// box is a store under test, without its transaction type.
type box struct {
	outbox.Table

	t     *testing.T
	mover mover // nil if the store is none
	// transact appends records, and then ends the transaction with result.
	transact func(due time.Time, records []outbox.Record, result error) error
}

func recordsIn(lanes ...int64) (records []outbox.Record) {
	for _, lane := range lanes {
		records = append(records, outbox.Record{Lane: lane, Envelope: []byte("envelope"), Body: []byte("body")})
	}
	return records
}

// add returns the numbers of all rows that are free to be sent.
func (b box) add(lanes ...int64) []int64 {
	b.t.Helper()
	must(b.t, b.transact(time.Time{}, recordsIn(lanes...), nil))
	rows, _ := b.list(outbox.AllShares, nil, math.MaxInt32)
	return rows
}

func (b box) list(shares outbox.Shares, skip []int64, limit int) (rows, lanes []int64) {
	b.t.Helper()
	entries, err := b.List(b.t.Context(), shares, skip, limit)
	must(b.t, err)
	for _, entry := range entries {
		rows, lanes = append(rows, entry.Row), append(lanes, entry.Lane)
	}
	return rows, lanes
}

func (b box) freeLanes() []int64 {
	b.t.Helper()
	_, lanes := b.list(outbox.AllShares, nil, math.MaxInt32)
	return lanes
}

func (b box) load(rows ...int64) []outbox.Stored {
	b.t.Helper()
	stored, err := b.Load(b.t.Context(), rows)
	must(b.t, err)
	slices.SortFunc(stored, func(a, b outbox.Stored) int { return cmp.Compare(a.Row, b.Row) })
	return stored
}

// counts is the backlog without its age.
func (b box) counts() outbox.Backlog {
	b.t.Helper()
	backlog, err := b.Backlog(b.t.Context())
	must(b.t, err)
	backlog.OldestAge = 0
	return backlog
}

func (b box) lease(request outbox.LeaseRequest) outbox.Lease {
	b.t.Helper()
	request.For = cmp.Or(request.For, long)
	lease, err := b.Lease(b.t.Context(), request)
	must(b.t, err)
	return lease
}

func recordsComeBackWhole(t *testing.T, b box) {
	records := []outbox.Record{
		{Lane: 0, Envelope: []byte{0}},
		{Lane: math.MaxInt64, Envelope: []byte("\x00\xff'\\?$1"), Body: []byte("\x00\xff'\\?$1")},
		{Lane: 1, Envelope: bytes.Repeat([]byte{1}, 120<<10), Body: bytes.Repeat([]byte{0, 0xff}, 600<<10)},
	}
	for i := range 600 {
		records = append(records, outbox.Record{Lane: 2, Envelope: []byte{1}, Body: []byte(strconv.Itoa(i))})
	}
	must(t, b.transact(time.Time{}, records, nil))

	entries, err := b.List(t.Context(), outbox.AllShares, nil, 1000)
	must(t, err)
	equal(t, "number of entries", len(entries), len(records))
	for i, stored := range b.load(b.add()...) {
		want := records[i]
		equal(t, "entry", entries[i], outbox.Entry{Row: stored.Row, Lane: want.Lane, Size: int64(len(want.Envelope) + len(want.Body))})
		if !bytes.Equal(stored.Envelope, want.Envelope) || !bytes.Equal(stored.Body, want.Body) {
			t.Fatalf("record %d came back changed", i)
		}
		if age := time.Since(stored.AddedAt); age.Abs() > 10*time.Minute {
			t.Fatalf("record %d was added at %v", i, stored.AddedAt)
		}
	}
	eventually(t, "the oldest row to age", func() bool {
		backlog, err := b.Backlog(t.Context())
		must(t, err)
		return backlog.OldestAge > short && backlog.OldestAge < 10*time.Minute
	})
}

func onlyACommitAddsAndWakes(t *testing.T, b box) {
	woken, failure := b.Woken(), errors.New("roll back")
	isWoken := func() bool {
		select {
		case <-woken:
			return true
		default:
			return false
		}
	}
	for _, due := range []time.Time{{}, time.Now()} {
		if err := b.transact(due, recordsIn(1), failure); !errors.Is(err, failure) {
			t.Fatalf("got %v, want the transaction's error", err)
		}
	}
	equal(t, "backlog after rollbacks", b.counts(), outbox.Backlog{})
	equal(t, "woken after rollbacks", isWoken(), false)
	b.add(1)
	equal(t, "backlog after a commit", b.counts(), outbox.Backlog{Pending: 1})
	equal(t, "woken after a commit", isWoken(), true)
}

func listFilters(t *testing.T, b box) {
	b.add(1, 2, 33, 31, math.MaxInt64, 1)
	_, lanes := b.list(1<<1|1<<31, nil, 10)
	equal(t, "lanes of two shares", lanes, []int64{1, 33, 31, math.MaxInt64, 1})
	_, lanes = b.list(outbox.AllShares, []int64{1, 31}, 2)
	equal(t, "first two lanes not skipped", lanes, []int64{2, 33})
}

func deleteTakesOnlyItsRows(t *testing.T, b box) {
	rows := b.add(1, 2, 3)
	stored := b.load(rows...)
	must(t, b.Delete(t.Context(), rows, stored[0].AddedAt.Add(-time.Millisecond)))
	must(t, b.Delete(t.Context(), []int64{rows[0], rows[2]}, stored[2].AddedAt))
	equal(t, "rows left", b.load(rows...), stored[1:2])

	must(t, b.Delete(t.Context(), rows, stored[2].AddedAt))
	if next := b.add(4); next[0] <= rows[2] {
		t.Fatalf("row number %d was used again after %v", next[0], rows)
	}
}

func rowsBetweenNeighboursAreLeftAlone(t *testing.T, b box) {
	var named, others []int64
	for i, row := range b.add(make([]int64, 60)...) {
		if slices.Contains([]int{0, 20, 22, 26, 59}, i) {
			others = append(others, row)
		} else {
			named = append(named, row)
		}
	}
	stored := b.load(named...)
	equal(t, "number of rows loaded", len(stored), len(named))
	must(t, b.Delete(t.Context(), named, stored[0].AddedAt.Add(-time.Millisecond)))
	equal(t, "rows left by a delete of older ones", b.load(named...), stored)
	must(t, b.Delete(t.Context(), named, stored[len(stored)-1].AddedAt))
	equal(t, "rows left", b.add(), others)
}

func heldRowHoldsItsLane(t *testing.T, b box) {
	rows := b.add(1, 2, 1, 3, 2)
	must(t, b.Hold(t.Context(), []outbox.Failure{
		{Row: rows[0], Attempts: 1, Delay: long}, {Row: rows[1], Attempts: 4, Delay: short}, {Row: rows[4] + 100, Attempts: 1, Park: true},
	}))
	eventually(t, "only the short hold to end", func() bool { return slices.Equal(b.freeLanes(), []int64{2, 3, 2}) })
	equal(t, "attempts", b.load(rows[1])[0].Attempts, 4)
	equal(t, "backlog", b.counts(), outbox.Backlog{Pending: 5})
}

func parkedRowsWaitForAnOperator(t *testing.T, b box) {
	const reason = "no queue \x00 für '?' $1"
	rows := b.add(1, 2, 3, 1, 2)
	must(t, b.Hold(t.Context(), []outbox.Failure{
		{Row: rows[0], Attempts: 3, Park: true}, {Row: rows[1], Attempts: 5, Error: reason, Park: true}, {Row: rows[2], Attempts: 1, Delay: long},
	}))
	must(t, b.Hold(t.Context(), []outbox.Failure{{Row: rows[1], Attempts: 1, Delay: short}})) // by a stale relay
	equal(t, "free lanes", b.freeLanes(), nil)
	equal(t, "backlog", b.counts(), outbox.Backlog{Pending: 5, Parked: 2})
	parked, err := b.Parked(t.Context(), rows[0], 10)
	must(t, err)
	equal(t, "second page", parked, []outbox.Stored{
		{Row: rows[1], Envelope: []byte("envelope"), AddedAt: b.load(rows[1])[0].AddedAt, Attempts: 5, Error: reason},
	})

	retried, err := b.Retry(t.Context(), []int64{rows[0], rows[2], rows[3]})
	must(t, err)
	discarded, err := b.Discard(t.Context(), rows)
	must(t, err)
	equal(t, "retried and discarded", []int{retried, discarded}, []int{1, 1})
	equal(t, "free lanes", b.freeLanes(), []int64{1, 1, 2})
	equal(t, "attempts after a retry", b.load(rows[0])[0].Attempts, 0)
}

func dueRecordsArePromotedOnce(t *testing.T, b box) {
	now := time.Now()
	must(t, b.transact(now.Add(long), recordsIn(9), nil))
	must(t, b.transact(now.Add(-long), recordsIn(4, 3), nil))
	must(t, b.transact(now.Add(-2*long), recordsIn(2), nil))
	b.add(1)
	equal(t, "backlog before", b.counts(), outbox.Backlog{Pending: 1, Scheduled: 4})

	var relays sync.WaitGroup
	for range 4 {
		relays.Go(func() {
			if _, err := b.Promote(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	relays.Wait()
	equal(t, "lanes in order", b.freeLanes(), []int64{1, 2, 4, 3})
	equal(t, "backlog after", b.counts(), outbox.Backlog{Pending: 4, Scheduled: 1})
}

func relaysDivideTheShares(t *testing.T, b box) {
	const lowHalf = outbox.AllShares >> (outbox.ShareCount / 2)
	half := bits.OnesCount32(uint32(lowHalf))
	equal(t, "alone", b.lease(outbox.LeaseRequest{Relay: 1}), outbox.Lease{Held: outbox.AllShares, Quota: outbox.ShareCount})
	equal(t, "newcomer", b.lease(outbox.LeaseRequest{Relay: 2, Release: outbox.AllShares}), outbox.Lease{Quota: half})
	equal(t, "after releasing", b.lease(outbox.LeaseRequest{Relay: 1, Release: ^lowHalf}), outbox.Lease{Held: lowHalf, Quota: half})
	equal(t, "newcomer again", b.lease(outbox.LeaseRequest{Relay: 2}), outbox.Lease{Held: ^lowHalf, Quota: half})

	equal(t, "quota when stalled", b.lease(outbox.LeaseRequest{Relay: 1, Stalled: true}).Quota, 0)
	equal(t, "quota when all are stalled", b.lease(outbox.LeaseRequest{Relay: 2, Stalled: true}).Quota, half)
	must(t, b.Resign(t.Context(), 1))
	equal(t, "after the other resigned", b.lease(outbox.LeaseRequest{Relay: 2}).Held, outbox.AllShares)

	b.lease(outbox.LeaseRequest{Relay: 3})
	quotas := 0
	for _, relay := range []int64{4, 3, 2} {
		quotas += b.lease(outbox.LeaseRequest{Relay: relay}).Quota
	}
	equal(t, "sum of three quotas", quotas, outbox.ShareCount)
}

func silentRelayLosesItsShares(t *testing.T, b box) {
	b.lease(outbox.LeaseRequest{Relay: 1})
	b.lease(outbox.LeaseRequest{Relay: 1, For: short})
	eventually(t, "the takeover", func() bool { return b.lease(outbox.LeaseRequest{Relay: 2}).Held == outbox.AllShares })
	equal(t, "shares on its return", b.lease(outbox.LeaseRequest{Relay: 1}).Held, 0)
}
