package source

import (
	"sync"
	"sync/atomic"
)

// Status says whether a consumer has a subscription. The zero value has none. It is
// safe for concurrent use.
type Status struct {
	mu         sync.Mutex
	subscribed bool
	signal     chan struct{} // closed while subscribed
	whyNot     error
}

// Subscribed returns a channel that is closed while there is a subscription.
func (s *Status) Subscribed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.channel()
}

// Get reports whether there is a subscription, and else why not, if that is known.
func (s *Status) Get() (subscribed bool, whyNot error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.subscribed, s.whyNot
}

// Reset forgets why an earlier run ended.
func (s *Status) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.whyNot = nil
}

// set records a subscription if err is nil, and else why there is none.
func (s *Status) set(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil && !s.subscribed:
		close(s.channel())
	case err != nil && s.subscribed:
		s.signal = nil
	}
	s.subscribed, s.whyNot = err == nil, err
}

func (s *Status) channel() chan struct{} {
	if s.signal == nil {
		s.signal = make(chan struct{})
	}
	return s.signal
}

// Counts holds the figures of consumer.Stats.
type Counts struct {
	Handled, Duplicates, Retried, Parked, Discarded, Held atomic.Uint64

	Prefetch atomic.Int64
}
