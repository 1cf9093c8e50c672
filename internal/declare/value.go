package declare

import (
	"fmt"
	"reflect"
	"strconv"
)

// sameValue compares two AMQP values as the broker does: numbers by value
// whatever their width, and strings and bytes by content.
func sameValue(a, b any) bool { return reflect.DeepEqual(canonical(a), canonical(b)) }

func canonical(value any) any {
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return v.Int()
	case v.CanUint():
		return int64(v.Uint()) //nolint:gosec // AMQP's unsigned integers have at most 32 bits
	case v.CanFloat() && v.Float() == float64(int64(v.Float())):
		return int64(v.Float())
	case v.CanFloat():
		return v.Float()
	}
	if bytes, ok := value.([]byte); ok {
		return string(bytes)
	}
	return value
}

// describe shows an AMQP value in a message.
func describe(value any) string {
	if text, ok := value.(string); ok {
		return strconv.Quote(text)
	}
	return fmt.Sprint(value)
}
