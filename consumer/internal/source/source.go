// Package source keeps one queue subscribed, and feeds its messages to a pool of workers.
//
// A Source serves one subscription after another. Each has a flow, which acks and sets
// the prefetch. A delivery passes the decoder, the order keeper and the admission, and
// becomes a job of the scheduler. After its run, the settler acts on its result.
package source

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/surehop/surehop/consumer/internal/crash"
	"github.com/surehop/surehop/consumer/internal/republish"
	"github.com/surehop/surehop/consumer/internal/subscription"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/internal/dispatch"
	"github.com/surehop/surehop/internal/handling"
	"github.com/surehop/surehop/internal/retry"
	"github.com/surehop/surehop/internal/sidequeue"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

// ShutdownGrace bounds each wait of a stop that is not for a handler's own work.
const ShutdownGrace = 2 * time.Second

// Settings is the part of a consumer's checked config that a Source needs.
type Settings struct {
	Queue        declare.Queue
	Workers      int
	Prefetch     int
	AtMostOnce   bool
	DrainTimeout time.Duration
	StreamSince  time.Time
	// StreamReader is added to the scope of a stream's marks.
	StreamReader string
	// OnStream is what is wrong with the config if the queue turns out to be a stream.
	OnStream error
}

// Life is the steps in which a run ends.
type Life struct {
	// Stop ends when no more handlers may start, and Work when the running ones must end.
	Stop, Work context.Context
	// Drained is closed when no more results will come.
	Drained <-chan struct{}
}

// Config is what a Source works with.
type Config struct {
	Settings
	Life

	Client    *broker.Client
	Executor  *handling.Executor
	Pool      *dispatch.Pool
	Publisher publisher.Interface
	Status    *Status
	Counts    *Counts
	Log       *zap.Logger
}

// Source is one queue's part of a run.
type Source struct {
	config      Config
	republisher *republish.Republisher
	markers     *crash.Markers
	progress    progress
	newFlow     flowMaker
	// current is the flow of the latest subscription, for Problem.
	current atomic.Pointer[flow]

	// Run's goroutine owns the rest.
	profile *profile
	past    history
}

// history is what a source's subscriptions leave to the next one.
type history struct {
	subscriptions int
	conn          *broker.Conn // of the latest
	end           subscription.End
	window        int // to begin with; zero leaves that to the sizer
	// declared is set if the consumer itself ended the latest one, so that the queue is as it was.
	declared  *declare.Declared
	keepAlive *subscription.KeepAlive
}

// New returns a source. It does no I/O.
func New(config Config) *Source {
	s := &Source{config: config, newFlow: chooseFlow(config)}
	s.markers = &crash.Markers{Queue: sidequeue.Crashes(config.Queue.Name), Client: config.Client, Publish: config.Publisher.Publish, Log: config.Log}
	s.republisher = republish.New(republish.Config{
		Publisher: config.Publisher, Stop: config.Stop, Log: config.Log,
		Declare: func(ctx context.Context) { _, _ = declare.Ensure(ctx, config.Client, config.Queue) },
	})
	return s
}

// WaitForCopies waits until no message is on its way to another queue, or until ctx ends.
func (s *Source) WaitForCopies(ctx context.Context) { s.republisher.Wait(ctx) }

// Problem says why a source that is subscribed makes no progress, or is nil. It is safe
// to call at any time.
func (s *Source) Problem() error {
	if err := s.republisher.Err(); err != nil {
		return err
	}
	if current := s.current.Load(); current != nil {
		return (*current).problem()
	}
	return nil
}

// Run serves one subscription after another until Life.Stop ends. It returns an error
// only if trying again cannot help.
func (s *Source) Run() error {
	status := s.config.Status
	defer status.set(subscription.End{Reason: subscription.Stopped}.Err())
	defer func() { s.past.keepAlive.Abort() }()
	delays := retry.Backoff(25*time.Millisecond, 2*time.Second)
	for {
		current, err := s.subscribe()
		if err == nil {
			status.set(nil)
			since := time.Now()
			end := current.flow.serve()
			if end.Reason == subscription.HandedBack { // no outage: the next subscription follows at once
				s.leave(current, end)
				continue
			}
			err = end.Err()
			status.set(err)
			s.leave(current, end)
			if current.conn.Err() != nil || time.Since(since) > time.Second {
				delays.Reset()
			}
		}
		switch {
		case s.config.Stop.Err() != nil:
			return nil
		case errors.Is(err, broker.ErrClosed) || errors.Is(err, s.config.OnStream) || s.past.subscriptions == 0 && isRefusal(err):
			return fmt.Errorf("consumer of %q: %w", s.config.Queue.Name, err)
		}
		status.set(err)
		s.config.Log.Warn("not subscribed; trying again", zap.Error(err))
		_ = retry.Sleep(s.config.Stop, delays.NextBackOff()) // subscribe sees the end too
	}
}

// isRefusal reports whether waiting cannot help with err. A missing queue or exchange
// may yet be declared by its owner.
func isRefusal(err error) bool {
	if conflict, ok := errors.AsType[*topology.ConflictError](err); ok {
		return len(conflict.Conflicts) > 0
	}
	reply, sent := broker.Reply(err)
	return sent && (reply.Code == amqp.AccessRefused || reply.Code == amqp.PreconditionFailed)
}

// serving is a subscription with its flow.
type serving struct {
	conn     *broker.Conn
	declared declare.Declared
	sub      *subscription.Subscription
	flow     flow
}

// subscribe makes sure of the queue and starts to consume it.
func (s *Source) subscribe() (serving, error) {
	c := &s.config
	declared, err := s.ensureQueue()
	if err != nil {
		return serving{}, err
	}
	if declared.Type == declare.Stream && c.OnStream != nil {
		return serving{}, c.OnStream
	}
	conn, err := c.Client.Consume.Conn(c.Stop)
	if err != nil {
		return serving{}, err
	}
	sub, err := subscription.Open(c.Stop, c.Client, conn, declared.Name)
	if err != nil {
		return serving{}, err
	}
	s.markers.RemoveStray(c.Stop, conn)
	if s.profile == nil || s.profile.traits != declared.Traits {
		s.profile, s.past.window = newProfile(c.Settings, c.Executor.GroupSize, declared.Traits, conn.MajorVersion()), 0
	}
	flow := s.newFlow(parts{
		conn: conn, sub: sub, declared: declared, profile: s.profile, past: s.past, markers: s.markers,
		decoder: decoder{
			rules: &c.Executor.Rules, queue: declared.Name, login: conn.User, reader: s.profile.reader, log: c.Log,
			settler: newSettler(c, declared, conn.User, s.republisher, &s.progress),
		},
	})
	if err := flow.start(); err != nil {
		if reply, sent := broker.Reply(err); sent && reply.Code == amqp.NotFound {
			s.past.keepAlive.Abort()
			s.past.keepAlive = nil
		}
		flow.finish(subscription.Failure(err))
		sub.Abort()
		return serving{}, fmt.Errorf("subscribe: %w", err)
	}
	s.current.Store(&flow)
	s.past.keepAlive.Close(c.Work)
	s.past = history{subscriptions: s.past.subscriptions + 1, conn: conn}
	return serving{conn, declared, sub, flow}, nil
}

// ensureQueue declares the queue, unless it is known to be the same as before.
func (s *Source) ensureQueue() (declare.Declared, error) {
	same := s.past.declared
	if !s.past.keepAlive.IsOpen() { // a second try shows that it is not
		s.past.declared = nil
	}
	if same != nil && s.past.conn.Err() == nil {
		return *same, nil
	}
	return declare.Ensure(s.config.Stop, s.config.Client, s.config.Queue)
}

// leave ends a subscription, and gives back what is not settled.
func (s *Source) leave(current serving, end subscription.End) {
	s.past.end, s.past.window = end, current.flow.finish(end)
	s.progress.prune()
	if end.Planned() || end.Reason == subscription.Stalled {
		s.past.declared = &current.declared
	}
	if !end.Planned() {
		current.sub.Abort()
		return
	}
	if end.Reason != subscription.Stopped && !current.declared.Lasting {
		var err error
		if s.past.keepAlive, err = current.sub.OpenKeepAlive(s.config.Work); err != nil {
			s.config.Log.Warn("an auto-delete queue may not survive the change of subscriptions", zap.Error(err))
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), ShutdownGrace)
	defer cancel()
	if err := current.sub.Close(ctx); err != nil {
		s.config.Log.Warn("the last acks may be lost, and their messages delivered again", zap.Error(err))
	}
}
