package simbroker

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
)

// consuming is the state of a channel's subscriptions and deliveries.
type consuming struct {
	prefetch int // for later subscriptions
	// subscriptions are in the order of their start. They include cancelled ones that hold messages.
	subscriptions []*subscription
	delivered     uint64 // the latest delivery tag
	unacked       map[uint64]*delivery
	settledUpTo   uint64 // no tag up to this is unacked
	commands      commands

	replyAddress, replyTag string // of direct reply-to
}

func (ch *channel) setPrefetch(r *reader) *refusal {
	r.uint32() // the size limit
	if ch.prefetch = int(r.uint16()); r.flag() {
		return refuse(amqp.NotImplemented, "the model has no global qos")
	}
	ch.send(basicQos.ok())
	return nil
}

func (ch *channel) consume(r *reader) *refusal {
	name, tag := r.firstName(), r.string()
	s := &subscription{channel: ch, serial: ch.broker.nextSerial(), prefetch: ch.prefetch, held: map[int]*delivery{}}
	s.tag = cmp.Or(tag, fmt.Sprint("amq.ctag-", s.serial))
	var noLocal, noWait bool
	r.flags(&noLocal, &s.autoAck, &s.exclusive, &noWait)
	args := r.table()
	s.priority, _ = integer(args[argPriority])
	if ch.findSubscription(s.tag) != nil {
		return refuse(amqp.NotAllowed, "attempt to reuse consumer tag '%s'", s.tag)
	}
	if name == replyTo {
		return ch.consumeReplies(s, noWait)
	}
	var missing *refusal
	s.queue, missing = ch.findQueue(name)
	if refused := cmp.Or(ch.permit(Read, "queue", name), missing); refused != nil {
		return refused
	}
	if refused := ch.checkSubscription(s, args); refused != nil {
		return refused
	}
	ch.note("subscribed to %s as %s, prefetch %d, priority %d", name, s.tag, s.prefetch, s.priority)
	ch.reply(noWait, basicConsume, s.tag)
	if s.queue.kind == quorum {
		ch.commands.flush()
	}
	if old := ch.findCancelled(s); old != nil {
		s.queue.resume(old, s)
		return nil
	}
	ch.subscriptions = append(ch.subscriptions, s)
	s.queue.subscribe(s, args)
	return nil
}

// findCancelled returns the subscription that had the tag and queue of s, if it still holds messages.
func (ch *channel) findCancelled(s *subscription) *subscription {
	for _, old := range ch.subscriptions {
		if old.tag == s.tag && old.queue == s.queue && !old.isGet && s.queue.kind != stream {
			return old
		}
	}
	return nil
}

func (ch *channel) checkSubscription(s *subscription, args amqp.Table) *refusal {
	q, subject := s.queue, ch.conn.describe("queue", s.queue.name)
	if refused := checkArguments(consumerArguments, q.kind, subject, args); refused != nil {
		return refused
	}
	excludes := func(other *subscription) bool { return !other.cancelled && (other.exclusive || s.exclusive) }
	switch {
	case q.kind == classic && slices.ContainsFunc(q.subscriptions, excludes):
		return refuse(amqp.AccessRefused, "%s in exclusive use", subject)
	case q.kind == stream && s.autoAck:
		return refuse(amqp.NotImplemented, "automatic acknowledgement not supported by stream %s", subject)
	case q.kind == stream && s.prefetch == 0:
		return refuse(amqp.PreconditionFailed, "consumer prefetch count is not set for stream %s", subject)
	}
	return nil
}

func (ch *channel) consumeReplies(s *subscription, noWait bool) *refusal {
	switch {
	case !s.autoAck:
		return refuse(amqp.PreconditionFailed, "reply consumer cannot acknowledge")
	case ch.replyAddress != "":
		return refuse(amqp.PreconditionFailed, "reply consumer already set")
	}
	ch.replyAddress, ch.replyTag = newReplyAddress(s.serial), s.tag
	ch.broker.requesters[ch.replyAddress] = ch
	ch.reply(noWait, basicConsume, s.tag)
	return nil
}

// newReplyAddress has RabbitMQ's form: a process ID in Erlang's external format and a key,
// each in base64.
func newReplyAddress(serial int) string {
	const version, pidTag, shortAtomTag, node = 131, 88, 119, "reply@1"
	number := binary.BigEndian.AppendUint32(nil, uint32(serial))
	var serialAndCreation [8]byte
	pid := slices.Concat([]byte{version, pidTag, shortAtomTag, byte(len(node))}, []byte(node), number, serialAndCreation[:])
	return replyTo + "." + base64.StdEncoding.EncodeToString(pid) + "." + base64.StdEncoding.EncodeToString(number)
}

func (ch *channel) deliverReply(m *message) {
	ch.delivered++
	ch.sendContent(&m.Publishing, basicDeliver, ch.replyTag, ch.delivered, false, m.exchange, m.key)
}

func (ch *channel) findSubscription(tag string) *subscription {
	for _, s := range ch.subscriptions {
		if s.tag == tag && !s.cancelled {
			return s
		}
	}
	return nil
}

func (ch *channel) cancel(r *reader) *refusal {
	tag, noWait := r.string(), r.flag()
	ch.note("cancelled %s", tag)
	if tag == ch.replyTag {
		delete(ch.broker.requesters, ch.replyAddress)
		ch.replyAddress, ch.replyTag = "", ""
	}
	if s := ch.findSubscription(tag); s != nil {
		s.queue.cancel(s)
	}
	ch.reply(noWait, basicCancel, tag)
	return nil
}

func (ch *channel) get(r *reader) *refusal {
	name, autoAck := r.firstName(), r.flag()
	q, missing := ch.findQueue(name)
	if refused := cmp.Or(ch.permit(Read, "queue", name), missing); refused != nil {
		return refused
	}
	switch subject := ch.conn.describe("queue", name); {
	case q.kind == stream:
		return refuse(amqp.NotImplemented, "basic.get not supported by stream queues %s", subject)
	case q.kind == quorum && q.singleActive():
		return refuse(amqp.ResourceLocked, "cannot obtain access to locked %s. "+
			`basic.get operations are not supported by <<"quorum">> queues with single active consumer`, subject)
	case q.kind == quorum:
		ch.commands.flush()
	}
	if q.expire(); q.ready() == 0 {
		ch.send(basicGetEmpty, "")
		return nil
	}
	s := &subscription{
		channel: ch, queue: q, tag: strconv.FormatUint(ch.delivered+1, 10), autoAck: autoAck,
		isGet: true, cancelled: true, held: map[int]*delivery{},
	}
	ch.subscriptions, q.subscriptions = append(ch.subscriptions, s), append(q.subscriptions, s)
	d := s.hold(q.take())
	q.expire()
	ch.deliver(d)
	q.dispatch()
	return nil
}

// deliver sends d to the client.
func (ch *channel) deliver(d *delivery) {
	s, m := d.subscription, d.message
	ch.delivered++
	content, redelivered := s.queue.present(d.entry)
	ch.note("delivery %d: %s from %s to %s, returned %d times", ch.delivered, m.MessageId, s.queue.name, s.tag, d.returns)
	if s.isGet {
		ch.sendContent(&content, basicGetOk, ch.delivered, redelivered, m.exchange, m.key, uint32(s.queue.ready()))
	} else {
		ch.sendContent(&content, basicDeliver, s.tag, ch.delivered, redelivered, m.exchange, m.key)
	}
	if s.autoAck {
		s.queue.settle([]*delivery{d}, ack)
	} else {
		ch.unacked[ch.delivered] = d
	}
}

// endSubscriptions has each queue take back what the channel holds.
func (ch *channel) endSubscriptions() {
	if lost := ch.commands.drop(); lost > 0 {
		ch.note("lost %d acks that were sent just before the close", lost)
	}
	var queues []*queue
	for _, s := range ch.subscriptions {
		if !slices.Contains(queues, s.queue) {
			queues = append(queues, s.queue)
		}
	}
	for _, q := range queues {
		if delay := ch.broker.config.CloseTime; delay > 0 && q.kind == quorum {
			ch.broker.after(delay, func() { q.channelEnded(ch) })
		} else {
			q.channelEnded(ch)
		}
	}
}
