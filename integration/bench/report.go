package bench

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/surehop/surehop/integration/rig"
)

// Report is the outcome of a run.
type Report struct {
	setting string
	results []result
}

// result is a case with its samples, by the name of the way.
type result struct {
	comparison

	samples map[string][]sample
}

var english = message.NewPrinter(language.English)

func describeSetting(rounds int) string {
	processor := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); model != nil {
		processor = string(model[1])
	}
	return fmt.Sprintf("Medians of %d rounds on %d cores (%s, %s), %s, RabbitMQ %s.",
		rounds, runtime.NumCPU(), processor, runtime.GOOS, runtime.Version(), rig.RabbitMQVersion())
}

// sorted returns one figure of each of a way's samples, in rising order.
func (r result) sorted(way string, figure func(sample) float64) []float64 {
	var values []float64
	for _, s := range r.samples[way] {
		values = append(values, figure(s))
	}
	slices.Sort(values)
	return values
}

// median has the median of each figure.
func (r result) median(way string) sample {
	of := func(figure func(sample) float64) float64 {
		values := r.sorted(way, figure)
		return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	return sample{
		rate:   of(func(s sample) float64 { return s.rate }),
		cpu:    of(func(s sample) float64 { return s.cpu }),
		allocs: of(func(s sample) float64 { return s.allocs }),
		heap:   of(func(s sample) float64 { return s.heap }),
		p50:    of(func(s sample) float64 { return s.p50 }),
		p99:    of(func(s sample) float64 { return s.p99 }),
	}
}

// rate is a way's median rate, with half the range from its slowest to its fastest round.
func (r result) rate(way string) string {
	rates, median := r.sorted(way, func(s sample) float64 { return s.rate }), r.median(way).rate
	if len(rates) == 1 {
		return english.Sprintf("%.0f", median)
	}
	return english.Sprintf("%.0f ±%.0f%%", median, 50*(rates[len(rates)-1]-rates[0])/median)
}

// judged is a target with the ratios that were measured.
type judged struct {
	target

	rate, cpu float64
}

// judge leaves out the targets of ways that did not run.
func (r result) judge() (all []judged) {
	for _, t := range r.targets {
		if r.samples[t.way] != nil && r.samples[t.against] != nil {
			ours, theirs := r.median(t.way), r.median(t.against)
			all = append(all, judged{t, ours.rate / theirs.rate, ours.cpu / theirs.cpu})
		}
	}
	return all
}

func (j judged) rateRatio() string { return ratio(j.rate, j.rate < j.minRate) }
func (j judged) cpuRatio() string  { return ratio(j.cpu, j.maxCPU > 0 && j.cpu > j.maxCPU) }

func ratio(value float64, missed bool) string {
	if missed {
		return fmt.Sprintf("**%.2fx** (missed)", value)
	}
	return fmt.Sprintf("%.2fx", value)
}

func bound(sign string, value float64) string {
	if value == 0 {
		return ""
	}
	return fmt.Sprintf("%s %gx", sign, value)
}

func (r result) printProgress(w io.Writer, took time.Duration) {
	fmt.Fprintf(w, "%s (%.0f s)\n", r.id(), took.Seconds())
	for _, way := range r.ways {
		m := r.median(way.name)
		fmt.Fprintf(w, "  %-34s %14s msg/s %8.1f µs %6.1f allocs\n", way.name, r.rate(way.name), m.cpu, m.allocs)
	}
}

// section is one Markdown table. A column whose name starts with > holds numbers.
type section struct {
	table   table
	title   string
	columns []string
	rows    func(r result, row func(cells ...string))
}

var sections = []section{
	{
		ratioTable, "Ratios",
		[]string{"Work", "Surehop", "Against", ">Throughput", ">Target", ">Client CPU", ">Target"},
		func(r result, row func(...string)) {
			for _, j := range r.judge() {
				row(r.name, j.way, j.against, j.rateRatio(), bound("≥", j.minRate), j.cpuRatio(), bound("≤", j.maxCPU))
			}
		},
	},
	{
		ratioTable, "Rates",
		[]string{"Work", "Way", ">msg/s", ">Client CPU, µs/msg", ">Allocations/msg"},
		func(r result, row func(...string)) {
			for _, w := range r.ways {
				m := r.median(w.name)
				row(r.name, w.name, r.rate(w.name), fmt.Sprintf("%.1f", m.cpu), fmt.Sprintf("%.0f", m.allocs))
			}
		},
	},
	{
		wideTable, "Other loads",
		[]string{"Work", "Surehop", ">msg/s", "By hand", ">msg/s", ">Throughput", ">Client CPU"},
		func(r result, row func(...string)) {
			for _, j := range r.judge() {
				row(r.name, j.way, r.rate(j.way), j.against, r.rate(j.against), j.rateRatio(), j.cpuRatio())
			}
		},
	},
	{
		latencyTable, "Latency at half load",
		[]string{"Work", "Way", ">Offered, msg/s", ">p50, ms", ">p99, ms"},
		func(r result, row func(...string)) {
			for _, w := range r.ways {
				m := r.median(w.name)
				row(r.name, w.name, english.Sprintf("%.0f", r.load.rate), fmt.Sprintf("%.2f", m.p50), fmt.Sprintf("%.2f", m.p99))
			}
		},
	},
	{
		sizeTable, "Ten times the size",
		[]string{"Work", "Size", ">Rounds", ">msg/s", ">Of the usual size's", ">Client heap, MiB"},
		func(r result, row func(...string)) {
			held := map[string]string{}
			for _, j := range r.judge() {
				held[j.way] = j.rateRatio()
			}
			for _, w := range r.ways {
				row(r.name, w.name, fmt.Sprint(len(r.samples[w.name])), r.rate(w.name), held[w.name], fmt.Sprintf("%.0f", r.median(w.name).heap))
			}
		},
	},
}

// Markdown returns the report's tables.
func (r Report) Markdown() string {
	var out strings.Builder
	out.WriteString(r.setting + "\n")
	for _, s := range sections {
		var body strings.Builder
		for _, result := range r.results {
			if result.table == s.table {
				s.rows(result, func(cells ...string) { body.WriteString("| " + strings.Join(cells, " | ") + " |\n") })
			}
		}
		if body.Len() > 0 {
			out.WriteString("\n## " + s.title + "\n\n" + s.heading() + body.String())
		}
	}
	return out.String()
}

func (s section) heading() string {
	names, rule := "|", "|"
	for _, column := range s.columns {
		name, numeric := strings.CutPrefix(column, ">")
		if names += " " + name + " |"; numeric {
			rule += "--:|"
		} else {
			rule += "---|"
		}
	}
	return names + "\n" + rule + "\n"
}
