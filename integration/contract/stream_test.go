package contract_test

import (
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// declareStream leaves a stream out of the lines, because RabbitMQ updates its counts only every few seconds.
func (s *session) declareStream(name string) {
	s.declare(name, "stream", nil)
	s.queues = slices.DeleteFunc(s.queues, func(other string) bool { return other == name })
}

func TestStreams(t *testing.T) {
	t.Parallel()
	compare(t, "offsets and prefetch", func(s *session) {
		s.declareStream("q")
		s.publish(4)
		for _, offset := range []any{"first", "last", "next", int64(2), time.Unix(1, 0).UTC()} {
			s.connect("reader").consume("q", "r", 10, table{"x-stream-offset": offset})
		}
		s.send("", "q", amqp.Publishing{Headers: table{"text": "kept", "list": []any{"lost"}, "table": table{"a": "lost"}}})
		s.step("publish headers")
	})
	compare(t, "settling only frees credit", func(s *session) {
		s.declareStream("q")
		s.publish(5)
		a := s.connect("a")
		a.consume("q", "a", 1, table{"x-stream-offset": "first"})
		a.ack(0)
		a.requeue(1)
		a.reject(2)
		a.close()
		s.connect("b").consume("q", "b", 5, table{"x-stream-offset": "first"})
	})
}
