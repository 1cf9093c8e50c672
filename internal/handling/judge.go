// Package handling decides what becomes of deliveries: it deduplicates them,
// runs the handler, and turns the result into a verdict for each. It knows no
// broker, so consumers and the test driver share it.
//
// Every way to consume is the same step: a Worker takes a group of items and
// leaves a verdict on each. A plain handler's groups have one member.
package handling

import (
	"context"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/idempotency"
)

// Rules is the part of a consumer's checked config that decides verdicts.
type Rules struct {
	VHost, Queue, Scope string
	Delays              []time.Duration
	Timeout             time.Duration
	// GroupSize is the most items in a group.
	GroupSize int
	// Batch says that the handler takes a whole group in one call.
	Batch bool

	// DedupKey and OrderKey are nil unless the user replaced the message's own.
	DedupKey, OrderKey  func(*surehop.Delivery) string
	DisableDedup        bool
	RequireID           bool
	ReusedIDIsDuplicate bool
	AtMostOnce          bool

	Hooks surehop.Hooks
}

// OrderKeyOf returns the key that d is ordered by. Its error is a reason to refuse d.
func (r *Rules) OrderKeyOf(d *surehop.Delivery, log *zap.Logger) (string, error) {
	if r.OrderKey == nil {
		return d.OrderKey, nil
	}
	return keyOf("OrderKey", r.OrderKey, d, log)
}

// Call is a handler of any shape. Unless Rules.Batch is set it gets one delivery.
type Call func(ctx context.Context, deliveries []*surehop.Delivery) error

// Judge is a handler, its store and its rules. It is safe for concurrent use.
type Judge struct {
	Rules

	// Purger is nil if the store needs no purging.
	Purger idempotency.Purger
	// NoID counts the deliveries that ran with nothing to deduplicate by.
	NoID atomic.Uint64

	// decide leaves a verdict on each item that got a fair run or needs none.
	decide   func(ctx context.Context, w *Worker, items []*Item)
	storeErr atomic.Pointer[error]
}

// StoreErr says why the store failed when it was last used, or is nil.
func (j *Judge) StoreErr() error {
	if err := j.storeErr.Load(); err != nil {
		return *err
	}
	return nil
}

// Report passes an event to the Event hook.
func (j *Judge) Report(kind surehop.EventKind, queue, id string) {
	if j.Hooks.Event != nil {
		j.Hooks.Event(surehop.Event{Kind: kind, Subject: queue, MessageID: id})
	}
}

// Handle gives the library's packages, and nobody else, the Judge inside a type
// that embeds it.
type Handle struct{ inner *Judge }

// HandleOf wraps j.
func HandleOf(j *Judge) Handle { return Handle{j} }

func (h Handle) judge() *Judge { return h.inner }

// Of returns the Judge inside a consumer.
func Of(holder interface{ judge() *Judge }) *Judge { return holder.judge() }
