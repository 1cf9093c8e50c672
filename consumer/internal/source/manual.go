package source

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/surehop/surehop/consumer/internal/crash"
	"github.com/surehop/surehop/consumer/internal/subscription"
	"github.com/surehop/surehop/consumer/internal/window"
	"github.com/surehop/surehop/internal/dispatch"
)

const (
	// ackDelay is how long an ack may wait for others to share its frame.
	ackDelay = time.Millisecond
	// fillWait is how long acks are held back for a window to fill.
	fillWait = 50 * time.Millisecond
)

// manualFlow acks each message after its outcome, and bounds the rest by the prefetch.
type manualFlow struct {
	config  *Config
	sub     *subscription.Subscription
	profile *profile
	past    history
	cancel  context.CancelCauseFunc // ends the context of its jobs

	input    *dispatch.Input
	intake   *intake
	recovery recovery
	handBack handBack
	limit    *limitGuard
	detector *crash.Detector
	stalls   *stallWatch
	sameConn bool // as the subscription before
}

func newManualFlow(c *Config, p parts, rivals *rivals, stalls *stallWatch) *manualFlow {
	ctx, cancel := context.WithCancelCause(c.Work)
	f := &manualFlow{
		config: c, sub: p.sub, profile: p.profile, past: p.past, cancel: cancel, stalls: stalls, sameConn: p.conn == p.past.conn,
		input:    c.Pool.NewInput(dispatch.InputConfig{Context: ctx, OnRun: p.profile.sizer.ObserveRun, OnIdle: p.sub.Wake}),
		limit:    &limitGuard{limit: p.profile.limit, settler: p.decoder.settler, work: c.Work},
		detector: crash.NewDetector(ctx, c.Stop, p.markers, p.conn),
	}
	checks := &admission{
		input: f.input, progress: p.decoder.settler.progress, limit: f.limit,
		explained: p.past.subscriptions, repeats: p.profile.repeats, leastReturns: p.profile.leastReturns,
	}
	if p.declared.Crashes {
		checks.detector = f.detector
	}
	keeper := newOrderKeeper(func(m *message) {
		if checks.admit(m) > window.OverflowBytes {
			p.sub.Wake()
		}
	}, c.Log)
	f.intake = &intake{decoder: p.decoder, admission: checks, keeper: keeper, sizer: p.profile.sizer, limit: p.profile.limit, keyed: &rivals.keyed, wake: p.sub.Wake}
	f.recovery = recovery{
		keeper: keeper, rivals: rivals, sub: p.sub, profile: p.profile, log: c.Log,
		mayWiden: p.profile.keepsHeld && !p.past.end.Planned(),
	}
	f.handBack = handBack{input: f.input, patience: c.DrainTimeout}
	return f
}

func (f *manualFlow) start() error {
	if err := f.recovery.begin(f.config.Stop, f.past.keepAlive.IsOpen(), f.sameConn); err != nil {
		return err
	}
	f.stalls.begin(f.past.end.Reason == subscription.Stalled)
	first := f.consumer(f.past.keepAlive.Limit(cmp.Or(f.past.window, f.profile.sizer.First())))
	first.Args = f.profile.position.args()
	f.noteWindow(first.Window)
	return f.sub.Consume(f.config.Stop, first)
}

func (f *manualFlow) consumer(size int) subscription.Consumer {
	return subscription.Consumer{Window: size, Deliver: f.intake.deliver}
}

func (f *manualFlow) noteWindow(size int) {
	f.config.Counts.Prefetch.Store(int64(size))
	if size < f.profile.sizer.Widest() { // a wider window could feed idle workers
		f.input.AlertAt((size + 1) / 2)
	} else {
		f.input.AlertAt(0)
	}
}

// plan is what one look at a flow has decided.
type plan struct {
	end subscription.End
	// holdAcks is how long after their first the pending acks should go.
	holdAcks time.Duration
	// recheck is how soon to look again at the latest.
	recheck time.Duration
}

func (p *plan) recheckIn(wait time.Duration) {
	if wait > 0 {
		p.recheck = min(p.recheck, wait)
	}
}

func (f *manualFlow) serve() subscription.End {
	timer := time.NewTimer(checkInterval)
	defer timer.Stop()
	var pendingSince time.Time
	for {
		if end := f.sub.Wait(timer.C, f.config.Drained); end.Ended() {
			return end
		}
		if isClosed(f.config.Drained) {
			return subscription.End{Reason: subscription.Stopped}
		}
		now, next := time.Now(), plan{recheck: time.Hour}
		if f.config.Stop.Err() == nil {
			f.adjust(now, &next)
		} else if load := f.input.Load(); load.Bytes > window.OverflowBytes {
			f.intake.dropping.Store(true)
		}
		if next.end.Ended() {
			return next.end
		}
		state := f.sub.State()
		if state.Pending < state.AckBatch() {
			next.holdAcks = max(next.holdAcks, ackDelay)
		}
		if state.Pending > 0 {
			pendingSince = cmp.Or(pendingSince, now)
			if wait := next.holdAcks - now.Sub(pendingSince); wait > 0 {
				next.recheckIn(wait)
			} else {
				f.sub.SendAcks()
				pendingSince = time.Time{}
			}
		}
		timer.Reset(next.recheck)
	}
}

// adjust changes the window if key order or the sizer calls for that.
func (f *manualFlow) adjust(now time.Time, next *plan) {
	if f.profile.mayStall {
		var wait time.Duration
		if wait, next.end = f.stalls.check(f.config.Work, f.sub, now); next.end.Ended() {
			return
		}
		next.recheckIn(wait)
	}
	change, err := f.decide(now)
	if err == nil {
		err = f.apply(now, change, next)
	}
	if next.end = subscription.Failure(err); err == nil && f.handBack.inProgress() {
		next.end = f.handBack.step(now)
		next.recheckIn(handBackPoll)
	}
	next.recheckIn(change.Recheck)
}

// decide puts memory first, then key order, and then speed and fairness.
func (f *manualFlow) decide(now time.Time) (window.Change, error) {
	state, load, back := f.sub.State(), f.input.Load(), f.intake.keeper.state()
	load.Jobs, load.Bytes = load.Jobs+back.messages, load.Bytes+back.bytes
	wish := f.profile.sizer.Next(window.State{Load: load, Now: now, Window: state.Window, Full: state.Full})
	switch {
	case wish.Kind == window.Overflow:
		return wish, nil
	case f.handBack.inProgress():
		return window.Change{}, nil
	case wish.Kind == window.HandBack && (!f.profile.mayHandBack(load.Jobs) || load.Jobs > 0 && !f.recovery.mayHandBack()):
		wish.Kind = window.Resize
	}
	need, busy, err := f.recovery.step(f.config.Work, now, state, load.Jobs)
	if busy || err != nil {
		return need, err
	}
	if wish.Recheck == 0 {
		wish.Recheck = need.Recheck
	}
	return wish, nil
}

func (f *manualFlow) apply(now time.Time, change window.Change, next *plan) error {
	switch change.Kind {
	case window.Keep:
		return nil
	case window.Resize:
		// Not the context that a stop ends: a call cut short would cost the last acks.
		result, err := f.profile.resizer.resize(f.config.Work, f.sub, f.consumer(change.Window))
		switch state := f.sub.State(); {
		case result == resized:
			f.noteWindow(change.Window)
			f.sub.Wake() // to look again, even if nothing arrives
			return err
		case result == needsFullWindow && state.Outstanding >= state.AckBatch(): // prompt acks would keep it at about that
			next.holdAcks = fillWait
			return nil
		case result == needsFullWindow || change.Window < state.Window:
			return nil
		}
	case window.Overflow:
		f.intake.dropping.Store(true)
	}
	f.handBack.begin(change, now)
	return nil
}

func (f *manualFlow) finish(end subscription.End) (nextWindow int) {
	if end.Reason == subscription.Stopped && (f.limit.needed.Load() || f.profile.limit.isLow()) {
		f.stopBelowLimit()
	}
	f.cancel(fmt.Errorf("the delivery can no longer be acked: %w", end.Err()))
	f.intake.dropping.Store(true)
	f.config.Pool.Close(f.input)
	f.profile.position.leave(f.sub, end)
	f.sub.SendAcks()
	f.detector.Wait()
	if end.Reason == subscription.Stopped {
		f.recovery.leave(f.config.DrainTimeout)
	} else {
		f.recovery.leave(0)
	}
	if end.Planned() && f.handBack.inProgress() {
		return f.handBack.change.Window
	}
	return f.sub.State().Window
}

// stopBelowLimit copies the waiting messages that a delivery limit must not count.
func (f *manualFlow) stopBelowLimit() {
	ctx, cancel := context.WithTimeout(context.Background(), ShutdownGrace)
	defer cancel()
	if !f.sub.State().Full {
		time.Sleep(quietTime) // what is on its way would be returned unseen
	}
	// The acks of the copies would bring further messages. A cancel prevents that, but it
	// could change the order of keys, as copies do.
	if (!f.intake.keyed.Load() || f.limit.reorders.Load()) && f.sub.Cancel(ctx) != nil {
		return
	}
	var waiting []*message
	for _, job := range f.config.Pool.Close(f.input) {
		m, _ := job.Owner.(*message)
		waiting = append(waiting, m)
	}
	f.limit.stop(ctx, waiting)
}

func (f *manualFlow) problem() error {
	if onHold := f.input.Load().OnHold; onHold > 0 && onHold >= f.profile.sizer.Widest() {
		return fmt.Errorf("the prefetch is taken up by %d messages that cannot be parked", onHold)
	}
	return nil
}
