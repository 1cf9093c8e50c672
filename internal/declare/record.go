package declare

import (
	"context"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
)

// record is what a client has declared. It implements broker.Topology.
type record struct {
	mu sync.RWMutex // guards the fields below
	// declared came through Create, and is restored. known also has what came
	// through Ensure, which consumers restore for as long as they run.
	declared, known graph
	lifetimes       map[Entity]*lifetime // of the self-deleting entities in declared
	used            map[Entity]*usage
	// finished has the auto-delete exchanges that were forgotten last, each with the bindings to it.
	finished []Layout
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
	r.track(layout)
}

// learn notes that Ensure has declared layout, and own for it.
func (r *record) learn(layout, own Layout) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.declared.add(own)
	r.known.add(own)
	r.known.add(layout.filter(func(resource Resource) bool { return !resource.temporaryQueue() }))
	r.track(own)
	r.track(layout)
	for _, resource := range layout.Resources {
		if use := r.used[resource.Entity]; use != nil {
			use.ensured = true
		}
	}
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

// ownExchanges returns the client's own declarations of the exchanges that layout
// refers to, so that one that has vanished comes back. An auto-delete exchange
// comes with the bindings to it, and with their exchanges.
func (r *record) ownExchanges(layout Layout) (own Layout) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	visited := map[Entity]bool{}
	var visit func(Entity)
	visit = func(exchange Entity) {
		if exchange.Kind != ExchangeEntity || visited[exchange] {
			return
		}
		visited[exchange] = true
		part := r.declarationOf(exchange)
		own.Resources = append(own.Resources, part.Resources...)
		own.Routes = append(own.Routes, part.Routes...)
		for _, route := range part.Routes {
			visit(Entity{ExchangeEntity, route.From})
		}
	}
	for _, resource := range layout.Resources {
		visit(resource.Entity)
	}
	return own
}

// declarationOf is empty for an exchange that this client did not declare. r.mu is held.
func (r *record) declarationOf(exchange Entity) Layout {
	if resource, found := r.declared.find(exchange); found && !resource.Existing {
		if resource.AutoDelete {
			return r.declared.part(exchange)
		}
		return Layout{Resources: []Resource{resource}}
	}
	for _, part := range slices.Backward(r.finished) {
		if part.Resources[0].Entity == exchange {
			return part
		}
	}
	return Layout{}
}

// toRestore returns what a connection declares again. The publishing connection
// declares only what a publish depends on and may outlive the consuming connection.
// What was just found on the broker only gets its bindings: if it has been deleted
// since, it must stay so.
func (r *record) toRestore(role broker.Role, found map[Entity]bool) Layout {
	r.mu.Lock()
	defer r.mu.Unlock()
	layout := r.declared.filter(func(resource Resource) bool {
		return role == broker.Consuming || resource.Purpose == "" && !resource.temporaryQueue()
	})
	layout.Resources = slices.DeleteFunc(layout.Resources, func(resource Resource) bool {
		return resource.Existing || found[resource.Entity] && r.used[resource.Entity] == nil
	})
	for _, resource := range layout.Resources {
		if use := r.used[resource.Entity]; use != nil {
			use.restored = true
		}
	}
	return layout
}

// Restore declares again all that is not finished.
func (r *record) Restore(ctx context.Context, conn *broker.Conn) error {
	check := &session{conn: conn}
	found := r.forgetFinished(ctx, check)
	if err := check.finish(); err != nil {
		return err
	}
	layout := r.toRestore(conn.Role, found)
	if conn.Do(ctx, layout.pipeline) == nil {
		return nil
	}
	// The broker ignores all that follows a refusal, so send one request at a time.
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

// with returns l with the resources of other in place of their namesakes, and with its routes.
func (l Layout) with(other Layout) Layout {
	rest := slices.DeleteFunc(slices.Clone(l.Resources), func(r Resource) bool {
		return slices.ContainsFunc(other.Resources, func(o Resource) bool { return o.Entity == r.Entity })
	})
	return Layout{slices.Concat(other.Resources, rest), slices.Concat(other.Routes, l.Routes)}
}

func (r Resource) temporaryQueue() bool {
	return r.Kind == QueueEntity && (!r.Durable || r.AutoDelete)
}
