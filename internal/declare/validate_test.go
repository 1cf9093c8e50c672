package declare

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/surehop/surehop/internal/sidequeue"
)

// Spec stands in for topology.Spec.
type Spec struct {
	Exchanges []Exchange
	Queues    []Queue
}

func (s Spec) Layout() (Layout, error) { return LayoutOf(s.Exchanges, s.Queues) }

func (s Spec) Validate() error {
	_, err := s.Layout()
	return err
}

func queueSpec(q Queue) Spec       { return Spec{Queues: []Queue{q}} }
func exchangeSpec(e Exchange) Spec { return Spec{Exchanges: []Exchange{e}} }

func TestInvalidSpecsAreRefusedWithTheReason(t *testing.T) {
	type args = map[string]any
	for reason, spec := range map[string]Spec{
		"deleted with its connection":       queueSpec(Queue{Name: "q", Exclusive: true}),
		"last consumer leaves":              queueSpec(Queue{Name: "q", AutoDelete: true}),
		"server-named":                      queueSpec(Queue{}),
		"deletes an idle queue":             queueSpec(Queue{Name: "q", Args: args{"x-expires": 1000}}),
		"a quorum queue is replicated":      queueSpec(Queue{Name: "q", Type: Classic, Args: args{"x-ha-policy": "all"}}),
		`"ha-mode" asks for mirroring`:      queueSpec(Queue{Name: "q", Bare: true, Args: args{"ha-mode": "all"}}),
		"cannot be Temporary":               queueSpec(Queue{Name: "q", Type: Quorum, Temporary: true}),
		`"x-overflow" is "drop-head"`:       queueSpec(Queue{Name: "q", Args: args{"x-overflow": "drop-head"}}),
		`"x-dead-letter-exchange" is "dlx"`: queueSpec(Queue{Name: "q", Args: args{"x-dead-letter-exchange": "dlx"}}),
		"positive integer, not -1":          queueSpec(Queue{Name: "q", Args: args{"x-delivery-limit": -1}}),
		"counts nanoseconds":                queueSpec(Queue{Name: "q", Args: args{"x-message-ttl": time.Second}}),
		"AMQP has no type":                  queueSpec(Queue{Name: "q", Args: args{"x": struct{}{}}}),
		"MaxPriority":                       queueSpec(Queue{Name: "q", MaxPriority: 5}),
		"does not apply to a stream":        queueSpec(Queue{Name: "q", Type: Stream, MessageTTL: time.Hour}),
		"MessageTTL 60ns":                   queueSpec(Queue{Name: "q", MessageTTL: 60}),
		"retry delay 5ns":                   queueSpec(Queue{Name: "q", Retry: []time.Duration{5}}),
		"cannot be negative":                queueSpec(Queue{Name: "q", MaxLength: -1}),
		"needs DeadLetterExchange":          queueSpec(Queue{Name: "q", DeadLetterKey: "k"}),
		`type "lazy"`:                       queueSpec(Queue{Name: "q", Type: "lazy"}),
		"line break":                        queueSpec(Queue{Name: "q\n"}),
		`with ".retry.10s" added`:           queueSpec(Queue{Name: strings.Repeat("q", 246)}),
		"needs an exchange":                 queueSpec(Queue{Name: "q", Bindings: []Binding{{Key: "k"}}}),
		"the key has 256 bytes":             queueSpec(Queue{Name: "q", Bindings: []Binding{{Exchange: "e", Key: strings.Repeat("k", 256)}}}),
		"reserves names":                    exchangeSpec(Exchange{Name: "amq.mine"}),
		`kind "topics"`:                     exchangeSpec(Exchange{Name: "e", Kind: "topics"}),
		"with its last binding":             exchangeSpec(Exchange{Name: "e", AutoDelete: true}),
		"Alternate must be empty":           exchangeSpec(Exchange{Name: "e", KeepUnroutable: true, Alternate: "other"}),
		`"q.dead": is declared twice`:       {Queues: []Queue{{Name: "q"}, {Name: "q.dead"}}},
		"topic exchange would ignore": {
			Exchanges: []Exchange{{Name: "e"}},
			Queues:    []Queue{{Name: "q", Bindings: []Binding{{Exchange: "e", Headers: args{"a": 1}}}}},
		},
	} {
		if err := spec.Validate(); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), reason) {
			t.Errorf("want an ErrInvalid with %q, got %v", reason, err)
		}
	}
}

func TestEveryFaultIsReported(t *testing.T) {
	err := Spec{
		Exchanges: []Exchange{{}},
		Queues:    []Queue{{Name: "a", Exclusive: true, MaxLength: -1}, {Name: "b", Bindings: []Binding{{Headers: map[string]any{"h": 1}}}}},
	}.Validate()
	if err == nil || strings.Count(err.Error(), ErrInvalid.Error()) < 4 {
		t.Fatalf("want four faults, got %v", err)
	}
	if err := queueSpec(Queue{Name: "q", Bindings: []Binding{{Headers: map[string]any{"h": 1}}}}).Validate(); err == nil {
		t.Fatal("a binding without an exchange passed")
	}
}

func TestRetryQueueNames(t *testing.T) {
	for delay, want := range map[time.Duration]string{
		1500 * time.Microsecond: "2ms", 1500 * time.Millisecond: "1.5s", 10 * time.Second: "10s", time.Minute: "1m",
		90 * time.Second: "1m30s", 10 * time.Minute: "10m", time.Hour: "1h", 70 * time.Minute: "1h10m", time.Hour + 10*time.Second: "1h0m10s",
	} {
		if got := (Queue{Name: "q"}).RetryQueue(delay); got != "q.retry."+want {
			t.Errorf("%v: got %s, want q.retry.%s", delay, got, want)
		}
	}
}

func TestRepeatedDelaysShareARetryQueue(t *testing.T) {
	layout, err := queueSpec(Queue{Name: "q", Retry: []time.Duration{time.Second, time.Minute, time.Second}}).Layout()
	if err != nil || len(layout.Resources) != 5 {
		t.Fatalf("want the queue, dead, crashes and two retry queues, got %v, %v", layout.Resources, err)
	}
}

func TestTraitsHaveTheStatedDeliveryLimit(t *testing.T) {
	three := map[string]any{"x-delivery-limit": uint8(3)}
	for _, c := range []struct {
		queue Queue
		want  int
	}{
		{Queue{}, sidequeue.NoDeliveryLimit},
		{Queue{Args: three}, 3},
		{Queue{Bare: true, Args: three}, 3},
		{Queue{Bare: true}, 0},
		{Queue{Type: Classic}, 0},
	} {
		if got := c.queue.traits(); got.DeliveryLimit != c.want || got.HasDeliveryLimit != (c.want != 0) {
			t.Errorf("%+v: got %+v, want a limit of %d", c.queue, got, c.want)
		}
	}
}
