package outbox

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/retry"
	"github.com/surehop/surehop/internal/wire"
)

// A relay has no cursor: each listing starts at the head of the table, so it
// finds a row that committed late. A listing must also scan the rows that are
// deleted but not yet vacuumed. To make that rare in a backlog, a listing is long
// and has no message content.
const (
	listSize = 64 * batchSize
	// firstListSize is short, so that a backlog starts to move while the rest is listed.
	firstListSize = 2 * batchSize
	// From lowWater queued rows on, the relay lists rarely. At highWater it stops.
	lowWater  = maxBuffered + 4*batchSize
	highWater = 2 * listSize
	// With busyQueue rows queued and busySending of them in flight, a new row
	// would have to wait anyway, and a listing would mostly return known rows.
	busyQueue, busySending = 2 * batchSize, batchSize / 2

	minPoll = 5 * time.Millisecond
)

// listing is the state from which a relay decides when to list rows.
type listing struct {
	// busy says that a List or a Hold is running. If both ran at once, the listing
	// could return a row that has just been held.
	busy bool
	// woken says that rows were added since the last listing began.
	woken bool
	// full says that the last listing stopped at its limit.
	full bool
	// mayHaveMore says that it found new rows, or skipped lanes that may have some.
	mayHaveMore bool

	endedAt   time.Time
	took      time.Duration
	poll      time.Duration
	polls     *backoff.ExponentialBackOff
	notBefore time.Time
}

func newListing(cfg Config) listing {
	return listing{polls: retry.Backoff(min(minPoll, cfg.PollInterval), cfg.PollInterval)}
}

// pause is the time between the last listing and the next.
func (l *listing) pause(queued, sending int) time.Duration {
	// A listing is slow if it must scan the backlog of one busy key. The pause leaves
	// the database time for other work.
	rest := min(4*l.took, time.Second)
	switch {
	case queued >= highWater:
		return untilNextEvent
	case queued >= lowWater, !l.full && queued >= busyQueue && sending >= busySending:
		return max(time.Second, 5*rest) // for keys that are not among the queued ones
	case l.full, l.woken && queued == 0:
		return 0
	case l.woken:
		return rest
	case l.mayHaveMore && queued == 0:
		return minPoll
	default:
		return max(l.poll, rest)
	}
}

// list starts a listing if one is due.
func (r *relay) list(ctx context.Context, now time.Time) time.Duration {
	l := &r.listing
	if l.busy || r.plan.shares == 0 {
		return untilNextEvent
	}
	if wait := max(l.endedAt.Add(l.pause(r.plan.queued, r.plan.sending)).Sub(now), l.notBefore.Sub(now)); wait > 0 {
		return wait
	}
	l.busy, l.woken = true, false
	shares, skip := r.plan.shares, r.plan.beginListing()
	limit := listSize
	if r.plan.queued == 0 && !l.full {
		limit = firstListSize
	}

	var (
		entries []Entry
		took    time.Duration
	)
	r.start(ctx, "list rows", queryTimeout, func(ctx context.Context) (err error) {
		began := time.Now()
		entries, err = r.table.List(ctx, shares, skip, limit)
		took = time.Since(began)
		return err
	}, func() {
		added := r.plan.add(entries)
		if added > 0 {
			l.polls.Reset()
		}
		l.busy, l.full, l.mayHaveMore = false, len(entries) == limit, added > 0 || len(skip) > 0
		l.endedAt, l.took, l.poll = time.Now(), took, l.polls.NextBackOff()
	})
	return untilNextEvent
}

// promote starts to move scheduled messages into the outbox if it is time to
// look for some. It is a job of its own because it can block on another relay's locks.
func (r *relay) promote(ctx context.Context, now time.Time) time.Duration {
	if r.promoting || r.plan.shares == 0 {
		return untilNextEvent
	}
	if wait := r.promoteAt.Sub(now); wait > 0 {
		return wait
	}
	r.promoting = true
	var due bool
	r.start(ctx, "move scheduled messages", queryTimeout, func(ctx context.Context) (err error) {
		due, err = r.table.Promote(ctx)
		return err
	}, func() {
		r.promoting = false
		if due {
			r.listing.woken = true
		} else {
			r.promoteAt = time.Now().Add(r.cfg.PollInterval)
		}
	})
	return untilNextEvent
}

// load starts to load the rows that the plan wants next.
func (r *relay) load(ctx context.Context) {
	if r.loading || r.sent.count >= maxBuffered {
		return
	}
	rows := r.plan.nextLoad()
	if len(rows) == 0 {
		return
	}
	r.loading = true
	var contents []*content
	r.start(ctx, "load rows", queryTimeout, func(ctx context.Context) (err error) {
		contents, err = loadContents(ctx, r.table, rows)
		return err
	}, func() {
		r.loading = false
		r.plan.loaded(rows, contents)
	})
}

// loadContents returns the content of each row at its index.
func loadContents(ctx context.Context, table Table, rows []*row) ([]*content, error) {
	ids := make([]int64, len(rows))
	for i, r := range rows {
		ids[i] = r.Row
	}
	stored, err := table.Load(ctx, ids)
	if err != nil {
		return nil, err
	}
	found, loadedIn := make(map[int64]*content, len(stored)), time.Now().Unix()
	for _, s := range stored {
		msg, corrupt := wire.ParseEnvelope(s.Envelope)
		msg.Body = s.Body
		found[s.Row] = &content{message: surehop.Message(msg), corrupt: corrupt, attempts: s.Attempts, addedAt: s.AddedAt, loadedIn: loadedIn}
	}
	contents := make([]*content, len(rows))
	for i, id := range ids {
		if contents[i] = found[id]; contents[i] == nil {
			contents[i] = &content{gone: true}
		}
	}
	return contents, nil
}
