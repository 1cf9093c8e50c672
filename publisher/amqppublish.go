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
	// What an answer needs comes first, to share a cache line.
	confirm   *amqp.DeferredConfirmation // nil in a mode that has no confirms
	labelHash uint64                     // zero until pendingPublishes has indexed it
	written   bool
	noReturn  bool // no return is still to come
	answered  bool
	acked     bool
	returned  bool
	resend    bool
	routing   routing

	messages []*message
	single   [1]*message // the storage of messages, if there is only one
	// closures counts the channels that the broker closed while a message of this
	// publish was in flight, since a probe last cleared it.
	closures int
	admitted time.Time // of its oldest message
	*content
}

// fill makes p the publish that is due when first is the next message to send. This
// is the one place that decides which messages share a publish: each has its own.
func (p *amqpPublish) fill(first *message) {
	*p = amqpPublish{content: &first.content, admitted: first.admitted, resend: first.sends > 0, closures: first.closures}
	p.messages = append(p.single[:0], first)
}

// empty lets go of all that p points to.
func (p *amqpPublish) empty() { p.content, p.confirm, p.messages, p.single[0] = nil, nil, nil, nil }
