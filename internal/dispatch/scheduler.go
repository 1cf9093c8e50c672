package dispatch

import (
	"context"
	"sync"
	"time"
)

// SchedulerConfig is the fixed part of a Scheduler.
type SchedulerConfig struct {
	// Stop ends the handing out of jobs.
	Stop context.Context
	// FinishAll delays that until no job is left.
	FinishAll bool
	// GroupSize is the most jobs that a worker takes at once.
	GroupSize int
	// GroupWait is how long a group may wait to fill.
	GroupWait time.Duration
}

// Scheduler decides which jobs may run: the oldest first, one of each key at a time,
// and a job that is Alone with no other.
//
// A job has its key from when it is first ready until it is done, through any
// retries. Keys outlast Inputs, so a redelivery cannot overtake a handler that
// still runs.
type Scheduler struct {
	config SchedulerConfig

	mu       sync.Mutex // guards the fields below, and those of each Input and turn
	change   sync.Cond
	inputs   []*Input
	arrivals uint64
	jobs     int // that were added and are not done
	ready    readyQueue
	lanes    map[string]lane // by key in use
	behind   int             // jobs in lanes
	sleeping map[*Job]*time.Timer
	delayed  int                // sleeping jobs, and those in their lanes
	turns    map[*turn]struct{} // one for each worker that is not abandoned
	busy     int                // turns that have a group
	alone    bool               // a job that is Alone is running
	// The first group goes out at groupDue, however small it is.
	groupDue   time.Time
	groupTimer *time.Timer
}

// lane is the jobs that wait behind the one that has their key.
type lane struct {
	jobList

	delayed bool // that job is sleeping
}

// turn is a worker's place in the scheduler, and the group that it has.
type turn struct {
	jobs      []*Job
	input     *Input // of the jobs; nil between groups
	alone     bool
	abandoned bool
}

// NewScheduler returns a scheduler with no jobs and no workers.
func NewScheduler(config SchedulerConfig) *Scheduler {
	s := &Scheduler{config: config, lanes: map[string]lane{}, sleeping: map[*Job]*time.Timer{}, turns: map[*turn]struct{}{}}
	s.change.L = &s.mu
	context.AfterFunc(config.Stop, s.wakeAll)
	return s
}

func (s *Scheduler) wakeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.change.Broadcast()
}

// takeBack takes a job from its owner, and passes it to next unless its Input is closed.
func (s *Scheduler) takeBack(j *Job, next func(*Scheduler, *Job)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if j.input.load.Taken--; j.input.closed {
		next = (*Scheduler).release
	}
	next(s, j)
}

// join returns the turn of a new worker.
func (s *Scheduler) join() *turn {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &turn{}
	s.turns[t] = struct{}{}
	return t
}

// next ends t's hold on its group and waits for another. It returns false when
// the worker is to end. After that t.abandoned does not change.
func (s *Scheduler) next(t *turn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.abandoned {
		return false
	}
	s.endTurn(t)
	clear(t.jobs)
	t.jobs = t.jobs[:0]
	for ; s.config.Stop.Err() == nil || s.config.FinishAll && s.jobs > 0; s.change.Wait() {
		if s.mayTake() {
			s.take(t)
			return true
		}
		for _, in := range s.inputs {
			in.noteIdleWorker()
		}
	}
	delete(s.turns, t)
	return false
}

// abandon stops counting on the workers that still have jobs of in, and says how
// many there are. Once the scheduler is stopping, they stay.
func (s *Scheduler) abandon(in *Input) (workers int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for t := range s.turns {
		if t.input == in && s.config.Stop.Err() == nil {
			s.endTurn(t)
			t.abandoned = true
			delete(s.turns, t)
			workers++
		}
	}
	return workers
}

// The methods below need s.mu.

func (s *Scheduler) add(j *Job) {
	s.arrivals++
	s.jobs++
	j.arrival = s.arrivals
	if j.Key != "" {
		l, taken := s.lanes[j.Key]
		if taken {
			l.push(j)
		}
		if s.lanes[j.Key] = l; taken {
			s.noteBehind(l, 1)
			return
		}
	}
	s.offer(j)
}

// noteBehind counts jobs that have joined or left a lane.
func (s *Scheduler) noteBehind(l lane, jobs int) {
	if s.behind += jobs; l.delayed {
		s.delayed += jobs
	}
	if s.config.GroupWait > 0 {
		s.change.Signal()
	}
}

// offer makes a job that has its key ready, at once or at its NotBefore.
func (s *Scheduler) offer(j *Job) {
	switch {
	case !j.NotBefore.IsZero():
		s.sleep(j, time.AfterFunc(time.Until(j.NotBefore), func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if _, still := s.sleeping[j]; still {
				s.wake(j)
				j.NotBefore = time.Time{}
				s.offer(j)
			}
		}))
	case j.input.paused:
		j.input.aside.push(j)
	default:
		s.ready.push(j)
		j.input.ready++
		s.change.Signal()
	}
}

func (s *Scheduler) hold(j *Job) {
	s.sleep(j, nil)
	j.input.load.OnHold++
}

// sleep records a job that waits for its timer, or for ever if that is nil.
func (s *Scheduler) sleep(j *Job, timer *time.Timer) {
	s.sleeping[j] = timer
	s.delayed += 1 + s.markLane(j.Key, true)
}

func (s *Scheduler) wake(j *Job) {
	if timer := s.sleeping[j]; timer != nil {
		timer.Stop()
	}
	delete(s.sleeping, j)
	s.delayed -= 1 + s.markLane(j.Key, false)
}

// markLane returns the length of a key's lane.
func (s *Scheduler) markLane(key string, delayed bool) int {
	l, inUse := s.lanes[key]
	if l.delayed = delayed; inUse {
		s.lanes[key] = l
	}
	return l.len
}

// release forgets a job that has its key, and passes the key on.
func (s *Scheduler) release(j *Job) {
	s.forget(j)
	if j.Key == "" {
		return
	}
	l := s.lanes[j.Key]
	if l.len == 0 {
		delete(s.lanes, j.Key)
		return
	}
	next := l.pop()
	s.lanes[j.Key] = l
	s.behind--
	s.offer(next)
}

func (s *Scheduler) forget(j *Job) {
	j.input.load.Jobs--
	j.input.load.Bytes -= j.Size
	if s.jobs--; s.jobs == 0 && s.config.FinishAll {
		s.change.Broadcast()
	}
}

// removeInput forgets and returns the jobs of in that no worker or owner has.
func (s *Scheduler) removeInput(in *Input) (removed []*Job) {
	for key, l := range s.lanes {
		behind := l.removeInput(in)
		s.lanes[key] = l
		s.noteBehind(l, -len(behind))
		removed = append(removed, behind...)
	}
	for _, j := range removed {
		s.forget(j)
	}
	first := append(s.ready.removeInput(in), in.aside.removeInput(in)...)
	for j := range s.sleeping {
		if j.input == in {
			s.wake(j)
			first = append(first, j)
		}
	}
	for _, j := range first {
		s.release(j)
	}
	s.resetGroupWait()
	s.change.Broadcast()
	return append(removed, first...)
}

func (s *Scheduler) mayTake() bool {
	switch first := s.ready.peek(); {
	case first == nil || s.alone:
		return false
	case first.Alone:
		return s.busy == 0
	case s.config.GroupWait == 0 || s.ready.len() >= s.config.GroupSize || s.behind > 0: // waiting would hold up a key
		return true
	case s.groupDue.IsZero():
		s.groupDue = time.Now().Add(s.config.GroupWait)
		s.groupTimer = time.AfterFunc(s.config.GroupWait, s.wakeAll)
	}
	return !time.Now().Before(s.groupDue)
}

// take gives t a group. Its jobs have one Input, and so one context.
func (s *Scheduler) take(t *turn) {
	first := s.ready.pop()
	t.jobs, t.input, t.alone = append(t.jobs, first), first.input, first.Alone
	for !t.alone && len(t.jobs) < s.config.GroupSize {
		if j := s.ready.peek(); j == nil || j.Alone || j.input != t.input {
			break
		}
		t.jobs = append(t.jobs, s.ready.pop())
	}
	s.alone = t.alone
	s.busy++
	t.input.ready -= len(t.jobs)
	t.input.running += len(t.jobs)
	t.input.load.Taken += len(t.jobs)
	s.resetGroupWait()
	if s.ready.len() > 0 {
		s.change.Signal()
	}
}

func (s *Scheduler) endTurn(t *turn) {
	if t.input == nil {
		return
	}
	t.input.running -= len(t.jobs)
	t.input = nil
	s.busy--
	s.alone = s.alone && !t.alone
}

func (s *Scheduler) resetGroupWait() {
	if !s.groupDue.IsZero() {
		s.groupTimer.Stop()
		s.groupDue = time.Time{}
	}
}
