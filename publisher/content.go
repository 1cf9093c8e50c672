package publisher

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/wire"
)

// content is what goes on the wire, and where to. It does not change once it is made.
type content struct {
	exchange, routingKey string
	wire.Publishing
}

func (c *content) send(ch *amqp.Channel, mandatory bool) (*amqp.DeferredConfirmation, error) {
	return ch.PublishWithDeferredConfirm(c.exchange, c.routingKey, mandatory, false, c.Publishing.Publishing)
}

// checkFrame checks c against a broker's frame_max, which may be below the usual one.
// A consumer's frame also needs room for the headers that the broker adds.
func (c *content) checkFrame(frameSize int) error {
	if limit := frameSize - min(frameSize/4, 8<<10); c.PropertiesSize > limit {
		return fmt.Errorf("headers and properties are %d bytes long; the broker's frame_max allows %d", c.PropertiesSize, limit)
	}
	return nil
}

// failure returns the error of the message that has this content.
func (c *content) failure(why outcome) *Error {
	return &Error{
		Kind: why.kind, Cause: why.cause, MayHaveArrived: why.mayHaveArrived,
		ID: c.MessageId, Exchange: c.exchange, RoutingKey: c.routingKey,
	}
}

// tooLargeForFrame is the outcome for an error from checkFrame. A message that is sent
// again was valid for another node, and may have arrived there.
func tooLargeForFrame(err error, resend bool) outcome {
	if resend {
		return outcome{kind: ErrRejected, cause: err}
	}
	return outcome{kind: ErrInvalid, cause: err}
}
