package subscription

// settlement is an ack or a reject that is to be sent.
type settlement struct {
	tag      uint64
	consumer int
	outcome  outcome
	multiple bool
}

// acks turns settled deliveries into as few frames as it can. A multiple-ack covers
// only settled deliveries, so those behind an unsettled one go singly. It does no I/O
// and no locking.
type acks struct {
	oldest, newest *Receipt // the unsettled ones, by tag
	// received is below highest while an earlier tag is still on its way through
	// another consumer.
	received, highest uint64
	pending           []settlement
}

func (a *acks) receive(r *Receipt) {
	a.received++
	a.highest = max(a.highest, r.tag)
	r.older = a.newest
	for r.older != nil && r.older.tag > r.tag {
		r.newer, r.older = r.older, r.older.older
	}
	*a.linkToNewer(r), *a.linkToOlder(r) = r, r
}

func (a *acks) settle(r *Receipt) {
	*a.linkToNewer(r), *a.linkToOlder(r) = r.newer, r.older
	r.older, r.newer = nil, nil
	a.pending = append(a.pending, settlement{tag: r.tag, consumer: r.consumer, outcome: r.outcome})
}

// linkToNewer is the pointer that leads to r from the older side.
func (a *acks) linkToNewer(r *Receipt) **Receipt {
	if r.older == nil {
		return &a.oldest
	}
	return &r.older.newer
}

// linkToOlder is the pointer that leads to r from the newer side.
func (a *acks) linkToOlder(r *Receipt) **Receipt {
	if r.newer == nil {
		return &a.newest
	}
	return &r.newer.older
}

// flush appends the frames for all that is pending, in the order of sending.
func (a *acks) flush(frames []settlement) []settlement {
	var covered settlement
	for _, s := range a.pending {
		if s.outcome != ack || a.received < a.highest || a.oldest != nil && a.oldest.tag < s.tag {
			frames = append(frames, s)
		} else {
			covered = settlement{tag: max(covered.tag, s.tag), multiple: true}
		}
	}
	a.pending = a.pending[:0]
	if covered.multiple {
		frames = append(frames, covered)
	}
	return frames
}
