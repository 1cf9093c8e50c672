package dispatch

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"
	"go.uber.org/zap"

	"github.com/surehop/surehop/internal/handling"
	"github.com/surehop/surehop/internal/retry"
)

// Worker runs one group of jobs at a time. It belongs to one goroutine.
type Worker struct {
	scheduler *Scheduler
	turn      *turn
	runner    *handling.Worker
	items     []*handling.Item
	pauses    *backoff.ExponentialBackOff // nil while the store works
}

// NewWorker returns a worker that stops trying to record results when life ends.
func NewWorker(life context.Context, s *Scheduler, executor *handling.Executor, log *zap.Logger) *Worker {
	return &Worker{scheduler: s, turn: s.join(), runner: executor.NewWorker(life, log)}
}

// Step waits for a group, runs it and passes each job to its owner. It returns false,
// with nothing done, once the worker is to end.
func (w *Worker) Step() bool {
	if !w.scheduler.next(w.turn) {
		return false
	}
	first, alone := w.turn.jobs[0], w.turn.alone
	onRun, started := first.input.config.OnRun, time.Now()
	if alone && !first.Decided {
		first.Owner.RunAlone(w.run)
	} else {
		w.run()
	}
	took := time.Since(started)
	if w.conclude() && !alone && onRun != nil {
		onRun(took, len(w.turn.jobs))
	}
	return true
}

func (w *Worker) run() {
	for _, j := range w.turn.jobs {
		if !j.Decided {
			w.items = append(w.items, &j.Item)
		}
	}
	w.runner.Process(w.turn.jobs[0].Context(), w.items)
}

// conclude passes the jobs to their owners. If the store is down, it pauses, gives
// the jobs that this stopped back to the scheduler, and returns false.
func (w *Worker) conclude() (storeWorks bool) {
	clear(w.items)
	w.items = w.items[:0]
	var stalled []*Job
	for _, j := range w.turn.jobs {
		if j.Decided = false; j.Result.Action == handling.Stalled {
			stalled = append(stalled, j)
		} else {
			j.Owner.Conclude()
		}
	}
	if len(stalled) == 0 {
		w.pauses = nil
		return true
	}
	w.pause(stalled[0].Context())
	for _, j := range stalled {
		j.Again(0)
	}
	return false
}

func (w *Worker) pause(ctx context.Context) {
	if w.pauses == nil {
		w.pauses = retry.Backoff(50*time.Millisecond, 2*time.Second)
	}
	stop := w.scheduler.config.Stop.Done()
	if w.scheduler.config.FinishAll { // the jobs get further turns after the stop
		stop = nil
	}
	select {
	case <-time.After(w.pauses.NextBackOff()):
	case <-ctx.Done():
	case <-stop:
	}
}
