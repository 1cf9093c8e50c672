package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/deadletter"
	"github.com/surehop/surehop/internal/sidequeue"
)

// dead is one of the commands on a dead queue.
type dead struct {
	*app

	filter       deadletter.Filter
	allowForeign bool
	dryRun       bool

	queue *deadletter.Queue
	bar   *progressbar.ProgressBar // of the pass that is running, if it has one
}

func (a *app) deadCommand() *cobra.Command {
	d := &dead{app: a}
	replay := d.subcommand("replay", "Send parked messages back to QUEUE, with their attempts reset", d.replay)
	purge := a.yesFlag(d.subcommand("purge", "Delete parked messages", d.purge))
	purge.Flags().BoolVar(&d.filter.All, "all", false, "every parked message; required if there is no other filter than --limit")
	for _, cmd := range []*cobra.Command{replay, purge} {
		cmd.Flags().BoolVar(&d.dryRun, "dry-run", false, "list the messages that match, and change nothing")
	}
	cmd := group("dead", "List, replay and purge the messages parked in QUEUE.dead",
		d.subcommand("list", "List parked messages", d.list),
		d.subcommand("show", "Print parked messages whole, with headers and body", d.show),
		replay, purge)
	cmd.Example = "  surehop dead list billing --error timeout\n  surehop dead show billing order-42-placed\n  surehop dead replay billing --newer-than 2h"
	flags := cmd.PersistentFlags()
	flags.StringArrayVar(&d.filter.IDs, "id", nil, "only the message with this `ID`; can be repeated")
	flags.StringVar(&d.filter.Error, "error", "", "only messages whose error has this `text`, in any case")
	flags.Var((*age)(&d.filter.OlderThan), "older-than", "only messages parked at least this long ago, such as 90m or 7d")
	flags.Var((*age)(&d.filter.NewerThan), "newer-than", "only messages parked at most this long ago")
	flags.IntVar(&d.filter.Limit, "limit", 0, "stop after this many matches")
	flags.BoolVar(&d.allowForeign, "allow-foreign", false, "read a dead queue that Surehop did not declare, which may count towards its delivery limit")
	return cmd
}

func (d *dead) subcommand(name, short string, act func(context.Context) error) *cobra.Command {
	cmd := d.command(name+" QUEUE [ID...]", short, cobra.MinimumNArgs(1), func(ctx context.Context, args []string) error {
		d.filter.IDs = append(d.filter.IDs, args[1:]...)
		return d.withBroker(ctx, nil, func(client *surehop.Client) (err error) {
			d.queue, err = deadletter.New(client, args[0], deadletter.Config{AllowForeign: d.allowForeign, Progress: d.advance})
			if err != nil {
				return withCode(exitUsage, err)
			}
			return explain(act(ctx), args[0])
		})
	})
	// An empty variable in a script must not widen a purge to every message.
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		ids := slices.Concat(d.filter.IDs, args[1:])
		switch {
		case slices.Contains(ids, ""):
			return errors.New("an ID is empty")
		case cmd.Flags().Changed("error") && strings.TrimSpace(d.filter.Error) == "":
			return errors.New("--error is empty")
		case cmd.Flags().Changed("limit") && d.filter.Limit <= 0:
			return errors.New("--limit must be above zero")
		case name == "purge" && !d.dryRun && !d.filter.All && len(ids) == 0 && d.filter.Error == "" && d.filter.OlderThan == 0 && d.filter.NewerThan == 0:
			return errors.New("say which messages to purge: IDs, --error, --older-than, --newer-than, or --all")
		default:
			return nil
		}
	}
	return cmd
}

func explain(err error, queue string) error {
	switch source, isDead := sidequeue.SourceOfDead(queue); {
	case errors.Is(err, deadletter.ErrNoQueue) && isDead:
		return fmt.Errorf("%w; name the source queue, %q", err, source)
	case errors.Is(err, deadletter.ErrForeign):
		return fmt.Errorf("%w; pass --allow-foreign to read it anyway", err)
	default:
		return err
	}
}

func (d *dead) advance(result deadletter.Result) {
	if d.bar != nil {
		d.bar.ChangeMax(result.Total)
		_ = d.bar.Set(result.Scanned)
	}
}

// tracked runs one pass over the queue under a progress bar.
func (d *dead) tracked(ctx context.Context, what string, pass func(context.Context, deadletter.Filter) (deadletter.Result, error)) (deadletter.Result, error) {
	d.bar = d.progress(what)
	defer func() { _ = d.bar.Clear() }()
	return pass(ctx, d.filter)
}

func (d *dead) list(ctx context.Context) error {
	rows := d.table("ID", "PARKED", "ATTEMPTS", "KEY", "BYTES", "ERROR")
	result, err := d.queue.List(ctx, d.filter, func(p deadletter.Parked) error {
		return rows.row(summarize(p),
			p.ID, timestamp(p.ParkedAt), strconv.Itoa(p.Attempts), p.RoutingKey, strconv.Itoa(len(p.Body)), shorten(p.Error, 100))
	})
	if err = cmp.Or(err, rows.flush()); err != nil {
		return err
	}
	d.notef("%d of %s in %s", result.Done, count(result.Total, "message"), escape(d.queue.Name()))
	return d.found(result)
}

func (d *dead) show(ctx context.Context) error {
	result, err := d.queue.List(ctx, d.filter, func(p deadletter.Parked) error {
		if d.json {
			return d.writeJSON(detail(p))
		}
		return printParked(d.out, p)
	})
	return cmp.Or(err, d.found(result))
}

// found fails if messages were asked for by ID and there is none.
func (d *dead) found(result deadletter.Result) error {
	if len(d.filter.IDs) > 0 && result.Done == 0 {
		return fmt.Errorf("no message in %q matches", d.queue.Name())
	}
	return nil
}

func (d *dead) replay(ctx context.Context) error {
	if d.dryRun {
		return d.list(ctx)
	}
	result, err := d.tracked(ctx, "replaying", d.queue.Replay)
	return d.conclude("Replayed", result, err)
}

func (d *dead) purge(ctx context.Context) error {
	if d.dryRun {
		return d.list(ctx)
	}
	if !d.yes {
		matching, err := d.tracked(ctx, "counting", func(ctx context.Context, filter deadletter.Filter) (deadletter.Result, error) {
			return d.queue.List(ctx, filter, func(deadletter.Parked) error { return nil })
		})
		if err != nil || matching.Done == 0 {
			return d.conclude("Purged", deadletter.Result{Total: matching.Total}, err)
		}
		if err := d.confirm(ctx, fmt.Sprintf("delete %s from %q for good", count(matching.Done, "message"), d.queue.Name())); err != nil {
			return err
		}
		d.filter.Limit = matching.Done // and none that was parked while the user thought it over
	}
	result, err := d.tracked(ctx, "purging", d.queue.Purge)
	return d.conclude("Purged", result, err)
}

// conclude says what was done, also by a pass that failed part of the way.
func (d *dead) conclude(verb string, result deadletter.Result, err error) error {
	if err != nil && result.Scanned == 0 {
		return err
	}
	record := struct {
		Queue  string `json:"queue"`
		Total  int    `json:"total"`
		Done   int    `json:"done"`
		Failed int    `json:"failed"`
	}{d.queue.Name(), result.Total, result.Done, result.Failed}
	printed := d.result(record, "%s %d of %s from %s.", verb, result.Done, count(result.Total, "message"), d.queue.Name())
	return cmp.Or(err, printed, d.found(result))
}

// age is a positive duration, which may be given in days.
type age time.Duration

func (a *age) Set(text string) error {
	value, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		value = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || value <= 0 {
		return errors.New("expected an age above zero, such as 30s, 90m, 12h or 7d")
	}
	*a = age(value)
	return nil
}

func (a *age) String() string {
	if *a == 0 {
		return ""
	}
	return time.Duration(*a).String()
}

func (a *age) Type() string { return "age" }
