package chaos

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/surehop/surehop/integration/chaos/worker"
	"github.com/surehop/surehop/internal/retry"
)

const (
	cleanRestarts = 3
	// failingLife is how long consumers fail before each restart, so that they hold
	// many messages when they stop.
	failingLife = time.Second
)

func (r *run) failFile() string { return filepath.Join(r.Dir, "handlers-fail") }

// restartFailing begins RestartFailing. It returns after the last restart, with the
// handlers still failing.
func (r *run) restartFailing(ctx context.Context) (heal, error) {
	if err := os.WriteFile(r.failFile(), nil, 0o600); err != nil {
		return nil, err
	}
	for range cleanRestarts {
		if err := r.awaitFailures(ctx); err != nil {
			return nil, err
		}
		if err := retry.Sleep(ctx, failingLife); err != nil {
			return nil, err
		}
		if err := r.restartConsumers(ctx); err != nil {
			return nil, err
		}
	}
	return func(context.Context) error { return os.Remove(r.failFile()) }, r.awaitFailures(ctx)
}

// restartConsumers restarts all consumers of the keyed queues at once. The first worker
// must live through the run, so it restarts them within its process.
func (r *run) restartConsumers(ctx context.Context) error {
	began := time.Now()
	first, second := r.crew[workerName(worker.Consumer, 0)], r.crew[workerName(worker.Consumer, 1)]
	first.signal(worker.RestartKeyed)
	second.end(syscall.SIGTERM)
	if err := second.start(); err != nil {
		return err
	}
	return r.awaitRecord(ctx, worker.StoppedStream, began)
}

// awaitFailures waits until a handler of each keyed queue fails anew.
func (r *run) awaitFailures(ctx context.Context) error {
	began := time.Now()
	for _, queue := range worker.Keyed {
		if err := r.awaitRecord(ctx, worker.FailedStream(queue), began); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) awaitRecord(ctx context.Context, stream string, after time.Time) error {
	return await(ctx, func(ctx context.Context) error {
		at, err := r.lastMove(ctx, stream)
		if err == nil && !at.After(after) {
			return fmt.Errorf("no consumer has reported %q since %s", stream, after.Format(time.TimeOnly))
		}
		return err
	})
}
