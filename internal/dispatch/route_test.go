package dispatch

import (
	"testing"
	"time"

	"github.com/surehop/surehop/internal/handling"
)

func TestRoute(t *testing.T) {
	const s = time.Second
	delays := []time.Duration{10 * s, s, time.Minute}
	full, bare := Queue{Delays: delays, HasRetry: true, HasDead: true}, Queue{Delays: delays}
	retry := func(delay time.Duration) handling.Result {
		return handling.Result{Action: handling.Retry, Delay: delay}
	}
	park, requeue := handling.Result{Action: handling.Park}, handling.Result{Action: handling.Requeue}
	for name, c := range map[string]struct {
		result handling.Result
		keyed  bool
		queue  Queue
		want   Step
	}{
		"discard":             {handling.Result{Action: handling.Discard}, false, full, Step{Move: Ack}},
		"retry":               {retry(30 * s), false, full, Step{CopyToRetry, 30 * s, 10 * s, true}},
		"short retry":         {retry(s / 2), false, full, Step{Wait, s / 2, 0, true}},
		"retry with a key":    {retry(s), true, full, Step{Wait, s, 0, true}},
		"no retry queue":      {retry(s), false, bare, Step{Wait, s, 0, true}},
		"requeue":             {requeue, false, full, Step{Move: CopyToBack, Delay: requeuePause}},
		"requeue in a stream": {requeue, false, Queue{Stream: true}, Step{Move: Wait, Delay: requeuePause}},
		"park":                {park, true, full, Step{Move: CopyToDead}},
		"park by the broker":  {park, false, Queue{DeadLetters: true}, Step{Move: Reject}},
		"nowhere to park":     {park, false, bare, Step{Move: Hold}},
		"no attempt left":     {handling.Result{Action: handling.Park, Exhausted: true}, false, bare, Step{Wait, time.Minute, 0, true}},
	} {
		if got := Route(c.result, c.keyed, c.queue); got != c.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
