package simbroker

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	maxBodySize = 16 << 20
	// replyTo is the pseudo-queue of direct reply-to, and the start of each reply address.
	replyTo = "amq.rabbitmq.reply-to"
)

// message does not change once it is routed, so queues and deliveries share it.
type message struct {
	amqp.Publishing

	exchange, key string
	deaths        []death // the latest first
	// failures counts the failed deliveries in the quorum queues that dead-lettered it.
	failures int
}

// publishing is the state of a channel's publishes.
type publishing struct {
	incoming   *incoming // nil between messages
	confirming bool
	published  uint64 // the latest confirm tag
}

// incoming is a message whose frames are still arriving.
type incoming struct {
	message

	mandatory bool
	size      int
}

func (ch *channel) selectConfirms(r *reader) *refusal {
	if ch.transactional {
		return refuse(amqp.PreconditionFailed, "cannot switch from tx to confirm mode")
	}
	ch.confirming = true
	ch.reply(r.flag(), confirmSelect)
	return nil
}

func (ch *channel) startPublish(r *reader) *refusal {
	ch.incoming = &incoming{exchange: r.firstName(), key: r.string()}
	var immediate bool
	if r.flags(&ch.incoming.mandatory, &immediate); immediate {
		return refuse(amqp.NotImplemented, "immediate=true")
	}
	return nil
}

func (ch *channel) receiveContent(kind byte, r *reader) *refusal {
	in := ch.incoming
	if kind == frameHeader {
		r.uint32() // the class and the weight
		in.size = int(r.uint64())
		in.Body = make([]byte, 0, in.size)
		r.properties(&in.Publishing)
	} else {
		in.Body = append(in.Body, r.rest...)
	}
	if len(in.Body) < in.size {
		return nil
	}
	ch.incoming = nil
	if refused := ch.checkMessage(&in.message); refused != nil {
		return refused
	}
	if in.ReplyTo == replyTo {
		in.ReplyTo = ch.replyAddress
	}
	if ch.transactional {
		ch.transaction = append(ch.transaction, func() bool { return ch.publish(in).refusedByClassic })
	} else {
		ch.confirm(ch.publish(in))
	}
	return nil
}

func (ch *channel) checkMessage(m *message) *refusal {
	e, missing := ch.findExchange(m.exchange)
	if refused := cmp.Or(ch.permit(Write, "exchange", m.exchange), missing); refused != nil {
		return refused
	}
	switch ttl, err := strconv.ParseInt(cmp.Or(m.Expiration, "0"), 10, 64); {
	case len(m.Body) > maxBodySize:
		return refuse(amqp.PreconditionFailed, "message size %d is larger than configured max size %d", len(m.Body), maxBodySize)
	case e.internal:
		return refuse(amqp.AccessRefused, "cannot publish to internal %s", ch.conn.describe("exchange", e.name))
	case m.UserId != "" && m.UserId != ch.conn.user:
		return refuse(amqp.PreconditionFailed, "user_id property set to '%s' but authenticated user was '%s'", m.UserId, ch.conn.user)
	case err != nil:
		return refuse(amqp.PreconditionFailed, "invalid expiration '%s': no_integer", m.Expiration)
	case ttl < 0:
		return refuse(amqp.PreconditionFailed, "invalid expiration '%s': {value_negative,%d}", m.Expiration, ttl)
	case m.ReplyTo == replyTo && ch.replyAddress == "":
		return refuse(amqp.PreconditionFailed, "fast reply consumer does not exist")
	}
	return nil
}

// outcome is what the queues made of a publish.
type outcome struct{ refused, refusedByClassic, needsCommit bool }

func (ch *channel) publish(in *incoming) (o outcome) {
	b, m := ch.broker, &in.message
	ch.note("published %s to %q, key %q", m.MessageId, m.exchange, m.key)
	if ch.confirming && useOne(&ch.conn.client.nacksLeft) {
		return outcome{refused: true}
	}
	if m.exchange == "" && strings.HasPrefix(m.key, replyTo+".") {
		if requester := b.requesters[m.key]; requester != nil {
			requester.deliverReply(m)
		}
		return o
	}
	var queues []*queue
	if delay, held := b.delayOf(m); held {
		b.after(delay, func() { b.routeDelayed(m) })
	} else {
		queues = b.route(m)
	}
	if len(queues) == 0 && in.mandatory {
		ch.note("returned %s", m.MessageId)
		ch.sendContent(&m.Publishing, basicReturn, uint16(amqp.NoRoute), "NO_ROUTE", m.exchange, m.key)
	}
	for _, q := range queues {
		o.needsCommit = o.needsCommit || q.kind == quorum
		if !q.offer(m, ch) {
			o.refused, o.refusedByClassic = true, o.refusedByClassic || q.kind == classic
		}
	}
	return o
}

// delayOf returns how long m's exchange holds it, if at all. The header may be any number,
// or a whole number as text.
func (b *Broker) delayOf(m *message) (delay time.Duration, held bool) {
	if e := b.exchanges[m.exchange]; e == nil || e.kind != delayedMessage {
		return 0, false
	}
	var millis int64
	switch header := m.Headers["x-delay"].(type) {
	case string:
		millis, _ = strconv.ParseInt(header, 10, 64)
	case float32:
		millis = int64(header)
	case float64:
		millis = int64(header)
	default:
		millis, _ = integer(header)
	}
	return time.Duration(millis) * time.Millisecond, millis >= 1 && millis <= math.MaxUint32
}

func (b *Broker) routeDelayed(m *message) {
	for _, q := range b.route(m) {
		q.offer(m, nil)
	}
}

func (ch *channel) confirm(o outcome) {
	if !ch.confirming {
		return
	}
	ch.published++
	tag, answer := ch.published, basicAck
	if o.refused {
		ch.note("nacked publish %d", tag)
		answer = basicNack
	}
	send := func() { ch.conn.client.confirms.pass(func() { ch.send(answer, tag, false) }) }
	if o.needsCommit {
		ch.broker.afterCommit(send)
	} else {
		send()
	}
}
