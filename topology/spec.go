// Package topology declares exchanges, queues and bindings, and declares them
// again after every reconnect.
//
// The zero value of each setting is the one that keeps messages: everything is
// durable, queues are quorum queues, and each comes with its retry queues and a
// dead queue, joined by at-least-once dead-lettering.
package topology

import (
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/internal/sidequeue"
)

// Spec is a set of exchanges and queues, with their bindings. It may bind to
// exchanges that it does not list, if those exist already.
type Spec struct {
	Exchanges []Exchange
	Queues    []Queue
}

// Validate reports every fault in the spec, each as an ErrInvalid.
func (s Spec) Validate() error {
	_, err := s.layout()
	return err
}

// Mermaid draws the spec and its side queues as a Mermaid flowchart. Solid arrows
// are bindings; dotted ones are what the broker dead-letters or cannot route.
func (s Spec) Mermaid() (string, error) {
	layout, err := s.layout()
	if err != nil {
		return "", err
	}
	return layout.Mermaid(), nil
}

func (s Spec) layout() (declare.Layout, error) { return declare.LayoutOf(s.Exchanges, s.Queues) }

// ExchangeKind is a string that names the way an exchange routes. Besides the
// constants, it can be a plugin's kind, such as "x-consistent-hash".
type ExchangeKind = declare.ExchangeKind

// The kinds that are built into RabbitMQ.
const (
	Direct  ExchangeKind = declare.Direct
	Fanout  ExchangeKind = declare.Fanout
	Topic   ExchangeKind = declare.Topic
	Headers ExchangeKind = declare.Headers
)

// Exchange describes an exchange.
type Exchange struct {
	Name string
	// Kind is Topic by default.
	Kind ExchangeKind
	// Bindings bring messages here from other exchanges.
	Bindings []Binding

	// Alternate names the exchange that gets the messages that match no binding.
	Alternate string
	// KeepUnroutable keeps the messages that match no binding in the queue
	// UnroutableQueue. Publishing one then succeeds.
	KeepUnroutable bool
	// Internal lets in messages from other exchanges only.
	Internal bool

	// Temporary lets a restart of the broker delete the exchange.
	Temporary bool
	// AutoDelete deletes the exchange with its last binding. It needs Temporary.
	AutoDelete bool
	// Existing says that someone else declares the exchange. It is never created
	// or compared, but it must be there, and its Bindings are made.
	Existing bool
	// Bare allows AutoDelete without Temporary, to match another tool's declaration.
	Bare bool

	// Args are further arguments. They cannot contradict the fields.
	Args map[string]any
}

// UnroutableQueue is the name of the queue that KeepUnroutable fills, and of
// the alternate exchange that leads to it.
func (e Exchange) UnroutableQueue() string { return sidequeue.Unroutable(e.Name) }

// Binding brings messages from Exchange to the queue or exchange that lists it.
type Binding = struct {
	Exchange string
	// Key is the routing key, or the pattern for a Topic exchange.
	Key string
	// Headers are the values that a Headers exchange looks for.
	Headers map[string]any
	// MatchAny makes one of Headers enough. By default all must match.
	MatchAny bool
	// Args are further arguments. They cannot contradict the fields.
	Args map[string]any
}
