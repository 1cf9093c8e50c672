package idempotency

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"math"
	"sync"
	"time"
)

const defaultCapacity = 400_000

// MemoryConfig sizes a Memory.
type MemoryConfig struct {
	// Capacity is how many of the latest successes are always remembered. Up to
	// twice as many are kept, in about 35 bytes each. Default: 400,000.
	Capacity int
}

// Memory is a Store in this process's memory: a restart empties it, and other
// instances do not see it. It forgets the oldest marks when it is full, whatever
// their age. Its memory grows with the number of marks.
type Memory struct {
	capacity int
	seeds    [2]maphash.Seed
	born     time.Time

	mu     sync.Mutex // guards the fields below; their entries have no pointers for the garbage collector to follow
	leases map[hash]lease
	// When recent is full it replaces older, whose marks are forgotten.
	recent, older markTable
}

// hash stands for a Key, and is never zero. Its seeds are random, so a sender cannot
// cause a collision on purpose.
type hash [2]uint64

type lease struct {
	owner Owner
	until time.Duration // since Memory.born
}

// NewMemory returns an empty store.
func NewMemory(config MemoryConfig) (*Memory, error) {
	if config.Capacity < 0 {
		return nil, fmt.Errorf("idempotency: MemoryConfig.Capacity is %d; it must not be negative", config.Capacity)
	}
	return &Memory{
		capacity: cmp.Or(config.Capacity, defaultCapacity),
		seeds:    [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		born:     time.Now(),
		leases:   map[hash]lease{},
	}, nil
}

// Claim implements Store.
func (m *Memory) Claim(_ context.Context, key Key, owner Owner, length time.Duration) (Claim, error) {
	h, now := m.hash(key), time.Since(m.born)
	m.mu.Lock()
	defer m.mu.Unlock()
	if digest, done := m.done(h); done {
		return Claim{State: Done, Digest: digest}, nil
	}
	if held, found := m.leases[h]; found && held.owner != owner && held.until > now {
		return Claim{State: Busy}, nil
	}
	m.leases[h] = newLease(owner, now, length)
	return Claim{State: Acquired}, nil
}

// Renew implements Store.
func (m *Memory) Renew(_ context.Context, key Key, owner Owner, length time.Duration) error {
	h, now := m.hash(key), time.Since(m.born)
	m.mu.Lock()
	defer m.mu.Unlock()
	if held, found := m.leases[h]; !found || held.owner != owner {
		return ErrLeaseLost
	}
	m.leases[h] = newLease(owner, now, length)
	return nil
}

// Complete implements Store.
func (m *Memory) Complete(_ context.Context, mark Mark, owner Owner) error {
	h := m.hash(mark.Key)
	m.mu.Lock()
	defer m.mu.Unlock()
	held, leased := m.leases[h]
	if leased {
		delete(m.leases, h)
	} else if _, done := m.done(h); done {
		return nil
	}
	if m.recent.len >= m.capacity {
		m.older.clear()
		m.recent, m.older = m.older, m.recent
	}
	m.recent.put(h, mark.Digest, m.capacity)
	if leased && held.owner != owner {
		return ErrLeaseLost
	}
	return nil
}

// Release implements Store.
func (m *Memory) Release(_ context.Context, key Key, owner Owner) error {
	h := m.hash(key)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leases[h].owner == owner {
		delete(m.leases, h)
	}
	return nil
}

// Purge implements Purger. There is never anything to purge.
func (m *Memory) Purge(context.Context) (more bool, err error) { return false, nil }

func (m *Memory) hash(key Key) hash {
	return hash{maphash.Comparable(m.seeds[0], key), maphash.Comparable(m.seeds[1], key) | 1}
}

func (m *Memory) done(h hash) (Digest, bool) {
	digest, found := m.recent.get(h)
	if !found {
		digest, found = m.older.get(h)
	}
	return digest, found
}

func newLease(owner Owner, now, length time.Duration) lease {
	return lease{owner: owner, until: now + min(length, math.MaxInt64-now)}
}
