package publisher

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestReturnableAgreesWithASearchOfThePending(t *testing.T) {
	checkSeeded(t, func(t *rapid.T) {
		l := &line{labels: map[uint64]*entry{}}
		draw := func(t *rapid.T) label {
			return label{id: rapid.StringMatching("[a-h]").Draw(t, "id"), routingKey: rapid.StringMatching("[xy]").Draw(t, "key")}
		}
		search := func(wanted label) *entry {
			if i := slices.IndexFunc(l.pending, func(e *entry) bool { return e.label() == wanted && !e.flight.routed }); i >= 0 {
				return l.pending[i]
			}
			return nil
		}
		route := func(t *rapid.T) int {
			i := rapid.IntRange(-1, len(l.pending)-1).Draw(t, "entry")
			if i >= 0 {
				l.expectNoReturn(l.pending[i])
			}
			return i
		}
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) {
				if next := draw(t); search(next) == nil {
					e := &entry{routingKey: next.routingKey}
					e.publishing.MessageId = next.id
					l.carry(e)
				}
			},
			"route": func(t *rapid.T) { route(t) },
			"answer": func(t *rapid.T) {
				if i := route(t); i >= 0 {
					l.pending = slices.Delete(l.pending, i, i+1)
				}
			},
			"look": func(t *rapid.T) {
				if wanted := draw(t); l.returnable(wanted) != search(wanted) || len(l.labels) > len(l.pending) {
					t.Fatalf("for %v got %p, want %p; %d labels for %d entries", wanted, l.returnable(wanted), search(wanted), len(l.labels), len(l.pending))
				}
			},
		})
	})
}
