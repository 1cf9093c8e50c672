package identity

import (
	"context"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/surehop/surehop/internal/wire"
)

// Consumer is what the forwards of one consumer's handler have in common.
type Consumer struct {
	Scope string
	// Key is the user's replacement for the ID, or nil. It must not panic.
	Key func(*wire.Message) string
}

// parent is a message that a handler was given, as it was then.
type parent struct {
	consumer     *Consumer
	id, key, hop string
	cc           any
	address      *byte // its entry in running
}

// Call is the context of one call of a handler. A message that is published with
// it, and has the ID or the key of one that the handler was given, is forwarded.
type Call struct {
	context.Context

	consumer *Consumer
	parents  []parent
	first    [1]parent // spares a call with one message an allocation

	index       sync.Once
	byID, byKey map[string]*parent
}

type callKey struct{}

// Begin starts a call with room for count messages. Add each, and call End when
// the handler has returned.
func (c *Consumer) Begin(ctx context.Context, count int) *Call {
	call := &Call{Context: ctx, consumer: c}
	call.parents = slices.Grow(call.first[:0], count)
	return call
}

// Add records a message that the handler is about to get, and its key.
func (c *Call) Add(m *wire.Message, key string) {
	if len(m.ID) == 1 { // Go keeps all such strings in one place
		m.ID = strings.Clone(m.ID)
	}
	p := parent{consumer: c.consumer, id: m.ID, key: key, hop: m.Hop(), address: addressOf(m)}
	if cc, set := m.Headers["CC"].([]any); set {
		p.cc = slices.Clone(cc)
	}
	c.parents = append(c.parents, p)
	running.add(&c.parents[len(c.parents)-1])
}

// End leaves the context as the only way to recognise a forward.
func (c *Call) End() {
	for i := range c.parents {
		running.remove(&c.parents[i])
	}
}

// Value implements context.Context.
func (c *Call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// parentOf returns the message that m forwards, or nil.
func parentOf(ctx context.Context, m *wire.Message) *parent {
	if p := running.find(addressOf(m)); p != nil && (m.ID != "" || p.consumer.Key != nil) {
		return p
	}
	call, inHandler := ctx.Value(callKey{}).(*Call)
	if !inHandler || m.ID == "" && call.consumer.Key == nil {
		return nil
	}
	call.index.Do(func() {
		call.byID, call.byKey = map[string]*parent{}, map[string]*parent{}
		for i := range call.parents {
			p := &call.parents[i]
			call.byID[p.id], call.byKey[p.key] = p, p
		}
		delete(call.byID, "")
		delete(call.byKey, "")
	})
	if p := call.byID[m.ID]; p != nil || call.consumer.Key == nil {
		return p
	}
	shown := *m // only this copy escapes to the heap
	return call.byKey[call.consumer.Key(&shown)]
}

// addressOf is where m's ID lies in memory, or its body if it has no ID. A copy of a
// Message has the same address, and an equal message from a producer has another.
func addressOf(m *wire.Message) *byte {
	switch {
	case m.ID != "":
		return unsafe.StringData(m.ID)
	case len(m.Body) > 0:
		return &m.Body[0]
	}
	return nil
}

// running has the messages of all handlers that are running, by address. With it a
// forward is recognised whatever its context, and a delivered Message needs no
// marker that would make it differ from the one that was published.
var running parentTable

type parentTable struct {
	mu        sync.Mutex
	byAddress map[*byte]*parent
}

func (t *parentTable) add(p *parent) {
	if p.address == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byAddress == nil {
		t.byAddress = map[*byte]*parent{}
	}
	t.byAddress[p.address] = p
}

func (t *parentTable) remove(p *parent) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byAddress, p.address)
}

func (t *parentTable) find(address *byte) *parent {
	if address == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byAddress[address]
}
