package publisher

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// amqpPublish is one basic.publish, from just before its write until its answer. The
// broker accepts or refuses it whole, so all its messages share that answer. A message
// that is sent again gets a new one.
//
// The tracker makes it and takes it back, and only the tracker reads messages. In
// between it belongs to the sender until it is written, and then to its channel.
type amqpPublish struct {
	*content

	messages []*message
	admitted time.Time // of its oldest message
	resend   bool
	// closures counts the channels that the broker closed while a message of this
	// publish was in flight, since a probe last cleared it.
	closures int
	routing  routing

	written   bool
	confirm   *amqp.DeferredConfirmation // nil in a mode that has no confirms
	labelHash uint64                     // zero until pendingPublishes has indexed it
	noReturn  bool                       // no return is still to come
	answered  bool
	acked     bool
	returned  bool
}

// fill makes p the publish that is due when first is the next message to send. This
// is the one place that decides which messages share a publish: each has its own.
func (p *amqpPublish) fill(first *message) {
	*p = amqpPublish{
		content:  &first.content,
		messages: append(p.messages[:0], first),
		admitted: first.admitted,
		resend:   first.sends > 0,
		closures: first.closures,
	}
}

// empty lets go of all that p points to, and keeps its list for the next fill.
func (p *amqpPublish) empty() {
	clear(p.messages)
	p.content, p.confirm = nil, nil
}
