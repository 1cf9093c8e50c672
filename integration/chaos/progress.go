package chaos

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/surehop/surehop/integration/chaos/ledger"
	"github.com/surehop/surehop/integration/chaos/worker"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/retry"
)

const (
	// patience is how long the harness waits for anything. The checker's limits are tighter.
	patience   = time.Minute
	tryTimeout = 3 * time.Second
	pollEvery  = 100 * time.Millisecond
)

var errStandstill = errors.New("work has stopped")

// expectProgress waits until the given nodes and the database serve, says so in the ledger,
// and then holds off further faults until every stream has moved.
func (r *run) expectProgress(ctx context.Context, serving []*rig.Broker) error {
	var probes errgroup.Group
	probes.Go(func() error { return await(ctx, r.db.PingContext) })
	for _, node := range serving {
		probes.Go(func() error { return await(ctx, func(ctx context.Context) error { return r.probe(ctx, node) }) })
	}
	if err := probes.Wait(); err != nil {
		return fmt.Errorf("the servers did not recover: %w", err)
	}
	// The keyed queues are streams that move by effects in the database, whoever makes them.
	expected := ledger.Record{Kind: ledger.Serving, At: time.Now(), Streams: worker.Keyed}
	for _, m := range r.crew {
		expected.Streams = append(m.spec.Streams(), expected.Streams...)
	}
	r.record(expected)

	dump := sync.OnceFunc(func() {
		for _, m := range r.crew {
			m.signal(worker.DumpGoroutines)
		}
	})
	err := await(ctx, func(ctx context.Context) error {
		if time.Since(expected.At) > limits.Recovery {
			dump()
		}
		for _, stream := range expected.Streams {
			if at, err := r.lastMove(ctx, stream); err != nil || !at.After(expected.At) {
				return errors.Join(err, errStandstill)
			}
		}
		return nil
	})
	if err == nil {
		r.sampleUsage(ctx, serving[0])
	}
	return errors.Join(err, context.Cause(ctx))
}

// probe has each queue confirm a message through a node, without Surehop.
func (r *run) probe(ctx context.Context, node *rig.Broker) error {
	return node.WithChannel(ctx, r.vhost, func(ch *amqp.Channel) error {
		if err := ch.Confirm(false); err != nil {
			return err
		}
		confirms := map[string]*amqp.DeferredConfirmation{}
		for _, queue := range worker.Accounted {
			var err error
			confirms[queue], err = ch.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{MessageId: rand.Text(), Type: worker.ProbeType})
			if err != nil {
				return err
			}
		}
		for queue, confirm := range confirms {
			if !confirm.Wait() {
				return fmt.Errorf("queue %q confirms nothing through %s", queue, node.Node())
			}
		}
		return nil
	})
}

func (r *run) lastMove(ctx context.Context, stream string) (at time.Time, err error) {
	if stream == worker.Ordered || stream == worker.Relayed {
		err := r.db.QueryRowContext(ctx, "SELECT at FROM effects WHERE queue = $1 ORDER BY serial DESC LIMIT 1", stream).Scan(&at)
		return at, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.tally.moved[stream], nil
}

// sampleUsage records what each worker holds now that it has recovered.
func (r *run) sampleUsage(ctx context.Context, node *rig.Broker) {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	listed, _ := node.Connections(ctx, r.vhost) // one sample less does no harm
	for _, m := range r.crew {
		m.signal(worker.ReportUsage)
		usage := map[ledger.Resource]int{}
		for _, proxy := range m.proxies {
			usage[ledger.Connections] += proxy.Open()
		}
		// The list lags. A worker that it lacks gets no sample, where zero would hide a leak.
		for _, conn := range listed {
			if conn.Channels > 0 && strings.HasPrefix(conn.ClientName, m.spec.Process+" ") {
				usage[ledger.Channels] += conn.Channels
			}
		}
		r.record(ledger.Record{Kind: ledger.Usage, Process: m.spec.Process, Usage: usage})
	}
}

// await repeats try until it succeeds, and returns its last error once patience has run out.
func await(ctx context.Context, try func(context.Context) error) error {
	for began := time.Now(); ; {
		attempt, cancel := context.WithTimeout(ctx, max(tryTimeout, time.Since(began)/2)) // a busy machine needs longer
		err := try(attempt)
		cancel()
		if err == nil || time.Since(began) > patience || retry.Sleep(ctx, pollEvery) != nil {
			return err
		}
	}
}
