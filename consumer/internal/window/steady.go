package window

const (
	// usualWindow suits most handlers, so that a steady window seldom changes.
	usualWindow = 512
	// enoughRuns is how many messages show that a handler has become fast.
	enoughRuns = 32
)

// Steady is the Sizer for a window that can change only by handing back all that is
// held, as with a single active consumer. It changes for large and lasting reasons.
type Steady struct {
	estimate

	sample  sample
	surplus surplus
	blocked lasting
}

// NewSteady returns a sizer for workers that each take groupSize messages at once.
func NewSteady(workers, groupSize int) *Steady {
	s := &Steady{}
	s.init(workers, groupSize)
	return s
}

// First implements Sizer.
func (t *Steady) First() int { return min(max(usualWindow, 2*t.least), t.Widest()) }

// Next implements Sizer.
func (t *Steady) Next(s State) (change Change) {
	wanted := min(t.wanted(usualWindow), t.First())
	proven := t.sample.size(&t.estimate, s.Window) >= max(s.Window, enoughRuns)
	switch {
	case t.overflows(s):
		change.Kind, change.Window = Overflow, min(s.Window, t.First())
	case t.surplus.check(&t.estimate, s, wanted, NarrowAfter, &change):
		change.Kind, change.Window = HandBack, min(wanted+s.Delayed, t.Widest())
	case t.blocked.check(s.Full && t.crowded(s), s.Now, settleTime, &change):
		change.Kind, change.Window = Resize, min(4*s.Window, t.Widest())
	case proven && wanted >= 8*s.Window:
		change.Kind, change.Window = Resize, wanted
	}
	return change
}
