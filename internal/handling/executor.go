// Package handling decides what becomes of deliveries: it deduplicates them,
// runs the handler, and gives each delivery a Result. It knows no broker, so
// consumers and the test kit share it.
//
// Every way to consume is the same step: a Worker takes a group of items and
// leaves a result on each. A plain handler's groups have one member.
package handling

import (
	"context"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/idempotency"
)

// Rules is the part of a consumer's checked config that decides results.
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

// Executor is a handler, its store and its rules. It is safe for concurrent use.
type Executor struct {
	Rules

	// Purger is nil if the store needs no purging.
	Purger idempotency.Purger
	// NoID counts the deliveries that ran with nothing to deduplicate by.
	NoID atomic.Uint64

	// decide leaves a result on each item that was run to its end, or needs no run.
	decide   func(ctx context.Context, w *Worker, items []*Item)
	storeErr atomic.Pointer[error]
}

// StoreErr says why the store failed when it was last used, or is nil.
func (e *Executor) StoreErr() error {
	if err := e.storeErr.Load(); err != nil {
		return *err
	}
	return nil
}

// Report passes an event to the Event hook.
func (e *Executor) Report(kind surehop.EventKind, queue, id string) {
	if e.Hooks.Event != nil {
		e.Hooks.Event(surehop.Event{Kind: kind, Subject: queue, MessageID: id})
	}
}

// Handle gives the library's packages, and nobody else, the Executor inside a type
// that embeds it.
type Handle struct{ inner *Executor }

// HandleOf wraps e.
func HandleOf(e *Executor) Handle { return Handle{e} }

func (h Handle) executor() *Executor { return h.inner }

// Of returns the Executor inside a consumer.
func Of(holder interface{ executor() *Executor }) *Executor { return holder.executor() }
