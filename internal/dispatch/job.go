// Package dispatch gives messages to workers and decides where each goes next. It
// knows no broker, so consumers and the test kit run the same code.
//
// Each subscription adds Jobs to an Input of one Scheduler. A Pool of workers takes
// them from there, runs the handler, and calls each job's Owner. The owner asks
// Route what to do with the result.
package dispatch

import (
	"context"
	"time"

	"github.com/surehop/surehop/internal/handling"
)

// Job is one message, from its arrival until Done or the end of its Input. At any
// time it belongs to the scheduler, to a worker or to its Owner.
type Job struct {
	handling.Item

	Owner Owner
	// Key is the order key. Jobs with the same one run one at a time, in order of arrival.
	Key string
	// Size is about how much memory the job takes.
	Size int
	// NotBefore delays the job's next turn, if it is not zero.
	NotBefore time.Time
	// Decided says that the job has a result already, so its next turn runs no handler.
	Decided bool
	// Alone says that no other job may run beside this one.
	Alone bool

	input   *Input
	arrival uint64
	next    *Job // in a jobList
}

// Owner acts on a job's results. Workers call it.
type Owner interface {
	// Conclude takes over a job that has a result. It must lead to one call of the
	// job's Done, Again or Hold, which may come later and from another goroutine.
	Conclude()
	// RunAlone is called for a job that is Alone. It calls run, or sets a result itself.
	RunAlone(run func())
}

// Context ends when work on the job can no longer be acked.
func (j *Job) Context() context.Context { return j.input.config.Context }

// Done forgets the job, and lets the next one of its key run.
func (j *Job) Done() { j.input.scheduler.takeBack(j, (*Scheduler).release) }

// Again gives the job another turn after a delay. It keeps its place in its key.
func (j *Job) Again(delay time.Duration) {
	if j.NotBefore = (time.Time{}); delay > 0 {
		j.NotBefore = time.Now().Add(delay)
	}
	j.input.scheduler.takeBack(j, (*Scheduler).offer)
}

// Hold keeps the job and its key waiting until its Input is closed.
func (j *Job) Hold() { j.input.scheduler.takeBack(j, (*Scheduler).hold) }
