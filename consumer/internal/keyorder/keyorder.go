// Package keyorder puts the messages that a quorum queue delivers again back in their
// first order. It does no I/O.
//
// A quorum queue keeps returned messages in a list ahead of the new ones, and adds each
// return at the end of that list. A consumer that takes only a part of the list and
// returns it therefore changes the order. But one thing stays true, through any
// restarts and crashes:
//
//	Of two messages, the older one has been returned more often, or equally often and
//	is ahead in the list.
//
// So a stable sort of the whole list by delivery count gives the first order. This
// holds while one channel at a time has the messages, and returns them in the order in
// which it got them.
//
// A Restorer lets no returned message with a key run until it has seen the whole list.
// If that does not fit in the window, the consumer skips messages: it returns the
// oldest one that waits, and gets the next of the list for it. One pass shows the whole
// list. Further skips then bring each message when its turn has come. They keep the
// rule above, because a message is skipped only for an older one with a higher count.
package keyorder

import (
	"cmp"
	"slices"
)

// Message is a delivery with an order key.
type Message[T any] struct {
	Value T
	Key   string
	// Returns is how often the queue has taken the message back. It is zero for a new one.
	Returns int
	// Fingerprint is the same for each delivery of the message.
	Fingerprint uint64
}

// sighting is what is kept of a skipped message.
type sighting struct {
	key         string
	returns     int
	fingerprint uint64
}

func (m Message[T]) sighting() sighting { return sighting{m.Key, m.Returns, m.Fingerprint} }

type phase uint8

const (
	reading  phase = iota // the end of the list has not been seen
	ordering              // the order is known, and some messages are still to come
	done
)

// Restorer orders the deliveries of one channel, from its first on.
type Restorer[T any] struct {
	release func(T)
	phase   phase
	waiting []Message[T] // in order of delivery

	skipped []sighting // while reading
	// While ordering, turns has each key's fingerprints in order, and due counts them.
	turns map[string][]uint64
	due   map[uint64]int
	// idleSkips counts the skips since a message was last released.
	idleSkips int
}

// New returns a restorer that passes each message to release when its turn has come.
func New[T any](release func(T)) *Restorer[T] { return &Restorer[T]{release: release} }

// Done reports whether all returned messages have been released. Later ones need no Add.
func (r *Restorer[T]) Done() bool { return r.phase == done }

// Waiting counts the messages that were added and are neither released nor skipped.
func (r *Restorer[T]) Waiting() int { return len(r.waiting) }

// HasSkipped reports whether any message is back in the list through Skip.
func (r *Restorer[T]) HasSkipped() bool { return len(r.skipped) > 0 || r.phase == ordering }

// Add takes the next delivery.
func (r *Restorer[T]) Add(m Message[T]) {
	if r.phase == reading && (m.Returns == 0 || r.isFirstSkipped(m)) {
		r.EndOfList()
	}
	switch {
	case r.phase == done:
		r.release(m.Value)
		return
	case r.phase == ordering && (m.Returns == 0 || r.due[m.Fingerprint] == 0):
		r.expect(m.sighting())
	}
	r.waiting = append(r.waiting, m)
	if r.phase == ordering && r.turns[m.Key][0] == m.Fingerprint {
		r.releaseDue()
	}
}

func (r *Restorer[T]) isFirstSkipped(m Message[T]) bool {
	return len(r.skipped) > 0 && m.Fingerprint == r.skipped[0].fingerprint && m.Returns == r.skipped[0].returns+1
}

// EndOfList says that every returned message has been added, as when a new message
// without a key arrives.
func (r *Restorer[T]) EndOfList() {
	if r.phase != reading {
		return
	}
	if len(r.skipped) == 0 {
		r.ReleaseAll()
		return
	}
	list := r.skipped
	for _, m := range r.waiting {
		list = append(list, m.sighting())
	}
	slices.SortStableFunc(list, func(a, b sighting) int { return cmp.Compare(b.returns, a.returns) })
	r.phase, r.skipped, r.turns, r.due = ordering, nil, map[string][]uint64{}, map[uint64]int{}
	for _, s := range list {
		r.expect(s)
	}
	r.releaseDue()
}

// Skip removes the oldest waiting message, which the caller must return to the queue.
func (r *Restorer[T]) Skip() T {
	m := r.waiting[0]
	r.waiting[0], r.waiting = Message[T]{}, r.waiting[1:]
	if r.phase == reading {
		r.skipped = append(r.skipped, m.sighting())
	} else {
		r.idleSkips++
	}
	return m.Value
}

// Lost reports whether skipping goes round the list without finding a message whose
// turn has come. Another consumer has taken that, or it has expired.
func (r *Restorer[T]) Lost() bool { return r.phase == ordering && r.idleSkips > 2*len(r.due) }

// ReleaseAll stops waiting for further messages, and releases the rest in the best order known.
func (r *Restorer[T]) ReleaseAll() {
	// Skips have raised some counts, so the order that was worked out comes first.
	place := map[uint64]int{}
	for _, turns := range r.turns {
		for i, fingerprint := range slices.Backward(turns) {
			place[fingerprint] = i
		}
	}
	slices.SortStableFunc(r.waiting, func(a, b Message[T]) int {
		return cmp.Or(cmp.Compare(place[a.Fingerprint], place[b.Fingerprint]), cmp.Compare(b.Returns, a.Returns))
	})
	for _, m := range r.waiting {
		r.release(m.Value)
	}
	*r = Restorer[T]{release: r.release, phase: done}
}

func (r *Restorer[T]) expect(s sighting) {
	r.turns[s.key] = append(r.turns[s.key], s.fingerprint)
	r.due[s.fingerprint]++
}

// releaseDue releases the waiting messages whose turn has come, until there is none.
func (r *Restorer[T]) releaseDue() {
	for before := -1; before != len(r.waiting); {
		before = len(r.waiting)
		r.waiting = slices.DeleteFunc(r.waiting, r.releaseIfDue)
	}
	if len(r.due) == 0 {
		r.ReleaseAll()
	}
}

func (r *Restorer[T]) releaseIfDue(m Message[T]) bool {
	turns := r.turns[m.Key]
	if len(turns) == 0 || turns[0] != m.Fingerprint {
		return false
	}
	if r.turns[m.Key] = turns[1:]; len(turns) == 1 {
		delete(r.turns, m.Key)
	}
	if r.due[m.Fingerprint]--; r.due[m.Fingerprint] == 0 {
		delete(r.due, m.Fingerprint)
	}
	r.idleSkips = 0
	r.release(m.Value)
	return true
}
