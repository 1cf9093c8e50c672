package consumer

// Stats counts what a consumer has done since it was made.
type Stats struct {
	// Handled counts successes of the handler.
	Handled uint64
	// Duplicates counts copies that were acked without running the handler.
	Duplicates uint64
	// Retried counts failed attempts that were scheduled for a retry.
	Retried uint64
	// Parked counts messages moved to the dead queue.
	Parked uint64
	// Discarded counts messages dropped through Discard or Config.AtMostOnce.
	Discarded uint64
	// Held counts deliveries left unacked because they could not be parked.
	Held uint64
	// NoID counts deliveries that had nothing to deduplicate by.
	NoID uint64
	// Prefetch is the latest prefetch count.
	Prefetch int
}

// Stats returns the consumer's counts.
func (c *Consumer) Stats() Stats {
	return Stats{
		Handled:    c.counts.Handled.Load(),
		Duplicates: c.counts.Duplicates.Load(),
		Retried:    c.counts.Retried.Load(),
		Parked:     c.counts.Parked.Load(),
		Discarded:  c.counts.Discarded.Load(),
		Held:       c.counts.Held.Load(),
		NoID:       c.executor.NoID.Load(),
		Prefetch:   int(c.counts.Prefetch.Load()),
	}
}
