package wire

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
)

func fullMessage() Message {
	return Message{
		Exchange: "shop", RoutingKey: "order.placed", ID: "id\x00 ", OrderKey: "order-42",
		ContentType: "a", ContentEncoding: "b", CorrelationID: "c", ReplyTo: "d", Type: "e", AppID: "f", UserID: "g",
		Timestamp: time.Unix(1800000000, 0), TTL: time.Minute, Priority: 2,
		Headers: map[string]any{
			"CC": []any{"copy"},
			"all": []any{
				nil, true, int8(-1), uint8(2), int16(-3), uint16(4), int32(-5), uint32(6), int64(-7), float32(0.5), 1.5,
				amqp.Decimal{Scale: 2, Value: -199},
				time.Unix(-1, 0), "\xff",
				[]byte{0},
				map[string]any{"k": "v"},
			},
		},
	}
}

// formatOne is fullMessage as format 1 stores it. Every release must read it.
const formatOne = "010473686f700c6f726465722e706c616365640469640020016101620163016401650166016702000000000000ea6001" +
	"000000006b49d2000000009102434341000000095300000004636f707903616c6c410000005656740162ff420273fffd" +
	"75000449fffffffb69000000066cfffffffffffffff9663f000000643ff80000000000004402ffffff3954ffffffffff" +
	"ffffff5300000001ff7800000001004600000008016b53000000017613782d73757265686f702d6f726465722d6b6579" +
	"53000000086f726465722d3432"

func TestEnvelopeFormatOne(t *testing.T) {
	want := fullMessage()
	stored, _ := hex.DecodeString(formatOne)
	if got, err := ParseEnvelope(stored); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v, %v", got, err)
	}
	if got, err := AppendEnvelope(nil, &want); err != nil || !bytes.Equal(got, stored) {
		t.Errorf("wrote %x, %v", got, err)
	}
	for size := range stored {
		if _, err := ParseEnvelope(stored[:size]); err == nil {
			t.Errorf("the first %d bytes were read as a whole message", size)
		}
	}
	if _, err := ParseEnvelope([]byte{2}); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("a later format gave %v", err)
	}
}

func FuzzEnvelope(f *testing.F) {
	stored, _ := hex.DecodeString(formatOne)
	empty, _ := AppendEnvelope(nil, &Message{})
	f.Add(stored)
	f.Add(empty)
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := ParseEnvelope(data)
		if err != nil {
			return
		}
		again, err := AppendEnvelope(nil, &first)
		if err != nil {
			return // it is readable, and the publisher will refuse it
		}
		if second, err := ParseEnvelope(again); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v came back as %+v, %v", first, second, err)
		}
	})
}

// deliver is what a consumer gets when m is published.
func deliver(m Message) (*amqp.Delivery, error) {
	p, err := Prepare(&m)
	return &amqp.Delivery{
		Exchange: m.Exchange, RoutingKey: m.RoutingKey, Headers: p.Headers, Body: p.Body, MessageId: p.MessageId,
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, CorrelationId: p.CorrelationId, ReplyTo: p.ReplyTo,
		Type: p.Type, AppId: p.AppId, UserId: p.UserId, Timestamp: p.Timestamp, Expiration: p.Expiration, Priority: p.Priority,
	}, err
}

// waitingHeaders is a message of the first release, back from a retry queue.
// Every release must read it.
func waitingHeaders() amqp.Table {
	return amqp.Table{
		"tenant": int64(7), "x-surehop-order-key": "order-42",
		"x-surehop-exchange": "shop", "x-surehop-routing-key": "order.placed", "x-surehop-attempts": int64(2),
		"x-surehop-not-before": "2027-01-02T03:04:05.5Z", "x-surehop-failed-at": "2027-01-02T03:00:00Z",
		"x-surehop-error": "boom", "x-surehop-queue": "billing", "x-surehop-ttl": int64(1500), "x-surehop-user-id": "bob",
		"x-surehop-no-id": true, "x-surehop-headers": amqp.Table{"CC": []any{"copy"}},
		"x-death":             []any{amqp.Table{"queue": "billing.retry.1s", "reason": "expired"}},
		"x-first-death-queue": "billing.retry.1s", "x-delivery-count": int64(3),
	}
}

func TestTrailFormatOne(t *testing.T) {
	m, trail := Decode(&amqp.Delivery{RoutingKey: "billing", MessageId: "generated", Headers: waitingHeaders()}, "guest")
	if m.ClaimedUserID() != "bob" {
		t.Errorf("the claimed user is %q", m.ClaimedUserID())
	}
	m.Metadata = nil
	wantMessage := Message{
		Exchange: "shop", RoutingKey: "order.placed", OrderKey: "order-42", TTL: 1500 * time.Millisecond,
		Headers: map[string]any{"tenant": int64(7), "CC": []any{"copy"}},
	}
	wantTrail := Trail{
		Attempts: 2, Error: "boom", Queue: "billing", Deliveries: 3,
		NotBefore: time.Date(2027, 1, 2, 3, 4, 5, 5e8, time.UTC), FailedAt: time.Date(2027, 1, 2, 3, 0, 0, 0, time.UTC),
	}
	if !reflect.DeepEqual(m, wantMessage) || trail != wantTrail {
		t.Fatalf("got %+v and %+v", m, trail)
	}
}

func TestRerouteIsInertAndReversible(t *testing.T) {
	original := fullMessage()
	rerouted := Reroute(original, Trail{Attempts: 1, Error: strings.Repeat("é", MaxErrorText)}, "billing.dead", "billing")
	if rerouted.Exchange != "" || rerouted.RoutingKey != "billing.dead" || rerouted.TTL != 0 || rerouted.UserID != "billing" || rerouted.Headers["CC"] != nil {
		t.Errorf("the broker would act on %+v", rerouted)
	}
	d, err := deliver(rerouted)
	got, trail := Decode(d, "billing")
	if err != nil || !reflect.DeepEqual(got, fullMessage()) || !reflect.DeepEqual(original, fullMessage()) {
		t.Errorf("got %+v, %v", got, err)
	}
	if len(trail.Error) > MaxErrorText || !utf8.ValidString(trail.Error) || !strings.HasPrefix(trail.Error, "éé") {
		t.Errorf("error text of %d bytes", len(trail.Error))
	}
}

func TestOnlyTheReadersOwnLoginVouchesForACopy(t *testing.T) {
	for _, c := range []struct{ copier, reader, user, claimed string }{
		{"billing", "billing", "bob", ""},
		{"eve", "billing", "", "bob"},
		{"", "billing", "", "bob"},
		{"", "", "", "bob"},
	} {
		m, _ := Decode(&amqp.Delivery{UserId: c.copier, Headers: waitingHeaders()}, c.reader)
		d, _ := deliver(Reroute(m, Trail{}, "queue", c.reader))
		again, _ := Decode(d, c.reader)
		for _, got := range []Message{m, again} {
			if got.UserID != c.user || got.ClaimedUserID() != c.claimed {
				t.Errorf("%+v: the user is %q, and the claim %q", c, got.UserID, got.ClaimedUserID())
			}
		}
	}
}

func TestOnlyOurOwnDeadLetteringIsUndone(t *testing.T) {
	dead := func(routingKey string) (Message, Trail) {
		return Decode(&amqp.Delivery{RoutingKey: routingKey, Headers: amqp.Table{"x-death": []any{amqp.Table{
			"queue": "billing", "reason": "expired", "exchange": "shop", "routing-keys": []any{"order.placed"},
		}}}}, "")
	}
	if m, trail := dead("billing.dead"); m.Exchange != "shop" || m.RoutingKey != "order.placed" || m.Headers != nil || trail.DeathReason != "expired" {
		t.Errorf("in the dead queue: %+v, %+v", m, trail)
	}
	if m, trail := dead("elsewhere"); m.RoutingKey != "elsewhere" || m.Headers["x-death"] == nil || trail.DeathReason != "" {
		t.Errorf("elsewhere: %+v, %+v", m, trail)
	}
}

func FuzzTrail(f *testing.F) {
	f.Add(appendTable(nil, waitingHeaders())[4:], "billing")
	f.Add(appendTable(nil, waitingHeaders())[4:], "billing.retry.1s.dead")
	f.Add(appendTable(nil, amqp.Table{"x-surehop-routing-key": "", "x-surehop-attempts": int64(-1), "x-death": "?"})[4:], "")
	f.Fuzz(func(t *testing.T, table []byte, routingKey string) {
		headers, err := parseTable(table, 0)
		if err != nil {
			return
		}
		first, trail := Decode(&amqp.Delivery{RoutingKey: routingKey, MessageId: "id", Headers: headers}, "")
		if trail.Attempts < 0 || trail.Deliveries < 0 || first.TTL < 0 {
			t.Fatalf("negative count in %+v or %+v", trail, first)
		}
		d, err := deliver(Reroute(first, trail, "queue", ""))
		if err != nil {
			return
		}
		second, again := Decode(d, "")
		if second.ID != first.ID || second.Exchange != first.Exchange || second.RoutingKey != first.RoutingKey ||
			second.TTL != first.TTL || second.UserID != first.UserID || again.Attempts != trail.Attempts {
			t.Fatalf("%+v came back as %+v", first, second)
		}
	})
}
