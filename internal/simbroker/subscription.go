package simbroker

import (
	"cmp"
	"maps"
	"slices"
)

// quorumPrefetch is what a quorum queue uses when a subscription has no prefetch.
const quorumPrefetch = 2000

// subscription is one basic.consume, or one basic.get. It lasts until it is cancelled and holds nothing.
type subscription struct {
	channel            *channel
	queue              *queue
	tag                string
	serial             int
	prefetch           int
	priority           int64
	autoAck, exclusive bool
	isGet, cancelled   bool
	held               map[int]*delivery // by their serial
	offset             int               // of its next message in a stream
	// stalled marks a standby of a quorum queue that has resumed under its old tag. If its turn
	// comes before it has settled its old messages, RabbitMQ never serves it.
	stalled bool
}

// delivery is an entry that a subscription holds, or that is on its way there.
type delivery struct {
	*entry

	subscription *subscription
	serial       int
}

// credit is how many more messages the subscription may hold.
func (s *subscription) credit() int {
	switch {
	case s.cancelled:
		return 0
	case s.queue.kind == quorum:
		return cmp.Or(s.prefetch, quorumPrefetch) - len(s.held)
	case s.prefetch == 0 || s.autoAck:
		return 1
	}
	return s.prefetch - len(s.held)
}

func (s *subscription) hold(e *entry) *delivery {
	d := &delivery{entry: e, subscription: s, serial: s.queue.broker.nextSerial()}
	s.held[d.serial] = d
	s.channel.conn.client.count(1, len(e.message.Body))
	return d
}

// release reports false if d was no longer held, as after its queue was deleted.
func (s *subscription) release(d *delivery) bool {
	if s.held[d.serial] == nil {
		return false
	}
	delete(s.held, d.serial)
	s.channel.conn.client.count(-1, -len(d.message.Body))
	return true
}

// inOrder returns what the subscription holds, in the order of delivery.
func (s *subscription) inOrder() []*delivery {
	return slices.SortedFunc(maps.Values(s.held), func(a, b *delivery) int { return cmp.Compare(a.serial, b.serial) })
}

func (s *subscription) releaseAll() []*delivery {
	all := s.inOrder()
	for _, d := range all {
		s.release(d)
	}
	return all
}

func without(list []*subscription, s *subscription) []*subscription {
	return slices.DeleteFunc(list, func(other *subscription) bool { return other == s })
}
