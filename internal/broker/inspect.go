package broker

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Inspect returns a queue's counts of ready messages and of consumers. The broker
// reports zeros for a quorum queue that takes 250 ms to answer, so Inspect asks
// again after zeros that came so late.
func Inspect(ch *amqp.Channel, queue string) (counts amqp.Queue, err error) {
	const brokerTimeout, tries = 250 * time.Millisecond, 8
	for range tries {
		asked := time.Now()
		counts, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		if err != nil || counts.Messages+counts.Consumers > 0 || time.Since(asked) < brokerTimeout {
			break
		}
	}
	return counts, err
}
