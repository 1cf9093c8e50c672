package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/topology"
	"github.com/surehop/surehop/topology/specfile"
)

// Action says how one thing on the broker differs from a topology.
type Action string

// The actions, of which the first four are differences to resolve.
const (
	// Create is something that the broker lacks.
	Create Action = "create"
	// Update is a setting in which a policy differs.
	Update Action = "update"
	// Conflict is a setting of an exchange or a queue that differs, which RabbitMQ cannot change.
	Conflict Action = "conflict"
	// Missing is something that someone else should have declared.
	Missing Action = "missing"
	// Extra is something that only the broker has. Nothing here deletes it.
	Extra Action = "extra"
	// Governed is an exchange or a queue to which a policy adds settings.
	Governed Action = "governed"
	// Skip is something in the file that the broker's version no longer has; see Adapt.
	Skip Action = "skip"
)

// Change is one line of a plan.
type Change struct {
	Action Action `json:"action"`
	// Kind is "exchange", "queue", "binding" or "policy".
	Kind string `json:"kind"`
	// Name is, for a binding, "exchange -> queue name".
	Name string `json:"name"`
	// Setting, Wanted and Found are set for Update and Conflict. The values are JSON, or "none".
	Setting string `json:"setting,omitempty"`
	Wanted  string `json:"wanted,omitempty"`
	Found   string `json:"found,omitempty"`
	// Detail describes the change in words.
	Detail string `json:"detail,omitempty"`
}

// Pending reports whether the change is a difference to resolve, and not only a remark.
func (c Change) Pending() bool { return !slices.Contains([]Action{Extra, Governed, Skip}, c.Action) }

// Plan lists every difference between the vhost and file: each setting of each
// exchange, queue, binding and policy. Exclusive queues are left out, because
// they belong to a connection.
func (c *Client) Plan(ctx context.Context, file specfile.File) ([]Change, error) {
	if err := file.Spec.Validate(); err != nil {
		return nil, err
	}
	live, err := c.state(ctx)
	if err != nil {
		return nil, err
	}
	file, skips, err := c.adapt(ctx, file)
	if err != nil {
		return nil, err
	}
	layout, err := declare.LayoutOf(file.Spec.Exchanges, file.Spec.Queues)
	if err != nil {
		return nil, err
	}
	p := planner{live: live, changes: skips, wanted: map[topology.Entity]declare.Resource{}}
	for _, r := range layout.Resources {
		p.wanted[r.Entity] = r
	}
	p.resources(layout.Resources)
	p.bindings(layout.Routes)
	p.governed(layout.Resources, p.policies(file.Policies), len(file.Policies) > 0)
	order := []Action{Conflict, Missing, Create, Update, Skip, Governed, Extra}
	slices.SortStableFunc(p.changes, func(a, b Change) int { return slices.Index(order, a.Action) - slices.Index(order, b.Action) })
	return p.changes, nil
}

type planner struct {
	live    *state
	wanted  map[topology.Entity]declare.Resource
	changes []Change
}

func (p *planner) note(action Action, kind, name, detail string) {
	p.changes = append(p.changes, Change{Action: action, Kind: kind, Name: name, Detail: detail})
}

func (p *planner) compare(action Action, kind, name string, wanted, found table) {
	both := maps.Clone(wanted)
	maps.Copy(both, found)
	for _, setting := range slices.Sorted(maps.Keys(both)) {
		if w, f := show(wanted[setting]), show(found[setting]); w != f {
			p.changes = append(p.changes, Change{
				Action: action, Kind: kind, Name: name, Setting: setting, Wanted: w, Found: f,
				Detail: fmt.Sprintf("%s: wanted %s, found %s", setting, w, f),
			})
		}
	}
}

func (r resource) settings() table {
	settings := table{"type": r.Type, "durable": r.Durable, "auto_delete": r.AutoDelete, "exclusive": r.Exclusive, "internal": r.Internal}
	maps.Copy(settings, r.Arguments)
	delete(settings, "x-queue-type")                                                              // the type says it, also for a queue declared without one
	maps.DeleteFunc(settings, func(name string, _ any) bool { return declare.IsMirroring(name) }) // such arguments have no effect
	return settings
}

func (p *planner) resources(resources []declare.Resource) {
	for _, r := range resources {
		switch found, exists := p.live.resources[r.Entity]; {
		case r.Exclusive, r.Existing && exists:
		case r.Existing:
			p.note(Missing, string(r.Kind), r.Name, "the file uses it but does not declare it")
		case !exists:
			p.note(Create, string(r.Kind), r.Name, r.Type)
		default:
			wanted := resource{Type: r.Type, Durable: r.Durable, AutoDelete: r.AutoDelete, Internal: r.Internal, Arguments: r.Args}
			p.compare(Conflict, string(r.Kind), r.Name, wanted.settings(), found.settings())
		}
	}
	for _, entity := range p.live.order {
		_, wanted := p.wanted[entity]
		if found := p.live.resources[entity]; !wanted && !found.Exclusive && !madeByBroker(entity.Name) {
			p.note(Extra, string(entity.Kind), entity.Name, found.Type)
		}
	}
}

func (b binding) change(action Action) Change {
	detail := "key " + show(b.Key)
	if len(b.Arguments) > 0 {
		detail += ", arguments " + show(b.Arguments)
	}
	return Change{Action: action, Kind: "binding", Name: fmt.Sprintf("%s -> %s %s", b.Source, b.DestinationType, b.Destination), Detail: detail}
}

// identity is equal for the bindings that the broker takes for the same.
func (b binding) identity() [4]string {
	return [4]string{b.Source, string(b.DestinationType), b.Destination, b.change("").Detail}
}

func (p *planner) bindings(routes []declare.Route) {
	found, wanted := map[[4]string]bool{}, map[[4]string]bool{}
	for _, b := range p.live.bindings {
		found[b.identity()] = true
	}
	for _, route := range routes {
		b := binding{Source: route.From, Destination: route.To.Name, DestinationType: route.To.Kind, Key: route.Key, Arguments: route.Args}
		id := b.identity()
		if !found[id] && !wanted[id] && !p.wanted[route.To].Exclusive {
			p.changes = append(p.changes, b.change(Create))
		}
		wanted[id] = true
	}
	for _, b := range p.live.bindings {
		to := p.live.resources[topology.Entity{Kind: b.DestinationType, Name: b.Destination}]
		if b.Source != "" && !to.Exclusive && !wanted[b.identity()] {
			p.changes = append(p.changes, b.change(Extra))
		}
	}
}

// policies returns those that the vhost has once the wanted ones are set.
func (p *planner) policies(wanted []specfile.Policy) (after []policy) {
	for _, item := range wanted {
		w := policyOf(item)
		if found, exists := named(p.live.policies, w.Name); exists {
			p.compare(Update, "policy", w.Name, w.settings(), found.settings())
		} else {
			p.note(Create, "policy", w.Name, show(w.Pattern)+" "+show(w.Definition))
		}
		after = append(after, w)
	}
	for _, found := range p.live.policies {
		if _, listed := named(after, found.Name); !listed {
			p.note(Extra, "policy", found.Name, show(found.Pattern)+" "+show(found.Definition))
			after = append(after, found)
		}
	}
	return after
}

// governed notes the policies that apply to each resource. The broker names them for
// one that exists. For a new one, or if the file has policies, they are predicted.
func (p *planner) governed(resources []declare.Resource, policies []policy, fromFile bool) {
	ordinary, operators := newPolicyMatcher(policies), newPolicyMatcher(p.live.operatorPolicies)
	for _, r := range resources {
		found, exists := p.live.resources[r.Entity]
		if exists {
			r.Type = found.Type
		}
		describe := func(label string, candidates []policy, certain bool) {
			verb := "sets"
			if !certain {
				verb = "may set"
			}
			for _, c := range candidates {
				p.note(Governed, string(r.Kind), r.Name, fmt.Sprintf("%s %s %s %s", label, show(c.Name), verb, show(c.Definition)))
			}
		}
		candidates, certain := ordinary.candidates(r)
		if exists && !fromFile {
			candidates, certain = nil, true
			if applied, ok := named(policies, found.Policy); ok {
				candidates = []policy{applied}
			}
		}
		describe("policy", candidates, certain)
		candidates, certain = operators.candidates(r)
		describe("operator policy", candidates, certain)
	}
}
