package publisher

import (
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestForbiddenTopicSlowsOnlyItsExchangeAndOnlyForAWhile(t *testing.T) {
	to := func(exchange string, key int) *content {
		return &content{exchange: exchange, routingKey: strconv.Itoa(key)}
	}
	var learnt trust
	learnt.noteAccepted(to("guarded", 0))
	learnt.noteAccepted(to("open", 0))
	learnt.noteRefused(to("guarded", -1), &amqp.Error{Code: amqp.AccessRefused})
	if !learnt.knows(to("open", 1)) {
		t.Error("another exchange is no longer trusted")
	}
	for key := range keysToClear + keysToClear/2 {
		if learnt.knows(to("guarded", key)) {
			t.Fatalf("key %d is trusted unseen", key)
		}
		if key == keysToClear/2 {
			learnt.noteRefused(to("guarded", -2), &amqp.Error{Code: amqp.AccessRefused})
		}
		learnt.noteAccepted(to("guarded", key))
	}
	if !learnt.knows(to("guarded", 1e6)) {
		t.Error("new keys are probed for ever")
	}
}
