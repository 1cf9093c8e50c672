package declare

import (
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// bounded reports whether r is a quorum queue that can refuse a publish.
func (r Resource) bounded() bool {
	if r.Kind != QueueEntity || r.Type != string(Quorum) || r.Args[argMaxLength] == nil && r.Args[argMaxBytes] == nil {
		return false
	}
	return r.Existing || r.Args[argOverflow] == rejectPublish
}

// boundedQueue routes a message as the broker would. Where it cannot tell how an
// exchange routes, it takes every way.
func (g *graph) boundedQueue(exchange, key string, headers amqp.Table) (string, bool) {
	if !g.bounded {
		return "", false
	}
	keys := routingKeys(key, headers)
	seen := map[Entity]bool{}
	for pending := []Entity{{ExchangeEntity, exchange}}; len(pending) > 0; {
		entity := pending[0]
		pending = pending[1:]
		if seen[entity] {
			continue
		}
		seen[entity] = true
		r, _ := g.find(entity)
		switch {
		case r.bounded():
			return r.Name, true
		case entity == Entity{ExchangeEntity, ""}:
			for _, name := range keys {
				pending = append(pending, Entity{QueueEntity, name})
			}
		case entity.Kind == ExchangeEntity:
			pending = append(pending, g.destinations(r, keys, headers)...)
		}
	}
	return "", false
}

// ReachesKind reports whether a message is sure to pass an exchange of a kind, by
// what this client has declared.
func (r *record) ReachesKind(kind, exchange, key string, headers amqp.Table) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	keys := routingKeys(key, headers)
	reached := []Entity{{ExchangeEntity, exchange}}
	for i := 0; i < len(reached); i++ {
		from, _ := r.known.find(reached[i])
		if from.Type == kind {
			return true
		}
		for _, route := range r.known.from[reached[i].Name] {
			if route.To.Kind != ExchangeEntity || slices.Contains(reached, route.To) {
				continue
			}
			if matches, _ := route.matches(ExchangeKind(from.Type), keys, headers); matches {
				reached = append(reached, route.To)
			}
		}
	}
	return false
}

func (g *graph) destinations(exchange Resource, keys []string, headers amqp.Table) []Entity {
	var reached []Entity
	var surelyRouted bool
	for _, route := range g.from[exchange.Name] {
		matches, sure := route.matches(ExchangeKind(exchange.Type), keys, headers)
		if matches || !sure {
			reached = append(reached, route.To)
		}
		// A temporary queue may be gone, and its binding with it.
		to, _ := g.find(route.To)
		surelyRouted = surelyRouted || matches && !to.temporaryQueue()
	}
	if alternate, ok := exchange.Args[argAlternate].(string); ok && !surelyRouted {
		reached = append(reached, Entity{ExchangeEntity, alternate})
	}
	return reached
}

func routingKeys(key string, headers amqp.Table) []string {
	keys := []string{key}
	for _, header := range []string{"CC", "BCC"} {
		copies, _ := headers[header].([]any)
		for _, value := range copies {
			if key, ok := value.(string); ok {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

func (r Route) matches(kind ExchangeKind, keys []string, headers amqp.Table) (matches, sure bool) {
	switch kind {
	case Fanout:
		return true, true
	case Headers:
		return headersMatch(r.Args, headers), true
	case Direct, Topic:
		for _, key := range keys {
			if key == r.Key || kind == Topic && topicMatches(words(r.Key), words(key)) {
				return true, true
			}
		}
		return false, true
	default:
		return false, false
	}
}

func words(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

// topicMatches goes back only to the latest "#", so no pattern makes it slow.
func topicMatches(pattern, key []string) bool {
	p, k := 0, 0
	afterHash, swallowed := -1, 0
	for k < len(key) {
		switch {
		case p < len(pattern) && pattern[p] == "#":
			p++
			afterHash, swallowed = p, k
		case p < len(pattern) && (pattern[p] == "*" || pattern[p] == key[k]):
			p, k = p+1, k+1
		case afterHash >= 0:
			swallowed++
			p, k = afterHash, swallowed
		default:
			return false
		}
	}
	for p < len(pattern) && pattern[p] == "#" {
		p++
	}
	return p == len(pattern)
}

func headersMatch(args map[string]any, headers amqp.Table) bool {
	mode, _ := args[argMatch].(string)
	mode, withX := strings.CutSuffix(mode, "-with-x")
	oneIsEnough := mode == "any"
	for name, wanted := range args {
		if name == argMatch || !withX && strings.HasPrefix(name, "x-") {
			continue
		}
		value, present := headers[name]
		if matches := present && (wanted == nil || sameValue(wanted, value)); matches == oneIsEnough {
			return matches
		}
	}
	return !oneIsEnough
}
