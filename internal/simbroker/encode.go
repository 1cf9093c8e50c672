package simbroker

import (
	"encoding/binary"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var be = binary.BigEndian

// longString is a method argument with a 32-bit length. A string has an 8-bit one.
type longString string

// appendFrame appends a frame around what payload appends.
func appendFrame(out []byte, kind byte, channel uint16, payload func([]byte) []byte) []byte {
	return append(appendSized(be.AppendUint16(append(out, kind), channel), payload), frameEnd)
}

func appendSized(out []byte, content func([]byte) []byte) []byte {
	at := len(out)
	out = content(append(out, 0, 0, 0, 0))
	be.PutUint32(out[at:], uint32(len(out)-at-4))
	return out
}

func appendMethod(out []byte, channel uint16, m method, args ...any) []byte {
	return appendFrame(out, frameMethod, channel, func(out []byte) []byte {
		out = be.AppendUint32(out, uint32(m))
		for _, arg := range args {
			out = appendArg(out, arg)
		}
		return out
	})
}

func appendArg(out []byte, arg any) []byte {
	switch arg := arg.(type) {
	case string:
		return append(append(out, byte(len(arg))), arg...)
	case longString:
		return append(be.AppendUint32(out, uint32(len(arg))), arg...)
	case time.Time:
		return be.AppendUint64(out, uint64(arg.Unix()))
	case amqp.Table:
		return appendSized(out, func(out []byte) []byte {
			for name, value := range arg {
				out = appendField(appendArg(out, name), value)
			}
			return out
		})
	}
	out, err := binary.Append(out, be, arg)
	if err != nil {
		panic(fmt.Sprintf("simbroker: cannot encode a %T", arg))
	}
	return out
}

func appendField(out []byte, value any) []byte {
	var tag byte
	switch v := value.(type) {
	case nil:
		return append(out, 'V')
	case []any:
		return appendSized(append(out, 'A'), func(out []byte) []byte {
			for _, item := range v {
				out = appendField(out, item)
			}
			return out
		})
	case string:
		tag, value = 'S', longString(v)
	case []byte:
		tag, value = 'x', longString(v)
	case int:
		tag, value = 'I', int32(v)
	case amqp.Table:
		tag = 'F'
	case time.Time:
		tag = 'T'
	case amqp.Decimal:
		tag = 'D'
	case bool:
		tag = 't'
	case int8:
		tag = 'b'
	case uint8:
		tag = 'B'
	case int16:
		tag = 's'
	case uint16:
		tag = 'u'
	case int32:
		tag = 'I'
	case uint32:
		tag = 'i'
	case int64:
		tag = 'l'
	case float32:
		tag = 'f'
	case float64:
		tag = 'd'
	default:
		panic(fmt.Sprintf("simbroker: AMQP has no field type for a %T", value))
	}
	return appendArg(append(out, tag), value)
}

// appendProperties appends the flags and the properties that are set.
func appendProperties(out []byte, p *amqp.Publishing) []byte {
	at, flags, bit := len(out), uint16(0), uint16(1<<15)
	out = append(out, 0, 0)
	put := func(set bool, value any) {
		if set {
			out, flags = appendArg(out, value), flags|bit
		}
		bit >>= 1
	}
	text := func(value string) { put(value != "", value) }
	text(p.ContentType)
	text(p.ContentEncoding)
	put(len(p.Headers) > 0, p.Headers)
	put(p.DeliveryMode != 0, p.DeliveryMode)
	put(p.Priority != 0, p.Priority)
	text(p.CorrelationId)
	text(p.ReplyTo)
	text(p.Expiration)
	text(p.MessageId)
	put(!p.Timestamp.IsZero(), p.Timestamp)
	text(p.Type)
	text(p.UserId)
	text(p.AppId)
	be.PutUint16(out[at:], flags)
	return out
}

// contentParts returns the frames of a message after those in start. The parts share p.Body.
func contentParts(start []byte, channel uint16, frameSize int, p *amqp.Publishing) [][]byte {
	framing := appendFrame(start, frameHeader, channel, func(out []byte) []byte {
		out = be.AppendUint64(append(out, 0, 60, 0, 0), uint64(len(p.Body)))
		return appendProperties(out, p)
	})
	parts := make([][]byte, 0, 3)
	for body := p.Body; len(body) > 0; {
		size := min(len(body), frameSize-frameStart-1)
		framing = be.AppendUint32(be.AppendUint16(append(framing, frameBody), channel), uint32(size))
		parts = append(parts, framing, body[:size])
		framing, body = []byte{frameEnd}, body[size:]
	}
	return append(parts, framing)
}
