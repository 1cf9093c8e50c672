package idempotency

import "math/bits"

// markTable maps hashes to digests by linear probing. A map would hash the keys again,
// and read memory at several places, which took a tenth of a consumer's time. The zero
// value is empty.
type markTable struct {
	slots []slot // at most two thirds are used
	len   int
}

// slot is free if its hash is zero.
type slot struct {
	hash   hash
	digest Digest
}

func (t *markTable) get(h hash) (Digest, bool) {
	if t.len == 0 {
		return 0, false
	}
	s := t.slotFor(h)
	return s.digest, s.hash == h
}

// put adds a hash that is not there. The table never grows past what capacity marks need.
func (t *markTable) put(h hash, digest Digest, capacity int) {
	if 3*(t.len+1) > 2*len(t.slots) {
		old, marks := t.slots, min(max(4*t.len, 64), capacity)
		t.slots = make([]slot, marks*3/2+1)
		for _, s := range old {
			if s.hash != (hash{}) {
				*t.slotFor(s.hash) = s
			}
		}
	}
	*t.slotFor(h) = slot{h, digest}
	t.len++
}

func (t *markTable) clear() {
	clear(t.slots)
	t.len = 0
}

// slotFor returns the slot that has h, or the free one where it belongs.
func (t *markTable) slotFor(h hash) *slot {
	i, _ := bits.Mul64(h[0], uint64(len(t.slots)))
	for t.slots[i].hash != h && t.slots[i].hash != (hash{}) {
		if i++; i == uint64(len(t.slots)) {
			i = 0
		}
	}
	return &t.slots[i]
}
