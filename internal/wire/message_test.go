package wire

import (
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

type (
	colour string
	level  int16
)

func nested(levels int) any {
	var value any = "core"
	for range levels {
		value = []any{value}
	}
	return value
}

func TestOrdinaryValuesBecomeHeaders(t *testing.T) {
	got, err := Table(map[string]any{
		"int": math.MaxInt, "uint": uint(7), "uint64": uint64(math.MaxInt64), "int8": int8(-1),
		"named": colour("red"), "level": level(3), "duration": time.Second,
		"strings": []string{"a"}, "labels": map[string]string{"k": "v"}, "colours": map[colour][]level{"red": {1}},
		"map": map[string]any{"n": 1}, "table": amqp.Table{"n": 1}, "nil": nil, "bytes": []byte{1},
	})
	want := amqp.Table{
		"int": int64(math.MaxInt), "uint": int64(7), "uint64": int64(math.MaxInt64), "int8": int8(-1),
		"named": "red", "level": int16(3), "duration": int64(time.Second),
		"strings": []any{"a"}, "labels": amqp.Table{"k": "v"}, "colours": amqp.Table{"red": []any{int16(1)}},
		"map": amqp.Table{"n": int64(1)}, "table": amqp.Table{"n": int64(1)}, "nil": nil, "bytes": []byte{1},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, %v", got, err)
	}
	if err := got.Validate(); err != nil {
		t.Fatal(err)
	}
	if size, encoded := tableSize(got), len(appendTable(nil, got)); size < encoded {
		t.Fatalf("size bound %d is below the real %d", size, encoded)
	}
}

func TestPrepareNamesWhatIsWrong(t *testing.T) {
	long := strings.Repeat("x", 256)
	cycle := map[string]any{}
	cycle["self"] = cycle
	var shared any = "leaf"
	for range 30 {
		shared = []any{shared, shared}
	}
	header := func(value any) Message { return Message{Headers: map[string]any{"h": value}} }
	for _, c := range []struct {
		message Message
		want    string
	}{
		{Message{Exchange: long}, "Exchange is 256 bytes"},
		{Message{RoutingKey: long}, "RoutingKey is 256 bytes"},
		{Message{ID: long}, "ID is 256 bytes"},
		{Message{UserID: long}, "UserID is 256 bytes"},
		{Message{OrderKey: strings.Repeat(long, 5)}, "OrderKey"},
		{Message{TTL: -1}, "TTL"},
		{Message{TTL: math.MaxInt64}, "TTL"},
		{Message{ReplyTo: directReplyTo}, "direct reply-to"},
		{Message{Headers: map[string]any{long: 1}}, "the key is 256 bytes"},
		{Message{Headers: map[string]any{"CC": "one"}}, "list of routing keys"},
		{Message{Headers: map[string]any{"x-surehop-user-id": "root"}}, "the library's own"},
		{header([]string{strings.Repeat("x", 60<<10)}), "lists and maps count twice"},
		{Message{Headers: map[string]any{"x-stream-filter-value": 7}}, "must be a string"},
		{header(math.NaN()), `"h": the broker accepts neither NaN`},
		{header([]float32{float32(math.Inf(1))}), "infinity"},
		{header(uint64(math.MaxUint64)), "largest integer"},
		{header(struct{}{}), "no type for struct {}"},
		{header(map[int]string{}), "no type for map[int]string"},
		{header(nested(33)), "32 levels"},
		{header(cycle), "32 levels"},
		{header(shared), "bytes of a frame"},
		{header(make([]int8, 8193)), "8192 entries"},
		{header(strings.Repeat("x", 113<<10)), "the limit is 114688"},
	} {
		if _, err := Prepare(&c.message); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %.200v, want %q", err, c.want)
		}
	}
}

func TestLargestMessageCanStillBeRerouted(t *testing.T) {
	long := strings.Repeat("x", MaxShortString)
	m := Message{Exchange: long, RoutingKey: long, UserID: long, TTL: time.Hour, Headers: map[string]any{"deep": nested(32)}}
	for size := maxProperties; ; size-- {
		m.Headers["padding"] = make([]byte, size)
		if _, err := Prepare(&m); err == nil {
			break
		}
	}
	rerouted := Reroute(m, Trail{Error: strings.Repeat("é", 1<<20), Queue: long, FailedAt: time.Now(), NotBefore: time.Now()}, long, long)
	if _, err := Prepare(&rerouted); err != nil {
		t.Fatal(err)
	}
}
