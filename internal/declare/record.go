package declare

import (
	"context"
	"fmt"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
)

// record is what a client has declared. It implements broker.Topology.
type record struct {
	mu sync.RWMutex // guards the fields below
	// declared came through Declare, and is restored. known also has what came
	// through Ensure, which consumers restore for as long as they run.
	declared, known graph
}

func recordOf(client *broker.Client) *record {
	r, _ := client.Topology(func() broker.Topology { return new(record) }).(*record)
	return r
}

func (r *record) add(layout Layout) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.declared.add(layout)
	r.known.add(layout)
}

func (r *record) learn(layout Layout) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.known.add(layout)
}

// unknown returns the resources of layout that the client has never declared.
func (r *record) unknown(layout Layout) []Resource {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(layout.Resources), func(resource Resource) bool {
		_, known := r.known.find(resource.Entity)
		return known
	})
}

// complete puts the client's own declarations in place of the exchanges that
// layout only refers to, so that one that has vanished comes back.
func (r *record) complete(layout Layout) Layout {
	r.mu.RLock()
	defer r.mu.RUnlock()
	whole := Layout{slices.Clone(layout.Resources), slices.Clone(layout.Routes)}
	for i, resource := range whole.Resources {
		if own, ok := r.declared.find(resource.Entity); ok && resource.Kind == ExchangeEntity {
			whole.Resources[i] = own
		}
	}
	return whole
}

// Restore declares everything again. The publishing connection declares only
// what a publish depends on and may outlive the consuming connection.
func (r *record) Restore(ctx context.Context, conn *broker.Conn) error {
	r.mu.RLock()
	layout := r.declared.filter(func(resource Resource) bool {
		return conn.Role == broker.Consuming || resource.Purpose == "" && !resource.temporaryQueue()
	})
	r.mu.RUnlock()
	layout.Resources = slices.DeleteFunc(layout.Resources, func(resource Resource) bool { return resource.Existing })
	if conn.Do(ctx, layout.pipeline) == nil {
		return nil
	}
	// A refusal hides all that came after it, so go through it step by step.
	s := &session{conn: conn}
	s.create(ctx, layout)
	return s.finish()
}

// pipeline declares all of l in one round trip.
func (l Layout) pipeline(ch *amqp.Channel) error {
	for _, r := range l.Resources {
		if _, err := r.send(ch, true); err != nil {
			return err
		}
	}
	for _, route := range l.Routes {
		if err := route.send(ch, true); err != nil {
			return err
		}
	}
	return ch.Qos(0, 0, false) // its reply comes after all the above is done
}

// BoundedQueue names a length-limited quorum queue that refuses publishes, if a
// message can reach one.
func (r *record) BoundedQueue(exchange, key string, headers amqp.Table) (string, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.known.boundedQueue(exchange, key, headers)
}

// filter returns a copy of l with the resources that keep accepts, and without
// the routes to the others.
func (l Layout) filter(keep func(Resource) bool) Layout {
	var kept Layout
	dropped := map[Entity]bool{}
	for _, r := range l.Resources {
		if keep(r) {
			kept.Resources = append(kept.Resources, r)
		} else {
			dropped[r.Entity] = true
		}
	}
	for _, route := range l.Routes {
		if !dropped[route.To] {
			kept.Routes = append(kept.Routes, route)
		}
	}
	return kept
}

func (r Resource) temporaryQueue() bool {
	return r.Kind == QueueEntity && (!r.Durable || r.AutoDelete)
}

// graph is the union of layouts. It grows only with what is new.
type graph struct {
	Layout
	index   map[Entity]int     // into Resources
	from    map[string][]Route // by source exchange
	routes  map[string]bool    // by identity
	bounded bool               // some queue is
}

func (g *graph) add(layout Layout) {
	if g.index == nil {
		g.index, g.from, g.routes = map[Entity]int{}, map[string][]Route{}, map[string]bool{}
	}
	for _, r := range layout.Resources {
		g.bounded = g.bounded || r.bounded()
		if at, seen := g.index[r.Entity]; !seen {
			g.index[r.Entity] = len(g.Resources)
			g.Resources = append(g.Resources, r)
		} else if !r.Existing || g.Resources[at].Existing && r.Type != "" {
			g.Resources[at] = r
		}
	}
	for _, route := range layout.Routes {
		if identity := fmt.Sprintf("%#v", route); !g.routes[identity] {
			g.routes[identity] = true
			g.Routes = append(g.Routes, route)
			g.from[route.From] = append(g.from[route.From], route)
		}
	}
}

func (g *graph) find(entity Entity) (Resource, bool) {
	at, ok := g.index[entity]
	if !ok {
		return Resource{}, false
	}
	return g.Resources[at], true
}
