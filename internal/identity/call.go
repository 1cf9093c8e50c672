package identity

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/surehop/surehop/internal/wire"
)

// Consumer is what the forwards of one worker's handler have in common. It belongs
// to one goroutine.
type Consumer struct {
	Scope string
	// Key is the user's replacement for the ID, or nil. It must not panic.
	Key func(*wire.Message) string

	latest *origin
	ids    idBlock
}

// originFor shares one origin among successive messages that are alike.
func (c *Consumer) originFor(m *wire.Message) *origin {
	if cc, set := m.Headers["CC"].([]any); set {
		return &origin{scope: c.Scope, hop: m.Hop(), cc: slices.Clone(cc)}
	}
	if c.latest == nil || c.latest.hop != m.Hop() {
		c.latest = &origin{scope: c.Scope, hop: m.Hop()}
	}
	return c.latest
}

// parent is a message that a handler was given, as it was then.
type parent struct {
	id, key string
	origin  *origin
}

// Call is the context of one call of a handler. A message that is published with
// it, and has the ID or the key of one that the handler was given, is forwarded.
type Call struct {
	context.Context

	consumer *Consumer
	first    parent
	// rest is made on demand. Most calls have one message and publish nothing.
	rest atomic.Pointer[callRest]
}

type callRest struct {
	parents []parent // after the first

	index       sync.Once
	byID, byKey map[string]*origin

	siblings siblings
}

func (c *Call) more() *callRest {
	if c.rest.Load() == nil {
		c.rest.CompareAndSwap(nil, &callRest{})
	}
	return c.rest.Load()
}

type callKey struct{}

// Begin starts a call with room for count messages. Add each before the handler runs.
func (c *Consumer) Begin(ctx context.Context, count int) *Call {
	call := &Call{Context: ctx, consumer: c}
	if count > 1 {
		call.more().parents = make([]parent, 0, count-1)
	}
	return call
}

// Add records a message that the handler is about to get, and its key.
func (c *Call) Add(m *wire.Message, key string) {
	from := c.consumer.originFor(m)
	switch {
	case len(m.ID) > blockSize: // no broker carries it
	case m.ID != "":
		m.ID = c.consumer.ids.store(m.ID, from)
	case len(m.Body) > 0 && c.consumer.Key != nil:
		origins.add(m.Body[:1], from)
	}
	if p := (parent{id: m.ID, key: key, origin: from}); c.first.origin == nil {
		c.first = p
	} else {
		c.more().parents = append(c.more().parents, p)
	}
}

// Value implements context.Context.
func (c *Call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// originOf returns the origin of the parent that has m's ID or key, or nil.
func (c *Call) originOf(m *wire.Message) *origin {
	if m.ID == "" && c.consumer.Key == nil {
		return nil
	}
	rest := c.more()
	rest.index.Do(func() {
		rest.byID, rest.byKey = map[string]*origin{}, map[string]*origin{}
		for _, p := range append(rest.parents, c.first) {
			rest.byID[p.id], rest.byKey[p.key] = p.origin, p.origin
		}
		delete(rest.byID, "")
		delete(rest.byKey, "")
	})
	if from := rest.byID[m.ID]; from != nil {
		return from
	}
	return rest.byKey[c.keyOf(m)]
}

func (c *Call) keyOf(m *wire.Message) string {
	if c.consumer.Key == nil {
		return m.ID
	}
	shown := *m // only this copy escapes to the heap
	return c.consumer.Key(&shown)
}
