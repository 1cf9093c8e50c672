package wire

import (
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// ownPrefix starts the name of each header that the library writes. They never
// appear in Message.Headers.
const ownPrefix = "x-surehop-"

const (
	headerOrderKey    = ownPrefix + "order-key"
	headerPriority    = ownPrefix + "priority"
	headerHop         = ownPrefix + "hop"
	headerHookHeaders = ownPrefix + "hook-headers"
)

// Metadata is what the library adds to a message. It never changes once a
// message points to it, and nil means none.
type Metadata struct {
	// hop tells a forwarded message from the one that its handler was given. It
	// belongs to the message with the ID in hopID.
	hop, hopID string
	// hookHeaders names the headers that a hook added when the library resent the
	// message. They can differ between two copies.
	hookHeaders []string
	// claimedUser is a sender's name that nothing proves.
	claimedUser string
	// headers are the library's other headers: a copy's history, and those of
	// releases that this one does not know.
	headers map[string]any

	resent, failOnNack bool
}

var (
	noMetadata       = &Metadata{}
	resentOnly       = &Metadata{resent: true}
	resentFailOnNack = &Metadata{resent: true, failOnNack: true}
)

func (m *Message) metadata() *Metadata {
	if m.Metadata == nil {
		return noMetadata
	}
	return m.Metadata
}

// Hop is empty unless a handler forwarded m.
func (m *Message) Hop() string { return m.metadata().hop }

// ClaimedUserID is the name of m's sender if nothing proves it.
func (m *Message) ClaimedUserID() string { return m.metadata().claimedUser }

// AddedByHook reports whether a hook added a header when the library resent m.
func (m *Message) AddedByHook(header string) bool {
	return slices.Contains(m.metadata().hookHeaders, header)
}

// Resent reports whether the library itself sends m on, from an outbox or to a
// retry or dead queue. Hooks may then add headers, but change none.
func (m *Message) Resent() bool { return m.metadata().resent }

// FailsOnNack reports whether m's sender does the waiting between tries itself.
func (m *Message) FailsOnNack() bool { return m.metadata().failOnNack }

// Resend returns m as a message that is Resent, and that FailsOnNack if that is set.
func Resend(m Message, failOnNack bool) Message {
	switch {
	case m.Metadata != nil:
		meta := *m.Metadata
		meta.resent, meta.failOnNack = true, failOnNack
		m.Metadata = &meta
	case failOnNack:
		m.Metadata = resentFailOnNack
	default:
		m.Metadata = resentOnly
	}
	return m
}

// MarkAddedByHook makes AddedByHook true for a header.
func (m *Message) MarkAddedByHook(header string) {
	if !m.AddedByHook(header) {
		meta := *m.metadata()
		meta.hookHeaders = append(slices.Clip(meta.hookHeaders), header)
		m.Metadata = &meta
	}
}

// SetHop makes m a message that a user publishes, with the given hop. It drops
// what m's metadata says about an earlier delivery.
func (m *Message) SetHop(hop string) {
	hookHeaders := m.metadata().hookHeaders
	if m.Metadata = nil; hop != "" || hookHeaders != nil {
		m.Metadata = &Metadata{hop: hop, hopID: m.ID, hookHeaders: hookHeaders}
	}
}

// OwnHop is Hop, unless the ID of m has changed since it got that.
func (m *Message) OwnHop() string {
	if meta := m.metadata(); meta.hopID == m.ID {
		return meta.hop
	}
	return ""
}

// withOwnHeaders adds the library's headers to the user's.
func (m *Message) withOwnHeaders(headers amqp.Table) (amqp.Table, error) {
	meta := m.metadata()
	if m.OrderKey == "" && meta.hop == "" && meta.hookHeaders == nil && meta.headers == nil {
		return headers, nil
	}
	own, err := Table(meta.headers)
	if err != nil {
		return nil, err
	}
	if headers == nil {
		headers = amqp.Table{}
	}
	maps.Copy(headers, own)
	putIfSet(headers, headerOrderKey, m.OrderKey)
	putIfSet(headers, headerHop, meta.hop)
	putIfSet(headers, headerHookHeaders, strings.Join(meta.hookHeaders, "\n"))
	return headers, nil
}

// setHeaders takes over headers as they travelled, and moves the library's own out of them.
func (m *Message) setHeaders(headers map[string]any, claimedUser string) {
	m.OrderKey = pop[string](headers, headerOrderKey)
	if priority := pop[uint8](headers, headerPriority); priority > 0 {
		m.Priority = priority
	}
	hop, hookHeaders := pop[string](headers, headerHop), pop[string](headers, headerHookHeaders)
	var others map[string]any
	for name, value := range headers {
		if strings.HasPrefix(name, ownPrefix) {
			if others == nil {
				others = map[string]any{}
			}
			others[name] = value
			delete(headers, name)
		}
	}
	if len(headers) > 0 {
		m.Headers = headers
	}
	if hop != "" || hookHeaders != "" || claimedUser != "" || others != nil {
		m.Metadata = &Metadata{hop: hop, hopID: m.ID, claimedUser: claimedUser, headers: others}
		if hookHeaders != "" {
			m.Metadata.hookHeaders = strings.Split(hookHeaders, "\n")
		}
	}
}

// pop removes a header and returns it, or zero if it has another type.
func pop[T any](headers map[string]any, name string) T {
	value, found := headers[name]
	if found {
		delete(headers, name)
	}
	typed, _ := value.(T)
	return typed
}

// putIfSet sets a header to value, or removes it if value is zero.
func putIfSet[T comparable](headers map[string]any, name string, value T) {
	var zero T
	if value == zero {
		delete(headers, name)
	} else {
		headers[name] = value
	}
}
