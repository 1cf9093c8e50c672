// Package window sizes a subscription's prefetch. It does no I/O.
package window

import (
	"math"
	"time"

	"github.com/surehop/surehop/internal/dispatch"
)

const (
	// Max is the largest prefetch that AMQP carries.
	Max = math.MaxUint16
	// MaxAdaptive is the largest prefetch that is chosen without being asked for.
	MaxAdaptive = 4096
	// TargetBytes is the most that a window should hold.
	TargetBytes = 32 << 20
	// OverflowBytes is where messages that have suddenly grown go back to the queue.
	OverflowBytes = 128 << 20

	// ShareAfter is how much held work is worth giving back to other instances.
	ShareAfter = 2 * time.Second
	// NarrowAfter is the same where no other instance can take it. It must still stay
	// far from the broker's consumer time-out.
	NarrowAfter = 10 * time.Second
)

// State is what a Sizer decides on.
type State struct {
	dispatch.Load

	Now    time.Time
	Window int
	// Full says that the broker can send nothing until a message is acked.
	Full bool
}

// Kind says how a window is to change.
type Kind uint8

// The kinds of Change.
const (
	Keep Kind = iota
	// Resize changes the window, and keeps the messages that are held.
	Resize
	// HandBack also returns those to the queue if it may, for other instances to take.
	HandBack
	// Restart is a HandBack that key order needs.
	Restart
	// Overflow is a HandBack that cannot wait, because the messages take too much memory.
	Overflow
)

// Change is a Sizer's decision.
type Change struct {
	Kind   Kind
	Window int
	// Patience is how long the running handlers may need to finish for a HandBack.
	Patience time.Duration
	// Recheck, if not zero, is how soon the decision can change by time alone.
	Recheck time.Duration
}

// Sizer chooses the window for one queue. First and Next belong to one goroutine. The
// other methods are safe for concurrent use.
type Sizer interface {
	// First is the window to begin with.
	First() int
	// Next says how the window should change now.
	Next(State) Change
	// Widest is the largest window that Next can choose at the present size of messages.
	Widest() int
	// MostHeld bounds the messages that successive windows hold together.
	MostHeld() int
	// ObserveSize records the memory that a message takes.
	ObserveSize(bytes int)
	// ObserveRun records the time that a worker spent on some messages.
	ObserveRun(took time.Duration, messages int)
}

// Fixed is the Sizer of a prefetch that the user chose.
type Fixed int

// First implements Sizer.
func (f Fixed) First() int { return int(f) }

// Widest implements Sizer.
func (f Fixed) Widest() int { return int(f) }

// MostHeld implements Sizer.
func (f Fixed) MostHeld() int { return int(f) }

// Next undoes a widening that key order needed, once few messages are left.
func (f Fixed) Next(s State) Change {
	if s.Window != int(f) && s.Jobs <= int(f) {
		return Change{Kind: HandBack, Window: int(f)}
	}
	return Change{}
}

// ObserveSize implements Sizer.
func (Fixed) ObserveSize(int) {}

// ObserveRun implements Sizer.
func (Fixed) ObserveRun(time.Duration, int) {}
