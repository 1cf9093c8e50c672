package bench

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"
)

func TestTallyNamesWhatWentWrong(t *testing.T) {
	for want, arrivals := range map[string][]int{
		"":                                    {1, 0, 3, 2},
		"1 of 4 messages did not arrive":      {0, 1, 2},
		"message 3 arrived twice":             {0, 1, 2, 3, 3},
		"message 4 arrived but was never":     {4},
		"message 0 arrived after a later one": {2, 0, 1, 3},
	} {
		l := &load{messages: 4, keys: 2}
		tally := newTally(l)
		for _, n := range arrivals {
			tally.add(numbered(l.newBody(), n))
		}
		if err := tally.verdict(); (err == nil) != (want == "") || err != nil && !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%v gave %v, want %q", arrivals, err, want)
		}
	}
}

func TestEveryTargetNamesWaysOfItsCase(t *testing.T) {
	for _, c := range allCases() {
		for _, target := range c.targets {
			for _, name := range []string{target.way, target.against} {
				if !slices.ContainsFunc(c.ways, func(w way) bool { return w.name == name }) {
					t.Errorf("%s has no way %q", c.id(), name)
				}
			}
		}
	}
}

func TestReportComparesMediansAndMarksMisses(t *testing.T) {
	report := Report{results: []result{{
		table: ratioTable, name: "A & B", ways: []way{{name: "ours"}, {name: "theirs"}},
		targets: []target{{way: "ours", against: "theirs", minRate: 1.5, maxCPU: 0.5}},
		samples: map[string][]sample{
			"ours":   {{rate: 2200, cpu: 3}, {rate: 1800, cpu: 9}, {rate: 2000, cpu: 1}},
			"theirs": {{rate: 1000, cpu: 4}},
		},
	}}}
	for _, want := range []string{"| 2.00x | ≥ 1.5x | **0.75x** (missed) | ≤ 0.5x |", "| ours | 2,000 ±10% |"} {
		if got := report.Markdown(); !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
	var chart struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(report.Chart()), &chart); err != nil || !slices.Contains(chart.Texts, "A & B") {
		t.Errorf("the chart has %q, %v", chart.Texts, err)
	}
}
