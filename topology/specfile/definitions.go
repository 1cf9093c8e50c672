package specfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/topology"
)

// isDefinitions looks for the names that only RabbitMQ's JSON has. A spec with a
// stray field must not pass for definitions, which lack the safe defaults.
func isDefinitions(root *yaml.Node) bool {
	if root.Kind != yaml.MappingNode || root.Style != yaml.FlowStyle {
		return false
	}
	if hasKey(root, "rabbit_version", "rabbitmq_version", "vhosts", "users", "policies") {
		return true
	}
	for _, section := range root.Content {
		for _, entry := range section.Content {
			if hasKey(entry, "destination_type") || hasKey(entry, "durable") && hasKey(entry, "vhost", "arguments") {
				return true
			}
		}
	}
	return false
}

func hasKey(n *yaml.Node, names ...string) bool {
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if slices.Contains(names, n.Content[i].Value) {
			return true
		}
	}
	return false
}

// entry is an item of any section of definitions.
type entry struct {
	node                               *yaml.Node
	vhost, name, kind                  string
	durable, autoDelete, internal      bool
	args                               map[string]any
	source, destination, toKind, key   string
	pattern, applyTo, defaultQueueType string
	priority                           int64
}

// entry ignores unknown fields, because each release of RabbitMQ adds some.
func (r *reader) entry(n *yaml.Node) entry {
	e := entry{node: n, durable: true}
	queueType := func(n *yaml.Node) { e.defaultQueueType, _ = r.value(n).(string) }
	unknown := r.lenient(n, fields{
		"vhost": into(&e.vhost, r.text), "name": into(&e.name, r.text), "type": into(&e.kind, r.text),
		"durable": into(&e.durable, r.flag), "auto_delete": into(&e.autoDelete, r.flag), "internal": into(&e.internal, r.flag),
		"arguments": into(&e.args, r.arguments), "definition": into(&e.args, r.arguments),
		"source": into(&e.source, r.text), "destination": into(&e.destination, r.text),
		"destination_type": into(&e.toKind, r.text), "routing_key": into(&e.key, r.text),
		"pattern": into(&e.pattern, r.text), "apply-to": into(&e.applyTo, r.text), "priority": into(&e.priority, r.integer),
		"default_queue_type": queueType,
		"metadata":           func(n *yaml.Node) { r.lenient(n, fields{"default_queue_type": queueType}) },
	})
	for _, key := range unknown {
		if slices.Contains([]string{"kind", "bindings", "retry", "args"}, key.Value) {
			r.fail(key, "%q is a field of a Surehop spec, but the file looks like RabbitMQ's definitions", key.Value)
		}
	}
	return e
}

// arguments also takes the [] that older releases export for an empty table.
func (r *reader) arguments(n *yaml.Node) map[string]any {
	if n.Kind == yaml.SequenceNode && len(n.Content) == 0 {
		return map[string]any{}
	}
	return r.table(n)
}

func (r *reader) definitions(root *yaml.Node, vhost string) (file File) {
	var vhosts, exchanges, queues, bindings, policies []entry
	entries := each(r, r.entry)
	for key, value := range r.pairs(root) {
		section, wanted := map[string]*[]entry{
			"vhosts": &vhosts, "exchanges": &exchanges, "queues": &queues, "bindings": &bindings, "policies": &policies,
		}[key.Value]
		if wanted {
			*section = entries(value)
		} else if value.Kind == yaml.SequenceNode && len(value.Content) > 0 {
			file.Skipped = append(file.Skipped, fmt.Sprintf("the section %q", key.Value))
		}
	}
	vhost = r.pickVHost(root, vhost, slices.Concat(exchanges, queues, bindings, policies))
	here := func(entries []entry) []entry {
		return slices.DeleteFunc(entries, func(e entry) bool { return e.vhost != "" && e.vhost != vhost })
	}
	defaultType := topology.Classic
	for _, e := range vhosts {
		if e.name == vhost && e.defaultQueueType != "" && e.defaultQueueType != "undefined" {
			defaultType = topology.QueueType(e.defaultQueueType)
		}
	}
	a := assembler{reader: r, file: &file, index: map[topology.Entity]int{}}
	for _, e := range here(exchanges) {
		a.addExchange(e)
	}
	for _, e := range here(queues) {
		a.addQueue(e, defaultType)
	}
	for _, e := range here(bindings) {
		a.addBinding(e)
	}
	for _, e := range here(policies) {
		file.Policies = append(file.Policies, Policy{
			Name: e.name, Pattern: e.pattern, ApplyTo: cmp.Or(e.applyTo, "all"), Priority: e.priority, Definition: e.args,
		})
	}
	return file
}

func (r *reader) pickVHost(root *yaml.Node, wanted string, entries []entry) string {
	named := map[string]bool{}
	for _, e := range entries {
		if e.vhost != "" {
			named[e.vhost] = true
		}
	}
	names := slices.Sorted(maps.Keys(named))
	switch {
	case len(names) == 0 || named[wanted]:
	case wanted != "":
		r.fail(root, "the definitions have nothing for vhost %q, only for %q", wanted, names)
	case len(names) > 1:
		r.fail(root, "the definitions cover the vhosts %q; choose one", names)
	default:
		return names[0]
	}
	return wanted
}

// assembler turns the flat sections of definitions into a spec.
type assembler struct {
	*reader
	file  *File
	index map[topology.Entity]int // into the spec's exchanges or queues
}

func (a assembler) addExchange(e entry) {
	if e.name == "" && hasKey(e.node, "name") {
		return // the default exchange
	}
	exchange := topology.Exchange{
		Name: e.name, Kind: topology.ExchangeKind(cmp.Or(e.kind, string(topology.Direct))), Bare: true, Args: e.args,
		Temporary: !e.durable, AutoDelete: e.autoDelete, Internal: e.internal, Existing: strings.HasPrefix(e.name, "amq."),
	}
	a.validate(e.node, topology.Spec{Exchanges: []topology.Exchange{exchange}})
	a.index[topology.Entity{Kind: topology.ExchangeEntity, Name: e.name}] = len(a.file.Spec.Exchanges)
	a.file.Spec.Exchanges = append(a.file.Spec.Exchanges, exchange)
}

func (a assembler) addQueue(e entry, defaultType topology.QueueType) {
	if serverNamed(e.name) {
		a.file.Skipped = append(a.file.Skipped, fmt.Sprintf("the server-named queue %q", e.name))
		return
	}
	if !e.durable || e.autoDelete {
		defaultType = topology.Classic
	}
	kind, _ := e.args["x-queue-type"].(string)
	delete(e.args, "x-queue-type")
	if kind == "undefined" {
		kind = ""
	}
	for _, name := range slices.Sorted(maps.Keys(e.args)) {
		if declare.IsMirroring(name) {
			delete(e.args, name)
			a.file.Skipped = append(a.file.Skipped, fmt.Sprintf("the argument %q of queue %q, which has no effect", name, e.name))
		}
	}
	queue := topology.Queue{
		Name: e.name, Type: cmp.Or(topology.QueueType(cmp.Or(kind, e.kind)), defaultType), Bare: true, Args: e.args,
		Temporary: !e.durable, AutoDelete: e.autoDelete,
	}
	a.validate(e.node, topology.Spec{Queues: []topology.Queue{queue}})
	a.index[topology.Entity{Kind: topology.QueueEntity, Name: e.name}] = len(a.file.Spec.Queues)
	a.file.Spec.Queues = append(a.file.Spec.Queues, queue)
}

func serverNamed(queue string) bool { return strings.HasPrefix(queue, "amq.") }

// addBinding takes a destination that the file does not declare as Existing.
func (a assembler) addBinding(e entry) {
	spec := &a.file.Spec
	to := topology.Entity{Kind: topology.EntityKind(e.toKind), Name: e.destination}
	binding := topology.Binding{Exchange: e.source, Key: e.key, Args: e.args}
	at, declared := a.index[to]
	switch {
	case !hasKey(e.node, "source") || to.Name == "" || to.Kind != topology.QueueEntity && to.Kind != topology.ExchangeEntity:
		a.fail(e.node, `a binding needs a source, a destination, and "queue" or "exchange" as its destination_type`)
	case e.source == "" || to.Kind == topology.QueueEntity && serverNamed(to.Name):
	case to.Kind == topology.QueueEntity:
		if !declared {
			at, a.index[to] = len(spec.Queues), len(spec.Queues)
			spec.Queues = append(spec.Queues, topology.Queue{Name: to.Name, Existing: true})
		}
		spec.Queues[at].Bindings = append(spec.Queues[at].Bindings, binding)
	default:
		if !declared {
			at, a.index[to] = len(spec.Exchanges), len(spec.Exchanges)
			spec.Exchanges = append(spec.Exchanges, topology.Exchange{Name: to.Name, Existing: true})
		}
		spec.Exchanges[at].Bindings = append(spec.Exchanges[at].Bindings, binding)
	}
}
