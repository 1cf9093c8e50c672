package source

import (
	"github.com/surehop/surehop/consumer/internal/crash"
	"github.com/surehop/surehop/consumer/internal/window"
	"github.com/surehop/surehop/internal/declare"
)

// profile is the choice of strategies for one kind of queue. It is made when the
// queue is first seen, and again only if that is replaced by one with other traits.
type profile struct {
	traits declare.Traits

	sizer    window.Sizer
	resizer  resizer
	position position
	limit    deliveryLimit
	// reader is added to the scope of the queue's marks.
	reader string
	// keepsHeld says that the resizer adds a window to the messages that are held.
	keepsHeld bool
	// mayShare says that other consumers may get messages at the same time.
	mayShare bool
	// reorders says that the queue does not put returned messages back in their places.
	reorders bool
	// maySkip says that a rejected message goes behind the returned ones only.
	maySkip bool
	// mayStall says that the queue can stop serving a subscription; see stallWatch.
	mayStall bool
	// repeats and leastReturns are those of admission.
	repeats      bool
	leastReturns int
}

func newProfile(settings Settings, groupSize int, traits declare.Traits, brokerVersion int) *profile {
	queue := settings.Queue
	p := &profile{
		traits: traits, position: queueHead{}, limit: deliveryLimitOf(traits),
		mayShare: queue.Name != "" && (traits.Shared || queue.Existing && !queue.SingleActiveConsumer && traits.Type != declare.Stream),
		// Before RabbitMQ 4, a queue with no delivery limit puts it behind all others.
		maySkip: brokerVersion >= 4 || traits.HasDeliveryLimit,
	}
	if traits.Type == declare.Quorum {
		p.reorders, p.mayStall = true, true
	} else {
		p.leastReturns = crash.ProbeAfter
	}
	switch {
	case traits.Type == declare.Stream:
		offsets := &streamOffset{since: settings.StreamSince}
		p.sizer, p.resizer = window.NewForStream(settings.Workers, groupSize), offsets
		p.position, p.reader, p.repeats = offsets, settings.StreamReader, true
	case traits.Shared:
		p.sizer, p.resizer = window.NewAdaptive(settings.Workers, groupSize, window.ShareAfter), secondConsumer{}
		p.keepsHeld = true
	case traits.Type == declare.Quorum && brokerVersion >= 4:
		p.sizer, p.resizer = window.NewAdaptive(settings.Workers, groupSize, window.NarrowAfter), &higherPriority{}
		p.keepsHeld = true
	default:
		p.sizer, p.resizer = window.NewSteady(settings.Workers, groupSize), newSubscription{}
	}
	if settings.Prefetch != 0 {
		p.sizer = window.Fixed(settings.Prefetch)
	}
	return p
}

// mayHandBack reports whether so many messages may be returned only to share them or
// to narrow the window.
func (p *profile) mayHandBack(messages int) bool {
	switch {
	case p.repeats: // a stream: nobody else would get them
		return false
	case messages == 0: // a keep-alive consumer would take the next message, and a standby the queue
		return p.traits.Lasting && p.traits.Shared
	default:
		return !p.limit.isLow()
	}
}
