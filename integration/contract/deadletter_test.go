package contract_test

import (
	"maps"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// deadLettersTo returns args with a dead-letter target.
func deadLettersTo(queue string, args table) table {
	all := table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
	maps.Copy(all, args)
	return all
}

func TestDeadLettering(t *testing.T) {
	t.Parallel()
	compareKinds(t, "a reject", deadLettersTo("dead", nil), func(s *session) {
		s.declare("dead", "quorum", nil)
		s.send("", "q", amqp.Publishing{Expiration: "600000", Headers: table{"own": "header"}})
		a := s.connect("a")
		a.subscribe("a", 1)
		a.requeue(0)
		a.reject(0)
	})
	compareKinds(t, "no target", nil, func(s *session) {
		s.publish(2)
		a := s.connect("a")
		a.subscribe("a", 1)
		a.reject(0)
	})
	compareKinds(t, "the queue's TTL", deadLettersTo("dead", table{"x-message-ttl": 20}), func(s *session) {
		s.declare("dead", "classic", nil)
		s.publish(2)
	})
	compareKinds(t, "expiry only at the head", deadLettersTo("dead", nil), func(s *session) {
		s.declare("dead", "classic", nil)
		s.send("", "q", amqp.Publishing{})
		s.send("", "q", amqp.Publishing{Expiration: "0"})
		s.step("publish one that lasts and one that does not")
		s.connect("a").get(1, true)
	})
	compareKinds(t, "a retry cycle", deadLettersTo("retry", nil), func(s *session) {
		s.declare("retry", "quorum", deadLettersTo("q", table{
			"x-message-ttl": 20, "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
		}))
		s.publish(1)
		a := s.connect("a")
		a.subscribe("a", 1)
		a.reject(0)
		a.reject(0)
		a.requeue(0)
	})
	compareKinds(t, "a cycle with no reject", deadLettersTo("q", table{"x-message-ttl": 20}), func(s *session) { s.publish(1) })
}

func TestLengthLimits(t *testing.T) {
	t.Parallel()
	compareKinds(t, "drop the head", deadLettersTo("dead", table{"x-max-length": 2}), func(s *session) {
		s.declare("dead", "classic", nil)
		s.publish(4)
	})
	// A quorum queue tells its publishers apart from the confirm, so each publish is a step of its own.
	compareKinds(t, "refuse publishes", table{"x-max-length": 5, "x-overflow": "reject-publish"}, func(s *session) {
		for range 8 {
			s.publish(1)
		}
		a := s.connect("a")
		for range 3 {
			a.get(1, true)
			s.publish(1)
		}
	})
	compareKinds(t, "refuse bytes", table{"x-max-length-bytes": 10, "x-overflow": "reject-publish"}, func(s *session) {
		for range 4 {
			s.send("", "q", amqp.Publishing{Body: []byte("four")})
			s.step("publish four bytes")
		}
	})
}
