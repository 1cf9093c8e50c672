package window

import "time"

// settleTime is how long a condition must last before a costly change follows from it.
const settleTime = time.Second

// lasting tells a condition that lasts from one that passes.
type lasting struct{ since time.Time }

// check reports whether the condition has held at every check for so long. If it holds
// and has not, change is set to be rechecked in time.
func (l *lasting) check(holds bool, now time.Time, duration time.Duration, change *Change) bool {
	switch {
	case !holds:
		l.since = time.Time{}
		return false
	case l.since.IsZero():
		l.since = now
	}
	left := duration - now.Sub(l.since)
	if left <= 0 {
		l.since = time.Time{}
		return true
	}
	if change.Recheck == 0 || left < change.Recheck {
		change.Recheck = left
	}
	return false
}

// surplus notices when far more work is held than the workers need.
type surplus struct {
	lasting

	// patience doubles with each hand-back. Otherwise a window that keys need could be
	// narrowed and widened again for ever.
	patience time.Duration
	latest   time.Time
}

// check reports whether to hand back messages that take the workers longer than limit.
// Those that wait for a retry are no work, and must stay in the window.
func (u *surplus) check(e *estimate, s State, wanted int, limit time.Duration, change *Change) bool {
	const mostPatience = 5 * time.Minute
	if u.patience == 0 || s.Now.Sub(u.latest) > u.patience+mostPatience {
		u.patience = settleTime
	}
	tooLong := !s.Idle && e.timeFor(s.Jobs-s.Delayed) > limit || e.timeForBlocked(s) > tooMuchKeyWork
	tooMuch := tooLong && s.Jobs >= 4*wanted+2*s.Delayed
	if !u.lasting.check(tooMuch, s.Now, u.patience, change) {
		return false
	}
	change.Patience = 2 * time.Duration(e.lastRun.Load()) * time.Second
	u.patience, u.latest = min(2*u.patience, mostPatience), s.Now
	return true
}

// sample counts the messages that were handled with the present window.
type sample struct {
	window int
	start  int64
}

func (p *sample) size(e *estimate, window int) int {
	handled := e.handled.Load()
	if window != p.window {
		p.window, p.start = window, handled
	}
	return int(handled - p.start)
}
