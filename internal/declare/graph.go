package declare

import (
	"fmt"
	"slices"
)

// graph is the union of layouts. It holds each entity and route once.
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
		if identity := route.identity(); !g.routes[identity] {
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

// part returns an entity that g has, and the routes to it.
func (g *graph) part(entity Entity) Layout {
	resource, _ := g.find(entity)
	part := Layout{Resources: []Resource{resource}}
	for _, route := range g.Routes {
		if route.To == entity {
			part.Routes = append(part.Routes, route)
		}
	}
	return part
}

// remove drops an entity, the routes to it, and the mentions of other people's
// exchanges that only those routes needed.
func (g *graph) remove(entity Entity) {
	leadsThere := func(route Route) bool { return route.To == entity }
	dropped := map[Entity]bool{entity: true}
	for _, route := range g.part(entity).Routes {
		delete(g.routes, route.identity())
		if g.from[route.From] = slices.DeleteFunc(g.from[route.From], leadsThere); len(g.from[route.From]) == 0 {
			delete(g.from, route.From)
			source, _ := g.find(Entity{ExchangeEntity, route.From})
			dropped[source.Entity] = source.Existing && !source.selfDeleting()
		}
	}
	g.Routes = slices.DeleteFunc(g.Routes, leadsThere)
	g.Resources = slices.DeleteFunc(g.Resources, func(r Resource) bool { return dropped[r.Entity] })
	clear(g.index)
	for at, r := range g.Resources {
		g.index[r.Entity] = at
	}
}

func (r Route) identity() string { return fmt.Sprintf("%#v", r) }
