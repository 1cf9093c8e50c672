package bench

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/publisher"
)

const byHandName = "amqp091-go"

func publishRatios() []comparison {
	return []comparison{
		{
			table: ratioTable, name: "Publish, one caller", load: load{messages: 2000},
			ways:    []way{publish(1), publishByHand(1), publishWatermill(1)},
			targets: []target{{"Publish", byHandName, 0.95, 0}, {"Publish", watermillName, 0, 0}},
		},
		{
			table: ratioTable, name: "Publish, 64 callers", load: load{messages: 30_000},
			ways:    []way{publish(64), publishByHand(64), publishWatermill(64)},
			targets: []target{{"Publish", byHandName, 1.1, 0.6}, {"Publish", watermillName, 0, 0}},
		},
		{
			table: ratioTable, name: "Pipelined publishing", load: load{messages: 60_000},
			ways: []way{publishAsync, publishBatch, pipelineByHand, pipelineCoalesced, ceiling},
			targets: []target{
				{publishAsync.name, byHandName, 1.15, 0.5},
				{publishAsync.name, ceiling.name, 0.9, 0},
				{publishBatch.name, byHandName, 1.15, 0.5},
				{publishBatch.name, ceiling.name, 0.9, 0},
				{publishAsync.name, pipelineCoalesced.name, 0, 0},
			},
		},
	}
}

func widePublishing() (cases []comparison) {
	for _, v := range variants() {
		cases = append(cases, versus("Publish, 64 callers, "+v.name, v.published(12_000), publishByHand(64), publish(64)))
	}
	for _, v := range variants() {
		cases = append(cases, versus("Pipelined, "+v.name, v.published(24_000), pipelineByHand, publishAsync, publishBatch))
	}
	return append(cases,
		versus("Publish, one caller, 2 ms away", load{messages: 120, network: delayed}, publishByHand(1), publish(1)),
		versus("Publish, 1,000 callers", load{messages: 24_000}, publishByHand(1000), publish(1000)),
		versus("Pipelined, 1,000 keys", load{messages: 20_000, keys: 1000}, publishKeysByHand, publishAsync, publishBatch),
		versus("Pipelined, 1,000 keys, one hot", load{messages: 8000, keys: 1000, hotKey: true}, publishKeysByHand, publishAsync, publishBatch),
		versus("Transactions of 10", load{messages: 8000}, transactByHand(10), transact(10)),
	)
}

// publishing is a way that connects, sends the load, and must leave it in the queue.
func publishing[C any](name string, connect func(*trial, context.Context) (C, error), send func(context.Context, *trial, C) error) way {
	return way{name: name, run: func(ctx context.Context, t *trial) error {
		conn, err := connect(t, ctx)
		if err != nil {
			return err
		}
		if err := t.time(func() error { return send(ctx, t, conn) }); err != nil {
			return err
		}
		return t.checkQueue(ctx)
	}}
}

func withPublisher(name string, send func(context.Context, *trial, *publisher.Publisher) error) way {
	return publishing(name, (*trial).publisher, send).ours()
}

// sendFunc sends message n in the given buffer.
type sendFunc func(n int, body []byte) error

// share has callers goroutines send the load, each with a body of its own.
func (l *load) share(callers int, send sendFunc) error {
	var next atomic.Int64
	var group errgroup.Group
	pattern := l.newBody()
	for range callers {
		group.Go(func() error {
			body := slices.Clone(pattern)
			for n := int(next.Add(1)) - 1; n < l.messages; n = int(next.Add(1)) - 1 {
				if err := send(n, body); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func sender(t *trial, ctx context.Context) (sendFunc, error) {
	pub, err := t.publisher(ctx)
	return func(n int, body []byte) error { return pub.Publish(ctx, t.message(n, body)) }, err
}

func publish(callers int) way { return calling("Publish", callers, sender).ours() }

// calling is a way in which each caller waits for its message's confirm.
func calling(name string, callers int, connect func(*trial, context.Context) (sendFunc, error)) way {
	return publishing(name, connect, func(_ context.Context, t *trial, send sendFunc) error { return t.share(callers, send) })
}

var publishAsync = withPublisher("PublishAsync", func(ctx context.Context, t *trial, pub *publisher.Publisher) error {
	err := t.share(1, func(n int, body []byte) error {
		_, err := pub.PublishAsync(ctx, t.message(n, body))
		return err
	})
	return errors.Join(err, pub.Flush(ctx))
})

// publishBatch is given the whole load at once, since by hand nothing waits between batches.
var publishBatch = way{name: "PublishBatch", surehop: true, run: func(ctx context.Context, t *trial) error {
	pub, err := t.publisher(ctx)
	if err != nil {
		return err
	}
	err = t.inBatches(t.messages, func(all []surehop.Message) error {
		return t.time(func() error { return errors.Join(pub.PublishBatch(ctx, all)...) })
	})
	return errors.Join(err, t.checkQueue(ctx))
}}

func transact(size int) way {
	return withPublisher("TransactUnconfirmed", func(ctx context.Context, t *trial, pub *publisher.Publisher) error {
		return t.inBatches(size, func(batch []surehop.Message) error {
			return pub.TransactUnconfirmed(ctx, func(tx *publisher.Tx) (err error) {
				for _, msg := range batch {
					err = errors.Join(err, tx.Publish(ctx, msg))
				}
				return err
			})
		})
	})
}
