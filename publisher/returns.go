package publisher

import (
	"hash/maphash"
	"slices"
)

// label is what a return says about its message. It has no sequence number and IDs
// can repeat, so no two entries that may yet come back on one line share a label.
type label struct{ id, exchange, routingKey string }

var labelSeed = maphash.MakeSeed()

// hash is never zero.
func (l label) hash() uint64 { return maphash.Comparable(labelSeed, l) | 1 }

func (e *entry) label() label { return label{e.publishing.MessageId, e.exchange, e.routingKey} }

// returnable finds the pending entry with a label, if that may yet come back. Entries
// are indexed only once one is looked for, so IDs that rise, as generated ones do,
// cost nothing.
func (l *line) returnable(wanted label) *entry {
	if l.labels == nil || wanted.id > l.highestID {
		return nil
	}
	for _, e := range slices.Backward(l.pending) {
		if e.flight.labelHash != 0 {
			break
		}
		if e.flight.labelHash = e.label().hash(); !e.flight.routed {
			l.labels[e.flight.labelHash] = e
		}
	}
	if e := l.labels[wanted.hash()]; e != nil && e.label() == wanted {
		return e
	}
	return nil
}

// expectNoReturn frees e's label, once its return has come or cannot.
func (l *line) expectNoReturn(e *entry) {
	if !e.flight.routed && e.flight.labelHash != 0 {
		delete(l.labels, e.flight.labelHash)
	}
	e.flight.routed = true
}

func (l *line) matchReturns() {
	l.takeReturns(func(returned label) {
		if e := l.returnable(returned); e != nil {
			e.flight.returned = true
		}
	})
}

// takeReturns reports the returns that have arrived.
func (l *line) takeReturns(report func(label)) {
	for len(l.returns) > 0 {
		r := <-l.returns
		report(label{r.MessageId, r.Exchange, r.RoutingKey})
	}
}
