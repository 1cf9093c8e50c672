package subscription

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// The model is the broker: it knows which tags are outstanding, and what a frame covers.
func TestAcksCoverExactlyWhatWasSettled(t *testing.T) {
	const count = 60
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var a acks
		var coming, open []*Receipt
		outstanding, rejected := map[uint64]bool{}, map[uint64]bool{}
		for tag := uint64(1); tag <= count; tag++ {
			coming, outstanding[tag] = append(coming, &Receipt{tag: tag}), true
		}
		flush := func() {
			for _, frame := range a.flush(nil) {
				if !outstanding[frame.tag] || (frame.outcome == reject) != rejected[frame.tag] {
					t.Fatalf("seed %d: wrong frame %+v", seed, frame)
				}
				delete(outstanding, frame.tag)
				for tag := uint64(1); frame.multiple && tag < frame.tag; tag++ {
					if outstanding[tag] && rejected[tag] {
						t.Fatalf("seed %d: %+v acks the rejected %d", seed, frame, tag)
					}
					delete(outstanding, tag)
				}
			}
			unsettled := slices.Concat(coming, open)
			if len(outstanding) != len(unsettled) || slices.ContainsFunc(unsettled, func(r *Receipt) bool { return !outstanding[r.tag] }) {
				t.Fatalf("seed %d: outstanding are %v, with %d unsettled", seed, outstanding, len(unsettled))
			}
		}
		for len(coming)+len(open) > 0 {
			switch choice := random.IntN(5); {
			case choice < 2 && len(coming) > 0:
				i := random.IntN(min(len(coming), 1+int(seed%3))) // overlapping consumers shuffle arrivals
				a.receive(coming[i])
				open, coming = append(open, coming[i]), slices.Delete(coming, i, i+1)
			case choice < 4 && len(open) > 0:
				i := random.IntN(len(open))
				if rejected[open[i].tag] = random.IntN(10) == 0; rejected[open[i].tag] {
					open[i].outcome = reject
				}
				a.settle(open[i])
				open = slices.Delete(open, i, i+1)
			default:
				flush()
			}
		}
		flush()
	}
}

func TestAcksInOrderShareOneFrame(t *testing.T) {
	var a acks
	for tag := range uint64(100) {
		r := &Receipt{tag: tag + 1}
		a.receive(r)
		a.settle(r)
	}
	if frames := a.flush(nil); !slices.Equal(frames, []settlement{{tag: 100, multiple: true}}) {
		t.Errorf("got %+v", frames)
	}
}

func TestDeliveryOfSeveralMessagesIsSettledWithTheLast(t *testing.T) {
	s := &Subscription{wake: make(chan struct{}, 1)}
	for tag, c := range []struct {
		second func(*Receipt)
		want   outcome
	}{{(*Receipt).Ack, ack}, {(*Receipt).Reject, reject}} {
		r := &Receipt{subscription: s, tag: uint64(tag + 1)}
		s.receive(r)
		r.Split(3)
		r.Ack()
		c.second(r)
		if frames := s.acks.flush(nil); len(frames) > 0 {
			t.Fatalf("sent %+v while a message was open", frames)
		}
		r.Ack()
		r.Ack() // too many
		if frames := s.acks.flush(nil); len(frames) != 1 || frames[0].outcome != c.want {
			t.Errorf("sent %+v", frames)
		}
	}
}
