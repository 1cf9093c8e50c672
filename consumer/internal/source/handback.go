package source

import (
	"time"

	"github.com/surehop/surehop/consumer/internal/subscription"
	"github.com/surehop/surehop/consumer/internal/window"
	"github.com/surehop/surehop/internal/dispatch"
)

// handBackPoll is how often a hand-back looks whether the handlers have finished.
const handBackPoll = 10 * time.Millisecond

// handBack ends a subscription for one with another window. It starts no more handlers,
// and waits for those that run. It belongs to the flow's goroutine.
type handBack struct {
	input *dispatch.Input
	// patience is the least time to wait for the handlers.
	patience time.Duration

	change   window.Change // its Kind is Keep unless a hand-back is in progress
	deadline time.Time
	// notBefore follows a hand-back that was given up.
	notBefore time.Time
}

func (h *handBack) inProgress() bool { return h.change.Kind != window.Keep }

// begin starts a hand-back, or makes the one in progress an overflow.
func (h *handBack) begin(change window.Change, now time.Time) {
	urgent := change.Kind == window.Overflow
	switch {
	case !h.inProgress() && (urgent || !now.Before(h.notBefore)):
		h.change, h.deadline = change, now.Add(max(h.patience, change.Patience))
		h.input.Pause()
	case h.inProgress() && urgent:
		h.change = change
		if limit := now.Add(h.patience); limit.Before(h.deadline) {
			h.deadline = limit
		}
	}
}

// step returns the subscription's end once it is time. When the patience has run out, an
// overflow ends the handlers' contexts, and any other hand-back is given up.
func (h *handBack) step(now time.Time) subscription.End {
	idle, late := h.input.Load().Taken == 0, now.After(h.deadline)
	switch urgent := h.change.Kind == window.Overflow; {
	case urgent && (idle || late):
		return subscription.End{Reason: subscription.Overflowed}
	case idle:
		return subscription.End{Reason: subscription.HandedBack}
	case late:
		h.change, h.notBefore = window.Change{}, now.Add(4*h.patience)
		h.input.Resume()
	}
	return subscription.End{}
}
