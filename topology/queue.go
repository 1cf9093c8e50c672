package topology

import (
	"slices"
	"strings"
	"time"
)

// QueueType is the way a queue stores messages.
type QueueType string

// The queue types.
const (
	// Quorum queues are replicated, and confirm a message once it is on disk.
	Quorum QueueType = "quorum"
	// Classic queues live on one node, confirm before the disk has synced, and
	// dead-letter at most once.
	Classic QueueType = "classic"
	// Stream queues are logs, from which consuming removes nothing.
	Stream QueueType = "stream"
)

// NoDeliveryLimit is the x-delivery-limit of the quorum queues that this package
// declares. It is a number out of reach, because RabbitMQ 3.13 takes -1 for
// "give up at once", and 4 takes an absent limit for 20.
const NoDeliveryLimit = 1<<31 - 1

// Queue describes a queue. The same value configures its consumer.
type Queue struct {
	// Name may be empty for a Temporary queue. Each consumer then gets a queue of
	// its own, named by the broker, for as long as it is subscribed.
	Name string
	// Type is Quorum by default, and Classic for a Temporary queue.
	Type     QueueType
	Bindings []Binding
	// Retry lists the waits between attempts. Nil means 1 s, 10 s and 1 min; an
	// empty slice means that the first failure parks the message. It can change
	// from one deployment to the next.
	Retry []time.Duration

	// MessageTTL dead-letters a message that has waited this long. Zero means never.
	MessageTTL time.Duration
	// MaxLength and MaxBytes make the queue refuse publishes once it holds this
	// much. Zero means no limit. For a Stream, MaxBytes is how much is retained.
	MaxLength, MaxBytes int64
	// MaxAge is how long a Stream retains messages. Zero means for ever.
	MaxAge time.Duration
	// MaxPriority gives a Classic queue priorities from 0 up to this. Quorum queues
	// need no setting: they honour priorities from RabbitMQ 4.0 on.
	MaxPriority uint8
	// SingleActiveConsumer delivers to one consumer, while the others stand by.
	SingleActiveConsumer bool

	// DeadLetterExchange gets what the broker itself dead-letters, such as expired
	// messages, in place of DeadQueue. What a consumer parks still goes to DeadQueue.
	DeadLetterExchange string
	// DeadLetterKey replaces the routing key on the way to DeadLetterExchange.
	DeadLetterKey string

	// Temporary lets the queue vanish with its messages. It has no retry or dead
	// queue, and it is Exclusive unless AutoDelete alone is set.
	Temporary bool
	// Exclusive keeps the queue to this client, and deletes it when the connection
	// ends. It needs Temporary.
	Exclusive bool
	// AutoDelete deletes the queue when its last consumer leaves. It needs Temporary.
	AutoDelete bool

	// Existing says that someone else declares the queue. It is never created or
	// held to these settings, but it must be there, and its Bindings are made. A consumer
	// finds out its Traits, and adds retry and dead queues if it has the permission.
	Existing bool
	// Bare declares the queue with the given settings only, and so with RabbitMQ's
	// own defaults, which can drop messages. Temporary then means no more than
	// "not durable". A consumer treats the queue as Existing.
	Bare bool

	// Args are further arguments. They cannot contradict the fields or switch off
	// safe dead-lettering, but they can lower x-delivery-limit.
	Args map[string]any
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

// RetryQueue is the name of the queue in which messages wait for delay, rounded
// up to a millisecond: "billing.retry.10s", "billing.retry.1m30s".
func (q Queue) RetryQueue(delay time.Duration) string {
	text := (time.Duration(roundUp(delay, time.Millisecond)) * time.Millisecond).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return q.Name + ".retry." + text
}

// DeadQueue is the name of the queue in which messages are parked.
func (q Queue) DeadQueue() string { return q.Name + ".dead" }

// CrashQueue is the name of the queue in which consumers keep notes, to find the
// message that kills their process.
func (q Queue) CrashQueue() string { return q.Name + ".crashes" }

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
