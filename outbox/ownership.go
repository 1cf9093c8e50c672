package outbox

import "sync/atomic"

// ownership remembers whether the relays of one Outbox value may use its tables.
// Rows do not name their vhost. If the relay was refused, another vhost's relay
// would publish them, so none must be added. It is safe for concurrent use.
type ownership struct {
	last atomic.Pointer[leaseAnswer]
}

type leaseAnswer struct {
	vhost   string
	refusal error
}

// record takes the store's answer to a relay for vhost. A refusal changes nothing
// if a relay for another vhost was accepted, because the rows are then for that one.
func (o *ownership) record(vhost string, refusal error) {
	for {
		last := o.last.Load()
		if refusal != nil && last != nil && last.refusal == nil && last.vhost != vhost {
			return
		}
		if o.last.CompareAndSwap(last, &leaseAnswer{vhost, refusal}) {
			return
		}
	}
}

func (o *ownership) refusal() error {
	if last := o.last.Load(); last != nil {
		return last.refusal
	}
	return nil
}
