// Package identity decides which messages are repeats of each other.
//
// Two messages are repeats if they have the same key and the same digest. The key
// is the ID and the hop. A message gets a new hop when a handler forwards it, so
// that it is no repeat of the message that the handler was given.
package identity

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"reflect"
	"uuid"

	"github.com/surehop/surehop/internal/wire"
)

// Assign prepares a message that a user publishes: it gets an ID if it has none,
// and a new hop if a handler forwards it. Generated IDs rise.
func Assign(ctx context.Context, m *wire.Message) {
	if !m.Resent() {
		if from := parentOf(ctx, m); from != nil {
			forward(m, from)
		} else if m.Metadata != nil {
			m.SetHop(m.OwnHop())
		}
	}
	if m.ID == "" {
		m.ID = uuid.NewV7().String()
	}
}

// Key returns what a store remembers m by. id is m's ID, or what the user put in its place.
func Key(id string, m *wire.Message) string {
	if hop := m.Hop(); hop != "" {
		return id + "\x00" + hop
	}
	return id
}

// forward gives m the hop that follows its parent's. A second run of the handler
// gives the same one. Hops are stored, so this never changes.
func forward(m *wire.Message, from *parent) {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", [...]string{from.hop, from.consumer.Scope, m.Exchange, m.RoutingKey, m.Type}))
	m.SetHop(base64.RawURLEncoding.EncodeToString(sum[:12]))

	// The broker would act on what is left of the parent's route: it would send
	// further copies, or drop m as a dead-letter cycle.
	m.Headers = maps.Clone(m.Headers)
	if reflect.DeepEqual(m.Headers["CC"], from.cc) {
		delete(m.Headers, "CC")
	}
	for _, name := range wire.DeathHeaders {
		delete(m.Headers, name)
	}
	delete(m.Headers, wire.HeaderStreamOffset)
}
