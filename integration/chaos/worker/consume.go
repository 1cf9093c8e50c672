package worker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/chaos/ledger"
)

var (
	errPlanned = errors.New("failing as the message asks")
	errOutage  = errors.New("failing as the harness asks")
	errGarbled = errors.New("the body is not the one that was sent")
)

func (w *worker) consume(ctx context.Context) error {
	plain, plainErr := consumer.New(w.client, Queue(Plain), w.handle, consumer.Config{Concurrency: 4})
	pings, pingsErr := consumer.New(w.client, Queue(Pings), func(context.Context, *surehop.Delivery) error {
		w.moved(Pings)
		return nil
	}, consumer.Config{})
	if err := errors.Join(plainErr, pingsErr); err != nil {
		return err
	}
	return runAll(ctx, w.restartKeyedOnSignal, plain.Run, pings.Run)
}

// restartKeyedOnSignal consumes the keyed queues, with new consumers after each RestartKeyed.
func (w *worker) restartKeyedOnSignal(ctx context.Context) error {
	for restarted := false; ; restarted = true {
		untilSignal, stop := signal.NotifyContext(ctx, RestartKeyed)
		if restarted { // only now may the harness send the next signal
			w.ledger.Add(ledger.Record{Kind: ledger.Stopped, Stream: StoppedStream})
		}
		err := w.consumeKeyed(untilSignal)
		signalled := untilSignal.Err() != nil && ctx.Err() == nil
		stop()
		if err != nil || !signalled {
			return err
		}
	}
}

func (w *worker) consumeKeyed(ctx context.Context) error {
	ordered, orderedErr := consumer.NewTx(w.client, Queue(Ordered), w.store, w.applyOne, consumer.Config{Concurrency: 2, GroupCommit: 64})
	if w.Flaw == NoDedup {
		ordered, orderedErr = consumer.New(w.client, Queue(Ordered), w.applyWithoutInbox, consumer.Config{Concurrency: 4, DisableDedup: true})
	}
	relayed, relayedErr := consumer.NewTxBatch(w.client, Queue(Relayed), w.store, w.applyBatch, consumer.Config{Concurrency: 2})
	if err := errors.Join(orderedErr, relayedErr); err != nil {
		return err
	}
	return runAll(ctx, ordered.Run, relayed.Run)
}

func runAll(ctx context.Context, loops ...func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, loop := range loops {
		group.Go(func() error { return loop(ctx) })
	}
	return group.Wait()
}

// outage returns an error that costs no attempt, for as long as the harness asks for one.
func (w *worker) outage(queue string) error {
	if _, err := os.Stat(w.FailFile); err == nil {
		w.note(ledger.Failed, FailedStream(queue))
		return consumer.Requeue(errOutage)
	}
	return nil
}

// failureOf returns the error that a handler gives for d, if any.
func failureOf(d *surehop.Delivery) error {
	switch {
	case d.Type == ProbeType:
		return nil
	case !bytes.Equal(d.Body, bodyOf(d.ID)):
		return consumer.Permanent(errGarbled)
	case d.Type == poisonType, d.Type == flakyType && d.Attempt == 1:
		return errPlanned
	}
	return nil
}

func (w *worker) handle(_ context.Context, d *surehop.Delivery) error {
	if err := failureOf(d); err != nil || d.Type == ProbeType {
		return err
	}
	record := ledger.Record{Kind: ledger.Handled, ID: d.ID, Stream: w.stream(Plain)}
	if w.Flaw == AckFirst {
		time.AfterFunc(500*time.Millisecond, func() { w.ledger.Add(record) })
	} else {
		w.ledger.Add(record)
	}
	return nil
}

func (w *worker) applyOne(ctx context.Context, tx pgx.Tx, d *surehop.Delivery) error {
	if err := cmp.Or(w.outage(Ordered), failureOf(d)); err != nil {
		return err
	}
	return apply(ctx, tx, d)
}

func (w *worker) applyBatch(ctx context.Context, tx pgx.Tx, batch []*surehop.Delivery) error {
	if err := w.outage(Relayed); err != nil {
		return err
	}
	failures := consumer.Failures{}
	for _, d := range batch {
		if err := failureOf(d); err != nil {
			failures[d] = err
		}
	}
	if len(failures) > 0 {
		return failures
	}
	return apply(ctx, tx, batch...)
}

func (w *worker) applyWithoutInbox(ctx context.Context, d *surehop.Delivery) error {
	return pgx.BeginFunc(ctx, w.pool, func(tx pgx.Tx) error { return w.applyOne(ctx, tx, d) })
}

// apply leaves an effect for each delivery, in order.
func apply(ctx context.Context, tx pgx.Tx, deliveries ...*surehop.Delivery) error {
	var ids []string
	for _, d := range deliveries {
		if d.Type != ProbeType {
			ids = append(ids, d.ID)
		}
	}
	_, err := tx.Exec(ctx, "INSERT INTO effects (id, queue, at) SELECT unnest($1::text[]), $2, $3", ids, deliveries[0].Queue, time.Now())
	return err
}
