package source

import (
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/consumer/internal/subscription"
	"github.com/surehop/surehop/consumer/internal/window"
)

// intake is the way of a manual flow's deliveries to its orderKeeper. deliver runs on
// the subscription's reading goroutine.
type intake struct {
	decoder   decoder
	admission *admission
	keeper    *orderKeeper
	sizer     window.Sizer
	limit     deliveryLimit
	// keyed is set when a message has an order key.
	keyed *atomic.Bool
	// wake has the flow look at its window.
	wake func()
	// dropping says that further deliveries are ignored, to go back with the rest.
	dropping atomic.Bool
}

func (in *intake) deliver(d *amqp.Delivery, receipt *subscription.Receipt) {
	if in.dropping.Load() {
		return
	}
	m := in.decoder.decode(d, receipt)
	in.sizer.ObserveSize(m.Size)
	in.admission.prepare(m)
	firstKey := m.Key != "" && !in.keyed.Load() && !in.keyed.Swap(true)
	if holding := in.keeper.add(m, in.limit.isNear(m)); holding || firstKey {
		in.wake()
	}
}
