package source

import (
	"context"

	"github.com/surehop/surehop/consumer/internal/crash"
	"github.com/surehop/surehop/consumer/internal/subscription"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/internal/dispatch"
)

// flow moves the messages of one subscription to the scheduler, acks them, and bounds how
// many are held. Only problem is safe for concurrent use.
type flow interface {
	// start begins to consume.
	start() error
	// serve returns when the subscription is to end.
	serve() subscription.End
	// finish sends the last acks, and returns the next subscription's window or zero.
	finish(subscription.End) (window int)
	// problem says why the flow makes no progress, or is nil.
	problem() error
}

// parts is what a flow is made from.
type parts struct {
	conn     *broker.Conn
	sub      *subscription.Subscription
	declared declare.Declared
	profile  *profile
	past     history
	markers  *crash.Markers
	decoder  decoder
}

type flowMaker func(parts) flow

// chooseFlow makes the choice between manual and automatic acks for a whole run.
func chooseFlow(c Config) flowMaker {
	if !c.AtMostOnce {
		rivals, stalls := &rivals{}, &stallWatch{}
		return func(p parts) flow { return newManualFlow(&c, p, rivals, stalls) }
	}
	// What has arrived will not come again, so its jobs outlast their subscription.
	input := c.Pool.NewInput(dispatch.InputConfig{Context: c.Work})
	context.AfterFunc(c.Work, func() { c.Pool.Close(input) })
	return func(p parts) flow {
		shared := atMostOnce{life: c.Life, counts: c.Counts, sub: p.sub, decoder: p.decoder, input: input}
		if p.declared.Lasting {
			return &autoAckFlow{atMostOnce: shared}
		}
		return &ackFirstFlow{atMostOnce: shared}
	}
}
