package simbroker

import (
	"bytes"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// reader takes values from a frame's payload. It panics on a malformed one, which fails the test.
type reader struct{ rest []byte }

func (r *reader) take(n int) []byte {
	taken := r.rest[:n:len(r.rest)]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) uint8() uint8       { return r.take(1)[0] }
func (r *reader) uint16() uint16     { return be.Uint16(r.take(2)) }
func (r *reader) uint32() uint32     { return be.Uint32(r.take(4)) }
func (r *reader) uint64() uint64     { return be.Uint64(r.take(8)) }
func (r *reader) string() string     { return string(r.take(int(r.uint8()))) }
func (r *reader) longString() []byte { return r.take(int(r.uint32())) }
func (r *reader) time() time.Time    { return time.Unix(int64(r.uint64()), 0) }

// firstName reads the name that follows the reserved field at the start of most requests.
func (r *reader) firstName() string {
	r.uint16()
	return r.string()
}

func (r *reader) flags(flags ...*bool) {
	bits := r.uint8()
	for i, flag := range flags {
		*flag = bits&(1<<i) != 0
	}
}

func (r *reader) flag() bool { return r.uint8()&1 != 0 }

func (r *reader) table() amqp.Table {
	table := amqp.Table{}
	for fields := (reader{r.longString()}); len(fields.rest) > 0; {
		name := fields.string()
		table[name] = fields.field()
	}
	return table
}

func (r *reader) field() any {
	switch tag := r.uint8(); tag {
	case 'V':
		return nil
	case 't':
		return r.flag()
	case 'b':
		return int8(r.uint8())
	case 'B':
		return r.uint8()
	case 's':
		return int16(r.uint16())
	case 'u':
		return r.uint16()
	case 'I':
		return int32(r.uint32())
	case 'i':
		return r.uint32()
	case 'l':
		return int64(r.uint64())
	case 'f':
		return math.Float32frombits(r.uint32())
	case 'd':
		return math.Float64frombits(r.uint64())
	case 'D':
		return amqp.Decimal{Scale: r.uint8(), Value: int32(r.uint32())}
	case 'S':
		return string(r.longString())
	case 'x':
		return bytes.Clone(r.longString())
	case 'T':
		return r.time()
	case 'F':
		return r.table()
	case 'A':
		list := []any{}
		for items := (reader{r.longString()}); len(items.rest) > 0; {
			list = append(list, items.field())
		}
		return list
	default:
		panic(fmt.Sprintf("simbroker: unknown field type %q", tag))
	}
}

func (r *reader) properties(p *amqp.Publishing) {
	flags := r.uint16()
	next := func() bool {
		set := flags&(1<<15) != 0
		flags <<= 1
		return set
	}
	text := func(into ...*string) {
		for _, value := range into {
			if next() {
				*value = r.string()
			}
		}
	}
	text(&p.ContentType, &p.ContentEncoding)
	if next() {
		p.Headers = r.table()
	}
	if next() {
		p.DeliveryMode = r.uint8()
	}
	if next() {
		p.Priority = r.uint8()
	}
	text(&p.CorrelationId, &p.ReplyTo, &p.Expiration, &p.MessageId)
	if next() {
		p.Timestamp = r.time()
	}
	text(&p.Type, &p.UserId, &p.AppId)
}

// integer returns a field of any integer type.
func integer(field any) (value int64, ok bool) {
	switch v := field.(type) {
	case int8:
		return int64(v), true
	case uint8:
		return int64(v), true
	case int16:
		return int64(v), true
	case uint16:
		return int64(v), true
	case int32:
		return int64(v), true
	case uint32:
		return int64(v), true
	case int:
		return int64(v), true
	case int64:
		return v, true
	}
	return 0, false
}
