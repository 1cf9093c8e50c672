package simbroker

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const defaultDeliveryLimit = 20

// queue stores messages, and hands them to its subscriptions.
type queue struct {
	broker              *Broker
	name, kind          string
	durable, autoDelete bool
	owner               *connection // of an exclusive queue
	args                amqp.Table
	deleted             bool

	// The ready messages are returned and then fresh. A stream keeps all of its own in fresh.
	returned, fresh []*entry
	readyBytes      int
	// undelivered are the dead letters that wait for their target to take them.
	undelivered []*message
	// publishers says which channels a full quorum queue has told to stop.
	publishers map[*channel]bool
	expiryAt   time.Time // of the earliest timer that is set

	subscribers
	dispatching bool
}

// entry is a message's place in one queue.
type entry struct {
	message *message
	// serial rises with the place. In a stream it is the offset.
	serial           int
	arrived, expires time.Time
	// returns counts how often it came back, and failures how often its channel ended or rejected it.
	returns, failures int
}

func (q *queue) ready() int { return len(q.returned) + len(q.fresh) }

// offer enqueues m, unless the queue is full and refuses publishes. from may be nil.
func (q *queue) offer(m *message, from *channel) (accepted bool) {
	if q.refuses(m, from) {
		return false
	}
	e := &entry{message: m, serial: q.broker.nextSerial(), arrived: time.Now(), failures: m.failures}
	ttl, limited := integer(q.args[argTTL])
	if own, err := strconv.ParseInt(m.Expiration, 10, 64); err == nil && (!limited || own < ttl) {
		ttl, limited = own, true
	}
	if q.kind == stream {
		e.serial = len(q.fresh)
	} else if limited {
		e.expires = e.arrived.Add(time.Duration(ttl) * time.Millisecond)
	}
	q.fresh = append(q.fresh, e)
	q.readyBytes += len(m.Body)
	q.dispatch()
	return true
}

// head returns the next ready message, or nil.
func (q *queue) head() *entry {
	switch {
	case len(q.returned) > 0:
		return q.returned[0]
	case len(q.fresh) > 0:
		return q.fresh[0]
	}
	return nil
}

// take removes the head.
func (q *queue) take() *entry {
	e := q.head()
	if len(q.returned) > 0 {
		q.returned = q.returned[1:]
	} else {
		q.fresh = q.fresh[1:]
	}
	q.readyBytes -= len(e.message.Body)
	return e
}

// deliveryLimit is negative if there is none.
func (q *queue) deliveryLimit() int {
	if q.kind != quorum {
		return -1
	}
	if limit, set := integer(q.args[argDeliveryLimit]); set {
		return int(limit)
	}
	return defaultDeliveryLimit
}

// putBack makes a delivered message ready again. A classic queue puts it in its old
// place, and a quorum queue behind the messages that were returned before.
func (q *queue) putBack(e *entry, requeued bool) {
	e.returns++
	switch limit := q.deliveryLimit(); {
	case q.kind == stream:
		return
	case q.kind == classic:
		at, _ := slices.BinarySearchFunc(q.returned, e, func(a, b *entry) int { return cmp.Compare(a.serial, b.serial) })
		q.returned = slices.Insert(q.returned, at, e)
	case limit >= 0 && e.returns > limit:
		q.deadLetter(e, DeliveryLimit)
		return
	case limit < 0 && requeued:
		q.fresh = append(q.fresh, e)
	default:
		q.returned = append(q.returned, e)
	}
	q.readyBytes += len(e.message.Body)
}

func (q *queue) settle(deliveries []*delivery, how settlement) {
	for _, d := range deliveries {
		if !d.subscription.release(d) {
			continue
		}
		switch {
		case how == requeue:
			q.putBack(d.entry, true)
		case how == reject && q.kind != stream:
			d.failures++
			q.deadLetter(d.entry, Rejected)
		}
		q.review(d.subscription)
	}
	q.dispatch()
}

// dispatch brings the queue to rest after any change. What it causes can lead back to it,
// and the outer call's loop then sees the change.
func (q *queue) dispatch() {
	if q.dispatching || q.deleted {
		return
	}
	q.dispatching = true
	defer func() { q.dispatching = false }()
	if q.kind == stream {
		q.dispatchStream()
		return
	}
	for q.expire(); ; q.expire() {
		q.chooseActive()
		if q.ready() > 0 {
			if s := q.nextInTurn(); s != nil {
				q.handOut(s, q.take())
				continue
			}
		}
		if !q.enforceLength() {
			return
		}
	}
}

func (q *queue) handOut(s *subscription, e *entry) {
	d := s.hold(e)
	q.rejoinTurns(s)
	if q.kind != quorum {
		s.channel.deliver(d)
		return
	}
	q.broker.afterCommit(func() {
		switch {
		case s.channel.ended || q.deleted:
		case s.cancelled:
			s.channel.note("%s was in flight at the cancel, and goes back", e.message.MessageId)
			q.settle([]*delivery{d}, requeue)
		default:
			s.channel.deliver(d)
		}
	})
}

// present returns the message as a consumer of this queue sees it.
func (q *queue) present(e *entry) (content amqp.Publishing, redelivered bool) {
	content, count := e.message.Publishing, e.returns
	added := deathHeaders(e.message.deaths)
	switch q.kind {
	case quorum:
		if count = cmp.Or(e.returns, e.message.failures); count > 0 {
			added["x-delivery-count"] = int64(count)
		}
	case stream:
		return presentFromStream(e), false
	}
	if len(added) > 0 {
		content.Headers = amqp.Table{}
		maps.Copy(content.Headers, e.message.Headers)
		maps.Copy(content.Headers, added)
	}
	return content, count > 0
}

func (q *queue) purge(reason Reason) {
	for q.ready() > 0 {
		q.broker.recordRemoval(q, q.take().message, reason, false)
	}
}

// delete removes the queue with its messages and bindings, and cancels its subscriptions.
func (q *queue) delete() {
	b := q.broker
	b.record(nil, 0, "deleted queue %s", []any{q.name})
	q.deleted = true
	delete(b.queues, q.name)
	for _, e := range b.exchanges {
		b.unbind(e, func(binding binding) bool { return binding.queue == q })
	}
	for _, s := range slices.Clone(q.subscriptions) {
		if !s.cancelled {
			s.cancelled = true
			s.channel.send(basicCancel, s.tag, true)
		}
		for _, d := range s.releaseAll() {
			if q.kind != stream {
				b.recordRemoval(q, d.message, QueueDeleted, false)
			}
		}
		q.review(s)
	}
	q.purge(QueueDeleted)
	for _, m := range q.undelivered {
		b.recordRemoval(q, m, QueueDeleted, false)
	}
	q.undelivered = nil
}
