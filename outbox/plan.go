package outbox

import (
	"time"

	"github.com/surehop/surehop"
)

const (
	// batchSize is the most rows in one load. That many confirmed rows are deleted at once.
	batchSize = 1024
	// batchBytes ends a load of large rows early, so that they are sent while the next are loaded.
	batchBytes = 2 << 20
	// maxBuffered is the most rows that have their content in memory.
	maxBuffered = 8 * batchSize

	// maxLaneDepth is the most rows of one lane that a plan keeps. From deepLane
	// on, listings skip the lane, so that they reach the rows behind it.
	maxLaneDepth = 512
	deepLane     = 64
	// laneReadAhead and laneByteFraction bound one lane's part of the buffer.
	laneReadAhead    = 32
	laneByteFraction = 16
)

// row is an outbox row on its way through a plan.
type row struct {
	Entry

	lane *lane
	// content is nil until the row is loaded. The sender reads it while the lane
	// is sending.
	content *content
}

// content is a loaded row.
type content struct {
	gone     bool // deleted since it was listed
	message  surehop.Message
	corrupt  error
	attempts int
	addedAt  time.Time
	loadedIn int64 // the Unix second
}

// lane is the unconfirmed rows of one OrderKey, or one row without a key.
type lane struct {
	id   int64
	rows []*row
	// rows[:buffered] are loaded or being loaded, and have this many bytes.
	buffered int
	bytes    int64

	needsLoad bool // is in plan.loadQueue
	sending   bool // rows[0] is with the publisher
	stopped   bool // takes and sends no more rows, and leaves the plan when it can
}

// plan decides which rows a relay loads and sends. It gives out a lane's next
// row only once the one before is confirmed, which keeps first arrivals in order
// even if another relay sends the same rows. It does no I/O.
type plan struct {
	maxBytes int64
	send     func(*row)

	shares Shares // the ones it takes rows from
	lanes  map[int64]*lane
	// known has the rows in lanes, and the confirmed ones that a listing may still show.
	known map[int64]struct{}
	// obsolete is the known rows that were deleted since the last listing began.
	obsolete []int64
	// loadQueue has the lanes with rows to load. They take turns.
	loadQueue []*lane

	queued, buffered, sending int
	bytes                     int64
}

func newPlan(maxBytes int, send func(*row)) *plan {
	return &plan{maxBytes: int64(maxBytes), send: send, lanes: map[int64]*lane{}, known: map[int64]struct{}{}}
}

func (s Shares) hasLane(lane int64) bool {
	return s>>(lane&(ShareCount-1))&1 != 0
}

// restrict makes shares the only ones that the plan works on.
func (p *plan) restrict(shares Shares) {
	lost := p.shares &^ shares
	p.shares = shares
	if lost == 0 {
		return
	}
	for _, l := range p.lanes {
		if lost.hasLane(l.id) && !l.stopped {
			p.stop(l)
			if !l.sending {
				p.remove(l)
			}
		}
	}
}

// add takes a listing, and returns how many of its rows were new. It leaves out
// only the last rows of a lane, and a later listing returns those again.
func (p *plan) add(entries []Entry) (added int) {
	for _, entry := range entries {
		if _, known := p.known[entry.Row]; known || !p.shares.hasLane(entry.Lane) {
			continue
		}
		l := p.lanes[entry.Lane]
		if l == nil {
			l = &lane{id: entry.Lane}
			p.lanes[l.id] = l
		}
		if l.stopped || len(l.rows) == maxLaneDepth {
			continue
		}
		l.rows = append(l.rows, &row{Entry: entry, lane: l})
		p.known[entry.Row] = struct{}{}
		p.requestLoad(l)
		added++
	}
	p.queued += added
	return added
}

// beginListing returns the lanes that a listing, which starts now, should leave out.
func (p *plan) beginListing() (skip []int64) {
	for _, id := range p.obsolete {
		delete(p.known, id)
	}
	p.obsolete = nil
	for _, l := range p.lanes {
		if l.stopped || len(l.rows) >= deepLane {
			skip = append(skip, l.id)
		}
	}
	return skip
}

// requestLoad queues l once half of its loaded rows are sent, so that loads come in batches.
func (p *plan) requestLoad(l *lane) {
	if !l.needsLoad && l.buffered <= laneReadAhead/2 && p.canLoad(l) {
		l.needsLoad = true
		p.loadQueue = append(p.loadQueue, l)
	}
}

func (p *plan) canLoad(l *lane) bool {
	return l.buffered < min(len(l.rows), laneReadAhead) && l.bytes <= p.maxBytes/laneByteFraction
}

// nextLoad returns rows to load, one from each lane of the load queue in turn.
func (p *plan) nextLoad() (rows []*row) {
	if p.buffered > maxBuffered-batchSize {
		return nil
	}
	limit := min(p.bytes+batchBytes, p.maxBytes)
	for len(p.loadQueue) > 0 && len(rows) < batchSize && p.bytes < limit {
		l := shift(&p.loadQueue)
		if p.canLoad(l) {
			next := l.rows[l.buffered]
			rows = append(rows, next)
			p.account(next, 1)
		}
		if l.needsLoad = p.canLoad(l); l.needsLoad {
			p.loadQueue = append(p.loadQueue, l)
		}
	}
	return rows
}

// loaded takes the contents of the rows that nextLoad returned.
func (p *plan) loaded(rows []*row, contents []*content) {
	for i, r := range rows {
		if !r.lane.stopped {
			r.content = contents[i]
			p.advance(r.lane)
		}
	}
}

// advance sends l's first row if it is ready.
func (p *plan) advance(l *lane) {
	for !l.sending && len(l.rows) > 0 && l.rows[0].content != nil {
		if first := l.rows[0]; first.content.gone {
			p.pop(l)
			delete(p.known, first.Row)
		} else {
			l.sending = true
			p.sending++
			p.send(first)
		}
	}
	if len(l.rows) == 0 {
		p.remove(l)
	}
	p.requestLoad(l)
}

// confirmed lets the row after r be sent. r stays in known until no listing can return it.
func (p *plan) confirmed(r *row) {
	p.endSend(r)
	p.advance(r.lane)
}

// failed stops r's lane. Once the lane is removed, a listing returns its rows again.
func (p *plan) failed(r *row) {
	p.stop(r.lane)
	p.endSend(r)
	delete(p.known, r.Row)
}

func (p *plan) deleted(rows []int64) {
	p.obsolete = append(p.obsolete, rows...)
}

func (p *plan) remove(l *lane) {
	delete(p.lanes, l.id)
}

// endSend removes r, which was in flight, from its lane.
func (p *plan) endSend(r *row) {
	r.lane.sending = false
	p.sending--
	p.pop(r.lane)
}

// stop forgets all rows of l but the one being sent.
func (p *plan) stop(l *lane) {
	l.stopped = true
	keep := 0
	if l.sending {
		keep = 1
	}
	for _, r := range l.rows[keep:] {
		if l.buffered > keep {
			p.account(r, -1)
		}
		delete(p.known, r.Row)
		p.queued--
	}
	clear(l.rows[keep:])
	l.rows = l.rows[:keep]
}

func (p *plan) pop(l *lane) {
	p.account(shift(&l.rows), -1)
	p.queued--
}

// account adds r to the buffer's counts, or removes it if sign is -1.
func (p *plan) account(r *row, sign int) {
	r.lane.buffered += sign
	r.lane.bytes += int64(sign) * r.Size
	p.buffered += sign
	p.bytes += int64(sign) * r.Size
}

// shift removes the first item of a queue, and drops the reference to it.
func shift[T any](queue *[]*T) *T {
	first := (*queue)[0]
	(*queue)[0] = nil
	*queue = (*queue)[1:]
	return first
}
