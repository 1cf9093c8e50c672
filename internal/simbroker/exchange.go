package simbroker

import (
	"reflect"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The exchange kinds.
const (
	direct  = "direct"
	fanout  = "fanout"
	topic   = "topic"
	headers = "headers"
	// delayedMessage routes as its x-delayed-type says. It first holds a message whose
	// x-delay header is from 1 to 2^32-1 milliseconds, and returns it if it is mandatory.
	delayedMessage = "x-delayed-message"
)

type exchange struct {
	name, kind                    string
	durable, autoDelete, internal bool
	args                          amqp.Table
	bindings                      []binding
}

// binding leads to a queue or to an exchange.
type binding struct {
	queue    *queue
	exchange *exchange
	key      string
	args     amqp.Table
}

// route returns the queues that m reaches from its exchange.
func (b *Broker) route(m *message) (queues []*queue) {
	if m.exchange == "" {
		if q := b.queues[m.key]; q != nil {
			return []*queue{q}
		}
		return nil
	}
	var visited []*exchange
	var visit func(*exchange)
	visit = func(e *exchange) {
		if e == nil || slices.Contains(visited, e) {
			return
		}
		visited = append(visited, e)
		var matched bool
		for _, binding := range e.bindings {
			if !e.matches(binding, m) {
				continue
			}
			matched = true
			visit(binding.exchange)
			if binding.queue != nil && !slices.Contains(queues, binding.queue) {
				queues = append(queues, binding.queue)
			}
		}
		if alternate, set := e.args[argAlternate].(string); set && !matched {
			visit(b.exchanges[alternate])
		}
	}
	visit(b.exchanges[m.exchange])
	return queues
}

func (e *exchange) matches(b binding, m *message) bool {
	kind := e.kind
	if kind == delayedMessage {
		kind, _ = e.args["x-delayed-type"].(string)
	}
	switch kind {
	case fanout:
		return true
	case topic:
		return topicMatches(words(b.key), words(m.key))
	case headers:
		return headersMatch(b.args, m.Headers)
	}
	return b.key == m.key
}

func words(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

func topicMatches(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return topicMatches(pattern[1:], key) || len(key) > 0 && topicMatches(pattern, key[1:])
	}
	return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && topicMatches(pattern[1:], key[1:])
}

func headersMatch(wanted, have amqp.Table) bool {
	mode, _ := wanted["x-match"].(string)
	mode, withX := strings.CutSuffix(mode, "-with-x")
	var compared, equal int
	for name, value := range wanted {
		if name == "x-match" || strings.HasPrefix(name, "x-") && !withX {
			continue
		}
		if compared++; reflect.DeepEqual(value, have[name]) {
			equal++
		}
	}
	if mode == "any" {
		return equal > 0
	}
	return equal == compared
}

// unbind removes the chosen bindings of e, and an auto-delete e with its last one.
func (b *Broker) unbind(e *exchange, chosen func(binding) bool) {
	had := len(e.bindings)
	if e.bindings = slices.DeleteFunc(e.bindings, chosen); e.autoDelete && had > 0 && len(e.bindings) == 0 {
		b.deleteExchange(e)
	}
}

func (b *Broker) deleteExchange(e *exchange) {
	delete(b.exchanges, e.name)
	for _, source := range b.exchanges {
		b.unbind(source, func(binding binding) bool { return binding.exchange == e })
	}
}
