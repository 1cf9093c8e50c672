package keyorder

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

// queue is a quorum queue of the numbers from zero, with one consumer at a time.
type queue struct {
	keys, size, next int
	returned, held   []*Message[int]
}

func (q *queue) deliver() *Message[int] {
	var m *Message[int]
	switch {
	case len(q.returned) > 0:
		m, q.returned = q.returned[0], q.returned[1:]
	case q.next < q.size:
		m = &Message[int]{Value: q.next, Key: strconv.Itoa(q.next % q.keys), Fingerprint: uint64(q.next)}
		q.next++
	default:
		return nil
	}
	q.held = append(q.held, m)
	return m
}

func (q *queue) settle(value int) *Message[int] {
	i := slices.IndexFunc(q.held, func(m *Message[int]) bool { return m.Value == value })
	m := q.held[i]
	q.held = slices.Delete(q.held, i, i+1)
	return m
}

func (q *queue) requeue(value int) {
	m := q.settle(value)
	m.Returns++
	q.returned = append(q.returned, m)
}

// Consumers with any windows crash at any step, and the last one must finish.
func TestOrderHoldsThroughAnySequenceOfCrashes(t *testing.T) {
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		q := &queue{keys: 1 + random.IntN(4), size: 80}
		acked := map[int]bool{}
		for lives := 12; lives >= 0; lives-- {
			window, steps, ackEvery := 1+random.IntN(1<<random.IntN(7)), random.IntN(200), 1+random.IntN(100)
			if lives == 0 {
				steps, ackEvery = 1e6, 2
			}
			var released []int
			r := New(func(value int) {
				if before := value - q.keys; before >= 0 && !acked[before] && !slices.Contains(released, before) {
					t.Fatalf("seed %d: %d was released before %d", seed, value, before)
				}
				released = append(released, value)
			})
			for ; steps > 0 && len(acked) < q.size; steps-- {
				switch {
				case r.Lost():
					t.Fatalf("seed %d: a message counts as lost", seed)
				case len(released) > 0 && random.IntN(ackEvery) == 0:
					acked[q.settle(released[0]).Value], released = true, released[1:]
				case len(q.held) < window:
					if m := q.deliver(); m != nil {
						r.Add(*m)
					} else {
						r.ReleaseAll()
					}
				case r.Waiting() > 0:
					q.requeue(r.Skip())
				}
			}
			for len(q.held) > 0 {
				q.requeue(q.held[0].Value)
			}
		}
		if len(acked) < q.size {
			t.Fatalf("seed %d: only %d messages were finished", seed, len(acked))
		}
	}
}

func TestMessageThatNeverComesBackIsGivenUp(t *testing.T) {
	var released []int
	r := New(func(value int) { released = append(released, value) })
	newer, older := Message[int]{Value: 2, Returns: 1, Fingerprint: 2}, Message[int]{Value: 1, Returns: 2, Fingerprint: 1}
	for _, m := range []Message[int]{newer, older} {
		r.Add(m)
		r.Skip()
	}
	for skips := 0; !r.Lost(); skips++ {
		if newer.Returns++; skips > 10 {
			t.Fatal("it skips for ever")
		}
		r.Add(newer)
		r.Skip()
	}
	r.Add(newer)
	if r.ReleaseAll(); !slices.Equal(released, []int{2}) || !r.Done() {
		t.Errorf("released %v", released)
	}
}
