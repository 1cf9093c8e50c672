package contract_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/integration/rig"
)

func (s *session) declareExchange(name, kind string, args table) {
	rig.Must(s.t, s.channel().ExchangeDeclare(name, kind, true, false, false, false, args))
}

func (s *session) declareBound(queue, exchange, key string, args table) {
	s.declare(queue, "classic", nil)
	rig.Must(s.t, s.channel().QueueBind(queue, key, exchange, false, args))
}

func TestRouting(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"direct", "fanout", "topic"} {
		compare(t, kind, func(s *session) {
			s.declareExchange("x", kind, nil)
			for _, key := range []string{"a.b", "a.*", "#.c", "a.#.b"} {
				s.declareBound("for "+key, "x", key, nil)
			}
			for _, key := range []string{"a.b", "a", "c", "a.c", "a.x.y.b", ""} {
				s.send("x", key, amqp.Publishing{})
			}
			s.send("", "missing", amqp.Publishing{})
			s.step("publish")
			rig.Must(s.t, s.channel().QueueUnbind("for a.b", "a.b", "x", nil))
			s.send("x", "a.b", amqp.Publishing{})
			s.step("unbind and publish")
		})
	}
	compare(t, "headers, an alternate and an exchange binding", func(s *session) {
		s.declareExchange("front", "fanout", nil)
		s.declareExchange("x", "headers", table{"alternate-exchange": "rest"})
		s.declareExchange("rest", "fanout", nil)
		rig.Must(s.t, s.channel().ExchangeBind("x", "", "front", false, nil))
		s.declareBound("all", "x", "", table{"a": "1", "b": "2"})
		s.declareBound("any", "x", "", table{"x-match": "any", "a": "1", "b": "2"})
		s.declareBound("others", "rest", "", nil)
		for _, headers := range []table{{"a": "1", "b": "2"}, {"a": "1"}, {"a": "2"}} {
			s.send("front", "", amqp.Publishing{Headers: headers})
		}
		s.step("publish")
		rig.Must(s.t, s.channel().ExchangeDelete("x", false, false))
		s.send("front", "", amqp.Publishing{})
		s.step("delete the exchange and publish")
	})
}

func TestMessagesArriveWhole(t *testing.T) {
	t.Parallel()
	compareKinds(t, "properties", nil, func(s *session) {
		body := bytes.Repeat([]byte("0123456"), 50_000)
		s.send("", "q", amqp.Publishing{
			ContentType: "a", ContentEncoding: "b", DeliveryMode: 2, Priority: 3, CorrelationId: "c", ReplyTo: "d", Expiration: "600000",
			Timestamp: time.Unix(5, 0), Type: "e", UserId: "guest", AppId: "f", Body: body,
			Headers: table{"all": []any{
				nil, true, int8(-1), uint8(2), int16(-3), uint16(4), int32(-5), uint32(6), int64(-7), float32(0.5), 1.5,
				"text", []byte("bytes"),
				amqp.Decimal{Scale: 1, Value: 2},
				time.Unix(8, 0),
				table{"a": []any{}},
			}},
		})
		d, _, err := s.channel().Get("q", true)
		rig.Must(s.t, err)
		whole := bytes.Equal(d.Body, body)
		d.Body, d.Acknowledger = nil, nil
		s.step("body whole: %t, %#v", whole, d)
	})
}

func TestTransactions(t *testing.T) {
	t.Parallel()
	compareKinds(t, "commit and rollback", nil, func(s *session) {
		a := s.connect("a")
		a.did(a.Tx(), "selects tx")
		a.did(a.Publish("", "q", true, false, amqp.Publishing{MessageId: "0"}), "publishes")
		a.did(a.TxRollback(), "rolls back")
		a.did(a.Publish("", "q", true, false, amqp.Publishing{MessageId: "1"}), "publishes")
		a.did(a.Publish("", "missing", true, false, amqp.Publishing{MessageId: "2"}), "publishes to no queue")
		a.did(a.Publish("", "q", true, false, amqp.Publishing{MessageId: "3"}), "publishes")
		a.did(a.TxCommit(), "commits")
		a.subscribe("a", 1)
		a.ack(1)
		a.did(a.TxCommit(), "commits")
	})
	compareKinds(t, "a full queue", table{"x-max-length": 1, "x-overflow": "reject-publish"}, func(s *session) {
		s.publish(2)
		s.try("commit", func(ch *amqp.Channel) error {
			rig.Must(s.t, ch.Tx())
			rig.Must(s.t, ch.Publish("", "q", true, false, amqp.Publishing{}))
			return ch.TxCommit()
		})
	})
}

func TestDirectReplyTo(t *testing.T) {
	t.Parallel()
	compare(t, "a request and two replies", func(s *session) {
		const replyTo = "amq.rabbitmq.reply-to"
		s.declare("q", "classic", nil)
		caller := s.connect("caller")
		replies, err := caller.Consume(replyTo, "", true, false, false, false, nil)
		rig.Must(s.t, err)
		caller.did(caller.Publish("", "q", true, false, amqp.Publishing{ReplyTo: replyTo}), "asks")
		request, _, err := s.channel().Get("q", true)
		rig.Must(s.t, err)
		isThere := func() bool {
			_, err := s.channel().QueueDeclare(request.ReplyTo, false, false, false, false, nil)
			return err == nil
		}
		s.send("", request.ReplyTo, amqp.Publishing{})
		s.step("the caller got %s, and is there: %t", (<-replies).MessageId, isThere())
		caller.closeConnection()
		s.target.record(func() string { return fmt.Sprint("the caller is there: ", isThere()) })
		s.send("", request.ReplyTo, amqp.Publishing{})
		s.step("a late reply")
	})
}
