package simbroker

import (
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// startOffset reads x-stream-offset. Each message is a chunk of its own.
func (q *queue) startOffset(arg any) int {
	if offset, isNumber := integer(arg); isNumber {
		return min(int(offset), len(q.fresh))
	}
	if since, isTime := arg.(time.Time); isTime {
		at, _ := slices.BinarySearchFunc(q.fresh, since, func(e *entry, since time.Time) int { return e.arrived.Compare(since) })
		return at
	}
	switch arg {
	case "first":
		return 0
	case "last":
		return max(len(q.fresh)-1, 0)
	}
	return len(q.fresh)
}

func (q *queue) dispatchStream() {
	for _, s := range q.subscriptions {
		for ; s.credit() > 0 && s.offset < len(q.fresh); s.offset++ {
			s.channel.deliver(s.hold(new(*q.fresh[s.offset])))
		}
	}
}

// presentFromStream adds the offset, and drops list and table headers.
func presentFromStream(e *entry) amqp.Publishing {
	content := e.message.Publishing
	content.Headers = amqp.Table{}
	for name, value := range e.message.Headers {
		switch value.(type) {
		case []any, amqp.Table:
		default:
			content.Headers[name] = value
		}
	}
	content.Headers[argOffset] = int64(e.serial)
	return content
}
