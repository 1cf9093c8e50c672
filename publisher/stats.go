package publisher

import "time"

// Stats counts what a publisher has done. Messages that it refused at the call,
// and those of TransactUnconfirmed, are not counted.
type Stats struct {
	Confirmed uint64
	Failed    uint64
	// Resent counts sends after a message's first.
	Resent uint64
	// Returned counts unroutable messages.
	Returned uint64
}

// Stats returns the counts so far.
func (p *Publisher) Stats() Stats {
	stats, _ := p.tracker.snapshot()
	return stats
}

// Unconfirmed describes the messages that have no result yet.
type Unconfirmed struct {
	Count     int
	Bytes     int
	OldestAge time.Duration
}

// Unconfirmed returns the present state of the unconfirmed set.
func (p *Publisher) Unconfirmed() Unconfirmed {
	_, unconfirmed := p.tracker.snapshot()
	return unconfirmed
}
