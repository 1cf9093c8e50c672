package identity

import (
	"fmt"
	"sync"
	"time"

	"github.com/surehop/surehop/internal/wire"
)

// siblings numbers the different forwards that one call of a handler sends to one
// step. The same message sent twice keeps its number, so it stays a repeat.
type siblings struct {
	mu       sync.Mutex
	digester Digester
	counts   map[step]int
	numbers  map[sibling]int
}

// step is the key of a parent and the route of a forward.
type step struct{ key, route string }

type sibling struct {
	step

	digest uint64
	due    int64
	ttl    time.Duration
	delay  string
}

func (s *siblings) number(to step, m *wire.Message, due time.Time) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	this := sibling{step: to, digest: s.digester.Digest(m), due: due.UnixMicro(), ttl: m.TTL}
	if delay, set := m.Headers["x-delay"]; set {
		this.delay = fmt.Sprint(delay)
	}
	number, known := s.numbers[this]
	if !known {
		if s.numbers == nil {
			s.counts, s.numbers = map[step]int{}, map[sibling]int{}
		}
		number = s.counts[to]
		s.counts[to], s.numbers[this] = number+1, number
	}
	return number
}
