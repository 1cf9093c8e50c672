package handling

import (
	"bytes"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/internal/retry"
)

// Item is a delivery on its way to a result. It may be offered many times.
type Item struct {
	// Delivery is as it arrived, whatever a handler did to it, unless the result
	// is Handled. Process may replace the pointer.
	Delivery *surehop.Delivery
	Result   Result
	// Reader is added to the scope of the item's mark.
	Reader string

	identified        bool
	key               string           // the ID, or the result of Rules.DedupKey
	mark              idempotency.Mark // its ID is empty if the item is not deduplicated
	owner             idempotency.Owner
	waits             *backoff.ExponentialBackOff
	transientFailures int // failed runs that counted as the store's fault

	// These hold during one Process.
	original *original
	lent     bool  // a handler has had Delivery
	runErr   error // of the last run
}

// wait gives the result for an item that cannot run now, as when another copy of it runs.
func (it *Item) wait() {
	if it.waits == nil {
		it.waits = retry.Backoff(2*time.Millisecond, time.Second)
	}
	it.Result = Result{Action: Wait, Delay: it.waits.NextBackOff()}
}

// takeBack undoes whatever a handler did to the delivery. The handler may have
// kept it, so the item gets a new one.
func (it *Item) takeBack() {
	if it.lent {
		it.Delivery, it.lent = it.original.restore(), false
	}
}

// original is a delivery as it arrived. Its headers are a list, which unlike a map
// is quick to fill.
type original struct {
	surehop.Delivery

	headers []header
}

type header struct {
	name  string
	value any
}

func (o *original) restore() *surehop.Delivery {
	d := o.Delivery
	d.Body = bytes.Clone(d.Body)
	if len(o.headers) > 0 {
		d.Headers = make(map[string]any, len(o.headers))
	}
	for _, h := range o.headers {
		d.Headers[h.name] = cloneValue(h.value)
	}
	return &d
}

// originals keeps a copy of a group while handlers have it. Its memory is used
// again for the next group, so a success allocates nothing for a body or plain headers.
type originals struct {
	deliveries []original
	bodies     []byte
	headers    []header
}

func (o *originals) keep(items []*Item) {
	size := 0
	for _, it := range items {
		size += len(it.Delivery.Body)
	}
	o.deliveries, o.bodies = slices.Grow(o.deliveries, len(items))[:len(items)], slices.Grow(o.bodies, size)
	for i, it := range items {
		body, headers := len(o.bodies), len(o.headers)
		o.bodies = append(o.bodies, it.Delivery.Body...)
		for name, value := range it.Delivery.Headers {
			o.headers = append(o.headers, header{name, cloneValue(value)})
		}
		it.original = &o.deliveries[i]
		it.original.Delivery, it.original.headers = *it.Delivery, o.headers[headers:]
		it.original.Body, it.original.Headers = o.bodies[body:], nil
	}
}

func (o *originals) reset() {
	const mostBytes, mostHeaders = 2 << 20, 1 << 16
	clear(o.deliveries)
	clear(o.headers)
	o.deliveries, o.bodies, o.headers = o.deliveries[:0], o.bodies[:0], o.headers[:0]
	if cap(o.bodies) > mostBytes || cap(o.headers) > mostHeaders {
		o.bodies, o.headers = nil, nil
	}
}

func cloneValue(value any) any {
	switch v := value.(type) {
	case []byte:
		return bytes.Clone(v)
	case map[string]any:
		table := make(map[string]any, len(v))
		for name, member := range v {
			table[name] = cloneValue(member)
		}
		return table
	case []any:
		list := make([]any, len(v))
		for i, member := range v {
			list[i] = cloneValue(member)
		}
		return list
	}
	return value
}
