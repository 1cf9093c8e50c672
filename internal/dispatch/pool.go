package dispatch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop/internal/handling"
)

// stuckAfter is how long a handler may keep its worker after its Input was closed.
const stuckAfter = 5 * time.Second

// Pool is the goroutines that run a Scheduler's jobs. It keeps their number up when a
// handler ends its goroutine or never returns.
type Pool struct {
	scheduler *Scheduler
	newWorker func() *Worker
	log       *zap.Logger

	workers sync.WaitGroup // without the abandoned ones
	stuck   atomic.Int64
}

// StartPool starts size workers. They stop trying to record results when life ends.
func StartPool(life context.Context, s *Scheduler, executor *handling.Executor, size int, log *zap.Logger) *Pool {
	p := &Pool{scheduler: s, log: log, newWorker: func() *Worker { return NewWorker(life, s, executor, log) }}
	for range size {
		p.start()
	}
	return p
}

// NewInput returns a way to add jobs.
func (p *Pool) NewInput(config InputConfig) *Input { return p.scheduler.NewInput(config) }

// Close ends an input whose context has ended. It returns, in order of arrival, the
// jobs that were waiting. A worker that does not come back from the others is
// replaced, so that one stuck handler does not stop the queue.
func (p *Pool) Close(in *Input) []*Job {
	dropped, running := in.close()
	if running {
		time.AfterFunc(stuckAfter, func() { p.replaceWorkersOf(in) })
	}
	return dropped
}

// Stuck counts the handlers that still run after their workers were replaced.
func (p *Pool) Stuck() int { return max(int(p.stuck.Load()), 0) }

// Wait waits until the scheduler has stopped and the workers have ended.
func (p *Pool) Wait() { p.workers.Wait() }

func (p *Pool) start() {
	p.workers.Add(1)
	go p.work(p.newWorker())
}

func (p *Pool) work(w *Worker) {
	returned := false
	defer func() {
		if !returned { // a handler called runtime.Goexit
			w.conclude()
			go p.work(w)
		}
	}()
	for w.Step() {
	}
	if returned = true; w.turn.abandoned {
		p.stuck.Add(-1)
	} else {
		p.workers.Done()
	}
}

func (p *Pool) replaceWorkersOf(in *Input) {
	for range p.scheduler.abandon(in) {
		p.stuck.Add(1)
		p.log.Error("a handler ignores the end of its context; going on without it", zap.Error(context.Cause(in.config.Context)))
		p.start()
		p.workers.Done() // for the abandoned one
	}
}
