package simbroker

import (
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Cut resets the client's connections. Both sides notice at once, and new dials succeed.
func (c *Client) Cut() { c.CutNamed("") }

// CutNamed is Cut for the connections whose connection_name contains part.
func (c *Client) CutNamed(part string) {
	defer c.fault("cut %s", part)()
	for _, s := range c.sockets {
		if strings.Contains(s.conn.name, part) {
			s.conn.cut()
		}
	}
}

// CutUnnoticed is Cut that only the client notices. The broker keeps the connections,
// with their subscriptions and messages, until it misses their heartbeats.
func (c *Client) CutUnnoticed() {
	defer c.fault("cut, unnoticed by the broker")()
	for _, s := range c.sockets {
		s.blackHole = true
		s.reset(syscall.ECONNRESET)
	}
}

// BlackHole lets nothing more pass on the client's present connections. Each side
// notices only by missing heartbeats. New dials succeed.
func (c *Client) BlackHole() {
	defer c.fault("black hole")()
	for _, s := range c.sockets {
		s.blackHole = true
	}
}

// ForceClose closes the client's connections as an operator would, with CONNECTION_FORCED.
func (c *Client) ForceClose() {
	defer c.fault("forced close")()
	for _, s := range c.sockets {
		if !s.conn.ended && !s.conn.closing {
			s.conn.close(refuse(amqp.ConnectionForced, "closed by an operator"))
		}
	}
}

// RefuseDials makes the client's dials fail, or succeed again.
func (c *Client) RefuseDials(refuse bool) {
	defer c.fault("refuse dials: %t", refuse)()
	c.refusing = refuse
}

// SetLatency delays the client's traffic by this much in each direction.
func (c *Client) SetLatency(latency time.Duration) {
	defer c.fault("latency %v", latency)()
	c.latency = latency
}

// NackNext nacks the client's next n publishes in confirm mode, and enqueues none of them.
func (c *Client) NackNext(n int) {
	defer c.fault("nack the next %d publishes", n)()
	c.nacksLeft = n
}

// LoseConfirms sends no confirm for the client's next n publishes. The messages arrive.
func (c *Client) LoseConfirms(n int) {
	defer c.fault("lose %d confirms", n)()
	c.confirms.toLose = n
}

// HoldConfirms keeps back the client's confirms, or sends those that it kept.
func (c *Client) HoldConfirms(hold bool) {
	defer c.fault("hold confirms: %t", hold)()
	c.confirms.hold(hold)
}

// LoseAcks ignores the client's next n acks, nacks and rejects. Their messages stay unacked.
func (c *Client) LoseAcks(n int) {
	defer c.fault("lose %d acks", n)()
	c.acks.toLose = n
}

// HoldAcks keeps back the client's acks, nacks and rejects, or acts on those that it kept.
// They are lost if their channel ends first.
func (c *Client) HoldAcks(hold bool) {
	defer c.fault("hold acks: %t", hold)()
	c.acks.hold(hold)
}

// Permission is one of RabbitMQ's three.
type Permission string

// The permissions.
const (
	Configure Permission = "configure"
	Write     Permission = "write"
	Read      Permission = "read"
)

// Deny takes a permission from the client for the queues and exchanges whose names match
// a regular expression. It replaces the earlier one, and "" denies nothing. The default
// exchange is named amq.default.
func (c *Client) Deny(p Permission, pattern string) {
	defer c.fault("deny %s on %q", p, pattern)()
	if delete(c.denied, p); pattern != "" {
		c.denied[p] = regexp.MustCompile(pattern)
	}
}

// fault takes the mutex and records the step.
func (c *Client) fault(format string, args ...any) (unlock func()) {
	unlock = c.broker.lock()
	c.sockets = slices.DeleteFunc(c.sockets, func(s *socket) bool { return s.conn.ended && s.err != nil })
	c.broker.record(nil, 0, "fault for %s: "+format, append([]any{c.name}, args...))
	return unlock
}

// SetAlarm blocks each connection that publishes from now on, and gives it the reason.
// "" ends the alarm.
func (b *Broker) SetAlarm(reason string) {
	defer b.lock()()
	b.record(nil, 0, "alarm: %q", []any{reason})
	if b.alarm = reason; reason == "" {
		for _, c := range slices.Clone(b.connections) {
			c.unblock()
		}
	}
}

// DeleteQueue deletes a queue as an operator would, if it exists.
func (b *Broker) DeleteQueue(name string) {
	defer b.lock()()
	if q := b.queues[name]; q != nil {
		q.delete()
	}
}

// gate lets actions pass, loses some, or holds them back.
type gate struct {
	toLose  int
	holding bool
	held    []func()
}

func (g *gate) pass(action func()) {
	switch {
	case useOne(&g.toLose):
	case g.holding:
		g.held = append(g.held, action)
	default:
		action()
	}
}

func (g *gate) hold(holding bool) {
	held := g.held
	g.holding, g.held = holding, nil
	for _, action := range held {
		g.pass(action)
	}
}

// useOne counts down, and reports whether anything was left.
func useOne(left *int) bool {
	if *left <= 0 {
		return false
	}
	*left--
	return true
}
