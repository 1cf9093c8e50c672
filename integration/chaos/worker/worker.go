package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/chaos/ledger"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/store/pgxstore"
	"github.com/surehop/surehop/topology"
)

const (
	closeTimeout = 2 * time.Second
	// movedEvery spaces out the records that only show progress.
	movedEvery = 50 * time.Millisecond
)

// RunIfAsked does not return if Spec.Command started this process. Call it first in main.
func RunIfAsked() {
	text, asked := os.LookupEnv(specVariable)
	if !asked {
		return
	}
	w := &worker{events: map[string]int{}, lastMoved: map[string]time.Time{}}
	err := json.Unmarshal([]byte(text), &w.Spec)
	if err == nil {
		err = w.live()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

type worker struct {
	Spec

	ledger *ledger.Writer
	log    *zap.Logger
	client *surehop.Client
	pool   *pgxpool.Pool
	store  *pgxstore.Store
	box    *outbox.Outbox[pgx.Tx]
	calls  atomic.Int64

	mu        sync.Mutex // guards the fields below
	events    map[string]int
	lastMoved map[string]time.Time
}

func (w *worker) live() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	w.ledger = ledger.NewWriter(os.Stdout, w.Process)
	console := zapcore.NewCore(zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), os.Stderr, zap.InfoLevel)
	w.log = zap.New(zapcore.NewSamplerWithOptions(console, time.Second, 5, 0))
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	requests := make(chan os.Signal, 2)
	signal.Notify(requests, ReportUsage, DumpGoroutines)
	go w.report(requests)
	defer w.ledger.WatchStalls()()

	own := goleak.IgnoreCurrent()
	// A SIGTERM can come while the worker still connects or declares.
	if err := w.serve(ctx); err != nil && (ctx.Err() == nil || !errors.Is(err, context.Canceled)) {
		return err
	}
	w.flushEvents()
	if err := goleak.Find(own); err != nil {
		w.ledger.Add(ledger.Record{Kind: ledger.Leaked, Text: err.Error()})
	}
	return w.ledger.Err()
}

// serve plays the worker's role until ctx ends, and closes all that it opened.
func (w *worker) serve(ctx context.Context) (err error) {
	if w.pool, err = pgxpool.New(ctx, w.DSN+"&pool_max_conns=8"); err != nil {
		return err
	}
	defer w.pool.Close()
	if w.store, err = pgxstore.New(w.pool, pgxstore.Config{}); err != nil {
		return err
	}
	if w.box, err = outbox.New(w.store, outbox.Config{Logger: w.log}); err != nil {
		return err
	}
	w.client, err = surehop.Dial(ctx, surehop.Config{URLs: w.URLs, Name: w.Process, Logger: w.log, Hooks: w.hooks()})
	if err != nil {
		return err
	}
	defer w.call(ledger.Record{}, closeTimeout, func(ctx context.Context) []ledger.Outcome {
		if err := w.client.Close(ctx); err != nil {
			w.log.Warn("closed with work unfinished", zap.Error(err))
		}
		return nil
	})
	if err := topology.Declare(ctx, w.client, Topology()); err != nil {
		return err
	}
	switch w.Role {
	case Producer:
		err = w.produce(ctx)
	case Relay:
		err = w.relay(ctx)
	default:
		err = w.consume(ctx)
	}
	if err == nil && ctx.Err() == nil {
		return errors.New("the work ended before its context did")
	}
	return err
}

func (w *worker) relay(ctx context.Context) error {
	pub, err := publisher.New(w.client, publisher.Config{})
	if err != nil {
		return err
	}
	return w.box.Relay(ctx, pub)
}

func (w *worker) hooks() surehop.Hooks {
	hooks := surehop.Hooks{Event: func(e surehop.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.events[string(e.Kind)]++
	}}
	if w.Role == Relay {
		confirmed := func(err error) {
			if err == nil {
				w.moved(Relayed)
			}
		}
		hooks.Publish = func(context.Context, *surehop.Message) func(error) { return confirmed }
	}
	return hooks
}

// call makes a call with a deadline, and records it before and its outcomes after.
func (w *worker) call(call ledger.Record, timeout time.Duration, do func(context.Context) []ledger.Outcome) []ledger.Outcome {
	call.Kind, call.Call, call.Deadline = ledger.Call, int(w.calls.Add(1)), time.Now().Add(timeout)
	w.ledger.Add(call)
	ctx, cancel := context.WithDeadline(context.Background(), call.Deadline)
	defer cancel()
	began := time.Now()
	outcomes := do(ctx)
	w.ledger.Add(ledger.Record{Kind: ledger.Return, Call: call.Call, Since: began, Outcomes: outcomes})
	return outcomes
}

func (w *worker) moved(queue string) { w.note(ledger.Moved, w.stream(queue)) }

// note records that a stream is active, at most once in movedEvery.
func (w *worker) note(kind ledger.Kind, stream string) {
	w.mu.Lock()
	due := time.Since(w.lastMoved[stream]) > movedEvery
	if due {
		w.lastMoved[stream] = time.Now()
	}
	w.mu.Unlock()
	if due {
		w.ledger.Add(ledger.Record{Kind: kind, Stream: stream})
	}
}

func (w *worker) report(requests <-chan os.Signal) {
	for request := range requests {
		if request == DumpGoroutines {
			_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
			continue
		}
		runtime.GC()
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		w.ledger.Add(ledger.Record{Kind: ledger.Usage, Usage: map[ledger.Resource]int{
			ledger.Goroutines: runtime.NumGoroutine(), ledger.HeapBytes: int(memory.HeapAlloc),
		}})
		w.flushEvents()
	}
}

func (w *worker) flushEvents() {
	w.mu.Lock()
	events := w.events
	w.events = map[string]int{}
	w.mu.Unlock()
	w.ledger.Add(ledger.Record{Kind: ledger.Events, Events: events})
}
