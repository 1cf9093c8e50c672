package handling

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/internal/identity"
	"github.com/surehop/surehop/internal/wire"
)

var (
	errNoID       = errors.New("the message has no ID to deduplicate by; give it one, or set a key function in consumer.Config.DedupKey")
	errNoKey      = errors.New("the key function, consumer.Config.DedupKey, returned an empty key")
	errReusedID   = errors.New("a message with the same ID and a different body, route, property or header was handled before")
	errNotInBatch = errors.New("the handler's Failures names a delivery that is not in the batch")
	errTimeout    = errors.New("the handler ran past consumer.Config.Timeout")
)

// Worker handles one group at a time. It belongs to one goroutine.
type Worker struct {
	*Executor

	// life outlasts the contexts of handlers: what was done is recorded even if
	// its delivery is lost.
	life context.Context
	log  *zap.Logger

	consumer  identity.Consumer
	digester  identity.Digester
	lastOwner idempotency.Owner
	originals originals
	open      []*Item
	single    [1]*surehop.Delivery
}

// NewWorker returns a worker that stops trying to record results when life ends.
func (e *Executor) NewWorker(life context.Context, log *zap.Logger) *Worker {
	w := &Worker{Executor: e, life: life, log: log}
	if w.consumer.Scope = e.Scope; e.DedupKey != nil {
		w.consumer.Key = func(m *wire.Message) string {
			// The function may not expect a message for another queue. Its panic means no match.
			key, _ := keyOf("DedupKey", e.DedupKey, &surehop.Delivery{Message: surehop.Message(*m), Attempt: 1, Queue: e.Queue}, zap.NewNop())
			return key
		}
	}
	_, _ = rand.Read(w.lastOwner[:]) // never fails
	return w
}

// Process leaves a result on each item, even if the handler ends the goroutine.
// A handler that fails once ctx has ended costs no attempt.
func (w *Worker) Process(ctx context.Context, items []*Item) {
	w.originals.keep(items)
	defer w.conclude(items)
	w.open = w.open[:0]
	for _, it := range items {
		it.Result = Result{}
		if err := w.identify(it); err != nil {
			it.Result = w.Refused(err)
		} else {
			w.open = append(w.open, it)
		}
	}
	if len(w.open) > 0 {
		w.decide(ctx, w, w.open)
	}
}

func (w *Worker) conclude(items []*Item) {
	for _, it := range items {
		if it.Result.Action == Undecided {
			it.wait()
		}
		if it.Result.Action != Handled {
			it.takeBack()
		}
		it.original, it.runErr = nil, nil
	}
	clear(w.open)
	w.single[0] = nil
	w.originals.reset()
}

// identify works out an item's mark, once.
func (w *Worker) identify(it *Item) (err error) {
	if it.identified || w.DisableDedup {
		return nil
	}
	d := it.Delivery
	id, missing := d.ID, errNoID
	if w.DedupKey != nil {
		if id, err = keyOf("DedupKey", w.DedupKey, d, w.log); err != nil {
			return err
		}
		missing = errNoKey
	}
	switch {
	case id != "":
		msg := (*wire.Message)(&d.Message)
		it.key = id
		it.mark = idempotency.Mark{VHost: w.VHost, Scope: w.Scope + it.Reader, ID: identity.Key(id, msg), Digest: idempotency.Digest(w.digester.Digest(msg))}
		binary.LittleEndian.PutUint64(w.lastOwner[:], binary.LittleEndian.Uint64(w.lastOwner[:])+1)
		it.owner = w.lastOwner
	case w.RequireID:
		return missing
	default:
		w.NoID.Add(1)
		w.Report(surehop.EventNoID, d.Queue, d.ID)
	}
	it.identified = true
	return nil
}

// keyOf calls a user's key function, and turns its panic into an error.
func keyOf(field string, key func(*surehop.Delivery) string, d *surehop.Delivery, log *zap.Logger) (_ string, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("consumer.Config.%s: %w", field, panicked(value, log))
		}
	}()
	return key(d), nil
}

func panicked(value any, log *zap.Logger) error {
	err := &panicError{value: fmt.Sprint(value)}
	log.Error("recovered from a panic", zap.Error(err), zap.Stack("stack"))
	return err
}

// repeated returns the result for an item whose key was handled before.
func (w *Worker) repeated(it *Item, earlier idempotency.Digest) Result {
	if !identity.Matches(uint64(earlier), uint64(it.mark.Digest), len(it.original.Body)) && !w.ReusedIDIsDuplicate {
		return w.Refused(errReusedID)
	}
	return Result{Action: Duplicate}
}

// countAttempt gives an item the result for a failed run, unless ctx cut that short.
func (w *Worker) countAttempt(ctx context.Context, it *Item, err error) {
	if ctx.Err() == nil || w.AtMostOnce {
		it.Result = w.Failed(it.original.Attempt, err)
	}
}

// stall gives items the result for a store that failed with err.
func (w *Worker) stall(err error, items ...*Item) {
	err = fmt.Errorf("the deduplication store is unavailable: %w", err)
	if w.storeErr.Swap(&err) == nil {
		w.log.Error("pausing until the store is back", zap.Error(err))
	}
	for _, it := range items {
		it.Result = Result{Action: Stalled, Err: err}
	}
}

func (w *Worker) storeWorks() {
	if w.storeErr.Load() != nil && w.storeErr.Swap(nil) != nil {
		w.log.Info("the store is back")
	}
}

// invoke runs the handler once and sets each item's runErr. It returns nil if
// all succeeded, Failures if the handler named those that did not, and otherwise
// the error that they share.
func (w *Worker) invoke(ctx context.Context, items []*Item, call Call) (err error) {
	deliveries := w.single[:0]
	if w.Batch {
		deliveries = make([]*surehop.Delivery, 0, len(items)) // the handler may keep it
	}
	for _, it := range items {
		it.takeBack()
		it.lent = true
		deliveries = append(deliveries, it.Delivery)
	}
	if w.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, w.Timeout, errTimeout)
		defer cancel()
	}
	var dones []func(error)
	returned := false
	defer func() {
		if !returned {
			err = w.interrupted(items, recover())
		}
		err = w.share(ctx, items, err)
		for i, done := range dones {
			if done != nil {
				done(items[i].runErr)
			}
		}
	}()
	handlerCtx := ctx
	if w.Hooks.Handle != nil {
		for _, d := range deliveries {
			hooked, done := w.Hooks.Handle(ctx, d)
			if dones = append(dones, done); len(deliveries) == 1 && hooked != nil {
				handlerCtx = hooked
			}
		}
	}
	handlerCall := w.consumer.Begin(handlerCtx, len(items))
	for _, it := range items {
		handlerCall.Add((*wire.Message)(&it.Delivery.Message), it.key)
	}
	if err = call(handlerCall, deliveries); err != nil {
		probe(err)
	}
	returned = true
	return err
}

// probe unwraps a handler's errors, so that a nil pointer among them panics where
// that is recovered.
func probe(err error) {
	_ = errors.Is(err, errGoexit)
	failures, _ := namedFailures(err)
	for _, failure := range failures {
		probe(failure)
	}
}

// interrupted explains a handler that did not return. After runtime.Goexit only
// deferred calls run, so the results are given here.
func (w *Worker) interrupted(items []*Item, panicValue any) error {
	if panicValue != nil {
		return panicked(panicValue, w.log)
	}
	for _, it := range items {
		it.Result = w.Failed(it.original.Attempt, errGoexit)
	}
	return errGoexit
}

// share hands out a handler's error to the items that it is about.
func (w *Worker) share(ctx context.Context, items []*Item, err error) error {
	if failures, named := namedFailures(err); named && w.Batch {
		found := 0
		for _, it := range items {
			var listed bool
			if it.runErr, listed = failures[it.Delivery]; listed {
				found++
			}
		}
		switch {
		case found < len(failures):
			err = errNotInBatch
		case slices.ContainsFunc(items, func(it *Item) bool { return it.runErr != nil }):
			return failures
		default:
			return nil
		}
	}
	if err != nil && errors.Is(context.Cause(ctx), errTimeout) {
		err = fmt.Errorf("%w: %w", errTimeout, err)
	}
	for _, it := range items {
		it.runErr = err
	}
	return err
}
