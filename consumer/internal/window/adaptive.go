package window

import "time"

const (
	// fastAhead is the most messages that a handler's pace asks for. The broker sends a
	// wider window in bursts, and it and the consumer then wait for each other.
	fastAhead = 2048
	// maxGrowth bounds one step, so that a few quick messages do not claim a whole queue.
	maxGrowth = 16
	// rereadTime is how long a stream's window stays narrow after an overflow.
	rereadTime = 5 * time.Minute
)

// Adaptive is the Sizer for a window that is cheap to change. It starts small and
// follows the handler's pace and the messages' size.
type Adaptive struct {
	estimate

	handBackAfter time.Duration
	sample        sample
	surplus       surplus
	unused        lasting // the window is too wide, and nothing is held

	// narrowFor is how long an overflow's size of messages counts, and narrowUntil the end of that.
	narrowFor   time.Duration
	narrowUntil time.Time
}

// NewAdaptive returns a sizer for workers that each take groupSize messages at once. It
// hands back what takes them longer than handBackAfter.
func NewAdaptive(workers, groupSize int, handBackAfter time.Duration) *Adaptive {
	a := &Adaptive{handBackAfter: handBackAfter}
	a.init(workers, groupSize)
	return a
}

// NewForStream is NewAdaptive for a stream. After an overflow, that sends earlier
// messages again, and small ones among them must not widen the window for the next overflow.
func NewForStream(workers, groupSize int) *Adaptive {
	a := NewAdaptive(workers, groupSize, NarrowAfter)
	a.narrowFor = rereadTime
	return a
}

// First implements Sizer.
func (a *Adaptive) First() int { return a.least }

// Next leaves small differences alone, because a change costs the queue two writes.
func (a *Adaptive) Next(s State) (change Change) {
	if s.Now.After(a.narrowUntil) {
		a.leastSize.Store(0)
	}
	wanted, widest := a.wanted(fastAhead), a.Widest()
	narrower := min(wanted+s.Blocked, widest)
	tooWide := 4*(wanted+s.Blocked) <= s.Window || 2*widest <= s.Window
	proven := a.sample.size(&a.estimate, s.Window) >= s.Window
	switch {
	case a.overflows(s):
		change.Kind, change.Window = Overflow, min(s.Window, wanted)
		a.leastSize.Store(int64(a.size.get()))
		a.narrowUntil = s.Now.Add(a.narrowFor)
	case a.surplus.check(&a.estimate, s, wanted, a.handBackAfter, &change):
		change.Kind, change.Window = HandBack, min(wanted+s.Delayed, widest)
	case a.unused.check(tooWide && s.Jobs == 0, s.Now, settleTime, &change):
		change.Kind, change.Window = HandBack, wanted
	case proven && wanted >= 2*s.Window && s.Jobs-s.Blocked < wanted: // a new window comes on top of what is held
		change.Kind, change.Window = Resize, min(wanted, maxGrowth*s.Window)
	case a.crowded(s):
		change.Kind, change.Window = Resize, min(2*s.Window, widest)
	case tooWide:
		change.Kind, change.Window = Resize, narrower
	}
	return change
}
