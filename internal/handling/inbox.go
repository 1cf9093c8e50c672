package handling

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/idempotency"
)

const (
	// maxTransientFailures is how often in a row a handler's error counts as the fault of a store that
	// had just worked. A handler's own network errors look the same as the store's.
	maxTransientFailures = 3
	// storeTimeout bounds the beginning and the end of a transaction, and
	// probeTimeout a check of whether the store answers.
	storeTimeout = 30 * time.Second
	probeTimeout = 5 * time.Second
)

var (
	errNoAnswer  = fmt.Errorf("no answer, or no free connection, in %v", storeTimeout)
	errUnguarded = errors.New("the store has no idempotency.Guard, so each message gets a transaction of its own")
)

// inbox runs a handler in the transaction that marks its messages. A group
// shares one, and is split after a failure until the culprit is alone.
type inbox[Tx any] struct {
	store idempotency.TxStore[Tx]
	call  func(context.Context, Tx, []*surehop.Delivery) error

	// unguarded says that a group got no guard. Without one, a handler that ends its
	// transaction could commit the marks of other messages, or undo their writes.
	unguarded atomic.Bool
}

// WithInbox returns an executor for a handler whose effects commit with the marks.
func WithInbox[Tx any](rules Rules, store idempotency.TxStore[Tx], call func(context.Context, Tx, []*surehop.Delivery) error) *Executor {
	return &Executor{Rules: rules, Purger: store, decide: (&inbox[Tx]{store: store, call: call}).decide}
}

// transaction is how far one try at a group got.
type transaction struct {
	claims []idempotency.Claim     // nil until the marks are written
	failed []*Item                 // those that the handler was given when it failed
	ended  *idempotency.EndedError // nil unless a guard saw the transaction end early
	err    error
}

func (b *inbox[Tx]) decide(ctx context.Context, w *Worker, items []*Item) {
	if len(items) > 1 {
		seen := make(map[string]struct{}, len(items))
		items = slices.DeleteFunc(items, func(it *Item) bool { // a second copy waits for the outcome of the first
			_, again := seen[it.mark.ID]
			seen[it.mark.ID] = struct{}{}
			return again
		})
	}
	b.commit(ctx, w, items)
}

// commit takes the parts in turn, each in one transaction if it can. It stops,
// and returns false, when the store is down.
func (b *inbox[Tx]) commit(ctx context.Context, w *Worker, parts ...[]*Item) bool {
	for _, items := range parts {
		if len(items) == 0 || ctx.Err() != nil {
			continue
		}
		if len(items) > 1 && b.unguarded.Load() {
			if !b.commit(ctx, w, slices.Collect(slices.Chunk(items, 1))...) {
				return false
			}
			continue
		}
		t := b.try(ctx, w, items)
		if t.err != nil {
			if !b.recoverFrom(ctx, w, items, t) {
				return false
			}
			continue
		}
		w.storeWorks()
		for i, it := range items {
			if it.Result.Action = Handled; t.claims[i].State != idempotency.Acquired {
				it.Result = w.repeated(it, t.claims[i].Digest)
			}
		}
	}
	return true
}

func (b *inbox[Tx]) try(ctx context.Context, w *Worker, items []*Item) (t transaction) {
	marks := make([]idempotency.Mark, len(items))
	for i, it := range items {
		marks[i] = it.mark
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(storeTimeout, func() { cancel(errNoAnswer) })
	defer silence.Stop()
	var guard idempotency.Guard
	group := &idempotency.Group{Marks: marks, Batch: w.Batch}
	t.err = b.store.Transact(idempotency.WithGroup(ctx, group), func(ctx context.Context, tx Tx) error {
		silence.Stop()
		defer silence.Reset(storeTimeout)
		claims, err := b.store.MarkAll(ctx, tx, marks)
		if err != nil {
			return err
		}
		if guard = idempotency.GuardFrom(ctx); guard == nil || !guard.Marked() {
			if len(items) > 1 {
				if !b.unguarded.Swap(true) {
					w.log.Warn("not grouping messages", zap.Error(errUnguarded))
				}
				return errUnguarded
			}
			guard, ctx = noGuard{}, idempotency.WithGuard(ctx, nil)
		}
		t.claims = claims
		fresh, indexes := make([]*Item, 0, len(items)), make([]int, 0, len(items))
		for i, it := range items {
			if claims[i].State == idempotency.Acquired {
				fresh, indexes = append(fresh, it), append(indexes, i)
			}
		}
		perCall := 1
		if w.Batch {
			perCall = len(fresh)
		}
		call := func(ctx context.Context, deliveries []*surehop.Delivery) error { return b.call(ctx, tx, deliveries) }
		var given []*Item
		handle := func() error { return w.invoke(ctx, given, call) }
		for start := 0; start < len(fresh); start += perCall {
			given = fresh[start : start+perCall]
			if err := guard.Call(ctx, indexes[start:start+perCall], handle); err != nil {
				t.failed = given
				return err
			}
		}
		return nil
	})
	if t.err != nil && errors.Is(context.Cause(ctx), errNoAnswer) {
		return transaction{err: errNoAnswer}
	}
	if t.err != nil && guard != nil {
		t.ended = guard.Ended()
	}
	return t
}

// recoverFrom deals with a transaction that did not certainly commit, and
// returns as commit does.
func (b *inbox[Tx]) recoverFrom(ctx context.Context, w *Worker, items []*Item, t transaction) bool {
	endedEarly := t.ended != nil
	if endedEarly && len(t.ended.Committed)+len(t.ended.Partial) > 0 {
		return b.commit(ctx, w, settleCommitted(items, t.ended))
	}
	if len(items) > 1 && t.claims == nil && b.unguarded.Load() {
		return b.commit(ctx, w, items)
	}
	if ctx.Err() != nil {
		return true
	}
	fault := b.blame(ctx, items, t)
	if fault == idempotency.Unavailable {
		w.stall(t.err, items...)
		return false
	}
	w.storeWorks()
	_, named := namedFailures(t.err)
	switch {
	// After an early end, the failure of a named item may only be its consequence.
	case fault == idempotency.Failed && named && w.Batch && (!endedEarly || len(items) == 1):
		return b.commit(ctx, w, failFirstNamed(ctx, w, items, t.failed)...)
	case fault == idempotency.Failed && len(items) == 1:
		items[0].transientFailures = 0
		w.countAttempt(ctx, items[0], t.err)
	case fault == idempotency.Failed && len(t.failed) == 1:
		i := slices.Index(items, t.failed[0])
		return b.commit(ctx, w, items[:i], items[i:i+1], items[i+1:])
	case len(items) > 1:
		return b.commit(ctx, w, items[:len(items)/2], items[len(items)/2:])
	default:
		items[0].wait()
	}
	return true
}

// settleCommitted gives results to the items whose writes were committed, whole or
// in part, although their transaction ended early. It returns the other items.
func settleCommitted(items []*Item, ended *idempotency.EndedError) (rest []*Item) {
	for i, it := range items {
		switch {
		case slices.Contains(ended.Committed, i):
			it.Result = Result{Action: Handled}
		case slices.Contains(ended.Partial, i): // whatever the handler asked for
			it.Result = Result{Action: Park, Err: ended}
		default:
			rest = append(rest, it)
		}
	}
	return rest
}

// failFirstNamed counts an attempt for the first item that a batch handler named, and returns
// the parts left to commit. The others that it named go alone, because they may
// have failed only for the first: PostgreSQL refuses all that follows an error.
func failFirstNamed(ctx context.Context, w *Worker, items, given []*Item) (parts [][]*Item) {
	named := map[*Item]bool{}
	for i, it := range given {
		if it.runErr == nil {
			continue
		}
		if named[it] = true; len(named) == 1 {
			it.transientFailures = 0
			w.countAttempt(ctx, it, it.runErr)
		} else {
			parts = append(parts, given[i:i+1])
		}
	}
	return append(parts, slices.DeleteFunc(slices.Clone(items), func(it *Item) bool { return named[it] }))
}

// blame says whose fault a failed transaction was.
func (b *inbox[Tx]) blame(ctx context.Context, items []*Item, t transaction) idempotency.Fault {
	fault := b.classify(t)
	switch {
	case fault == idempotency.Conflict:
		return fault
	case t.claims == nil: // no handler ran, so no message is to blame
		for _, it := range items {
			it.transientFailures = 0
		}
		return idempotency.Unavailable
	case fault == idempotency.Unavailable && t.failed == nil: // the commit is in doubt
		return fault
	case fault == idempotency.Unavailable && t.failed[0].transientFailures < maxTransientFailures && !errors.Is(t.err, errTimeout):
		t.failed[0].transientFailures++
		return fault
	}
	// A handler may have hidden the driver's error inside one of its own.
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if b.store.Transact(ctx, func(context.Context, Tx) error { return nil }) != nil {
		return idempotency.Unavailable
	}
	return idempotency.Failed
}

// classify asks the store, also about each error that a batch handler named.
func (b *inbox[Tx]) classify(t transaction) idempotency.Fault {
	fault := b.store.Classify(t.err)
	for _, it := range t.failed {
		if it.runErr != nil {
			fault = max(fault, b.store.Classify(it.runErr))
		}
	}
	return fault
}
