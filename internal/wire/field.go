package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// This file is AMQP's field-table encoding, which amqp091-go keeps private.

var (
	be = binary.BigEndian

	errTruncated = errors.New("it ends in the middle of a value")
)

// appendTable encodes a result of Table. Keys are sorted, so that equal tables
// give equal bytes.
func appendTable(dst []byte, table amqp.Table) []byte {
	start := len(dst)
	dst = append(dst, 0, 0, 0, 0)
	if len(table) == 0 {
		return dst
	}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		dst = appendField(appendShort(dst, key), table[key])
	}
	return patchLength(dst, start)
}

func patchLength(dst []byte, start int) []byte {
	be.PutUint32(dst[start:], uint32(len(dst)-start-4))
	return dst
}

func appendShort(dst []byte, s string) []byte {
	return append(append(dst, byte(len(s))), s...)
}

func appendField(dst []byte, value any) []byte {
	switch v := value.(type) {
	case bool:
		if v {
			return append(dst, 't', 1)
		}
		return append(dst, 't', 0)
	case int8:
		return append(dst, 'b', byte(v))
	case uint8:
		return append(dst, 'B', v)
	case int16:
		return be.AppendUint16(append(dst, 's'), uint16(v))
	case uint16:
		return be.AppendUint16(append(dst, 'u'), v)
	case int32:
		return be.AppendUint32(append(dst, 'I'), uint32(v))
	case uint32:
		return be.AppendUint32(append(dst, 'i'), v)
	case int64:
		return be.AppendUint64(append(dst, 'l'), uint64(v))
	case float32:
		return be.AppendUint32(append(dst, 'f'), math.Float32bits(v))
	case float64:
		return be.AppendUint64(append(dst, 'd'), math.Float64bits(v))
	case amqp.Decimal:
		return be.AppendUint32(append(dst, 'D', v.Scale), uint32(v.Value))
	case time.Time:
		return be.AppendUint64(append(dst, 'T'), uint64(v.Unix()))
	case string:
		return append(be.AppendUint32(append(dst, 'S'), uint32(len(v))), v...)
	case []byte:
		return append(be.AppendUint32(append(dst, 'x'), uint32(len(v))), v...)
	case amqp.Table:
		return appendTable(append(dst, 'F'), v)
	case map[string]any:
		return appendTable(append(dst, 'F'), v)
	case []any:
		start := len(dst) + 1
		dst = append(dst, 'A', 0, 0, 0, 0)
		for _, item := range v {
			dst = appendField(dst, item)
		}
		return patchLength(dst, start)
	default:
		return append(dst, 'V')
	}
}

// cursor reads encoded values. After its first error it has nothing left, and
// reads give zeros.
type cursor struct {
	rest []byte
	err  error
}

func (c *cursor) fail(err error) {
	if c.err == nil && err != nil {
		c.rest, c.err = nil, err
	}
}

func (c *cursor) take(n uint64) []byte {
	if n > uint64(len(c.rest)) {
		c.fail(errTruncated)
		return nil
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

// number reads an unsigned big-endian integer of the given width.
func (c *cursor) number(width uint64) uint64 { return bigEndian(c.take(width)) }

// sized reads a length of the given width, and then that many bytes.
func (c *cursor) sized(width uint64) []byte { return c.take(c.number(width)) }

func bigEndian(data []byte) (n uint64) {
	for _, b := range data {
		n = n<<8 | uint64(b)
	}
	return n
}

// field reads one value's type tag and its bytes.
func (c *cursor) field() (tag byte, data []byte) {
	switch tag = byte(c.number(1)); tag {
	case 'V':
	case 't', 'b', 'B':
		data = c.take(1)
	case 's', 'u':
		data = c.take(2)
	case 'I', 'i', 'f':
		data = c.take(4)
	case 'D':
		data = c.take(5)
	case 'l', 'd', 'T':
		data = c.take(8)
	case 'S', 'x', 'F', 'A':
		data = c.sized(4)
	default:
		c.fail(fmt.Errorf("it has a value of unknown type %q", tag))
	}
	return tag, data
}

func parseTable(data []byte, depth int) (map[string]any, error) {
	table := map[string]any{}
	c := cursor{rest: data}
	for len(c.rest) > 0 {
		key := string(c.sized(1))
		table[key] = c.value(depth)
	}
	return table, c.err
}

func parseList(data []byte, depth int) (list []any, _ error) {
	c := cursor{rest: data}
	for len(c.rest) > 0 {
		list = append(list, c.value(depth))
	}
	return list, c.err
}

func (c *cursor) value(depth int) (value any) {
	tag, data := c.field()
	var err error
	switch {
	case c.err != nil:
	case tag == 'S':
		value = string(data)
	case tag == 'x':
		value = append([]byte{}, data...)
	case tag != 'F' && tag != 'A':
		value = parseScalar(tag, bigEndian(data))
	case depth >= maxDepth:
		err = errTooDeep
	case tag == 'F':
		value, err = parseTable(data, depth+1)
	default:
		value, err = parseList(data, depth+1)
	}
	c.fail(err)
	return value
}

func parseScalar(tag byte, bits uint64) any {
	switch tag {
	case 't':
		return bits != 0
	case 'b':
		return int8(bits)
	case 'B':
		return uint8(bits)
	case 's':
		return int16(bits)
	case 'u':
		return uint16(bits)
	case 'I':
		return int32(bits)
	case 'i':
		return uint32(bits)
	case 'l':
		return int64(bits)
	case 'f':
		return math.Float32frombits(uint32(bits))
	case 'd':
		return math.Float64frombits(bits)
	case 'D':
		return amqp.Decimal{Scale: uint8(bits >> 32), Value: int32(bits)}
	case 'T':
		return time.Unix(int64(bits), 0)
	default:
		return nil
	}
}
