package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/internal/retry"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

// ErrDrainTimeout is the result of a Run that gave up waiting for its handlers.
// Their messages are delivered again.
var ErrDrainTimeout = errors.New("consumer: handlers were still running after Config.DrainTimeout")

var errStopped = errors.New("the consumer has stopped")

const (
	// lastWords is how long a stopping run waits for handlers that it has cancelled,
	// for copies to be confirmed, and for the broker to take the last acks.
	lastWords = 2 * time.Second
	// purgeInterval is the time between looks for expired marks.
	purgeInterval = 30 * time.Second
)

// run is one call of Run.
type run struct {
	*Consumer

	broker    *broker.Client
	log       *zap.Logger
	publisher *publisher.Publisher // for copies and crash notes
	backlog   *backlog
	sizer     *sizer
	wake      chan struct{} // tells the session to look at its acks and its prefetch
	worn      chan *job     // to refresh
	progress  progress
	trouble   copyTrouble
	// intake ends when the run is to stop, and work when its handlers must.
	intake, work context.Context
	drained      chan struct{} // closed when nothing more will be settled
	workers      sync.WaitGroup
	copies       sync.WaitGroup
	tasks        sync.WaitGroup // goroutines that end with the intake, or with the last session
	keyed        atomic.Bool    // a message has had an order key
	strayNotes   atomic.Bool    // the crash queue may have notes that this process must take back
	// replaceable says that a second subscription can take over from the first. With a single
	// active consumer another instance would, and on a stream both would get every message.
	replaceable atomic.Bool

	// Owned by the goroutine that subscribes.
	past history
}

// Run declares the queue, subscribes and handles messages until ctx ends. It
// subscribes again after any loss. At the end it starts no more handlers, waits
// for those that are running, sends their acks and returns nil.
//
// It returns early if the client is closed, if the first subscription is
// refused for want of permission or conflicts with the queue on the broker, or if
// an Existing queue is a stream and the Config does not suit one. Run
// may be called again once it has returned.
func (c *Consumer) Run(ctx context.Context) error {
	inner := broker.Of(c.client)
	if inner == nil {
		return errors.New("consumer: the client does not come from surehop.Dial")
	}
	if !c.running.CompareAndSwap(false, true) {
		return errors.New("consumer: Run is already in progress")
	}
	defer c.running.Store(false)
	// The publisher itself resends a copy, for as long as its delivery is held.
	pub, err := publisher.New(c.client, publisher.Config{Timeout: 24 * time.Hour})
	if err != nil {
		return fmt.Errorf("consumer: %w", err)
	}
	intake, endIntake := context.WithCancel(ctx)
	work, endWork := context.WithCancelCause(context.WithoutCancel(ctx))
	unsubscribed, left := context.WithCancel(context.Background())
	r := &run{
		Consumer: c, broker: inner, log: inner.Log.With(zap.String("queue", c.queue.Name)), publisher: pub,
		sizer: newSizer(c.config.Concurrency, c.judge.GroupSize), intake: intake, work: work, drained: make(chan struct{}),
		wake: make(chan struct{}, 1), worn: make(chan *job),
	}
	lastCall := intake
	if c.config.AtMostOnce { // what has arrived will not come again
		lastCall = unsubscribed
	}
	r.backlog = newBacklog(schedule{
		stop: lastCall, thorough: c.config.AtMostOnce, groupSize: c.judge.GroupSize, gather: c.config.BatchWait, starving: r.wake,
	})
	defer inner.Watch(r.health)()
	defer declare.Use(inner, declare.Queue(c.queue))()

	for range c.config.Concurrency {
		r.startWorker()
	}
	r.workers.Go(r.refresh)
	r.tasks.Go(r.purge)
	r.tasks.Go(func() {
		defer left()
		defer endIntake()
		err = r.staySubscribed()
	})
	<-intake.Done()
	drainErr := r.drain(endWork)
	close(r.drained)
	r.tasks.Wait()
	endWork(errStopped)
	r.backlog.clear()
	_ = pub.Close(work) // a copy that is still open has an unacked original
	return cmp.Or(err, drainErr)
}

// drain waits for the running handlers, and then for the copies that they left.
func (r *run) drain(endWork context.CancelCauseFunc) (err error) {
	handled, copied := make(chan struct{}), make(chan struct{})
	go func() {
		r.workers.Wait()
		close(handled)
		r.copies.Wait()
		close(copied)
	}()
	select {
	case <-handled:
	case <-time.After(r.config.DrainTimeout):
		err = ErrDrainTimeout
		endWork(err)
		r.backlog.clear()
	}
	select {
	case <-copied:
	case <-time.After(lastWords):
	}
	return err
}

// staySubscribed serves one session after another until the intake ends.
func (r *run) staySubscribed() error {
	defer r.setSubscription(errStopped)
	defer r.cutAnchor()
	delays := retry.Backoff(25*time.Millisecond, 2*time.Second)
	for {
		s, err := r.subscribe()
		if err == nil {
			r.setSubscription(nil)
			since := time.Now()
			err = s.serve()
			if errors.Is(err, errTooWide) { // an exchange of subscriptions is no outage
				s.close(err)
				continue
			}
			r.setSubscription(cmp.Or(err, errStopped))
			s.close(err)
			if s.conn.Err() != nil || time.Since(since) > time.Second {
				delays.Reset()
			}
		}
		switch {
		case r.intake.Err() != nil:
			return nil
		case errors.Is(err, broker.ErrClosed) || errors.Is(err, errNotForStream) || r.past.sessions == 0 && isRefusal(err):
			return fmt.Errorf("consumer of %q: %w", r.queue.Name, err)
		}
		r.setSubscription(err)
		r.log.Warn("not subscribed; trying again", zap.Error(err))
		_ = retry.Sleep(r.intake, delays.NextBackOff()) // subscribe sees the end too
	}
}

// isRefusal reports whether waiting cannot mend err. A missing queue or exchange
// may yet be declared by its owner.
func isRefusal(err error) bool {
	if conflict, ok := errors.AsType[*topology.ConflictError](err); ok {
		return len(conflict.Conflicts) > 0
	}
	reply, sent := broker.Reply(err)
	return sent && (reply.Code == amqp.AccessRefused || reply.Code == amqp.PreconditionFailed)
}

// purge has the store forget expired marks, a small batch at a time.
func (r *run) purge() {
	for r.judge.Purger != nil {
		started := time.Now()
		more, err := r.judge.Purger.Purge(r.intake)
		pause := purgeInterval
		switch {
		case err != nil && r.intake.Err() == nil:
			r.log.Warn("could not purge expired marks", zap.Error(err))
		case more:
			pause = time.Since(started) // leaves the store half its time
		}
		if retry.Sleep(r.intake, pause) != nil {
			return
		}
	}
}

func (r *run) health() broker.ConsumerHealth {
	subscribed, err := r.subscription()
	if errors.Is(err, errStopped) && r.intake.Err() == nil { // left from an earlier Run
		err = nil
	}
	err = cmp.Or(err, r.judge.StoreErr(), r.trouble.err())
	switch l := r.backlog.load(); {
	case err != nil:
	case l.stuck > 0:
		err = fmt.Errorf("%d handlers are still running for deliveries that were lost, and ignore their context", l.stuck)
	case l.shelved > 0 && l.shelved >= r.room():
		err = fmt.Errorf("the prefetch is taken up by %d messages that cannot be parked", l.shelved)
	}
	return broker.ConsumerHealth{Queue: r.queue.Name, Subscribed: subscribed, Err: err}
}

// room is how many messages can be held before no others arrive.
func (r *run) room() int {
	if r.sizesItself() {
		return r.sizer.widest()
	}
	return int(r.counts.prefetch.Load())
}
