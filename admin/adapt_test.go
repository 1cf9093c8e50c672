package admin

import (
	"fmt"
	"testing"

	"github.com/surehop/surehop/topology"
	"github.com/surehop/surehop/topology/specfile"
)

func TestAdaptLeavesOutWhatEachReleaseLacks(t *testing.T) {
	file := specfile.File{
		Spec: topology.Spec{Queues: []topology.Queue{
			{Name: "old", Bare: true, Args: table{"x-queue-master-locator": "random", "x-queue-version": int64(1)}},
			{Name: "new", Bare: true, Args: table{"x-queue-version": int64(2)}},
			{Name: "transient", Bare: true, Temporary: true},
		}},
		Policies: []specfile.Policy{
			{Name: "mirror", Definition: table{"ha-mode": "all"}},
			{Name: "mixed", Definition: table{"ha-mode": "all", "queue-master-locator": "random", "expires": 5}},
		},
	}
	const whole = "old:2 new:1 transient:0 mirror:1 mixed:3 skips:0"
	for version, want := range map[string]string{
		"":           whole,
		"3.13.7":     whole,
		"4.2.5":      "old:2 new:1 transient:0 mixed:2 skips:2",
		"4.3.0-rc.1": "old:0 new:1 mixed:1 skips:4",
		"5.0.0":      "old:0 new:1 mixed:1 skips:4",
	} {
		adapted, skips := Adapt(file, version)
		var got string
		for _, q := range adapted.Spec.Queues {
			got += fmt.Sprintf("%s:%d ", q.Name, len(q.Args))
		}
		for _, p := range adapted.Policies {
			got += fmt.Sprintf("%s:%d ", p.Name, len(p.Definition))
		}
		if got += fmt.Sprint("skips:", len(skips)); got != want {
			t.Errorf("%q: got %s, want %s", version, got, want)
		}
	}
}
