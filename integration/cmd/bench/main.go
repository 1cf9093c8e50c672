// Command bench measures Surehop beside its peers, and prints Markdown tables.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"strings"

	"github.com/surehop/surehop/integration/bench"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	// Some cases fail messages on purpose. Their warnings are still formatted, as they are for users.
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	runtime.MemProfileRate = 0 // on only while Surehop's side is timed
	opts := bench.Options{Cases: new(regexp.Regexp), Ways: new(regexp.Regexp), Progress: os.Stderr}
	flag.TextVar(opts.Cases, "run", regexp.MustCompile(""), "run the cases that match this `pattern`; see -list")
	flag.TextVar(opts.Ways, "ways", regexp.MustCompile(""), "run the contenders that match this `pattern`")
	flag.IntVar(&opts.Rounds, "rounds", 5, "how often each contender runs")
	flag.Float64Var(&opts.Scale, "scale", 1, "multiply the number of messages by this")
	flag.StringVar(&opts.Profiles.CPU, "cpuprofile", "", "write CPU profiles of Surehop's runs into this `folder`")
	flag.StringVar(&opts.Profiles.Allocations, "memprofile", "", "write an allocation profile of Surehop's runs to this `file`")
	chart := flag.String("chart", "", "draw the ratio table's cases into this SVG `file`")
	list := flag.Bool("list", false, "list the cases")
	delayTo := flag.String(bench.DelayFlag, "", "be the delaying proxy to this `address`; the benchmark starts it itself")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; pick cases with -run", flag.Arg(0))
	case *delayTo != "":
		return bench.ServeDelay(*delayTo)
	case *list:
		fmt.Println(strings.Join(bench.Names(), "\n"))
		return nil
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	report, err := bench.Run(ctx, opts)
	fmt.Print(report.Markdown())
	if svg := report.Chart(); *chart != "" && svg != "" {
		err = errors.Join(err, os.WriteFile(*chart, []byte(svg), 0o644))
	}
	return err
}
