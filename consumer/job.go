package consumer

import (
	"context"
	"fmt"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/internal/handling"
	"github.com/surehop/surehop/internal/wire"
)

// job is one delivery, from its arrival until it is settled or lost. It has one
// owner at a time: the intake, the backlog, a worker or a goroutine that copies it.
type job struct {
	handling.Item

	arrived surehop.Delivery // where Item.Delivery first points
	// ctx ends when the work on the job can no longer be acked.
	ctx     context.Context
	session *session
	receipt receipt
	key     string
	size    int

	// decided says that the job got its verdict on arrival.
	decided bool
	// suspect says that the message may be what kills the process.
	suspect bool
	// notBefore is when a wait in this process ends.
	notBefore time.Time
	// early is the trail of a message that is back before its delay has ended.
	early *wire.Trail
	// renewal is set while a fresh copy may take the place of the job.
	renewal *renewal
	// remembered is the job's name in the run's progress, if it has one.
	remembered string

	next *job // in a jobList
}

// fingerprint names the message across deliveries and processes.
func (j *job) fingerprint() string {
	return fmt.Sprintf("%016x %s", idempotency.DigestOf(j.Delivery.Body), j.Delivery.ID)
}

// jobList is a queue of jobs. A job is in at most one.
type jobList struct {
	first, last *job
	len         int
}

func (l *jobList) pushBack(j *job) {
	if l.len++; l.len == 1 {
		l.first = j
	} else {
		l.last.next = j
	}
	l.last = j
}

func (l *jobList) pushFront(j *job) {
	if l.len++; l.len == 1 {
		l.last = j
	}
	j.next, l.first = l.first, j
}

func (l *jobList) popFront() *job {
	j := l.first
	l.first, j.next = j.next, nil
	if l.len--; l.len == 0 {
		l.last = nil
	}
	return j
}
