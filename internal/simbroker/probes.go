package simbroker

import (
	"fmt"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Load is a number of messages and the size of their bodies.
type Load struct{ Messages, Bytes int }

// QueueState is a queue at one moment. A stream counts all its messages as ready.
type QueueState struct {
	Exists         bool
	Ready, Unacked Load
	// UnackedBy has the share of each client that holds a message, by its name.
	UnackedBy map[string]Load
	// Subscriptions includes standbys, and leaves out cancelled ones.
	Subscriptions int
	// Active names the client of the single active consumer.
	Active string
	// DeadLettering counts the dead letters that wait for their target to take them.
	DeadLettering int
}

// Queue returns the state of a queue.
func (b *Broker) Queue(name string) QueueState {
	defer b.lock()()
	q := b.queues[name]
	if q == nil {
		return QueueState{}
	}
	state := QueueState{Exists: true, Ready: Load{q.ready(), q.readyBytes}, UnackedBy: map[string]Load{}, DeadLettering: len(q.undelivered)}
	if q.active != nil {
		state.Active = q.active.channel.conn.client.name
	}
	for _, s := range q.subscriptions {
		if !s.cancelled {
			state.Subscriptions++
		}
		client := s.channel.conn.client.name
		for _, d := range s.held {
			state.Unacked, state.UnackedBy[client] = state.Unacked.plus(d.message), state.UnackedBy[client].plus(d.message)
		}
	}
	return state
}

func (l Load) plus(m *message) Load { return Load{l.Messages + 1, l.Bytes + len(m.Body)} }

// Queues returns the names of all queues, sorted.
func (b *Broker) Queues() []string {
	defer b.lock()()
	return slices.Sorted(maps.Keys(b.queues))
}

// Message is a message as a consumer would see it. Its body and headers are shared: do not change them.
type Message struct {
	amqp.Publishing

	Exchange, RoutingKey string
}

// Ready returns the ready messages of a queue, in the order of delivery.
func (b *Broker) Ready(queue string) (messages []Message) {
	defer b.lock()()
	if q := b.queues[queue]; q != nil {
		for _, e := range slices.Concat(q.returned, q.fresh) {
			content, _ := q.present(e)
			messages = append(messages, Message{content, e.message.exchange, e.message.key})
		}
	}
	return messages
}

// Enqueue puts messages into a queue without a connection, and does not copy their bodies.
// It panics if the queue is missing or refuses one.
func (b *Broker) Enqueue(queue string, messages ...amqp.Publishing) {
	defer b.lock()()
	b.record(nil, 0, "enqueued %d messages in %s", []any{len(messages), queue})
	for _, content := range messages {
		if q := b.queues[queue]; q == nil || !q.offer(&message{Publishing: content, key: queue}, nil) {
			panic(fmt.Sprintf("simbroker: queue %q is missing or full", queue))
		}
	}
}

// Unacked returns what the client holds now, from all queues.
func (c *Client) Unacked() Load {
	defer c.broker.lock()()
	return c.unacked
}

// PeakUnacked returns the most messages, and the most bytes, that the client has held at once.
func (c *Client) PeakUnacked() Load {
	defer c.broker.lock()()
	return c.peak
}

// Connections counts the client's connections that the broker has not seen end.
func (c *Client) Connections() (count int) {
	defer c.broker.lock()()
	for _, conn := range c.broker.connections {
		if conn.client == c {
			count++
		}
	}
	return count
}

// Reason says why a message left a queue without an ack.
type Reason string

// The reasons. The first four are also those of x-death.
const (
	Rejected      Reason = "rejected"
	Expired       Reason = "expired"
	MaxLength     Reason = "maxlen"
	DeliveryLimit Reason = "delivery_limit"
	Purged        Reason = "purged"
	QueueDeleted  Reason = "queue deleted"
)

// Removal is a message that left a queue without an ack.
type Removal struct {
	Message

	Queue  string
	Reason Reason
	// DeadLettered says that the message went on, or waits to. Otherwise it is gone.
	DeadLettered bool
}

// Removed returns the removals so far, the oldest first.
func (b *Broker) Removed() []Removal {
	defer b.lock()()
	return slices.Clone(b.removed)
}

func (b *Broker) recordRemoval(q *queue, m *message, reason Reason, deadLettered bool) {
	b.removed = append(b.removed, Removal{Message{m.Publishing, m.exchange, m.key}, q.name, reason, deadLettered})
	b.record(nil, 0, "%s left %s: %s, dead-lettered: %t", []any{m.MessageId, q.name, reason, deadLettered})
}
