package consumer

import (
	"testing"
	"time"
)

func TestWindowFollowsPaceSizeAndBlockedJobs(t *testing.T) {
	for name, c := range map[string]struct {
		pace          time.Duration
		size, current int
		load          load
		want          int
	}{
		"nothing known":            {0, 1000, 3, load{}, 3},
		"slow":                     {time.Second, 1000, 3, load{}, 3},
		"fast, in steps":           {time.Microsecond, 1000, 3, load{}, 48},
		"fast, to the limit":       {time.Microsecond, 1000, 768, load{}, 3 + fastWindow},
		"fast, with work in hand":  {time.Millisecond, 1000, 10, load{held: 300}, 10},
		"a small difference":       {time.Millisecond, 1000, 150, load{}, 150},
		"become slow":              {time.Second, 1000, 4096, load{}, 3},
		"large":                    {time.Microsecond, 1 << 20, 4096, load{}, 32},
		"huge":                     {time.Microsecond, 64 << 20, 4096, load{}, 3},
		"blocked, workers idle":    {time.Second, 1000, 8, load{blocked: 8, starved: true}, 16},
		"blocked, workers busy":    {time.Second, 1000, 8, load{blocked: 6}, 8},
		"blocked, memory is spent": {time.Second, 1000, 8, load{blocked: 8, starved: true, bytes: windowBytes}, 8},
	} {
		s := newSizer(2, 1)
		if s.size.add(c.size); c.pace > 0 {
			s.pace.add(int(c.pace))
		}
		if got := s.resize(c.current, c.load); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
