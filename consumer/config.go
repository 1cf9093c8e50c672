package consumer

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer/internal/source"
	"github.com/surehop/surehop/consumer/internal/window"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/internal/handling"
	"github.com/surehop/surehop/topology"
)

// Config tunes a Consumer. The zero value is the safe choice.
type Config struct {
	// Concurrency is how many calls of the handler run at once. Default: 1.
	Concurrency int
	// Prefetch is how many unacked messages the broker may hand over. By default it
	// follows the handler's pace and the messages' size. At most 65,535.
	Prefetch int
	// Timeout ends the context of a handler that runs this long. Default: none.
	Timeout time.Duration
	// DrainTimeout is how long Run waits for running handlers once its context has
	// ended. Default: 30 s.
	DrainTimeout time.Duration

	// GroupCommit lets NewTx handle up to this many waiting messages in one
	// transaction. When one fails, the handler runs again for the others.
	// Default: a transaction for each message.
	GroupCommit int
	// BatchSize is the most messages that a batch handler gets. Default: 100.
	BatchSize int
	// BatchWait is how long a batch may wait to fill. By default a batch is what
	// has already arrived.
	BatchWait time.Duration

	// Store remembers handled messages for New and NewBatch. With one set, a
	// message without an ID is parked. Default: an idempotency.Memory that
	// the client's consumers of this queue share. With it such a message is handled
	// and counted.
	Store idempotency.Store
	// Lease is how long Store keeps a message for a consumer that has died. A live
	// one renews it. Default: 15 s.
	Lease time.Duration
	// Scope separates this consumer's marks from others' in a store. Default: the
	// queue's name.
	Scope string
	// DedupKey replaces Message.ID as what makes a duplicate.
	DedupKey func(*surehop.Delivery) string
	// ReusedIDIsDuplicate acks a message whose ID was handled with different
	// content. By default that is taken for a producer's bug, and the message is parked.
	ReusedIDIsDuplicate bool

	// OrderKey replaces Message.OrderKey. Messages with equal keys run one at a time
	// and in order; an empty key sets no order. It must be quick.
	OrderKey func(*surehop.Delivery) string
	// StreamSince is where a consumer of a stream starts. Default: at the oldest
	// message that the stream has kept.
	StreamSince time.Time

	// DisableDedup is a weaker mode: the handler runs for every copy of a message.
	DisableDedup bool
	// AtMostOnce is the weakest mode (auto-ack): the broker forgets a message as it
	// sends it, so a failed handler, a crash or a lost connection loses messages.
	AtMostOnce bool
}

// shape is the kind of handler that a constructor takes.
type shape struct{ batch, tx, missing bool }

func (c Config) validate(queue topology.Queue, s shape) error {
	var errs []error
	refuse := func(broken bool, format string, args ...any) {
		if broken {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	count := func(name string, value int) {
		refuse(value < 0 || value > window.Max, "Config.%s is %d; it must be between 0 and 65,535", name, value)
	}
	duration := func(name string, value time.Duration) {
		refuse(value != 0 && value < time.Millisecond, "Config.%s is %v; it must be zero or at least 1ms", name, value)
	}
	refuse(s.missing, "the handler is nil")
	count("Concurrency", c.Concurrency)
	count("Prefetch", c.Prefetch)
	count("GroupCommit", c.GroupCommit)
	count("BatchSize", c.BatchSize)
	duration("Timeout", c.Timeout)
	duration("DrainTimeout", c.DrainTimeout)
	duration("BatchWait", c.BatchWait)
	duration("Lease", c.Lease)

	stream := declare.Queue(queue).EffectiveType() == topology.Stream
	refuse(c.GroupCommit != 0 && !s.tx, "Config.GroupCommit is for NewTx and NewTxBatch")
	refuse(c.GroupCommit != 0 && c.BatchSize != 0 && c.GroupCommit != c.BatchSize, "Config.GroupCommit and Config.BatchSize differ, but a batch is one transaction")
	refuse((c.BatchSize != 0 || c.BatchWait != 0) && !s.batch, "Config.BatchSize and Config.BatchWait are for NewBatch and NewTxBatch")
	refuse(c.Prefetch != 0 && c.Prefetch < c.BatchSize, "Config.Prefetch is below Config.BatchSize, so no batch could fill")
	refuse(s.tx && (c.Store != nil || c.Lease != 0), "Config.Store and Config.Lease do not apply: the transaction's store holds the marks")
	refuse(s.tx && (c.DisableDedup || c.AtMostOnce), "Config.DisableDedup and Config.AtMostOnce contradict a transactional handler")
	refuse(c.DisableDedup && (c.Store != nil || c.DedupKey != nil), "Config.DisableDedup contradicts Config.Store and Config.DedupKey")
	refuse(c.AtMostOnce && c.Prefetch != 0, "the broker ignores Config.Prefetch with Config.AtMostOnce")
	refuse(!c.StreamSince.IsZero() && !stream, "Config.StreamSince is for a queue of type topology.Stream")
	refuse(c.lacksScope(s) && queue.Name == "", "a server-named queue does not say whose marks these are; set Config.Scope")
	if stream {
		errs = append(errs, c.validateForStream(s))
	}
	return errors.Join(errs...)
}

var errNotForStream = errors.New("a stream cannot be consumed")

// validateForStream is called before withDefaults.
func (c Config) validateForStream(s shape) error {
	switch {
	case c.AtMostOnce:
		return fmt.Errorf("%w with Config.AtMostOnce", errNotForStream)
	case c.lacksScope(s):
		return fmt.Errorf("%w without saying whose marks these are; set Config.Scope", errNotForStream)
	}
	return nil
}

func (c Config) lacksScope(s shape) bool { return (s.tx || c.Store != nil) && c.Scope == "" }

// rules is called before withDefaults, to tell the user's store from the default one.
func (c Config) rules(queue topology.Queue, s shape) handling.Rules {
	groupSize := 1
	if s.batch {
		groupSize = 100
	}
	return handling.Rules{
		Queue:               queue.Name,
		Scope:               cmp.Or(c.Scope, queue.Name),
		Delays:              declare.Queue(queue).Delays(),
		Timeout:             c.Timeout,
		GroupSize:           cmp.Or(c.BatchSize, c.GroupCommit, groupSize),
		Batch:               s.batch,
		DedupKey:            c.DedupKey,
		OrderKey:            c.OrderKey,
		DisableDedup:        c.DisableDedup,
		RequireID:           s.tx || c.Store != nil,
		ReusedIDIsDuplicate: c.ReusedIDIsDuplicate,
		AtMostOnce:          c.AtMostOnce,
	}
}

func (c Config) withDefaults() Config {
	c.Concurrency = cmp.Or(c.Concurrency, 1)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 30*time.Second)
	c.Lease = cmp.Or(c.Lease, 15*time.Second)
	return c
}

// settings is called after withDefaults.
func (c Config) settings(queue topology.Queue, onStream error) source.Settings {
	settings := source.Settings{
		Queue: declare.Queue(queue), Workers: c.Concurrency, Prefetch: c.Prefetch, AtMostOnce: c.AtMostOnce,
		DrainTimeout: c.DrainTimeout, StreamSince: c.StreamSince, OnStream: onStream,
	}
	if c.Scope == "" { // each reader of a stream gets every message, so they share no marks
		settings.StreamReader = rand.Text()
	}
	return settings
}
