package simbroker

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

func (ch *channel) declareExchange(r *reader) *refusal {
	e := &exchange{name: r.firstName(), kind: r.string()}
	var passive, noWait bool
	r.flags(&passive, &e.durable, &e.autoDelete, &e.internal, &noWait)
	e.args = r.table()
	current, refused := ch.findExchange(e.name)
	if !passive {
		refused = cmp.Or(ch.permit(Configure, "exchange", e.name), ch.checkExchange(e, current))
	}
	if refused != nil {
		return refused
	}
	if current == nil {
		ch.broker.exchanges[e.name] = e
	}
	ch.reply(noWait, exchangeDeclare)
	return nil
}

func (ch *channel) checkExchange(e, current *exchange) *refusal {
	subject := ch.conn.describe("exchange", e.name)
	switch {
	case !slices.Contains([]string{direct, fanout, topic, headers, delayedMessage}, e.kind):
		return refuse(amqp.PreconditionFailed, "unknown exchange type '%s'", e.kind)
	case current == nil:
		return nil
	}
	return cmp.Or(
		compareSetting("type", subject, e.kind, current.kind),
		compareSetting("durable", subject, e.durable, current.durable),
		compareSetting("auto_delete", subject, e.autoDelete, current.autoDelete),
		compareSetting("internal", subject, e.internal, current.internal),
		compareArguments([]string{argAlternate}, subject, e.args, current.args))
}

func (ch *channel) deleteExchange(r *reader) *refusal {
	name := r.firstName()
	var ifUnused, noWait bool
	r.flags(&ifUnused, &noWait)
	if refused := ch.permit(Configure, "exchange", name); refused != nil {
		return refused
	}
	if e := ch.broker.exchanges[name]; e != nil {
		if ifUnused && len(e.bindings) > 0 {
			return refuse(amqp.PreconditionFailed, "%s in use", ch.conn.describe("exchange", name))
		}
		ch.broker.deleteExchange(e)
	}
	ch.reply(noWait, exchangeDelete)
	return nil
}

func (ch *channel) declareQueue(r *reader) *refusal {
	q := &queue{broker: ch.broker, name: r.firstName()}
	var passive, exclusive, noWait bool
	r.flags(&passive, &q.durable, &exclusive, &q.autoDelete, &noWait)
	q.args = r.table()
	if ch.broker.requesters[q.name] != nil {
		ch.reply(noWait, queueDeclare, q.name, uint32(0), uint32(1))
		return nil
	}
	if exclusive {
		q.owner = ch.conn
	}
	if q.name == "" {
		q.name = fmt.Sprint("amq.gen-", ch.broker.nextSerial())
	}
	if q.kind, _ = q.args[argType].(string); q.kind == "" {
		q.kind, q.args[argType] = classic, classic
	}

	current, refused := ch.findQueue(q.name)
	switch {
	case passive || strings.HasPrefix(q.name, replyTo):
	case ch.broker.queues[q.name] != nil:
		refused = cmp.Or(ch.permit(Configure, "queue", q.name), refused, ch.compareQueues(q, ch.broker.queues[q.name]))
	default:
		refused = cmp.Or(ch.permit(Configure, "queue", q.name), ch.checkNewQueue(q))
	}
	if refused != nil {
		return refused
	}
	if current == nil {
		ch.note("declared %s queue %s", q.kind, q.name)
		current, ch.broker.queues[q.name] = q, q
	}
	ch.reply(noWait, queueDeclare, q.name, uint32(current.ready()), uint32(current.consumerCount()))
	return nil
}

func (ch *channel) compareQueues(q, current *queue) *refusal {
	if q.owner != current.owner {
		return ch.locked(q.name)
	}
	subject := ch.conn.describe("queue", q.name)
	return cmp.Or(
		compareSetting("durable", subject, q.durable, current.durable),
		compareSetting("auto_delete", subject, q.autoDelete, current.autoDelete),
		compareArguments(queueArguments[current.kind], subject, q.args, current.args))
}

func (ch *channel) checkNewQueue(q *queue) *refusal {
	subject := ch.conn.describe("queue", q.name)
	if exchange, set := q.args[argDeadExchange].(string); set {
		if refused := cmp.Or(ch.permit(Read, "queue", q.name), ch.permit(Write, "exchange", exchange)); refused != nil {
			return refused
		}
	}
	if refused := checkArguments(queueArguments, q.kind, subject, q.args); refused != nil {
		return refused
	}
	_, isBool := q.args[argSingleActive].(bool)
	switch {
	case queueArguments[q.kind] == nil:
		return refuse(amqp.PreconditionFailed, "invalid arg '%s' for %s", argType, subject)
	case q.args[argSingleActive] != nil && !isBool:
		return refuse(amqp.PreconditionFailed, "invalid arg '%s' for %s: {unacceptable_type,%s}", argSingleActive, subject, fieldType(q.args[argSingleActive]))
	case q.kind == classic:
	case q.autoDelete:
		return refuse(amqp.PreconditionFailed, "invalid property 'auto-delete' for %s", subject)
	case q.owner != nil:
		return refuse(amqp.PreconditionFailed, "invalid property 'exclusive-owner' for %s", subject)
	case !q.durable:
		return refuse(amqp.PreconditionFailed, "invalid property 'non-durable' for %s", subject)
	}
	return nil
}

func (ch *channel) deleteQueue(r *reader) *refusal {
	name := r.firstName()
	var ifUnused, ifEmpty, noWait bool
	r.flags(&ifUnused, &ifEmpty, &noWait)
	if refused := ch.permit(Configure, "queue", name); refused != nil {
		return refused
	}
	var count int
	switch q, refused := ch.findQueue(name); {
	case q == nil && refused.code == amqp.NotFound:
	case q == nil:
		return refused
	case q.kind == quorum && (ifUnused || ifEmpty):
		return refuse(amqp.NotImplemented, "cannot delete %s: quorum queues support neither if-unused nor if-empty", ch.conn.describe("queue", name))
	case ifUnused && q.consumerCount() > 0:
		return refuse(amqp.PreconditionFailed, "%s in use", ch.conn.describe("queue", name))
	case ifEmpty && q.ready() > 0:
		return refuse(amqp.PreconditionFailed, "%s not empty", ch.conn.describe("queue", name))
	default:
		count = q.ready()
		q.delete()
	}
	ch.reply(noWait, queueDelete, uint32(count))
	return nil
}

func (ch *channel) purgeQueue(r *reader) *refusal {
	name, noWait := r.firstName(), r.flag()
	q, missing := ch.findQueue(name)
	if refused := cmp.Or(ch.permit(Read, "queue", name), missing); refused != nil {
		return refused
	}
	ch.reply(noWait, queuePurge, uint32(q.ready()))
	q.purge(Purged)
	q.dispatch()
	return nil
}

// bind handles exchange.bind, queue.bind and queue.unbind.
func (ch *channel) bind(m method, r *reader) *refusal {
	to, from := r.firstName(), r.string()
	b := binding{key: r.string()}
	noWait := m != queueUnbind && r.flag()
	b.args = r.table()

	var missing, denied *refusal
	if m == exchangeBind {
		b.exchange, missing = ch.findExchange(to)
		denied = ch.permit(Write, "exchange", to)
	} else {
		b.queue, missing = ch.findQueue(to)
		denied = ch.permit(Write, "queue", to)
	}
	if from == "" {
		return refuse(amqp.AccessRefused, "operation not permitted on the default exchange")
	}
	source, noSource := ch.findExchange(from)
	if refused := cmp.Or(denied, ch.permit(Read, "exchange", from), noSource, missing); refused != nil {
		return refused
	}
	same := func(other binding) bool {
		return other.queue == b.queue && other.exchange == b.exchange && other.key == b.key && reflect.DeepEqual(other.args, b.args)
	}
	if m == queueUnbind {
		ch.broker.unbind(source, same)
	} else if !slices.ContainsFunc(source.bindings, same) {
		source.bindings = append(source.bindings, b)
	}
	ch.reply(noWait, m)
	return nil
}
