package contract_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/simbroker"
)

type request = func(*amqp.Channel) error

func declaring(name string, durable, autoDelete, exclusive bool, args table) request {
	return func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, durable, autoDelete, exclusive, false, args)
		return err
	}
}

func inspecting(name string) request {
	return func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	}
}

func consuming(queue string, exclusive bool, args table) request {
	return func(ch *amqp.Channel) error {
		_, err := ch.Consume(queue, "tag", false, exclusive, false, false, args)
		return err
	}
}

func getting(queue string) request {
	return func(ch *amqp.Channel) error {
		_, _, err := ch.Get(queue, false)
		return err
	}
}

func publishing(exchange string, m amqp.Publishing) request {
	return func(ch *amqp.Channel) error { return ch.Publish(exchange, "none", false, false, m) }
}

func binding(queue, exchange string) request {
	return func(ch *amqp.Channel) error { return ch.QueueBind(queue, "", exchange, false, nil) }
}

func both(first, second request) request {
	return func(ch *amqp.Channel) error {
		if err := first(ch); err != nil {
			return err
		}
		return second(ch)
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	settings := deadLettersTo("dead", table{
		"x-max-length": 5, "x-max-length-bytes": int64(500), "x-overflow": "reject-publish", "x-message-ttl": 9000, "x-single-active-consumer": true,
	})
	compareKinds(t, "a queue that differs", settings, func(s *session) {
		s.try("not durable", declaring("q", false, false, false, nil))
		s.try("auto-delete", declaring("q", true, true, false, nil))
		s.try("exclusive", declaring("q", true, false, true, nil))
		s.try("an invalid argument for a new queue", declaring("new", true, false, false, table{"x-single-active-consumer": "?"}))
		// The consumer learns about an Existing queue from the order of these answers.
		args := table{"x-single-active-consumer": "?"}
		for _, name := range []string{
			"x-dead-letter-exchange", "x-message-ttl", "x-dead-letter-routing-key", "x-max-length", "x-max-length-bytes", "x-overflow", "x-single-active-consumer",
		} {
			s.try("without "+name, declaring("q", true, false, false, args))
			args[name] = settings[name]
		}
		s.try("no type", declaring("q", true, false, false, args))
		args["x-queue-type"], args["x-max-length"] = "quorum", int64(5)
		s.try("a quorum queue", declaring("q", true, false, false, args))
		args["x-max-length"] = 6
		s.try("another length", declaring("q", true, false, false, args))
		args["x-max-length"], args["x-expires"] = 5, int64(9000)
		s.try("one more argument", declaring("q", true, false, false, args))
		s.try("a stream's offset", consuming("q", false, table{"x-stream-offset": "next"}))
		s.try("get", getting("q"))
	})
	compare(t, "queues", func(s *session) {
		quorum := table{"x-queue-type": "quorum"}
		s.try("passive", inspecting("none"))
		s.try("consume", consuming("none", false, nil))
		s.try("get", getting("none"))
		s.try("delete", func(ch *amqp.Channel) error { _, err := ch.QueueDelete("none", false, false, false); return err })
		s.try("not durable", declaring("new", false, false, false, quorum))
		s.try("auto-delete", declaring("new", true, true, false, quorum))
		s.try("exclusive", declaring("new", true, false, true, quorum))
		s.try("another type's argument", declaring("new", true, false, false, table{"x-delivery-limit": 1}))
		s.declare("q", "classic", nil)
		s.connect("a").subscribe("a", 1)
		s.try("an exclusive consumer", consuming("q", true, nil))
		s.try("a tag twice", both(consuming("q", false, nil), consuming("q", false, nil)))
		s.try("an unknown delivery tag", func(ch *amqp.Channel) error { return ch.Ack(1, false) })
		s.try("an unknown delivery tag, multiple", func(ch *amqp.Channel) error { return ch.Ack(1, true) })
	})
	compare(t, "streams", func(s *session) {
		s.declareStream("q")
		s.try("no prefetch", consuming("q", false, nil))
		s.try("get", getting("q"))
		s.try("auto-ack", func(ch *amqp.Channel) error {
			rig.Must(s.t, ch.Qos(1, 0, false))
			_, err := ch.Consume("q", "", true, false, false, false, nil)
			return err
		})
	})
	compare(t, "exchanges", func(s *session) {
		declare := func(name, kind string, durable, internal bool, args table) request {
			return func(ch *amqp.Channel) error {
				return ch.ExchangeDeclare(name, kind, durable, false, internal, false, args)
			}
		}
		s.declare("q", "classic", nil)
		s.try("new", declare("x", "topic", true, true, nil))
		s.try("another kind", declare("x", "direct", true, true, nil))
		s.try("not durable", declare("x", "topic", false, true, nil))
		s.try("not internal", declare("x", "topic", true, false, nil))
		s.try("an alternate", declare("x", "topic", true, true, table{"alternate-exchange": "y"}))
		s.try("an unknown kind", declare("y", "odd", true, false, nil))
		s.try("passive", func(ch *amqp.Channel) error {
			return ch.ExchangeDeclarePassive("none", "direct", true, false, false, false, nil)
		})
		s.try("bind to none", binding("q", "none"))
		s.try("bind none", binding("none", "x"))
		s.try("bind to the default", binding("q", ""))
		s.try("publish to none", publishing("none", amqp.Publishing{}))
		s.try("publish to an internal one", publishing("x", amqp.Publishing{}))
	})
	compare(t, "publishes", func(s *session) {
		confirm := func(ch *amqp.Channel) error { return ch.Confirm(false) }
		s.try("another user", publishing("", amqp.Publishing{UserId: "bob"}))
		s.try("no number", publishing("", amqp.Publishing{Expiration: "abc"}))
		s.try("negative", publishing("", amqp.Publishing{Expiration: "-1"}))
		s.try("too large", publishing("", amqp.Publishing{Body: make([]byte, 16<<20+1)}))
		s.try("no reply consumer", publishing("", amqp.Publishing{ReplyTo: "amq.rabbitmq.reply-to"}))
		s.try("acked replies", consuming("amq.rabbitmq.reply-to", false, nil))
		s.try("confirm and tx", both(confirm, (*amqp.Channel).Tx))
		s.try("tx and confirm", both((*amqp.Channel).Tx, confirm))
		s.try("no tx", (*amqp.Channel).TxCommit)
	})
	for _, p := range []simbroker.Permission{simbroker.Configure, simbroker.Write, simbroker.Read} {
		compare(t, "no permission to "+string(p), func(s *session) {
			s.declare("q", "classic", nil)
			user := s.target.restrict(p)
			s.tryAs(user, "declare", declaring("q", true, false, false, nil))
			s.tryAs(user, "declare with dead-lettering", declaring("new", true, false, false, deadLettersTo("q", nil)))
			s.tryAs(user, "passive", inspecting("q"))
			s.tryAs(user, "bind", binding("q", "amq.topic"))
			s.tryAs(user, "publish", publishing("", amqp.Publishing{}))
			s.tryAs(user, "get", getting("q"))
			s.tryAs(user, "consume", consuming("q", false, nil))
		})
	}
}

func TestEndOfAQueue(t *testing.T) {
	t.Parallel()
	compareKinds(t, "deleted under a consumer", nil, func(s *session) {
		s.publish(4)
		a := s.connect("a")
		a.subscribe("a", 1)
		purged, err := s.channel().QueuePurge("q", false)
		a.did(err, "is there while %d are purged", purged)
		s.publish(2)
		deleted, err := s.channel().QueueDelete("q", false, false, false)
		a.did(err, "is there while the queue is deleted with %d", deleted)
		a.did(a.Ack(a.tag(0), false), "acks late")
		a.did(a.Qos(1, 0, false), "still has its channel")
	})
	for name, leave := range map[string]func(*client){"a cancel": func(c *client) { c.cancel("b") }, "a close": (*client).close} {
		compare(t, "auto-delete after "+name, func(s *session) {
			s.queues = []string{"q"}
			s.try("declare", declaring("q", true, true, false, nil))
			s.publish(3)
			a, b := s.connect("a"), s.connect("b")
			a.get(1, false)
			a.close()
			b.subscribe("first", 1)
			b.subscribe("b", 1)
			b.cancel("first")
			leave(b)
		})
	}
	compare(t, "exclusive", func(s *session) {
		s.queues = []string{"q"}
		owner := s.connect("owner")
		owner.did(declaring("q", false, false, true, nil)(owner.Channel), "declares")
		s.try("declare", declaring("q", false, false, true, nil))
		s.try("consume", consuming("q", false, nil))
		s.publish(1)
		owner.subscribe("o", 1)
		owner.close()
		owner.cut()
	})
}
