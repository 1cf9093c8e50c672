package simbroker

import (
	amqp "github.com/rabbitmq/amqp091-go"
)

// channel passes each request to the part that handles it, and closes itself on a refusal.
type channel struct {
	broker *Broker
	conn   *connection
	id     uint16
	// ended says that nothing more is sent on the channel or accepted from it, except to close it.
	ended bool

	publishing
	consuming
	// transaction has the publishes and acks that wait for a commit, if transactional is set.
	// Each reports whether a classic queue refused it.
	transaction   []func() (refused bool)
	transactional bool
}

func newChannel(c *connection, id uint16) *channel {
	return &channel{broker: c.broker, conn: c, id: id, unacked: map[uint64]*delivery{}}
}

// handleFrame returns a refusal that ends the connection.
func (ch *channel) handleFrame(kind byte, r *reader) *refusal {
	var m method
	if kind == frameMethod {
		m = method(r.uint32())
	}
	var refused *refusal
	switch {
	case ch.ended && m == channelCloseOk:
		delete(ch.conn.channels, ch.id)
	case ch.ended && m == channelClose:
		ch.conn.send(ch.id, channelCloseOk)
	case ch.ended:
	case (ch.incoming != nil) == (kind == frameMethod):
		return refuse(amqp.UnexpectedFrame, "a frame of type %d is out of place", kind)
	case kind == frameMethod:
		refused = ch.handleMethod(m, r)
	default:
		refused = ch.receiveContent(kind, r)
	}
	if refused == nil || refused.endsConnection() {
		return refused
	}
	ch.close(refused, m)
	return nil
}

func (ch *channel) handleMethod(m method, r *reader) *refusal {
	switch m {
	case channelClose:
		ch.note("channel closed")
		ch.send(channelCloseOk)
		ch.end()
		delete(ch.conn.channels, ch.id)
		return nil
	case exchangeDeclare:
		return ch.declareExchange(r)
	case exchangeDelete:
		return ch.deleteExchange(r)
	case queueDeclare:
		return ch.declareQueue(r)
	case queueDelete:
		return ch.deleteQueue(r)
	case queuePurge:
		return ch.purgeQueue(r)
	case exchangeBind, queueBind, queueUnbind:
		return ch.bind(m, r)
	case basicQos:
		return ch.setPrefetch(r)
	case basicConsume:
		return ch.consume(r)
	case basicCancel:
		return ch.cancel(r)
	case basicGet:
		return ch.get(r)
	case basicAck, basicNack, basicReject:
		return ch.receiveSettlement(m, r)
	case basicPublish:
		return ch.startPublish(r)
	case confirmSelect:
		return ch.selectConfirms(r)
	case txSelect, txCommit, txRollback:
		return ch.transact(m)
	}
	return refuse(amqp.NotImplemented, "the model has no method %d.%d", m>>16, m&0xFFFF)
}

func (ch *channel) transact(m method) *refusal {
	switch {
	case m == txSelect && ch.confirming:
		return refuse(amqp.PreconditionFailed, "cannot switch from confirm to tx mode")
	case m == txSelect:
		ch.transactional = true
	case !ch.transactional:
		return refuse(amqp.PreconditionFailed, "channel is not transactional")
	case m == txRollback:
		ch.transaction = nil
	default:
		var partial bool
		for _, action := range ch.transaction {
			partial = action() || partial
		}
		if ch.transaction = nil; partial {
			return refuse(amqp.PreconditionFailed, "partial tx completion")
		}
	}
	ch.send(m.ok())
	return nil
}

// close tells the client why the channel ends.
func (ch *channel) close(r *refusal, cause method) {
	ch.note("channel error: %s", r.text)
	ch.send(channelClose, r.code, r.text, uint32(cause))
	ch.end()
}

func (ch *channel) end() {
	ch.ended = true
	delete(ch.broker.requesters, ch.replyAddress)
	ch.endSubscriptions()
}

func (ch *channel) send(m method, args ...any) {
	if !ch.ended {
		ch.conn.send(ch.id, m, args...)
	}
}

// reply answers a request, unless that asked for no answer.
func (ch *channel) reply(noWait bool, request method, args ...any) {
	if !noWait {
		ch.send(request.ok(), args...)
	}
}

func (ch *channel) sendContent(content *amqp.Publishing, m method, args ...any) {
	if !ch.ended {
		start := appendMethod(make([]byte, 0, 256), ch.id, m, args...)
		ch.conn.socket.send(contentParts(start, ch.id, ch.conn.frameSize, content)...)
	}
}

// permit checks the client's permission on a queue or an exchange.
func (ch *channel) permit(p Permission, kind, name string) *refusal {
	if kind == "exchange" && name == "" {
		name = "amq.default"
	}
	if denied := ch.conn.client.denied[p]; denied == nil || !denied.MatchString(name) {
		return nil
	}
	return refuse(amqp.AccessRefused, "%s access to %s refused for user '%s'", p, ch.conn.describe(kind, name), ch.conn.user)
}

func (ch *channel) findQueue(name string) (*queue, *refusal) {
	switch q := ch.broker.queues[name]; {
	case q == nil:
		return nil, refuse(amqp.NotFound, "no %s", ch.conn.describe("queue", name))
	case q.owner != nil && q.owner != ch.conn:
		return nil, ch.locked(name)
	default:
		return q, nil
	}
}

func (ch *channel) locked(queue string) *refusal {
	return refuse(amqp.ResourceLocked, "cannot obtain exclusive access to locked %s. It could be originally declared on another connection "+
		"or the exclusive property value does not match that of the original declaration.", ch.conn.describe("queue", queue))
}

func (ch *channel) findExchange(name string) (*exchange, *refusal) {
	if e := ch.broker.exchanges[name]; e != nil {
		return e, nil
	}
	return nil, refuse(amqp.NotFound, "no %s", ch.conn.describe("exchange", name))
}

func (ch *channel) note(format string, args ...any) { ch.broker.record(ch.conn, ch.id, format, args) }
