package subscription

// Receipt is one delivery that is still to be acked. It may stand for several
// messages. Its methods are safe for concurrent use, and do nothing once the
// delivery is settled.
type Receipt struct {
	subscription *Subscription
	tag          uint64
	consumer     int   // which of the channel's consumers got it
	offset       int64 // in a stream

	// The subscription's mutex guards these.
	open         int // messages that have no outcome
	outcome      outcome
	older, newer *Receipt
}

// outcome is how a delivery is settled. Where its messages differ, the highest wins.
type outcome uint8

const (
	ack outcome = iota
	reject
	requeue
)

// Split makes the receipt stand for so many messages. Each then needs an outcome of
// its own, and the delivery is settled with the last.
func (r *Receipt) Split(messages int) {
	r.subscription.mu.Lock()
	defer r.subscription.mu.Unlock()
	if r.open > 0 {
		r.open = messages
	}
}

// Ack has the delivery acked, unless the subscription ends first.
func (r *Receipt) Ack() { r.subscription.settle(r, ack) }

// Reject has the broker dead-letter the delivery.
func (r *Receipt) Reject() { r.subscription.settle(r, reject) }

// Requeue has the broker deliver it again.
func (r *Receipt) Requeue() { r.subscription.settle(r, requeue) }
