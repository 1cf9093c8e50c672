package topology

import (
	"time"

	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/internal/sidequeue"
)

// QueueType is a string that names the way a queue stores messages.
type QueueType = declare.QueueType

// The queue types.
const (
	// Quorum queues are replicated, and confirm a message once it is on disk.
	Quorum QueueType = declare.Quorum
	// Classic queues live on one node, confirm before the disk has synced, and
	// dead-letter at most once.
	Classic QueueType = declare.Classic
	// Stream queues are logs, from which consuming removes nothing.
	Stream QueueType = declare.Stream
)

// NoDeliveryLimit is the x-delivery-limit of the quorum queues that this package
// declares. It is a number out of reach, because RabbitMQ 3.13 takes -1 for
// "give up at once", and 4 takes an absent limit for 20.
const NoDeliveryLimit = sidequeue.NoDeliveryLimit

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
	// finds out its type, and adds retry and dead queues if it has the permission.
	Existing bool
	// Bare declares the queue with the given settings only, and so with RabbitMQ's
	// own defaults, which can drop messages. Temporary then means no more than
	// "not durable". A consumer treats the queue as Existing.
	Bare bool

	// Args are further arguments. They cannot contradict the fields or switch off
	// safe dead-lettering, but they can lower x-delivery-limit.
	Args map[string]any
}

// Validate reports every fault in the queue and its bindings, each as an ErrInvalid.
func (q Queue) Validate() error { return declare.Queue(q).Validate() }

// RetryQueue is the name of the queue in which messages wait for delay, rounded
// up to a millisecond: "billing.retry.10s", "billing.retry.1m30s".
func (q Queue) RetryQueue(delay time.Duration) string { return sidequeue.Retry(q.Name, delay) }

// DeadQueue is the name of the queue in which messages are parked.
func (q Queue) DeadQueue() string { return sidequeue.Dead(q.Name) }
