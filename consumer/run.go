package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop/consumer/internal/source"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/internal/dispatch"
	"github.com/surehop/surehop/internal/retry"
	"github.com/surehop/surehop/publisher"
)

// ErrDrainTimeout is the result of a Run that gave up waiting for its handlers.
// Their messages are delivered again.
var ErrDrainTimeout = errors.New("consumer: handlers were still running after Config.DrainTimeout")

var errStopped = errors.New("the consumer has stopped")

// purgeInterval is the time between checks for expired marks.
const purgeInterval = 30 * time.Second

// Run declares the queue, subscribes and handles messages until ctx ends. It
// subscribes again after any loss. At the end it starts no more handlers, waits
// for those that are running, sends their acks and returns nil.
//
// It returns early if the client is closed, if the first subscription is refused
// because the user lacks permission or conflicts with the queue on the broker, or
// if an Existing queue is a stream and the Config does not suit one. Run may be
// called again once it has returned.
func (c *Consumer) Run(ctx context.Context) error {
	client := broker.Of(c.client)
	if client == nil {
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
	defer declare.Use(client, c.settings.Queue)()

	stop, beginStop := context.WithCancel(ctx)
	work, endWork := context.WithCancelCause(context.WithoutCancel(ctx))
	unsubscribed, noteUnsubscribed := context.WithCancel(context.Background())
	drained := make(chan struct{})
	log := client.Log.With(zap.String("queue", c.settings.Queue.Name))

	schedule := dispatch.SchedulerConfig{Stop: stop, GroupSize: c.executor.GroupSize, GroupWait: c.batchWait}
	if c.settings.AtMostOnce { // what has arrived will not come again
		schedule.Stop, schedule.FinishAll = unsubscribed, true
	}
	pool := dispatch.StartPool(work, dispatch.NewScheduler(schedule), c.executor, c.settings.Workers, log)
	c.status.Reset()
	queue := source.New(source.Config{
		Settings: c.settings, Stop: stop, Work: work, Drained: drained,
		Client: client, Executor: c.executor, Pool: pool, Publisher: pub, Status: &c.status, Counts: &c.counts, Log: log,
	})
	defer client.Watch(func() broker.ConsumerHealth { return c.health(queue, pool) })()

	var tasks sync.WaitGroup
	if purger := c.executor.Purger; purger != nil {
		tasks.Go(func() { purge(stop, purger, log) })
	}
	tasks.Go(func() {
		defer noteUnsubscribed()
		defer beginStop()
		err = queue.Run()
	})
	<-stop.Done()
	drainErr := drain(pool, queue, c.settings.DrainTimeout, endWork)
	close(drained)
	tasks.Wait()
	endWork(errStopped)
	_ = pub.Close(work) // a copy that is still open has an unacked original
	return cmp.Or(err, drainErr)
}

// drain waits for the running handlers, and then for the copies that they left. After
// the time-out it ends their contexts, and waits a little longer.
func drain(pool *dispatch.Pool, queue *source.Source, timeout time.Duration, endWork context.CancelCauseFunc) (err error) {
	finished := make(chan struct{})
	go func() {
		pool.Wait()
		close(finished)
	}()
	select {
	case <-finished:
	case <-time.After(timeout):
		err = ErrDrainTimeout
		endWork(err)
	}
	grace, cancel := context.WithTimeout(context.Background(), source.ShutdownGrace)
	defer cancel()
	select {
	case <-finished:
		queue.WaitForCopies(grace)
	case <-grace.Done():
	}
	return err
}

// purge has the store forget expired marks, a small batch at a time, until ctx ends.
func purge(ctx context.Context, store idempotency.Purger, log *zap.Logger) {
	for {
		started := time.Now()
		more, err := store.Purge(ctx)
		pause := purgeInterval
		switch {
		case err != nil && ctx.Err() == nil:
			log.Warn("could not purge expired marks", zap.Error(err))
		case more:
			pause = time.Since(started) // leaves the store half its time
		}
		if retry.Sleep(ctx, pause) != nil {
			return
		}
	}
}

func (c *Consumer) health(queue *source.Source, pool *dispatch.Pool) broker.ConsumerHealth {
	subscribed, err := c.status.Get()
	err = cmp.Or(err, c.executor.StoreErr(), queue.Problem())
	if stuck := pool.Stuck(); err == nil && stuck > 0 {
		err = fmt.Errorf("%d handlers are still running for deliveries that were lost, and ignore their context", stuck)
	}
	return broker.ConsumerHealth{Queue: c.settings.Queue.Name, Subscribed: subscribed, Err: err}
}
