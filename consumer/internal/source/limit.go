package source

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/surehop/surehop/consumer/internal/republish"
	"github.com/surehop/surehop/consumer/internal/window"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/internal/sidequeue"
	"github.com/surehop/surehop/internal/wire"
)

// defaultDeliveryLimit is RabbitMQ 4's.
const defaultDeliveryLimit = 20

// deliveryLimit is how often a quorum queue takes a message back before it drops it.
// Every return counts, also one from a clean stop. A copy starts again at zero, but it
// goes to the back of the queue. The zero value is no limit.
type deliveryLimit struct {
	applies bool
	returns int
	// deletes says that the limit is not this library's, so the message may be gone for good.
	deletes bool
}

func deliveryLimitOf(traits declare.Traits) deliveryLimit {
	limit := deliveryLimit{applies: true, returns: traits.DeliveryLimit, deletes: traits.Foreign}
	switch {
	case traits.Type == declare.Classic || traits.Type == declare.Stream || traits.DeliveryLimit >= sidequeue.NoDeliveryLimit:
		return deliveryLimit{}
	case !traits.HasDeliveryLimit || traits.DeliveryLimit < 0:
		limit.returns = defaultDeliveryLimit
	}
	return limit
}

// isLow reports whether each single return matters.
func (l deliveryLimit) isLow() bool { return l.applies && l.returns < defaultDeliveryLimit/2 }

// isNear reports whether m needs a copy on arrival, because a few lost connections would
// delete it. A message with a key would lose its place, so that is left until late.
func (l deliveryLimit) isNear(m *message) bool {
	if !l.deletes || m.returns == 0 {
		return false
	}
	if m.Key == "" {
		return m.returns >= l.returns*3/5
	}
	return m.returns >= l.returns-max(l.returns*3/20, 1)
}

// copiesAtStop reports whether a clean stop must copy m and not return it. A policy can
// set a lower limit than is known, so no message without a key is returned twice.
func (l deliveryLimit) copiesAtStop(m *message) bool {
	return l.applies && (m.returns >= l.returns || m.Key == "" && (m.returns > 0 || l.isLow()))
}

// replacement is the copying of a message that is near the limit. It waits for no worker
// and no key. The message keeps its place in the scheduler, in case no copy can be made.
type replacement struct {
	done   chan struct{}
	copied bool // set before done is closed
}

// limitGuard keeps the messages of one subscription from reaching a delivery limit.
type limitGuard struct {
	limit   deliveryLimit
	settler *settler
	// work outlasts the subscription, because a message may not survive another return.
	work context.Context

	// latest has each key's latest replacement. The caller of admit owns it.
	latest map[string]*replacement
	// needed says that a message has come which a stop would copy.
	needed atomic.Bool
	// reorders says that such a message had a key.
	reorders atomic.Bool
	reported sync.Once
}

// admit starts to copy m if it is near the limit. Copies of one key keep their order.
func (g *limitGuard) admit(m *message) {
	if g.limit.copiesAtStop(m) {
		g.needed.Store(true)
		g.reorders.CompareAndSwap(false, m.Key != "")
	}
	if m.Decided || !g.limit.isNear(m) {
		return
	}
	if g.latest == nil {
		g.latest = map[string]*replacement{}
	} else if len(g.latest) >= 2*window.MaxAdaptive {
		maps.DeleteFunc(g.latest, func(_ string, r *replacement) bool { return isClosed(r.done) })
	}
	previous, this, fresh := g.latest[m.Key], &replacement{done: make(chan struct{})}, g.copyOf(m)
	g.latest[m.Key], m.replacement, m.Decided = this, this, true
	g.settler.republisher.Go(func() {
		defer close(this.done)
		if m.Key != "" && previous != nil {
			<-previous.done
		}
		if this.copied = g.settler.republisher.Once(g.work, fresh) == nil; this.copied {
			g.noteCopied(m)
		}
	})
}

// stop copies the messages of a clean stop that should not be returned.
func (g *limitGuard) stop(ctx context.Context, waiting []*message) {
	var (
		chosen []*message
		copies []republish.Copy
	)
	for _, m := range waiting {
		if m.replacement == nil && m.early == nil && !m.unreadable && g.limit.copiesAtStop(m) {
			chosen, copies = append(chosen, m), append(copies, g.copyOf(m))
		}
	}
	var failure error
	for i, err := range g.settler.republisher.OnceEach(ctx, copies) {
		if err == nil {
			g.noteCopied(chosen[i])
		} else if chosen[i].returns >= g.limit.returns {
			failure = err
		}
	}
	if failure != nil {
		g.settler.log.Error("messages are at their queue's delivery limit and cannot be copied, so the broker will drop them", zap.Error(failure))
	}
}

func (g *limitGuard) copyOf(m *message) republish.Copy {
	trail := wire.Trail{Attempts: m.Delivery.Attempt - 1, EarlierReturns: m.earlierReturns + m.returns}
	return g.settler.copyOf(m, g.settler.name, trail)
}

func (g *limitGuard) noteCopied(m *message) {
	if m.Key != "" {
		g.reported.Do(func() {
			g.settler.log.Error("a message near its queue's delivery limit went to the back of the queue, so its key may run out of order",
				zap.String("order_key", m.Key), zap.Int("limit", g.limit.returns))
		})
	}
	m.receipt.Ack()
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
