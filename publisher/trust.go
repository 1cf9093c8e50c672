package publisher

import (
	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// usualSize is a body size that no broker is likely to refuse.
	usualSize = 64 << 10
	// maxTrusted bounds what trust remembers.
	maxTrusted = 4096
	// keysToClear is how many new routing keys in a row an exchange must accept
	// before its keys are no longer probed one by one.
	keysToClear = 1000
)

// trust remembers what kinds of message the broker has accepted.
//
// The broker answers a bad message by closing the channel, without saying which
// one it was and without confirming the good ones before it. So only a message
// like one it has accepted may share the main channel; others are probed.
type trust struct {
	accepted map[signature]struct{}
	largest  int
	// keysMatter has the exchanges that refused a routing key, each with the number of
	// new keys that it must still accept.
	keysMatter map[string]int
	// lowSizeLimit says that the broker refused a body below usualSize.
	lowSizeLimit bool
}

// signature is what the broker checks of a message, apart from its size.
type signature struct{ exchange, userID, routingKey string }

func (t *trust) signatureOf(c *content) signature {
	s := signature{exchange: c.exchange, userID: c.UserId}
	if t.keysMatter[c.exchange] > 0 {
		s.routingKey = c.routingKey
	}
	return s
}

// knows reports whether the broker has accepted a message like c.
func (t *trust) knows(c *content) bool {
	if size := len(c.Body); size > t.largest && (size > usualSize || t.lowSizeLimit) {
		return false
	}
	_, known := t.accepted[t.signatureOf(c)]
	return known
}

func (t *trust) noteAccepted(c *content) {
	if t.accepted == nil || len(t.accepted) >= maxTrusted {
		t.accepted = map[signature]struct{}{}
	}
	if t.keysMatter[c.exchange] > 1 {
		t.keysMatter[c.exchange]--
	} else {
		delete(t.keysMatter, c.exchange)
	}
	t.accepted[t.signatureOf(c)] = struct{}{}
	t.largest = max(t.largest, len(c.Body))
}

// noteRefused makes knows stricter, if c was refused although it is like an accepted message.
func (t *trust) noteRefused(c *content, reply *amqp.Error) {
	known := t.knows(c)
	if known {
		delete(t.accepted, t.signatureOf(c))
	}
	switch {
	case reply.Code == amqp.PreconditionFailed && known:
		t.lowSizeLimit = true
	case reply.Code == amqp.AccessRefused && (known || t.keysMatter[c.exchange] > 0):
		if t.keysMatter == nil {
			t.keysMatter = map[string]int{}
		}
		t.keysMatter[c.exchange] = keysToClear
	}
}

// forget starts afresh, after a trusted message closed the main channel.
func (t *trust) forget() { t.accepted, t.largest = nil, 0 }
