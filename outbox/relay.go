package outbox

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/retry"
	"github.com/surehop/surehop/publisher"
)

const (
	// queryTimeout bounds one try of a database call.
	queryTimeout = 30 * time.Second
	// drainTimeout bounds the wait for confirms and deletes when a relay ends, and
	// resignTimeout the wait for its shares to be freed.
	drainTimeout  = time.Second
	resignTimeout = 500 * time.Millisecond
)

// Publisher is what a relay needs of a [publisher.Publisher], whose methods of the
// same names give the contract.
type Publisher interface {
	PublishAsync(ctx context.Context, msg surehop.Message) (*publisher.Confirmation, error)
	Guaranteed() bool
	VHost() string
}

// Relay publishes committed messages through pub until ctx ends, and then
// returns nil within 1.5 seconds. It deletes a row only after the broker has
// routed and confirmed it, and waits out failures of the broker and the database.
// Any number of relays, in any processes, share the work.
//
// It returns an error if pub is in a weaker mode, if pub or its client is
// closed, if the store's schema is not ready (ErrSchema), or if the outbox belongs
// to another vhost than pub's (ErrOtherVHost). An outbox belongs to the vhost of
// its first relay.
func (o *Outbox[Tx]) Relay(ctx context.Context, pub Publisher) error {
	if concrete, isConcrete := pub.(*publisher.Publisher); pub == nil || isConcrete && concrete == nil {
		return errors.New("outbox: the publisher is nil")
	}
	if !pub.Guaranteed() {
		return errors.New("outbox: the publisher is in a weaker mode, so rows could be deleted and their messages lost; " +
			"use one without Transient, AllowUnroutable and AtMostOnce")
	}
	r := &relay{
		table:     o.table,
		cfg:       o.cfg,
		pub:       pub,
		outgoing:  make(chan *row, maxBuffered),
		results:   make(chan result, maxBuffered),
		finished:  make(chan func()),
		listing:   newListing(o.cfg),
		lease:     newLeaseState(),
		ownership: &o.ownership,
	}
	r.plan = newPlan(o.cfg.MaxBufferedBytes, r.dispatch)

	err := r.retryCall(ctx, "check the schema", queryTimeout, func(ctx context.Context) error {
		err := r.table.Check(ctx)
		if errors.Is(err, ErrSchema) {
			return backoff.Permanent(err)
		}
		return err
	})
	if ctx.Err() != nil {
		return nil
	}
	if err == nil {
		err = r.run(ctx)
	}
	return describe("relay", err)
}

// relay is one call of Relay. Its loop starts database calls as jobs, at most
// one of each kind, so that listing, loading, sending and deleting overlap.
type relay struct {
	table     Table
	cfg       Config
	pub       Publisher
	ownership *ownership

	goroutines sync.WaitGroup
	outgoing   chan *row     // from the loop to the sender; never full
	results    chan result   // from the sender to the loop; never full
	finished   chan func()   // from a job to the loop, which calls it
	sendable   atomic.Uint32 // the loop's copy of plan.shares for the sender
	// rejectedAt is when the broker last rejected a row. The loop writes it.
	rejectedAt atomic.Pointer[time.Time]

	// The loop owns the rest.
	plan     *plan
	listing  listing
	lease    leaseState
	sent     sent
	failures []failedRow
	loading  bool
	jobs     int

	promoting bool
	promoteAt time.Time
	// answeredAt is when the broker last answered a row, or was sent one while no
	// other was in flight.
	answeredAt time.Time
	// unanswered says that the last send ended without an answer from the broker.
	unanswered bool
	ending     bool
	fatal      error
}

func (r *relay) run(ctx context.Context) error {
	work, cancel := context.WithCancel(context.WithoutCancel(ctx))
	r.goroutines.Go(func() { r.send(work) })
	r.loop(work, ctx.Done())
	cancel()
	r.goroutines.Wait()

	resign, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignTimeout)
	defer cancel()
	if err := r.table.Resign(resign, r.lease.relay); err != nil {
		r.cfg.Logger.Warn("outbox relay could not resign; others take over when its lease ends", zap.Error(err))
	}
	return r.fatal
}

// loop returns after stop is closed or a fatal error, once the work in progress is
// finished or drainTimeout has passed.
func (r *relay) loop(ctx context.Context, stop <-chan struct{}) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var giveUp <-chan time.Time
	woken := r.table.Woken()
	for {
		select {
		case res := <-r.results:
			r.settle(res)
			for range len(r.results) {
				r.settle(<-r.results)
			}
		case finish := <-r.finished:
			r.jobs--
			finish()
		case <-woken:
			woken = r.table.Woken()
			r.listing.woken = true
		case <-timer.C:
		case <-stop:
			r.ending = true
		case <-giveUp:
			return
		}
		if r.ending && giveUp == nil {
			stop, giveUp = nil, time.After(drainTimeout)
			r.restrict(0)
		}

		now := time.Now()
		r.hold(ctx)
		r.load(ctx)
		wait := min(r.renew(ctx, now), r.list(ctx, now), r.promote(ctx, now), r.delete(ctx, now))
		if r.ending && r.jobs == 0 && r.plan.sending == 0 {
			return
		}
		timer.Reset(wait)
	}
}

// Each step of the loop returns the time until it must run again. untilNextEvent
// is the result of a step that waits for something else than time.
const untilNextEvent = time.Hour

// restrict makes shares the only ones that the relay sends.
func (r *relay) restrict(shares Shares) {
	if shares&^r.plan.shares != 0 {
		r.listing.woken = true
	}
	r.sendable.Store(uint32(shares))
	r.plan.restrict(shares)
}

// start runs try in the background until it succeeds, and then finish on the loop.
func (r *relay) start(ctx context.Context, action string, timeout time.Duration, try func(context.Context) error, finish func()) {
	r.jobs++
	r.goroutines.Go(func() {
		if r.retryCall(ctx, action, timeout, try) != nil {
			return
		}
		select {
		case r.finished <- finish:
		case <-ctx.Done():
		}
	})
}

// retryCall repeats a database call until it succeeds, fails permanently or ctx ends.
func (r *relay) retryCall(ctx context.Context, action string, timeout time.Duration, try func(context.Context) error) error {
	return backoff.RetryNotify(func() error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return try(ctx)
	}, backoff.WithContext(retry.Backoff(20*time.Millisecond, time.Second), ctx), func(err error, _ time.Duration) {
		r.cfg.Logger.Warn("outbox relay waits for the database", zap.String("action", action), zap.Error(err))
	})
}
