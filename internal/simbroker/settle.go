package simbroker

import (
	"cmp"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// settlement is what a client does with a delivery.
type settlement string

const (
	ack     settlement = "acked"
	requeue settlement = "requeued"
	reject  settlement = "rejected"
)

// receiveSettlement handles basic.ack, basic.nack and basic.reject.
func (ch *channel) receiveSettlement(m method, r *reader) *refusal {
	tag, how := r.uint64(), ack
	var multiple, again bool
	if m == basicReject {
		r.flags(&again)
	} else {
		r.flags(&multiple, &again)
	}
	switch {
	case m == basicAck:
	case again:
		how = requeue
	default:
		how = reject
	}
	settle := func() (refused bool) {
		if r := ch.settle(tag, multiple, how); r != nil {
			ch.close(r, m)
		}
		return false
	}
	if ch.transactional {
		ch.transaction = append(ch.transaction, settle)
	} else {
		ch.conn.client.acks.pass(func() { settle() })
	}
	return nil
}

func (ch *channel) settle(tag uint64, multiple bool, how settlement) *refusal {
	first := tag
	switch {
	case ch.ended:
		return nil
	case multiple && tag == 0:
		tag = ch.delivered
	case ch.unacked[tag] == nil:
		return refuse(amqp.PreconditionFailed, "unknown delivery tag %d", tag)
	}
	if multiple {
		first, ch.settledUpTo = ch.settledUpTo+1, tag
	}
	ch.note("%s deliveries %d to %d", how, first, tag)

	// Each subscription's deliveries go to its queue in one command, in the order of the consumer tags.
	var groups [][]*delivery
	for t := first; t <= tag; t++ {
		d := ch.unacked[t]
		if d == nil {
			continue
		}
		delete(ch.unacked, t)
		at := slices.IndexFunc(groups, func(group []*delivery) bool { return group[0].subscription == d.subscription })
		if at < 0 {
			at, groups = len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], d)
	}
	slices.SortStableFunc(groups, func(a, b []*delivery) int { return cmp.Compare(a[0].subscription.tag, b[0].subscription.tag) })
	for _, group := range groups {
		if q := group[0].subscription.queue; q.kind == quorum {
			ch.commands.send(ch.broker, command{group, how})
		} else {
			q.settle(group, how)
		}
	}
	return nil
}

// maxUncommitted is how many commands a channel sends to a quorum queue without an answer.
const maxUncommitted = 32

type command struct {
	deliveries []*delivery
	how        settlement
}

func (c command) apply() { c.deliveries[0].subscription.queue.settle(c.deliveries, c.how) }

// commands passes a channel's settlements to quorum queues. The channel keeps those beyond
// maxUncommitted until the queue answers, and they are lost if it ends first.
type commands struct {
	uncommitted int
	kept        []command
}

func (c *commands) send(b *Broker, next command) {
	if c.uncommitted >= maxUncommitted || len(c.kept) > 0 {
		c.kept = append(c.kept, next)
		return
	}
	c.uncommitted++
	next.apply()
	b.afterCommit(func() {
		c.uncommitted--
		c.flush()
	})
}

// flush sends what was kept. A request that waits for the queue does so too.
func (c *commands) flush() {
	kept := c.kept
	c.kept = nil
	for _, command := range kept {
		command.apply()
	}
}

func (c *commands) drop() (lost int) {
	lost, c.kept = len(c.kept), nil
	return lost
}
