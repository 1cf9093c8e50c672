package outbox

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// world plays the database and the broker for a plan. Each call takes two steps,
// so that anything can happen between its snapshot and its answer.
type world struct {
	t    *rapid.T
	plan *plan

	table   []Entry // in order of row
	lastRow int64
	arrived map[int64]bool
	deleted map[int64]bool // by this relay

	listing           []Entry
	loading, inFlight []*row
	contents          []*content
	stopped           []*lane
	undeleted         []int64
	shares            Shares
}

const (
	modelBytes  = 400
	modelMaxRow = 100
)

func (w *world) send(sent *row) {
	for _, other := range w.table {
		if other.Lane == sent.Lane && other.Row < sent.Row && !w.arrived[other.Row] {
			w.t.Fatalf("row %d was sent before row %d of its lane had arrived", sent.Row, other.Row)
		}
	}
	if slices.ContainsFunc(w.inFlight, func(r *row) bool { return r.Lane == sent.Lane }) {
		w.t.Fatalf("lane %d has two rows in flight", sent.Lane)
	}
	if slices.Contains(w.undeleted, sent.Row) {
		w.t.Fatalf("row %d was sent again after its confirm", sent.Row)
	}
	w.inFlight = append(w.inFlight, sent)
}

func (w *world) write(lane, size int64, count int) {
	for range count {
		w.lastRow++
		w.table = append(w.table, Entry{Row: w.lastRow, Lane: lane, Size: size})
	}
}

func (w *world) list(limit int) {
	if w.listing != nil {
		w.plan.add(w.listing)
		w.listing = nil
		return
	}
	skip := w.plan.beginListing()
	for _, entry := range w.table {
		if len(w.listing) < limit && w.shares.hasLane(entry.Lane) && !slices.Contains(skip, entry.Lane) {
			w.listing = append(w.listing, entry)
		}
	}
}

func (w *world) load() {
	if w.loading != nil {
		w.plan.loaded(w.loading, w.contents)
		w.loading, w.contents = nil, nil
		return
	}
	w.loading = w.plan.nextLoad()
	for _, r := range w.loading {
		if w.deleted[r.Row] {
			w.t.Fatalf("row %d is loaded after its delete", r.Row)
		}
		w.contents = append(w.contents, &content{gone: !slices.Contains(w.table, r.Entry)})
	}
}

func (w *world) answer(i int, confirmed bool) {
	answered := w.inFlight[i]
	w.inFlight = slices.Delete(w.inFlight, i, i+1)
	if !confirmed {
		w.plan.failed(answered)
		w.stopped = append(w.stopped, answered.lane)
		return
	}
	w.arrived[answered.Row] = true
	w.undeleted = append(w.undeleted, answered.Row)
	w.plan.confirmed(answered)
}

// tidy deletes the confirmed rows, and lets the failed lanes go again.
func (w *world) tidy() {
	w.table = slices.DeleteFunc(w.table, func(e Entry) bool { return slices.Contains(w.undeleted, e.Row) })
	w.plan.deleted(w.undeleted)
	for _, id := range w.undeleted {
		w.deleted[id] = true
	}
	for _, l := range w.stopped {
		w.plan.remove(l)
	}
	w.undeleted, w.stopped = nil, nil
}

func (w *world) restrict(shares Shares) {
	w.shares = shares
	w.plan.restrict(shares)
}

func TestPlanSendsEveryRowInLaneOrderWithinItsMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{t: t, arrived: map[int64]bool{}, deleted: map[int64]bool{}}
		w.plan = newPlan(modelBytes, w.send)
		w.restrict(AllShares)
		steps := []func(){
			func() {
				w.write(rapid.Int64Range(0, 3).Draw(t, "lane"), rapid.Int64Range(1, modelMaxRow).Draw(t, "size"), rapid.IntRange(1, deepLane+8).Draw(t, "count"))
			},
			func() { w.list(rapid.IntRange(1, 200).Draw(t, "limit")) },
			w.load,
			func() {
				if len(w.inFlight) > 0 {
					w.answer(rapid.IntRange(0, len(w.inFlight)-1).Draw(t, "answered"), rapid.Bool().Draw(t, "confirmed"))
				}
			},
			w.tidy,
			func() { w.restrict(^Shares(rapid.Uint32Range(0, 15).Draw(t, "lost shares"))) },
			func() { // another relay sends the first row
				if len(w.table) > 0 {
					w.arrived[shiftEntry(&w.table).Row] = true
				}
			},
		}
		for _, step := range rapid.SliceOfN(rapid.SampledFrom([]int{1, 2, 3, 0, 1, 2, 3, 4, 5, 6}), 60, 120).Draw(t, "steps") {
			steps[step]()
			if w.plan.bytes >= modelBytes+modelMaxRow {
				t.Fatalf("%d bytes are buffered", w.plan.bytes)
			}
		}

		w.restrict(AllShares)
		for rounds := 4 * (w.lastRow + 1); len(w.table)+len(w.plan.lanes)+len(w.listing) > 0; rounds-- {
			if rounds == 0 {
				t.Fatalf("%d rows are never sent", len(w.table))
			}
			w.list(listSize)
			w.load()
			for len(w.inFlight) > 0 {
				w.answer(0, true)
			}
			w.tidy()
		}
		w.plan.beginListing()
		if p := w.plan; p.queued != 0 || p.buffered != 0 || p.sending != 0 || p.bytes != 0 || len(p.known) != 0 {
			t.Fatalf("an empty plan is %+v", p)
		}
	})
}

func shiftEntry(table *[]Entry) Entry {
	first := (*table)[0]
	*table = (*table)[1:]
	return first
}

// After a failover that lost commits, number 5 may be a new, unsent message.
func TestRowLoadedBeforeAFailoverIsNotDeletedByALaterTime(t *testing.T) {
	before, after := time.Unix(100, 0), time.Unix(130, 0)
	var s sent
	s.add(&row{Row: 5, content: &content{addedAt: before, loadedIn: before.Unix()}}, after)
	s.add(&row{Row: 7, content: &content{addedAt: after, loadedIn: after.Unix()}}, after)
	if old := s.batches[before.Unix()]; !slices.Equal(old.rows, []int64{5}) || !old.addedBy.Equal(before) || s.count != 2 {
		t.Errorf("the batches are %+v", s.batches)
	}
}

func TestLargeRowsAreLoadedAFewAtATime(t *testing.T) {
	p := newPlan(16*batchBytes, nil)
	p.restrict(AllShares)
	for id := range int64(10) {
		p.add([]Entry{{Row: id, Lane: id, Size: batchBytes / 4}})
	}
	for _, want := range []int{4, 4, 2} {
		if got := len(p.nextLoad()); got != want {
			t.Fatalf("a load has %d rows, want %d", got, want)
		}
	}
}

func TestOnlyTheEndOfABacklogIsDeletedWithoutDelay(t *testing.T) {
	var s sent
	now := time.Now()
	for i, step := range []struct {
		confirmed, queued int
		want              time.Duration
	}{
		{1, 0, maxDeleteDelay},
		{minBacklog, 1, maxDeleteDelay},
		{1, 0, 0},
		{1, 0, maxDeleteDelay},
	} {
		for range step.confirmed {
			s.add(&row{content: &content{}}, now)
		}
		if got := s.wait(step.queued, now); got != step.want {
			t.Errorf("delete %d waits %v, want %v", i, got, step.want)
		}
		s.take(step.queued)
	}
}
