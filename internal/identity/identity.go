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
	"strconv"
	"time"
	"uuid"

	"github.com/surehop/surehop/internal/wire"
)

// Assign prepares a message that a user publishes: it gets an ID if it has none,
// and a new hop if a handler forwards it. Generated IDs rise.
func Assign(ctx context.Context, m *wire.Message) { AssignAt(ctx, m, time.Time{}) }

// AssignAt is Assign for a message that is not sent before due.
func AssignAt(ctx context.Context, m *wire.Message, due time.Time) {
	if !m.Resent() {
		call, _ := ctx.Value(callKey{}).(*Call)
		from := originOf(m)
		if from == nil && call != nil {
			from = call.originOf(m)
		}
		if from != nil {
			forward(m, from, call, due)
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
// gives the same one. Hops are stored, so this never changes. call may be nil.
func forward(m *wire.Message, from *origin, call *Call, due time.Time) {
	dropRoute(m, from)
	route := fmt.Appendf(nil, "%q", [...]string{from.hop, from.scope, m.Exchange, m.RoutingKey, m.Type})
	if call != nil {
		if number := call.more().siblings.number(step{call.keyOf(m), string(route)}, m, due); number > 0 {
			route = strconv.AppendInt(route, int64(number), 10)
		}
	}
	sum := sha256.Sum256(route)
	m.SetHop(base64.RawURLEncoding.EncodeToString(sum[:12]))
}

// dropRoute removes what is left of the parent's route. The broker would act on it:
// it would send further copies, or drop m as a dead-letter cycle.
func dropRoute(m *wire.Message, from *origin) {
	m.Headers = maps.Clone(m.Headers)
	if reflect.DeepEqual(m.Headers["CC"], from.cc) {
		delete(m.Headers, "CC")
	}
	for _, name := range wire.DeathHeaders {
		delete(m.Headers, name)
	}
	delete(m.Headers, wire.HeaderStreamOffset)
}
