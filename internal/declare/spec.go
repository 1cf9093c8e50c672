// Package declare does the work behind package topology. It turns a spec into
// declarations, sends them, and sends them again after a reconnect.
//
// Queue and Exchange have the fields of their namesakes in package topology,
// which documents them. declare.Queue(q) converts one, and stops compiling if
// the fields differ.
package declare

import (
	"slices"
	"time"

	"github.com/surehop/surehop/internal/sidequeue"
)

// QueueType is topology.QueueType.
type QueueType string

// The queue types.
const (
	Quorum  QueueType = "quorum"
	Classic QueueType = "classic"
	Stream  QueueType = "stream"
)

// ExchangeKind is topology.ExchangeKind.
type ExchangeKind string

// The kinds that are built into RabbitMQ.
const (
	Direct  ExchangeKind = "direct"
	Fanout  ExchangeKind = "fanout"
	Topic   ExchangeKind = "topic"
	Headers ExchangeKind = "headers"
)

// Queue mirrors topology.Queue.
type Queue queueFields

type queueFields = struct {
	Name                 string
	Type                 QueueType
	Bindings             []Binding
	Retry                []time.Duration
	MessageTTL           time.Duration
	MaxLength, MaxBytes  int64
	MaxAge               time.Duration
	MaxPriority          uint8
	SingleActiveConsumer bool
	DeadLetterExchange   string
	DeadLetterKey        string
	Temporary            bool
	Exclusive            bool
	AutoDelete           bool
	Existing             bool
	Bare                 bool
	Args                 map[string]any
}

// Exchange mirrors topology.Exchange.
type Exchange exchangeFields

type exchangeFields = struct {
	Name           string
	Kind           ExchangeKind
	Bindings       []Binding
	Alternate      string
	KeepUnroutable bool
	Internal       bool
	Temporary      bool
	AutoDelete     bool
	Existing       bool
	Bare           bool
	Args           map[string]any
}

// Binding is the same type as topology.Binding.
type Binding = struct {
	Exchange string
	Key      string
	Headers  map[string]any
	MatchAny bool
	Args     map[string]any
}

// EffectiveType is Type with its default filled in.
func (q Queue) EffectiveType() QueueType {
	switch {
	case q.Type != "":
		return q.Type
	case q.Temporary:
		return Classic
	default:
		return Quorum
	}
}

// IsExclusive is Exclusive with its default filled in.
func (q Queue) IsExclusive() bool {
	return q.Temporary && (q.Exclusive || q.Name == "" || !q.AutoDelete && !q.Bare)
}

// Delays is Retry with its default filled in.
func (q Queue) Delays() []time.Duration {
	if q.Retry == nil {
		return []time.Duration{time.Second, 10 * time.Second, time.Minute}
	}
	return slices.Clone(q.Retry)
}

// RetryQueue is the name of the queue in which messages wait for delay.
func (q Queue) RetryQueue(delay time.Duration) string { return sidequeue.Retry(q.Name, delay) }

// DeadQueue is the name of the queue in which messages are parked.
func (q Queue) DeadQueue() string { return sidequeue.Dead(q.Name) }

// CrashQueue is the name of the queue that holds the consumers' crash markers.
func (q Queue) CrashQueue() string { return sidequeue.Crashes(q.Name) }

// foreign reports whether the queue's arguments are not this package's choice.
func (q Queue) foreign() bool { return q.Existing || q.Bare }

// roundUp returns how many units it takes to cover d.
func roundUp(d, unit time.Duration) int64 {
	units := int64(d / unit)
	if d%unit > 0 {
		units++
	}
	return units
}
