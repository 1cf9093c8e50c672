package window

import (
	"testing"
	"time"

	"github.com/surehop/surehop/internal/dispatch"
)

type load = dispatch.Load

// situation is a state that lasts, after so many runs at a pace.
type situation struct {
	pace               time.Duration
	runs, size, window int
	load               load
	lasts              time.Duration
	kind               Kind
	want               int
}

func (c situation) check(t *testing.T, name string, sizer Sizer) {
	t.Helper()
	state := State{Load: c.load, Now: time.Unix(1, 0), Window: c.window, Full: true}
	sizer.Next(State{Now: state.Now, Window: c.window})
	if sizer.ObserveSize(c.size); c.runs > 0 {
		sizer.ObserveRun(c.pace*time.Duration(c.runs), c.runs)
	}
	got := sizer.Next(state)
	if c.lasts > 0 {
		state.Now = state.Now.Add(c.lasts)
		got = sizer.Next(state)
	}
	if got.Kind != c.kind || got.Window != c.want {
		t.Errorf("%s: got %+v, want kind %d and %d", name, got, c.kind, c.want)
	}
}

func TestAdaptiveWindowFollowsPaceSizeAndBlockedJobs(t *testing.T) {
	const µs, ms, s = time.Microsecond, time.Millisecond, time.Second
	for name, c := range map[string]situation{
		"nothing known":            {0, 0, 1000, 3, load{}, 0, Keep, 0},
		"slow":                     {s, 9, 1000, 3, load{}, 0, Keep, 0},
		"fast, in steps":           {µs, 3, 1000, 3, load{}, 0, Resize, 48},
		"fast, but only a few":     {µs, 20, 1000, 24, load{}, 0, Keep, 0},
		"fast, to the limit":       {µs, 800, 1000, 768, load{}, 0, Resize, 3 + fastAhead},
		"fast, with work in hand":  {ms, 99, 1000, 10, load{Jobs: 300}, 0, Keep, 0},
		"a small difference":       {ms, 999, 1000, 150, load{}, 0, Keep, 0},
		"become slow":              {s, 1, 1000, 4096, load{Jobs: 900}, 0, Resize, 3},
		"slow, with a surplus":     {s, 1, 1000, 3, load{Jobs: 900}, s, HandBack, 3},
		"slow, and idle":           {s, 1, 1000, 4096, load{}, s, HandBack, 3},
		"waiting for a retry":      {s, 1, 1000, 1024, load{Jobs: 910, Blocked: 900, Delayed: 900}, s, Keep, 0},
		"large":                    {µs, 1, 1 << 20, 4096, load{Jobs: 1}, 0, Resize, 32},
		"huge":                     {µs, 1, 64 << 20, 4096, load{Jobs: 1}, 0, Resize, 3},
		"overflow":                 {µs, 1, 1 << 20, 4096, load{Jobs: 129, Bytes: 129 << 20}, 0, Overflow, 32},
		"blocked, workers idle":    {s, 1, 1000, 8, load{Jobs: 8, Blocked: 8, Idle: true}, 0, Resize, 16},
		"blocked, workers busy":    {s, 1, 1000, 8, load{Jobs: 8, Blocked: 6}, 0, Keep, 0},
		"blocked, memory is spent": {s, 1, 1000, 8, load{Jobs: 8, Blocked: 8, Idle: true, Bytes: TargetBytes}, 0, Keep, 0},
	} {
		c.check(t, name, NewAdaptive(2, 1, ShareAfter))
	}
}

func TestSteadyWindowChangesOnlyForLastingReasons(t *testing.T) {
	const µs, ms, s = time.Microsecond, time.Millisecond, time.Second
	crowded := load{Jobs: 512, Blocked: 512, Idle: true}
	for name, c := range map[string]situation{
		"fast":              {µs, 9999, 1000, 512, load{Jobs: 512}, s, Keep, 0},
		"fairly slow":       {10 * ms, 99, 1000, 512, load{Jobs: 512}, s, Keep, 0},
		"slow":              {s, 9, 1000, 512, load{Jobs: 512}, s, HandBack, 3},
		"fast again":        {µs, 32, 1000, 3, load{Jobs: 3}, 0, Resize, 512},
		"blocked, a moment": {µs, 1, 1000, 512, crowded, ms, Keep, 0},
		"blocked, for long": {µs, 1, 1000, 512, crowded, s, Resize, 2048},
		"too large to hold": {µs, 1, 1 << 20, 512, load{Jobs: 129, Bytes: 129 << 20}, 0, Overflow, 32},
	} {
		c.check(t, name, NewSteady(2, 1))
	}
}
