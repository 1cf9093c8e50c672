// Command surehop operates RabbitMQ and Surehop's outbox: it lists and replays
// parked messages, compares and applies topologies, finds the ways in which a
// broker can lose messages, publishes, and migrates and relays an outbox.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/surehop/surehop/internal/secret"
)

// The exit codes. Scripts depend on them.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitFound       = 3
	exitDeclined    = 4
	exitUnreachable = 5
	exitInterrupted = 130
)

const exitCodes = `Exit codes:
  0    done
  1    failed
  2    wrong usage or invalid input
  3    plan found differences, apply a conflict, or doctor a way to lose messages
  4    not confirmed, so nothing was changed
  5    could not connect or log in
  130  interrupted`

// exitError is an error with an exit code of its own.
type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

// withCode returns nil for a nil err.
func withCode(code int, err error) error {
	if err == nil {
		return nil
	}
	return exitError{err, code}
}

func failf(code int, format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), code}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	a := &app{in: os.Stdin, out: os.Stdout, err: os.Stderr, getenv: os.Getenv}
	os.Exit(a.run(ctx, os.Args[1:]))
}

// run returns the exit code.
func (a *app) run(ctx context.Context, args []string) int {
	root := a.root()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	a.notef("surehop: %s", escapeLines(secret.Redact(err.Error())))
	coded, hasCode := errors.AsType[exitError](err)
	switch {
	case ctx.Err() != nil:
		return exitInterrupted
	case hasCode:
		return coded.code
	case !a.started:
		a.notef("Run '%s --help' for usage.", cmd.CommandPath())
		return exitUsage
	default:
		return exitFailed
	}
}
