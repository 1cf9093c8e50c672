package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/internal/simbroker"
)

// service is one process: a client and a consumer of the world's queue, from its start to
// its stop or crash. The embedded client of the broker has its faults.
type service struct {
	*simbroker.Client

	world    *world
	name     string
	client   *surehop.Client
	consumer *consumer.Consumer
	logs     *observer.ObservedLogs
	endRun   context.CancelFunc
	returned chan struct{} // closed when Run has returned
	err      error         // from Run
	diedAt   time.Time
	dead     bool // guarded by the journal's mutex
}

// start runs handler in a new service, on batches if config has a BatchSize.
func (w *world) start(config consumer.Config, handler consumer.Handler) *service {
	return w.newService().start(config, handler)
}

// newService connects, so that a test can set faults before the consumer starts.
func (w *world) newService() *service {
	s := &service{world: w, name: fmt.Sprint("service", len(w.services)+1), endRun: func() {}}
	var core zapcore.Core
	core, s.logs = observer.New(zap.WarnLevel)
	s.Client, s.client = w.Client(s.name), w.dial(s.name, zap.New(core, zap.Hooks(s.traceError)))
	w.services = append(w.services, s)
	return s
}

func (s *service) traceError(entry zapcore.Entry) error {
	if entry.Level >= zap.ErrorLevel {
		s.world.Note("%s logs: %s", s.name, entry.Message)
	}
	return nil
}

func (s *service) start(config consumer.Config, handler consumer.Handler) *service {
	handler = s.journaled(handler)
	if config.BatchSize == 0 {
		return s.run(consumer.New(s.client, s.world.queue, handler, config))
	}
	return s.run(consumer.NewBatch(s.client, s.world.queue, func(ctx context.Context, batch []*surehop.Delivery) error {
		failures := consumer.Failures{}
		for _, d := range batch {
			failures[d] = handler(ctx, d)
		}
		return failures
	}, config))
}

func (s *service) run(c *consumer.Consumer, err error) *service {
	s.world.must(err)
	s.world.Note("%s starts", s.name)
	ctx, cancel := context.WithCancel(context.Background())
	s.consumer, s.endRun, s.returned = c, cancel, make(chan struct{})
	go func() {
		defer close(s.returned)
		s.err = c.Run(ctx)
	}()
	return s
}

// stop is a clean stop. It returns what Run did.
func (s *service) stop() error {
	s.world.Note("%s stops", s.name)
	s.endRun()
	s.world.await("Run to return", 2*time.Minute, s.hasReturned)
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_ = s.client.Close(ctx) // it fails under some faults, and then drops the connections
	return s.err
}

func (s *service) hasReturned() bool {
	select {
	case <-s.returned:
		return true
	default:
		return false
	}
}

// crash kills the process. Nothing that it does afterwards counts.
func (s *service) crash() { s.die(s.Cut) }

// die is a crash that ends the connections with cut.
func (s *service) die(cut func()) {
	s.world.journal.mu.Lock()
	s.RefuseDials(true)
	cut()
	s.dead, s.diedAt = true, time.Now()
	s.world.journal.mu.Unlock()

	s.endRun()
	gone, cancel := context.WithCancel(context.Background())
	cancel()
	go s.client.Close(gone) // only ends its goroutines
}

// loggedError reports whether a message at error level contains text.
func (s *service) loggedError(text string) bool {
	return s.logs.Filter(func(entry observer.LoggedEntry) bool {
		return entry.Level == zap.ErrorLevel && strings.Contains(entry.Message, text)
	}).Len() > 0
}

// diedWhileWaitingForAnother reports whether the service died soon after it began to
// wait for a consumer that may be stale.
func (s *service) diedWhileWaitingForAnother() bool {
	waits := s.logs.FilterMessageSnippet("if this process dies meanwhile, they may run out of order").All()
	return len(waits) > 0 && !s.diedAt.IsZero() && s.diedAt.Sub(waits[len(waits)-1].Time) < 20*time.Second
}

func (s *service) healthy() bool   { return s.client.Health().Err() == nil }
func (s *service) unhealthy() bool { return !s.healthy() }

var errDead = errors.New("the process is dead")

// journaled records each result of handler.
func (s *service) journaled(handler consumer.Handler) consumer.Handler {
	return func(ctx context.Context, d *surehop.Delivery) (err error) {
		call := call{service: s, number: numberOf(d.ID), attempt: d.Attempt, result: failed} // stays so in a panic
		defer func() {
			if !s.world.journal.add(call) {
				err = errDead
				return
			}
			s.world.Note("%s: attempt %d at %d %s", s.name, call.attempt, call.number, call.result)
		}()
		err = handler(ctx, d)
		call.result = resultOf(ctx, err)
		return err
	}
}
