package source

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/surehop/surehop/consumer/internal/subscription"
	"github.com/surehop/surehop/internal/retry"
)

const (
	// staleLimit is longer than the broker takes to notice a silent connection.
	staleLimit = 20 * time.Second
	// closeLimit is longer than a queue takes to hear that a channel was closed.
	closeLimit = time.Second
	// The queue's consumers are counted at these intervals: while messages wait for the
	// answer, and otherwise.
	quickCount, slowCount = 100 * time.Millisecond, 2 * time.Second
)

// others says who else consumes a queue.
type others uint8

const (
	nobody others = iota
	// unknown is a consumer that may be stale: its process is gone, but the broker has
	// not noticed. It holds messages that later ones of the same keys must not overtake.
	unknown
	// instances are consumers that work. Keys have no order across them.
	instances
)

// rivals follows the other consumers of a shared queue, across subscriptions. Only keyed
// is safe for concurrent use.
type rivals struct {
	// keyed says that a message has had an order key. Until then, others do not matter.
	keyed atomic.Bool

	present others
	// counted says that present comes from the broker.
	counted bool
	// doubted asks for one more count although nobody was there. Further counts would gain
	// little, and one that a busy queue answers late ends the subscription.
	doubted bool
	// An unknown consumer that is still there at deadline is an instance.
	deadline time.Time
	// wereFull says that they had no room when this subscription began.
	wereFull bool
	// The queue's ready messages, and this subscription's deliveries, at the latest count.
	ready, received int
	countedAt       time.Time
}

// beforeConsume counts the consumers, of which ours may be a keep-alive. If the source was
// alone and has keys, it first waits for the broker to drop its own old subscription.
func (r *rivals) beforeConsume(ctx context.Context, sub *subscription.Subscription, ours int, sameConn bool) error {
	wasAlone := r.counted && r.present == nobody && r.keyed.Load()
	limit := time.Now().Add(staleLimit)
	if sameConn { // only the channel ended, so a consumer that stays is another instance
		limit = time.Now().Add(closeLimit)
	}
	for delays := retry.Backoff(10*time.Millisecond, 250*time.Millisecond); ; {
		counts, err := sub.Inspect(ctx)
		now := time.Now()
		switch {
		case err != nil:
			return err
		case counts.Consumers <= ours:
			r.present = nobody
		case wasAlone && now.Before(limit):
			if err := retry.Sleep(ctx, delays.NextBackOff()); err != nil {
				return err
			}
			continue
		case wasAlone:
			r.present = instances
		case r.present == nobody || r.present == unknown && !sameConn:
			r.present, r.deadline = unknown, now.Add(staleLimit)
		}
		r.counted, r.wereFull, r.ready, r.received, r.countedAt = true, counts.Messages > 0, 0, 0, now
		r.doubted = true // another instance may be starting too
		return nil
	}
}

// count asks the broker again if it is time, and returns how soon it will be.
func (r *rivals) count(ctx context.Context, sub *subscription.Subscription, now time.Time) (next time.Duration, err error) {
	interval := quickCount
	switch {
	case !r.keyed.Load() || r.present == nobody && !r.doubted:
		return 0, nil
	case r.present != unknown:
		interval = slowCount
	}
	if wait := interval - now.Sub(r.countedAt); wait > 0 {
		return wait, nil
	}
	before := sub.State()
	// The answer must not wait behind deliveries, or count earlier consumers that hold messages.
	if r.present == nobody && (!before.Full || before.Carried > 0) {
		return interval, nil
	}
	counts, err := sub.Inspect(ctx)
	switch r.doubted = false; {
	case err != nil:
		return 0, err
	case counts.Consumers <= 1:
		r.present = nobody
	case r.present == nobody || now.After(r.deadline) || counts.Messages < r.ready && sub.State().Received == r.received: // someone else takes messages
		r.present = instances
	}
	r.ready, r.received, r.countedAt = 0, before.Received, now
	if before.Full { // else messages may be on their way here
		r.ready = counts.Messages
	}
	return interval, nil
}
