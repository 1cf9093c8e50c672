package source

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop/consumer/internal/subscription"
	"github.com/surehop/surehop/consumer/internal/window"
	"github.com/surehop/surehop/internal/retry"
)

// quietTime is how long nothing must arrive, twice, to show that nothing is on its way.
const quietTime = 100 * time.Millisecond

// recovery gets an orderKeeper the messages and the facts that it waits for. It belongs
// to the flow's goroutine.
type recovery struct {
	keeper  *orderKeeper
	rivals  *rivals
	sub     *subscription.Subscription
	profile *profile
	log     *zap.Logger
	// mayWiden says that the returned messages may be fetched with a wider window, which
	// is quicker than skipping and adds nothing to their delivery counts.
	mayWiden bool

	arrivals   int // at the latest step
	quietSince time.Time
	seenEmpty  bool // the queue was empty after the latest arrival
}

// begin finds out, before the first delivery, whether other consumers have the queue.
func (r *recovery) begin(ctx context.Context, keepAlive, sameConn bool) error {
	present := nobody
	if r.profile.mayShare {
		ours := 0
		if keepAlive {
			ours = 1
		}
		if err := r.rivals.beforeConsume(ctx, r.sub, ours, sameConn); err != nil {
			return err
		}
		present = r.rivals.present
	}
	r.keeper.begin(r.profile.reorders && present == nobody, present == unknown)
	return nil
}

// step returns the change of the window that the keeper needs. If busy is false, it
// holds nothing back, and the window is free for the sizer.
func (r *recovery) step(ctx context.Context, now time.Time, state subscription.State, held int) (change window.Change, busy bool, err error) {
	before := r.rivals.present
	if r.profile.traits.Shared || before != nobody { // else a newcomer may only stand by
		if change.Recheck, err = r.rivals.count(ctx, r.sub, now); err != nil {
			return change, false, err
		}
	}
	if r.rivals.present == instances && before != instances {
		r.log.Warn("another instance consumes this queue, so messages with one order key may run out of order; SingleActiveConsumer keeps their order")
	}
	back := r.keeper.state()
	switch {
	case back.frozen && r.rivals.present == instances:
		r.keeper.open("")
		return change, false, nil
	case back.messages == 0:
		return change, false, nil
	case back.frozen && r.rivals.present == nobody:
		// Its messages are back in the queue. Those that wait here go behind them.
		return window.Change{Kind: window.Restart, Window: state.Window}, true, nil
	case back.frozen:
		return change, true, nil
	case state.Full:
		return r.makeRoom(state, back, held), true, nil
	case back.skipping:
		r.skip(state)
	}
	change.Recheck, err = r.awaitQuiet(ctx, now, back.arrivals)
	return change, true, err
}

// avoidsSkips reports whether skipping would do harm. A delivery limit counts each skip,
// and a message without an ID may not be recognised when it comes again.
func (r *recovery) avoidsSkips() bool { return r.profile.limit.applies || r.keeper.state().sawNoID }

// mayHandBack reports whether the next subscription could get keyed messages back without harm.
func (r *recovery) mayHandBack() bool {
	if r.profile.reorders && r.rivals.keyed.Load() && r.rivals.present != instances && r.avoidsSkips() {
		r.rivals.doubted = true // beside another instance, no order is restored
		return false
	}
	return true
}

// makeRoom gets the next returned messages past a full window. It widens in small steps,
// because each new message that it fetches is one more for the next recovery.
func (r *recovery) makeRoom(state subscription.State, back heldBack, held int) window.Change {
	sizer, maySkip := r.profile.sizer, r.profile.maySkip && !back.sawNoID
	most := sizer.MostHeld()
	if r.avoidsSkips() && back.bytes < window.TargetBytes {
		most = max(most, 3*window.MaxAdaptive) // even past a prefetch that the user set
	}
	room := min(most-held, max(sizer.Widest()/4, sizer.First()))
	switch {
	case back.skipping:
	case r.mayWiden && room > 0:
		return window.Change{Kind: window.Resize, Window: min(4*state.Window, room)}
	case !maySkip && max(state.Window, held) < window.MaxAdaptive && back.bytes < window.TargetBytes:
		return window.Change{Kind: window.Restart, Window: 2 * max(state.Window, held)}
	case !maySkip:
		r.keeper.open("more messages were returned than fit in memory")
		return window.Change{}
	case state.Carried > 0: // skipping a message of an earlier consumer makes no room
		return window.Change{Kind: window.Restart, Window: max(state.Window, sizer.Widest())}
	}
	r.skip(state)
	return window.Change{Recheck: quietTime}
}

func (r *recovery) skip(state subscription.State) {
	if state.Pending == 0 { // else the acks make room
		r.keeper.skip(state.Window - state.Outstanding)
	}
	r.sub.SendAcks()
}

// awaitQuiet opens the keeper once the queue has no more messages to send.
func (r *recovery) awaitQuiet(ctx context.Context, now time.Time, arrivals int) (recheck time.Duration, err error) {
	if arrivals != r.arrivals {
		r.arrivals, r.quietSince, r.seenEmpty = arrivals, now, false
	}
	if wait := quietTime - now.Sub(r.quietSince); wait > 0 {
		return wait, nil
	}
	counts, err := r.sub.Inspect(ctx)
	if err != nil {
		return 0, err
	}
	if counts.Messages == 0 && r.seenEmpty && r.keeper.state().arrivals == arrivals {
		r.keeper.open("")
		return 0, nil
	}
	r.quietSince, r.seenEmpty = time.Now(), counts.Messages == 0
	return quietTime, nil
}

// leave is called before the subscription gives its messages back. They must go behind
// those of a stale consumer, so it waits for that to go, for at most patience.
func (r *recovery) leave(patience time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for r.rivals.present == unknown && r.keeper.state().messages > 0 {
		wait, err := r.rivals.count(ctx, r.sub, time.Now())
		if err != nil || r.rivals.present == unknown && retry.Sleep(ctx, wait) != nil {
			r.keeper.checkFrozen(false)
			return
		}
	}
	if back := r.keeper.state(); back.frozen && back.messages > 0 && r.rivals.present == nobody {
		r.keeper.checkFrozen(r.rivals.wereFull)
	}
}
