package dispatch

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// InputConfig describes an Input. Only Context is required.
type InputConfig struct {
	// Context is that of the input's jobs.
	Context context.Context
	// OnRun gets the time that a worker spent on a group, and the group's size.
	OnRun func(took time.Duration, jobs int)
	// OnIdle is called when a worker finds nothing to do while many jobs are
	// blocked; see AlertAt. It must not block, or call the scheduler.
	OnIdle func()
}

// Input is one subscription's way into a Scheduler. Its jobs are counted, paused and
// dropped together. It is safe for concurrent use.
type Input struct {
	scheduler *Scheduler
	config    InputConfig

	// The scheduler's mutex guards these.
	load           Load // without the parts that Load works out
	ready, running int
	alertAt        int
	paused, closed bool
	aside          jobList // jobs that would be ready without the pause
}

// Load is the state of an Input at one moment.
type Load struct {
	// Jobs counts those that were added and are not done, and Bytes is their size.
	Jobs, Bytes int
	// Taken counts the jobs that a worker or an owner has.
	Taken int
	// Blocked counts the jobs that are neither ready nor running.
	Blocked int
	// OnHold counts the jobs that Hold keeps.
	OnHold int
	// Delayed counts, in all inputs, the jobs that wait for a timer or are on hold,
	// and those of the same keys.
	Delayed int
	// Idle says that a worker has less to do than it could.
	Idle bool
}

// NewInput returns a way to add jobs.
func (s *Scheduler) NewInput(config InputConfig) *Input {
	in := &Input{scheduler: s, config: config}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inputs = append(s.inputs, in)
	return in
}

// Add takes a job, and returns how many the input now has and their size. A closed
// input drops it.
func (in *Input) Add(j *Job) (jobs, bytes int) {
	in.scheduler.mu.Lock()
	defer in.scheduler.mu.Unlock()
	if j.input = in; !in.closed {
		in.load.Jobs++
		in.load.Bytes += j.Size
		in.scheduler.add(j)
	}
	return in.load.Jobs, in.load.Bytes
}

// Load returns the input's state.
func (in *Input) Load() Load {
	s := in.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	load := in.load
	load.Blocked, load.Delayed = in.blocked(), s.delayed
	load.Idle = s.ready.len() < s.config.GroupSize && s.busy < len(s.turns)
	return load
}

// AlertAt sets how many blocked jobs are many. Zero is never.
func (in *Input) AlertAt(blocked int) {
	in.scheduler.mu.Lock()
	defer in.scheduler.mu.Unlock()
	in.alertAt = blocked
}

// Pause keeps the input's jobs from the workers.
func (in *Input) Pause() {
	s := in.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	in.paused, in.ready = true, 0
	for _, j := range s.ready.removeInput(in) {
		in.aside.push(j)
	}
	s.change.Broadcast()
}

// Resume ends a Pause.
func (in *Input) Resume() {
	in.scheduler.mu.Lock()
	defer in.scheduler.mu.Unlock()
	for in.paused = false; in.aside.len > 0; {
		in.scheduler.offer(in.aside.pop())
	}
}

// close drops the input's jobs. It returns, in order of arrival, those that no
// worker or owner has. The others are dropped when they come back.
func (in *Input) close() (dropped []*Job, running bool) {
	s := in.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	in.closed = true
	s.inputs = slices.DeleteFunc(s.inputs, func(other *Input) bool { return other == in })
	dropped = s.removeInput(in)
	in.ready, in.load.OnHold = 0, 0
	slices.SortFunc(dropped, func(a, b *Job) int { return cmp.Compare(a.arrival, b.arrival) })
	return dropped, in.running > 0
}

// The methods below need the scheduler's mutex.

func (in *Input) blocked() int { return max(in.load.Jobs-in.ready-in.running, 0) }

func (in *Input) noteIdleWorker() {
	if in.alertAt > 0 && in.blocked() >= in.alertAt {
		in.config.OnIdle()
	}
}
