// Package wire translates messages to and from what AMQP carries and what an
// outbox stores, and refuses what a broker or a consumer could not take.
package wire

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Message mirrors surehop.Message field for field, so that the two convert for
// free and the compiler keeps them in step.
type Message struct {
	Exchange        string
	RoutingKey      string
	Body            []byte
	ID              string
	OrderKey        string
	Headers         map[string]any
	ContentType     string
	ContentEncoding string
	CorrelationID   string
	ReplyTo         string
	Type            string
	AppID           string
	UserID          string
	Timestamp       time.Time
	TTL             time.Duration
	Priority        uint8
	Metadata        *Metadata
}

const (
	// MaxShortString is the longest name, key or string property that AMQP carries.
	MaxShortString = 255
	// MaxOrderKey is the longest OrderKey.
	MaxOrderKey = 1024
	// MaxBody is the largest body that RabbitMQ can be configured to accept.
	MaxBody = 512 << 20
	// FrameMax is the frame size that connections ask for. A message's headers and
	// properties must fit in one frame.
	FrameMax = 128 << 10

	// A new message leaves room in its frame for a trail, and a rerouted one for
	// the headers that the broker adds.
	maxProperties         = 112 << 10
	maxReroutedProperties = 118 << 10
	maxHeaders            = 8000
	maxReroutedHeaders    = 8100

	maxTTL        = 10 * 365 * 24 * time.Hour // the broker's limit
	directReplyTo = "amq.rabbitmq.reply-to"
)

// shortStringNames names the results of shortStrings.
var shortStringNames = [...]string{
	"Exchange", "RoutingKey", "ID", "ContentType", "ContentEncoding",
	"CorrelationID", "ReplyTo", "Type", "AppID", "UserID",
}

// shortStrings lists the fields that travel as AMQP short strings. Envelopes
// store them in this order.
func (m *Message) shortStrings() [len(shortStringNames)]*string {
	return [...]*string{
		&m.Exchange, &m.RoutingKey, &m.ID, &m.ContentType, &m.ContentEncoding,
		&m.CorrelationID, &m.ReplyTo, &m.Type, &m.AppID, &m.UserID,
	}
}

// Publishing is a message that is fit to send.
type Publishing struct {
	amqp.Publishing

	PropertiesSize int // an upper bound on the frame that carries the properties
}

// Size is about what p takes on the wire.
func (p *Publishing) Size() int { return len(p.Body) + p.PropertiesSize }

// Prepare checks m and returns it as a persistent publishing, which shares m's
// body and nothing else.
func Prepare(m *Message) (p Publishing, err error) {
	if err := m.checkFields(); err != nil {
		return p, err
	}
	headers, err := m.table()
	if err != nil {
		return p, err
	}
	p.Publishing = amqp.Publishing{
		Headers:         headers,
		ContentType:     m.ContentType,
		ContentEncoding: m.ContentEncoding,
		DeliveryMode:    amqp.Persistent,
		Priority:        m.Priority,
		CorrelationId:   m.CorrelationID,
		ReplyTo:         m.ReplyTo,
		MessageId:       m.ID,
		Timestamp:       m.Timestamp,
		Type:            m.Type,
		UserId:          m.UserID,
		AppId:           m.AppID,
		Body:            m.Body,
	}
	if m.TTL > 0 {
		p.Expiration = strconv.FormatInt(ceilMillis(m.TTL), 10)
	}
	if m.OrderKey != "" && m.Priority > 0 { // the queue would let it overtake its key
		headers[headerPriority], p.Priority = m.Priority, 0
	}
	p.PropertiesSize = PropertiesSize(&p.Publishing)
	if len(m.Headers) == 0 && m.metadata().headers == nil {
		return p, nil
	}
	return p, p.addBackup(m.Resent())
}

func (m *Message) checkFields() error {
	for i, field := range m.shortStrings() {
		if len(*field) > MaxShortString {
			return tooLong(shortStringNames[i], len(*field), MaxShortString)
		}
	}
	switch {
	case len(m.OrderKey) > MaxOrderKey:
		return tooLong("OrderKey", len(m.OrderKey), MaxOrderKey)
	case len(m.Body) > MaxBody:
		return tooLong("Body", len(m.Body), MaxBody)
	case m.TTL < 0 || m.TTL > maxTTL:
		return fmt.Errorf("TTL is %v; it must be between zero and ten years", m.TTL)
	case m.ReplyTo == directReplyTo:
		return errors.New("ReplyTo asks for direct reply-to, which needs a consumer on the publisher's own channel; name a queue")
	}
	return nil
}

// table returns the headers that travel with m.
func (m *Message) table() (amqp.Table, error) {
	headers, err := Table(m.Headers)
	if err != nil {
		return nil, fmt.Errorf("header %w", err)
	}
	for name := range headers {
		if strings.HasPrefix(name, ownPrefix) {
			return nil, fmt.Errorf("header %.64q: names that start with %q are the library's own", name, ownPrefix)
		}
	}
	for _, name := range [...]string{"CC", "BCC"} {
		if value, set := headers[name]; set {
			if _, isList := value.([]any); !isList {
				return nil, fmt.Errorf("header %q routes copies of the message, so it must be a list of routing keys", name)
			}
		}
	}
	if value, set := headers[headerStreamFilter]; set {
		if _, isText := value.(string); !isText { // a stream would close the connection
			return nil, fmt.Errorf("header %q must be a string", headerStreamFilter)
		}
	}
	return m.withOwnHeaders(headers)
}

// addBackup adds the header for streams, and checks that all fits. A message that
// was accepted earlier goes without the backup if there is no room for it.
func (p *Publishing) addBackup(accepted bool) error {
	if err := p.checkRoom(); err != nil {
		return err
	}
	backup := streamBackup(p.Headers)
	if backup == nil {
		return nil
	}
	p.Headers[headerBackup] = backup
	p.PropertiesSize = PropertiesSize(&p.Publishing)
	err := p.checkRoom()
	if err == nil {
		return nil
	}
	if !accepted {
		return fmt.Errorf("%w, and lists and maps count twice", err)
	}
	delete(p.Headers, headerBackup)
	p.PropertiesSize = PropertiesSize(&p.Publishing)
	return nil
}

func (p *Publishing) checkRoom() error {
	sizeLimit, countLimit := maxProperties, maxHeaders
	if _, rerouted := p.Headers[headerRoutingKey]; rerouted {
		sizeLimit, countLimit = maxReroutedProperties, maxReroutedHeaders
	}
	if len(p.Headers) > countLimit {
		return fmt.Errorf("there are %d headers; the limit is %d", len(p.Headers), countLimit)
	}
	if p.PropertiesSize > sizeLimit {
		return tooLong("Headers, with the other properties,", p.PropertiesSize, sizeLimit)
	}
	return nil
}

// PropertiesSize is an upper bound on the frame that carries p's properties.
func PropertiesSize(p *amqp.Publishing) int {
	const fixed = frameOverhead + 14 + 10 + 9 // content header, numeric properties, string lengths
	return fixed + tableSize(p.Headers) + len(p.ContentType) + len(p.ContentEncoding) + len(p.CorrelationId) +
		len(p.ReplyTo) + len(p.Expiration) + len(p.MessageId) + len(p.Type) + len(p.UserId) + len(p.AppId)
}

func tooLong(what string, size, limit int) error {
	return fmt.Errorf("%s is %d bytes long; the limit is %d", what, size, limit)
}

func ceilMillis(d time.Duration) int64 {
	return (d + time.Millisecond - 1).Milliseconds()
}

// ttlOf reads a count of milliseconds that anyone may have written.
func ttlOf(millis int64) time.Duration {
	return time.Duration(min(max(millis, 0), maxTTL.Milliseconds())) * time.Millisecond
}
