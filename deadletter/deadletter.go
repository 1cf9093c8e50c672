// Package deadletter lists, replays and purges the messages that are parked in
// a queue's dead queue.
//
// Each call goes once through the messages that were there when it began, in
// memory that hardly grows with their number. Those that it does not remove
// are hidden from other readers until it returns, and then back in their order.
// That also holds if a callback panics, or if the context ends: the call then
// takes up to a second to put them back. A call that loses its connection or is
// killed can change the order, but loses nothing, and can be repeated.
package deadletter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/sidequeue"
	"github.com/surehop/surehop/internal/wire"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

var (
	// ErrNoQueue means that the dead queue does not exist.
	ErrNoQueue = errors.New("no such dead queue")
	// ErrForeign means that the dead queue has other settings than package topology
	// gives one. If it has a delivery limit, reading it often enough drops messages.
	ErrForeign = errors.New("the dead queue was declared by something else, and reading it may count towards a delivery limit")
)

// Config tunes a Queue.
type Config struct {
	// Progress, if set, is called after each batch, on the caller's goroutine.
	Progress func(Result)
	// AllowForeign reads a dead queue that would be an ErrForeign.
	AllowForeign bool
}

// Queue is the dead queue of one source queue.
type Queue struct {
	client *surehop.Client
	source topology.Queue
	config Config
}

// Result counts what a call has done, also if it failed part of the way.
type Result struct {
	// Total is how many messages were parked when the call began.
	Total int
	// Scanned is how many of them it has looked at.
	Scanned int
	// Done is how many it has listed, replayed or purged.
	Done int
	// Failed is how many matched, could not be replayed, and are still parked.
	Failed int
}

// New returns the dead queue of the queue named source. It does no I/O.
func New(client *surehop.Client, source string, config Config) (*Queue, error) {
	queue := topology.Queue{Name: source, Existing: true, Retry: []time.Duration{}}
	if source == "" || client == nil {
		return nil, errors.New("deadletter: a client and the name of the source queue are required")
	}
	if err := queue.Validate(); err != nil {
		return nil, fmt.Errorf("deadletter: %w", err)
	}
	return &Queue{client: client, source: queue, config: config}, nil
}

// Name is the name of the dead queue.
func (q *Queue) Name() string { return q.source.DeadQueue() }

// List calls visit with each message that filter accepts, and removes nothing.
// An error from visit ends it.
func (q *Queue) List(ctx context.Context, filter Filter, visit func(Parked) error) (Result, error) {
	return q.scan(ctx, filter, func(batch []match, result *Result) error {
		for _, m := range batch {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := visit(m.Parked); err != nil {
				return err
			}
			result.Done++
		}
		return nil
	})
}

// Purge deletes the messages that filter accepts. The filter needs All or a
// condition; a Limit alone is none.
func (q *Queue) Purge(ctx context.Context, filter Filter) (Result, error) {
	if err := filter.validateForPurge(); err != nil {
		return Result{}, err
	}
	return q.scan(ctx, filter, func(batch []match, result *Result) error {
		for i := range batch {
			batch[i].remove = true
		}
		result.Done += len(batch)
		return nil
	})
}

// Replay sends the messages that filter accepts to the source queue, and to no
// other, with their attempts reset. It removes each once the broker has
// confirmed its copy, so an interrupted Replay can leave a message in both
// queues. One that is parked again meanwhile is left for the next call.
//
// A message that cannot be published unchanged stays parked while the others go
// on. Any other failure ends the call. Both give an error.
func (q *Queue) Replay(ctx context.Context, filter Filter) (Result, error) {
	pub, err := publisher.New(q.client, publisher.Config{})
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = pub.Close(ctx) }() // every message has had its result
	r := replayer{pub: pub, source: q.source.Name}
	result, err := q.scan(ctx, filter, func(batch []match, result *Result) error { return r.replay(ctx, batch, result) })
	if err = errors.Join(err, r.invalid); err != nil {
		err = fmt.Errorf("replay to %q: %w", q.source.Name, err)
	}
	return result, err
}

type replayer struct {
	pub     *publisher.Publisher
	source  string
	invalid error // the first message that can never be replayed
}

func (r *replayer) replay(ctx context.Context, batch []match, result *Result) (stop error) {
	var copies []surehop.Message
	var sent []*match
	for i := range batch {
		m := &batch[i]
		message := surehop.Message(wire.Reroute(wire.Message(m.Message), wire.Trail{}, r.source, m.login))
		fault := message.Validate()
		if m.Unreadable != "" {
			fault = fmt.Errorf("a copy would lose its headers: %s", m.Unreadable)
		}
		if fault == nil {
			copies, sent = append(copies, message), append(sent, m)
			continue
		}
		if result.Failed++; r.invalid == nil {
			r.invalid = fmt.Errorf("message %q stays parked: %w", m.ID, fault)
		}
	}
	for i, err := range r.pub.PublishBatch(ctx, copies) {
		if sent[i].remove = err == nil; err == nil {
			result.Done++
		} else if result.Failed++; stop == nil {
			stop = err
		}
	}
	return stop
}

// checkOrigin refuses a dead queue that reading could harm: one that is neither
// ours nor a plain classic queue. Without the permission to tell, it lets it pass.
func (q *Queue) checkOrigin(ctx context.Context) error {
	if q.config.AllowForeign {
		return nil
	}
	difference := q.differs(ctx, topology.Quorum, sidequeue.Args())
	if difference == nil || q.differs(ctx, topology.Classic, nil) == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrForeign, difference)
}

func (q *Queue) differs(ctx context.Context, kind topology.QueueType, args map[string]any) *topology.Conflict {
	spec := topology.Spec{Queues: []topology.Queue{{Name: q.Name(), Type: kind, Bare: true, Args: args}}}
	if drift, ok := errors.AsType[*topology.ConflictError](topology.Verify(ctx, q.client, spec)); ok && len(drift.Conflicts) > 0 {
		return &drift.Conflicts[0]
	}
	return nil
}
