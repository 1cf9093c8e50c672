package contract_test

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/broker"
)

// burst is well above the commands that a channel sends to a quorum queue without an answer.
const burst = 500

// fill empties q, and publishes a burst to it.
func (s *session) fill() {
	_, err := s.channel().QueuePurge("q", false)
	rig.Must(s.t, err)
	var last *amqp.DeferredConfirmation
	for range burst {
		last, err = s.publisher.PublishWithDeferredConfirm("", "q", true, false, amqp.Publishing{})
		rig.Must(s.t, err)
	}
	last.Wait()
}

// left returns the count of ready messages once q has no consumer.
func (s *session) left() int {
	var q amqp.Queue
	rig.Eventually(s.t, "the consumer to go", func() bool {
		var err error
		q, err = broker.Inspect(s.channel(), "q")
		rig.Must(s.t, err)
		return q.Consumers == 0
	})
	return q.Messages
}

// On RabbitMQ these depend on timing, and happen in most rounds. The model makes them happen
// every time. So a line says whether one happened in any round.
func TestRaces(t *testing.T) {
	t.Parallel()
	race := func(name string, rounds int, round func(*session, *amqp.Channel) (happened bool)) {
		compare(t, name, func(s *session) {
			s.declare("q", "quorum", nil)
			s.queues = nil
			var happened bool
			for i := 0; i < rounds && !happened; i++ {
				s.fill()
				ch, err := s.own.Channel()
				rig.Must(s.t, err)
				rig.Must(s.t, ch.Qos(burst, 0, false))
				happened = round(s, ch)
			}
			s.step("happened: %t", happened)
		})
	}
	losesAcks := func(settle func(*amqp.Channel) error) func(*session, *amqp.Channel) bool {
		return func(s *session, ch *amqp.Channel) bool {
			deliveries, err := ch.Consume("q", "a", false, false, false, false, nil)
			rig.Must(s.t, err)
			for range burst {
				<-deliveries
			}
			rig.Must(s.t, settle(ch))
			rig.Must(s.t, ch.Close())
			return s.left() > 0
		}
	}
	ackEach := func(ch *amqp.Channel) error {
		for tag := range uint64(burst) {
			if err := ch.Ack(tag+1, false); err != nil {
				return fmt.Errorf("ack %d: %w", tag+1, err)
			}
		}
		return nil
	}
	race("a close loses single acks", 100, losesAcks(ackEach))
	race("a close loses a multiple ack", 3, losesAcks(func(ch *amqp.Channel) error { return ch.Ack(burst, true) }))
	race("a close after a cancel loses single acks", 3, losesAcks(both(ackEach, func(ch *amqp.Channel) error { return ch.Cancel("a", false) })))
	race("a cancel returns deliveries in flight, and counts that", 100, func(s *session, ch *amqp.Channel) bool {
		deliveries, err := ch.Consume("q", "a", false, false, false, true, nil)
		rig.Must(s.t, err)
		rig.Must(s.t, ch.Cancel("a", false))
		for d := range deliveries {
			rig.Must(s.t, d.Ack(false))
		}
		s.left()
		d, ok, err := ch.Get("q", true)
		rig.Must(s.t, err)
		rig.Must(s.t, ch.Close())
		return ok && d.Headers["x-delivery-count"] == int64(1)
	})
}
