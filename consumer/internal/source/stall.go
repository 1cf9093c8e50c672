package source

import (
	"context"
	"time"

	"github.com/surehop/surehop/consumer/internal/subscription"
)

const (
	checkInterval = 2 * time.Second
	// A consumer that stands by looks stalled too. So each new subscription that brings
	// nothing makes the next wait four times as long, up to mostChecks.
	leastChecks, mostChecks = 2, 512
)

// stallWatch notices when a quorum queue has stopped serving a subscription. After an
// election, the queue can count a whole prefetch as held by a consumer that holds nothing.
// It then sends no more until the channel closes, and behind a single active consumer the
// whole queue stands still. A stallWatch lasts across subscriptions.
type stallWatch struct {
	patience int // how many checks in a row show a stall

	// These are about the present subscription.
	afterStall bool
	checkedAt  time.Time
	received   int // deliveries at the latest check
	ready      int // waiting messages then
	checks     int // in a row that found the subscription empty and the queue no shorter
}

func (w *stallWatch) begin(afterStall bool) {
	*w = stallWatch{patience: w.patience, afterStall: afterStall, checkedAt: time.Now()}
}

// check looks at the queue if it is time, and returns how soon it will be.
func (w *stallWatch) check(ctx context.Context, sub *subscription.Subscription, now time.Time) (next time.Duration, _ subscription.End) {
	if wait := checkInterval - now.Sub(w.checkedAt); wait > 0 {
		return wait, subscription.End{}
	}
	state, last := sub.State(), *w
	w.checkedAt, w.received, w.ready, w.checks = now, state.Received, 0, 0
	if state.Received > 0 {
		w.patience = 0
	}
	if state.Received != last.received || state.Outstanding+state.Carried > 0 {
		return checkInterval, subscription.End{}
	}
	// Where others empty the queue, the only sign is a first prefetch with nothing after
	// it. That can be chance, so it does not count twice in a row.
	suspicious := state.Received == state.Window && !w.afterStall
	counts, err := sub.Inspect(ctx)
	if err != nil || counts.Messages == 0 && !suspicious || counts.Messages < last.ready {
		return checkInterval, subscription.Failure(err)
	}
	w.ready, w.checks = counts.Messages, last.checks+1
	patience := max(w.patience, leastChecks)
	if w.checks < patience {
		return checkInterval, subscription.End{}
	}
	w.patience = min(4*patience, mostChecks)
	return 0, subscription.End{Reason: subscription.Stalled}
}
