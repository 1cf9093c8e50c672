package source

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

// progress remembers how far the messages that wait in this process have got. They
// carry no trail, so a new subscription would otherwise start them again at attempt 1.
// It is safe for concurrent use.
type progress struct {
	used atomic.Bool // spares the lock until a message has waited

	mu    sync.Mutex
	known map[uint64]place // by fingerprint
}

type place struct {
	attempt int
	due     time.Time
}

func (p *progress) remember(m *message, due time.Time) {
	if m.remembered == 0 {
		m.remembered = m.fingerprint()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.used.Swap(true) {
		p.known = map[uint64]place{}
	}
	p.known[m.remembered] = place{attempt: m.Delivery.Attempt, due: due}
}

// recall puts a message that has come again where it had got to.
func (p *progress) recall(m *message) {
	if !p.used.Load() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.known) == 0 {
		return
	}
	name := m.fingerprint()
	if at, found := p.known[name]; found {
		m.remembered, m.Delivery.Attempt, m.NotBefore = name, at.attempt, at.due
	}
}

func (p *progress) forget(m *message) {
	if m.remembered == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.known, m.remembered)
}

// prune forgets messages that have long gone to another instance.
func (p *progress) prune() {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.known, func(_ uint64, at place) bool { return time.Since(at.due) > time.Hour })
}
