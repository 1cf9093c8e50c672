package publisher

import (
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"
)

func TestPendingPublishesAgreeWithASearchOfTheirList(t *testing.T) {
	checkSeeded(t, func(t *rapid.T) {
		returns := make(chan amqp.Return, 1)
		s := newPendingPublishes(returns, func() bool { return false })
		draw := func(t *rapid.T) *content {
			return &content{MessageId: rapid.StringMatching("[a-h]").Draw(t, "id"), routingKey: rapid.StringMatching("[xy]").Draw(t, "key")}
		}
		search := func(wanted label) *amqpPublish {
			if i := slices.IndexFunc(s.publishes, func(p *amqpPublish) bool { return p.label() == wanted && !p.noReturn }); i >= 0 {
				return s.publishes[i]
			}
			return nil
		}
		withOne := func(act func(*rapid.T, *amqpPublish)) func(*rapid.T) {
			return func(t *rapid.T) {
				if i := rapid.IntRange(-1, len(s.publishes)-1).Draw(t, "publish"); i >= 0 {
					act(t, s.publishes[i])
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) {
				p := &amqpPublish{content: draw(t)}
				if free := search(p.label()) == nil; s.add(p) != free {
					t.Fatalf("add of %v was %t", p.label(), !free)
				}
			},
			"unsend": func(*rapid.T) { s.removeLast(min(1, len(s.publishes))) },
			"route":  withOne(func(_ *rapid.T, p *amqpPublish) { s.markRouted(p) }),
			"answer": withOne(func(t *rapid.T, p *amqpPublish) {
				returned := !p.noReturn && rapid.Bool().Draw(t, "returned")
				if returned {
					returns <- amqp.Return{MessageId: p.MessageId, RoutingKey: p.routingKey}
				}
				s.markWritten([]*amqpPublish{p})
				if got := s.collect(nil, true); len(got) != 1 || got[0] != p || p.returned != returned {
					t.Fatalf("collected %v for %+v, which was returned: %t", got, p, returned)
				}
			}),
			"look": func(t *rapid.T) {
				if wanted := draw(t).label(); s.returnable(wanted) != search(wanted) || len(s.byLabel) > len(s.publishes) {
					t.Fatalf("for %v got %p, want %p; %d labels for %d publishes", wanted, s.returnable(wanted), search(wanted), len(s.byLabel), len(s.publishes))
				}
			},
		})
	})
}
