package identity

import (
	"runtime"
	"slices"
	"sync"
	"unsafe"
	"weak"

	"github.com/surehop/surehop/internal/wire"
)

// A delivered Message equals the one that was published, so it cannot carry a marker.
// It is known by where its ID lies in memory: each copy of the Message points to the
// same bytes, and an equal message from a producer points elsewhere.

// origin is what a forward needs to know of the message that a handler was given.
type origin struct {
	scope, hop string
	cc         any
}

// blockSize is the memory that the IDs of successive messages with one origin share.
const blockSize = 1024

// idBlock keeps IDs in memory whose origin is on record. It belongs to one goroutine.
type idBlock struct {
	origin *origin
	free   []byte
}

// store returns a copy of id that originOf knows for as long as it exists.
func (b *idBlock) store(id string, from *origin) string {
	if from != b.origin || len(id) > len(b.free) {
		b.origin, b.free = from, make([]byte, blockSize)
		origins.add(b.free, from)
	}
	stored := b.free[:copy(b.free, id)]
	b.free = b.free[len(stored):]
	return unsafe.String(&stored[0], len(stored))
}

// originOf returns the origin of m's ID, or of its body if it has no ID, or nil.
func originOf(m *wire.Message) *origin {
	switch {
	case m.ID != "":
		return origins.find(unsafe.StringData(m.ID))
	case len(m.Body) > 0:
		return origins.find(&m.Body[0])
	}
	return nil
}

var origins = originTable{byPage: map[uintptr][]*span{}}

// originTable knows the origins of pieces of memory, until they are garbage.
type originTable struct {
	mu sync.RWMutex
	// byPage lists a span under the addresses of its two ends, divided by blockSize.
	byPage map[uintptr][]*span
}

type span struct {
	first, last uintptr
	memory      weak.Pointer[byte]
	origin      *origin
}

func (s *span) pages() []uintptr {
	return slices.Compact([]uintptr{s.first / blockSize, s.last / blockSize})
}

// add records the origin of 1 to blockSize bytes.
func (t *originTable) add(memory []byte, from *origin) {
	start := &memory[0]
	s := &span{first: addressOf(start), last: addressOf(&memory[len(memory)-1]), memory: weak.Make(start), origin: from}
	runtime.AddCleanup(start, t.remove, s)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, page := range s.pages() {
		t.byPage[page] = append(t.byPage[page], s)
	}
}

func (t *originTable) remove(s *span) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, page := range s.pages() {
		t.byPage[page] = slices.DeleteFunc(t.byPage[page], func(other *span) bool { return other == s })
		if len(t.byPage[page]) == 0 {
			delete(t.byPage, page)
		}
	}
}

func (t *originTable) find(p *byte) *origin {
	address := addressOf(p)
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, s := range slices.Backward(t.byPage[address/blockSize]) {
		// Memory can have a new use before its span is removed.
		if s.first <= address && address <= s.last && s.memory.Value() != nil {
			return s.origin
		}
	}
	return nil
}

func addressOf(p *byte) uintptr { return uintptr(unsafe.Pointer(p)) }
