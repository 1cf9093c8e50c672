package wire

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// An envelope is the stored form of everything in a message but its body.
// Format 1, with big-endian integers:
//
//	1 byte     the format number
//	10 times   a 1-byte length and a string, in the order of shortStrings
//	1 byte     priority
//	8 bytes    TTL in milliseconds
//	1 byte     1 if a timestamp follows as 8 bytes of Unix seconds, else 0
//	the rest   the headers, the library's own included, as an AMQP field table
const envelopeFormat = 1

// AppendEnvelope checks m as Prepare does, and appends its envelope to dst.
func AppendEnvelope(dst []byte, m *Message) ([]byte, error) {
	p, err := Prepare(m)
	if err != nil {
		return dst, err
	}
	dst = append(dst, envelopeFormat)
	for _, field := range m.shortStrings() {
		dst = appendShort(dst, *field)
	}
	dst = be.AppendUint64(append(dst, m.Priority), uint64(ceilMillis(m.TTL)))
	if m.Timestamp.IsZero() {
		dst = append(dst, 0)
	} else {
		dst = be.AppendUint64(append(dst, 1), uint64(m.Timestamp.Unix()))
	}
	delete(p.Headers, headerPriority) // Prepare derives these again
	delete(p.Headers, headerBackup)
	return appendTable(dst, p.Headers), nil
}

// ParseEnvelope returns the message, without its body, that data describes.
// The result shares no memory with data.
func ParseEnvelope(data []byte) (Message, error) {
	var m Message
	c := cursor{rest: data}
	if format := c.number(1); c.err == nil && format != envelopeFormat {
		return Message{}, fmt.Errorf("the stored message has format %d, and this release reads format %d", format, envelopeFormat)
	}
	for _, field := range m.shortStrings() {
		*field = string(c.sized(1))
	}
	m.Priority = uint8(c.number(1))
	m.TTL = ttlOf(int64(c.number(8)))
	if c.number(1) != 0 {
		m.Timestamp = time.Unix(int64(c.number(8)), 0)
	}
	if table := c.sized(4); len(table) > 0 {
		headers, err := parseTable(table, 0)
		c.fail(err)
		m.setHeaders(headers, "")
	}
	if len(c.rest) > 0 {
		c.fail(errors.New("it has bytes after its end"))
	}
	if c.err != nil {
		return Message{}, fmt.Errorf("the stored message is corrupt: %w", c.err)
	}
	return m, nil
}

// AppendMeaning appends what a delivered message says besides its body: its route,
// its properties and the named headers. It leaves out the ID, and the timestamp, TTL
// and priority, which can differ between repeats. Digests are made from this, so it
// never changes.
func AppendMeaning(dst []byte, m *Message, headers []string) []byte {
	for _, field := range [...]string{
		m.Exchange, m.RoutingKey, m.ContentType, m.ContentEncoding, m.CorrelationID, m.ReplyTo, m.Type, m.AppID,
		cmp.Or(m.UserID, m.ClaimedUserID()),
	} {
		dst = appendShort(dst, field)
	}
	dst = append(be.AppendUint32(dst, uint32(len(m.OrderKey))), m.OrderKey...)
	dst = be.AppendUint32(dst, uint32(len(m.Body)))
	for _, name := range headers {
		dst = appendField(appendShort(dst, name), m.Headers[name])
	}
	return dst
}
