package handling

import (
	"context"
	"errors"
	"math"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/internal/retry"
)

// leases runs a handler between a claim on each key and the record of its result.
type leases struct {
	call   Call
	store  idempotency.Store
	length time.Duration
	// remote is false for a store in this process's memory. Its leases never
	// run out, and its calls never block.
	remote bool
}

// WithLeases returns an executor for a handler whose effects lie outside the store.
func WithLeases(rules Rules, store idempotency.Store, length time.Duration, call Call) *Executor {
	l := &leases{call: call, store: store, length: math.MaxInt64}
	executor := &Executor{Rules: rules, decide: l.decide}
	if _, local := store.(*idempotency.Memory); !local {
		l.remote, l.length, executor.Purger = true, length, store
	}
	return executor
}

func (l *leases) decide(ctx context.Context, w *Worker, items []*Item) {
	var since time.Time
	if l.remote {
		since = time.Now()
	}
	owned := l.claim(ctx, w, items)
	if len(owned) == 0 {
		return
	}
	defer l.record(w, owned)
	if l.remote {
		var stop func()
		ctx, stop = l.keepRenewed(ctx, w, owned, since)
		defer stop()
	}
	l.run(ctx, w, owned)
}

// claim returns the items that may run, in the memory of items.
func (l *leases) claim(ctx context.Context, w *Worker, items []*Item) []*Item {
	owned := items[:0]
	for i, it := range items {
		if it.mark.ID == "" {
			owned = append(owned, it)
			continue
		}
		callCtx, cancel := l.bounded(w.life) // a claim cut short would hold its key for a whole lease
		claim, err := l.store.Claim(callCtx, it.mark.Key, it.owner, l.length)
		cancel()
		if err != nil {
			if ctx.Err() == nil {
				w.stall(err, items[i:]...)
			}
			break
		}
		w.storeWorks()
		switch claim.State {
		case idempotency.Acquired:
			owned = append(owned, it)
		case idempotency.Done:
			it.Result = w.repeated(it, claim.Digest)
		case idempotency.Busy:
			it.wait()
		}
	}
	return owned
}

// run calls the handler. A batch with an unattributed error is halved until the
// message at fault is alone.
func (l *leases) run(ctx context.Context, w *Worker, items []*Item) {
	if ctx.Err() != nil {
		return
	}
	err := w.invoke(ctx, items, l.call)
	if len(items) > 1 && !w.AtMostOnce && unattributed(err) {
		l.run(ctx, w, items[:len(items)/2])
		l.run(ctx, w, items[len(items)/2:])
		return
	}
	for _, it := range items {
		if it.runErr == nil {
			it.Result.Action = Handled
		} else {
			w.countAttempt(ctx, it, it.runErr)
		}
	}
}

// record ends the leases on items. A failure while the store is down costs no
// attempt, because the two may well have one cause.
func (l *leases) record(w *Worker, items []*Item) {
	var down error
	for _, it := range items {
		switch {
		case it.mark.ID == "":
		case it.Result.Action == Handled:
			l.complete(w, it)
		default:
			if down == nil {
				ctx, cancel := l.bounded(context.WithoutCancel(w.life))
				down = l.store.Release(ctx, it.mark.Key, it.owner)
				cancel()
			}
			if down != nil && it.Result.Action != Discard {
				w.stall(down, it)
			}
		}
	}
}

// complete repeats the mark, never the handler, for as long as the worker lives.
func (l *leases) complete(w *Worker, it *Item) {
	err := l.completeOnce(w, it)
	if err == nil {
		return
	}
	delays := retry.Backoff(50*time.Millisecond, 2*time.Second)
	for ; err != nil; err = l.completeOnce(w, it) {
		w.stall(err)
		if retry.Sleep(w.life, delays.NextBackOff()) != nil {
			w.log.Error("a handled message could not be marked; a copy of it would run again", zap.String("id", it.mark.ID))
			return
		}
	}
	w.storeWorks()
}

func (l *leases) completeOnce(w *Worker, it *Item) error {
	ctx, cancel := l.bounded(w.life)
	defer cancel()
	err := l.store.Complete(ctx, it.mark, it.owner)
	if errors.Is(err, idempotency.ErrLeaseLost) {
		w.log.Warn("a handler outlived its lease, so the message may have run twice", zap.String("id", it.mark.ID))
		return nil
	}
	return err
}

// bounded limits one call of the store.
func (l *leases) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	const limit = 10 * time.Second
	if !l.remote {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, limit)
}

// keepRenewed renews leases that were taken at since, until stop is called. The context
// that it returns ends before a lease can have passed to someone else.
func (l *leases) keepRenewed(ctx context.Context, w *Worker, items []*Item, since time.Time) (_ context.Context, stop func()) {
	ctx, lose := context.WithCancelCause(ctx)
	renewing, stopRenewing := context.WithCancel(w.life)
	// Slow claims may have used the leases up, and then the handler must not start.
	if time.Since(since) > l.length/3 && l.renew(renewing, items, &since) != nil {
		stopRenewing()
		lose(idempotency.ErrLeaseLost)
		return ctx, func() {}
	}
	stopped := make(chan struct{})
	first := time.AfterFunc(time.Until(since.Add(l.length/3)), func() {
		defer close(stopped)
		for l.renew(renewing, items, &since) == nil {
			_ = retry.Sleep(renewing, time.Until(since.Add(l.length/3))) // renew sees the end too
		}
		lose(idempotency.ErrLeaseLost)
	})
	return ctx, func() {
		stopRenewing()
		if !first.Stop() {
			<-stopped
		}
		lose(nil)
	}
}

// renew extends leases that were last extended at since, and moves that on.
func (l *leases) renew(ctx context.Context, items []*Item, since *time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, since.Add(l.length-l.length/10))
	defer cancel()
	*since = time.Now()
	delays := retry.Backoff(l.length/50, l.length/10)
	for _, it := range items {
		for it.mark.ID != "" && ctx.Err() == nil {
			err := l.store.Renew(ctx, it.mark.Key, it.owner, l.length)
			if err == nil {
				break
			}
			if errors.Is(err, idempotency.ErrLeaseLost) {
				return err
			}
			_ = retry.Sleep(ctx, delays.NextBackOff()) // the loop sees the end
		}
	}
	return ctx.Err()
}
