package consumer

import (
	"context"
	"sync"
	"time"

	"github.com/surehop/surehop/internal/broker"
)

// backlog holds a run's jobs and decides which may run. A job with a key has that
// key's lane from when it is ready until it is finished, through any retries.
// Lanes outlast sessions, so a redelivery cannot overtake a handler that still runs.
type backlog struct {
	schedule

	mu       sync.Mutex // guards the fields below, and each turn
	change   sync.Cond
	ready    jobList
	lanes    map[string]jobList   // by key in use: the jobs behind the one that has it
	behind   int                  // jobs in lanes
	sleeping map[*job]*time.Timer // the timer is nil for a job that never wakes
	turns    map[*turn]struct{}   // one for each worker that is not abandoned
	busy     int                  // turns that have a group
	active   int                  // jobs in those groups
	alone    bool                 // a suspect is running
	paused   bool
	many     int // blocked jobs, for starving; zero is never
	stuck    int // abandoned turns that have not ended
	shelved  int // jobs that never wake
	held     int // jobs that were added and are not finished
	bytes    int // their size
	// The group at the front goes out at due, however small it is.
	due      time.Time
	dueTimer *time.Timer
}

// schedule is the fixed part of a backlog.
type schedule struct {
	// stop ends the handing out of jobs; if thorough, once none is left.
	stop      context.Context
	thorough  bool
	groupSize int
	gather    time.Duration // how long a group may wait to fill
	// starving is signalled when a worker runs out of work while many jobs are blocked.
	starving chan<- struct{}
}

// turn is a worker's hold on a group of jobs.
type turn struct {
	jobs      []*job
	ctx       context.Context // of the jobs; nil between groups
	alone     bool
	abandoned bool
}

// load is the state of a backlog at one moment.
type load struct {
	held, bytes, running int
	// blocked counts jobs that take up prefetch and give the workers nothing to do.
	blocked        int
	starved        bool // a worker has nothing to do
	stuck, shelved int
}

func newBacklog(s schedule) *backlog {
	b := &backlog{
		schedule: s, lanes: map[string]jobList{}, sleeping: map[*job]*time.Timer{}, turns: map[*turn]struct{}{},
	}
	b.change.L = &b.mu
	context.AfterFunc(s.stop, b.wakeAll)
	return b
}

func (b *backlog) wakeAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.change.Broadcast()
}

// add takes in a new job, and returns how much is now held.
func (b *backlog) add(j *job) (held, bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if j.ctx.Err() != nil {
		return b.held, b.bytes
	}
	b.held++
	b.bytes += j.size
	lane, taken := b.lanes[j.key]
	if taken {
		lane.pushBack(j)
		if b.behind++; b.gather > 0 {
			b.change.Signal()
		}
	} else {
		b.offer(j, (*jobList).pushBack)
	}
	if j.key != "" {
		b.lanes[j.key] = lane
	}
	return b.held, b.bytes
}

// again takes back a job that has its lane, to be offered at j.notBefore.
func (b *backlog) again(j *job) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if j.ctx.Err() != nil {
		b.release(j)
		return
	}
	b.offer(j, (*jobList).pushFront)
}

// hold takes back a job that has its lane, and never offers it.
func (b *backlog) hold(j *job) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if j.ctx.Err() != nil {
		b.release(j)
		return
	}
	b.sleeping[j] = nil
	b.shelved++
}

func (b *backlog) offer(j *job, push func(*jobList, *job)) {
	if j.notBefore.IsZero() {
		push(&b.ready, j)
		b.change.Signal()
		return
	}
	b.sleeping[j] = time.AfterFunc(time.Until(j.notBefore), func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if _, still := b.sleeping[j]; still {
			delete(b.sleeping, j)
			j.notBefore = time.Time{}
			b.offer(j, (*jobList).pushFront)
		}
	})
}

// finish forgets a job that has its lane, and passes that on.
func (b *backlog) finish(j *job) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.release(j)
}

func (b *backlog) release(j *job) {
	b.forget(j)
	if j.key == "" {
		return
	}
	lane := b.lanes[j.key]
	if lane.len == 0 {
		delete(b.lanes, j.key)
		return
	}
	next := lane.popFront()
	b.lanes[j.key] = lane
	b.behind--
	b.offer(next, (*jobList).pushBack)
}

func (b *backlog) forget(j *job) {
	b.bytes -= j.size
	if b.held--; b.held == 0 && b.thorough {
		b.change.Broadcast()
	}
}

// clear forgets every job that no goroutine is working on. Their ctx has ended.
func (b *backlog) clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key, lane := range b.lanes {
		for lane.len > 0 {
			b.forget(lane.popFront())
		}
		b.lanes[key] = lane
	}
	b.behind, b.paused = 0, false
	for b.ready.len > 0 {
		b.release(b.ready.popFront())
	}
	for j, timer := range b.sleeping {
		if timer != nil {
			timer.Stop()
		}
		b.release(j)
	}
	clear(b.sleeping)
	b.shelved = 0
	b.resetDue()
}

// pause keeps jobs from the workers, or lets them go again.
func (b *backlog) pause(paused bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.paused = paused
	b.change.Broadcast()
}

// join returns the turn of a new worker.
func (b *backlog) join() *turn {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := &turn{}
	b.turns[t] = struct{}{}
	return t
}

// next ends t's hold on its group and waits for another. It returns false when
// the worker is to end, after which t.abandoned does not change.
func (b *backlog) next(t *turn) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if t.abandoned {
		b.stuck--
		return false
	}
	b.endTurn(t)
	clear(t.jobs)
	t.jobs = t.jobs[:0]
	for ; b.stop.Err() == nil || b.thorough && b.held > 0; b.change.Wait() {
		if b.mayTake() {
			b.take(t)
			return true
		}
		if b.many > 0 && b.blocked() >= b.many {
			broker.Signal(b.starving)
		}
	}
	delete(b.turns, t)
	return false
}

func (b *backlog) mayTake() bool {
	switch {
	case b.ready.len == 0 || b.paused || b.alone:
		return false
	case b.ready.first.suspect:
		return b.busy == 0
	case b.gather == 0 || b.ready.len >= b.groupSize || b.behind > 0: // waiting would hold up a key
		return true
	case b.due.IsZero():
		b.due = time.Now().Add(b.gather)
		b.dueTimer = time.AfterFunc(b.gather, b.wakeAll)
	}
	return !time.Now().Before(b.due)
}

func (b *backlog) take(t *turn) {
	first := b.ready.popFront()
	t.jobs, t.ctx, t.alone = append(t.jobs, first), first.ctx, first.suspect
	for !t.alone && len(t.jobs) < b.groupSize && b.ready.len > 0 && !b.ready.first.suspect {
		t.jobs = append(t.jobs, b.ready.popFront())
	}
	b.alone = t.alone
	b.busy++
	b.active += len(t.jobs)
	b.resetDue()
	if b.ready.len > 0 {
		b.change.Signal()
	}
}

func (b *backlog) resetDue() {
	if !b.due.IsZero() {
		b.dueTimer.Stop()
		b.due = time.Time{}
	}
}

func (b *backlog) endTurn(t *turn) {
	if t.ctx == nil {
		return
	}
	t.ctx = nil
	b.busy--
	b.active -= len(t.jobs)
	b.alone = b.alone && !t.alone
}

// abandon stops counting on the workers that still have jobs of ctx, and says
// how many there are.
func (b *backlog) abandon(ctx context.Context) (workers int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for t := range b.turns {
		if t.ctx == ctx {
			b.endTurn(t)
			t.abandoned = true
			delete(b.turns, t)
			workers++
		}
	}
	b.stuck += workers
	return workers
}

// alertAt sets how many blocked jobs are many.
func (b *backlog) alertAt(blocked int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.many = blocked
}

func (b *backlog) blocked() int { return max(b.held-b.ready.len-b.active, 0) }

func (b *backlog) load() load {
	b.mu.Lock()
	defer b.mu.Unlock()
	return load{
		held: b.held, bytes: b.bytes, running: b.active, stuck: b.stuck, shelved: b.shelved,
		blocked: b.blocked(),
		starved: b.ready.len < b.groupSize && b.busy < len(b.turns),
	}
}
