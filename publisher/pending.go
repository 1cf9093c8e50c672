package publisher

import (
	"hash/maphash"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// label is all that a return tells about its publish. It has no sequence number, and
// IDs can repeat.
type label struct{ id, exchange, routingKey string }

var labelSeed = maphash.MakeSeed()

// hash is never zero.
func (l label) hash() uint64 { return maphash.Comparable(labelSeed, l) | 1 }

func (c *content) label() label { return label{c.MessageId, c.exchange, c.routingKey} }

// takeReturns reports the returns that have arrived.
func takeReturns(returns <-chan amqp.Return, report func(label)) {
	for len(returns) > 0 {
		r := <-returns
		report(label{r.MessageId, r.Exchange, r.RoutingKey})
	}
}

// pendingPublishes holds the publishes of one channel that have no answer, and matches
// confirms and returns to them. No two that may still be returned share a label.
type pendingPublishes struct {
	returns       <-chan amqp.Return // nil unless publishes are mandatory
	channelClosed func() bool

	mu        sync.Mutex     // guards the fields below, and the written publishes
	publishes []*amqpPublish // in order of sending
	byLabel   map[uint64]*amqpPublish
	highestID string
}

func newPendingPublishes(returns <-chan amqp.Return, channelClosed func() bool) *pendingPublishes {
	return &pendingPublishes{returns: returns, channelClosed: channelClosed, byLabel: map[uint64]*amqpPublish{}}
}

// add takes a publish that is about to be written. It declines one whose return could
// not be told from that of another.
func (s *pendingPublishes) add(p *amqpPublish) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.returnable(p.label()) != nil {
		return false
	}
	s.publishes = append(s.publishes, p)
	s.highestID = max(s.highestID, p.MessageId)
	return true
}

// removeLast gives up the n publishes that were added last.
func (s *pendingPublishes) removeLast(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := len(s.publishes) - n
	for _, p := range s.publishes[kept:] {
		s.expectNoReturn(p)
	}
	s.publishes = slices.Delete(s.publishes, kept, kept+n)
}

// markWritten lets collect take the publishes, so the caller must not use them again.
// It reports whether one has its answer already.
func (s *pendingPublishes) markWritten(publishes []*amqpPublish) (answered bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range publishes {
		p.written = true
		answered = answered || p.confirm == nil || isDone(p.confirm.Done())
	}
	return answered
}

// markRouted frees the label of a publish whose return has come, or never will.
func (s *pendingPublishes) markRouted(p *amqpPublish) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.matchReturns()
	s.expectNoReturn(p)
}

// collect moves the publishes that have an answer to answered. Answers mostly come in
// order, so unless it is thorough it stops at a long gap after the last one that it found.
func (s *pendingPublishes) collect(answered []*amqpPublish, thorough bool) []*amqpPublish {
	const longGap = 64
	s.mu.Lock()
	defer s.mu.Unlock()
	end := 0 // of the answers in s.publishes
	for i, p := range s.publishes {
		if !thorough && end > 0 && i == end+longGap {
			break
		}
		if p.written && (p.confirm == nil || isDone(p.confirm.Done())) {
			p.acked = p.confirm == nil || p.confirm.Acked()
			// A channel that closes resolves its confirms as if they were nacks.
			p.answered = p.acked || !s.channelClosed()
			end = i + 1
		}
	}
	// A return comes before its confirm, so those of all answers are here by now.
	s.matchReturns()
	kept := slices.DeleteFunc(s.publishes[:end], func(p *amqpPublish) bool {
		if p.answered {
			s.expectNoReturn(p)
			answered = append(answered, p)
		}
		return p.answered
	})
	s.publishes = slices.Delete(s.publishes, len(kept), end)
	return answered
}

// takeAll removes and returns all the publishes.
func (s *pendingPublishes) takeAll() []*amqpPublish {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := s.publishes
	s.publishes = nil
	clear(s.byLabel)
	return all
}

// firstSize returns the size of the publish that was sent first, if there is one.
func (s *pendingPublishes) firstSize() (size int, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.publishes) == 0 {
		return 0, false
	}
	return s.publishes[0].Size(), true
}

// hasOlderThan reports whether a publish has a message that was admitted before cutoff.
func (s *pendingPublishes) hasOlderThan(cutoff time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.publishes, func(p *amqpPublish) bool { return p.admitted.Before(cutoff) })
}

// The methods below need s.mu.

// returnable finds the publish with a label, if that may still be returned. Publishes
// are indexed only when one is looked for, so rising IDs, as generated ones are, cost nothing.
func (s *pendingPublishes) returnable(wanted label) *amqpPublish {
	if s.returns == nil || wanted.id > s.highestID {
		return nil
	}
	for _, p := range slices.Backward(s.publishes) {
		if p.labelHash != 0 {
			break
		}
		if p.labelHash = p.label().hash(); !p.noReturn {
			s.byLabel[p.labelHash] = p
		}
	}
	if p := s.byLabel[wanted.hash()]; p != nil && p.label() == wanted {
		return p
	}
	return nil
}

func (s *pendingPublishes) expectNoReturn(p *amqpPublish) {
	if !p.noReturn && p.labelHash != 0 {
		delete(s.byLabel, p.labelHash)
	}
	p.noReturn = true
}

func (s *pendingPublishes) matchReturns() {
	takeReturns(s.returns, func(returned label) {
		if p := s.returnable(returned); p != nil {
			p.returned = true
		}
	})
}

func isDone(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
