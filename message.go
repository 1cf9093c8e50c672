package surehop

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/wire"
)

// Message is a body, its destination and its AMQP properties. Every string
// field except OrderKey holds at most 255 bytes.
type Message struct {
	// Exchange is where the message goes. Empty is the default exchange, which
	// routes to the queue named by RoutingKey.
	Exchange   string
	RoutingKey string
	Body       []byte

	// ID is what consumers deduplicate by. Empty means a new UUID, generated
	// once and kept for every resend.
	ID string
	// OrderKey keeps messages with equal keys in order, end to end. It holds at
	// most 1,024 bytes.
	OrderKey string
	// Headers takes nil, booleans, numbers, strings, byte slices, time.Time,
	// Decimal, slices and string-keyed maps of those, and named types of them.
	// A consumer sees int, uint and uint64 as int64, slices as []any, maps as
	// map[string]any, and times in whole seconds. Names that start with
	// "x-surehop-" are refused.
	Headers map[string]any

	ContentType     string
	ContentEncoding string
	CorrelationID   string
	ReplyTo         string
	Type            string
	AppID           string
	// UserID, if set, must be the user of the connection. The broker checks it.
	// In a Delivery it is empty unless it is proven; see Delivery.ClaimedUserID.
	UserID string
	// Timestamp travels in whole seconds.
	Timestamp time.Time
	// TTL is how long the message may wait in a queue, rounded up to a
	// millisecond. Zero is for ever.
	TTL time.Duration
	// Priority lets a message overtake others in a queue that has priorities. A
	// message with an OrderKey keeps its place, and only its handler sees this.
	Priority uint8

	// Metadata is the library's own record of a message that was forwarded or
	// copied. Leave it as it is.
	Metadata *Metadata `json:"-"`
}

// Metadata has nothing for users to read or set.
type Metadata = wire.Metadata

// Validate reports why a publisher would refuse m, or nil.
func (m Message) Validate() error {
	_, err := wire.Prepare((*wire.Message)(&m))
	return err
}

// Delivery is a message as it was first published, with what the consumer
// knows about its handling.
type Delivery struct {
	Message

	// Attempt counts runs of the handler for this message, from 1.
	Attempt int
	// Queue is the queue that delivered the message.
	Queue string
	// Redelivered says that the broker handed this copy out before.
	Redelivered bool
	// ClaimedUserID is the sender's name if nothing proves it, and UserID is then
	// empty. That is so in a copy that was made under another login, as by an
	// operator's replay. Any producer can set it.
	ClaimedUserID string
}

// Decimal is AMQP's decimal header value: Value divided by 10 to the Scale.
type Decimal = amqp.Decimal
