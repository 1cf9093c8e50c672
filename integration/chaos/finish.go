package chaos

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/integration/chaos/ledger"
	"github.com/surehop/surehop/integration/chaos/worker"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/retry"
)

// countLag is how old the management API's counts of a quorum queue can be.
const countLag = 6 * time.Second

// finish stops the producers, lets the rest work off what is left, and reads the dead queues.
func (r *run) finish(ctx context.Context) error {
	r.dismiss(worker.Producer)
	if err := r.drain(ctx); err != nil {
		return err
	}
	r.dismiss(worker.Relay)
	r.dismiss(worker.Consumer)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, queue := range worker.Accounted {
		err := r.Cluster.Nodes[0].WithChannel(ctx, r.vhost, func(ch *amqp.Channel) error { return r.readParked(ch, worker.Queue(queue).DeadQueue()) })
		if err != nil {
			return fmt.Errorf("read what %q has parked: %w", queue, err)
		}
	}
	return nil
}

func (r *run) dismiss(role worker.Role) {
	var ending sync.WaitGroup
	for i := range workersPerRole {
		ending.Go(func() { r.crew[workerName(role, i)].end(syscall.SIGTERM) })
	}
	ending.Wait()
}

// drain waits until no message is on its way, or their number has stopped changing.
func (r *run) drain(ctx context.Context) error {
	var before map[string]int
	for changed := time.Now(); ; {
		var waiting map[string]int
		err := await(ctx, func(ctx context.Context) (err error) {
			waiting, err = r.backlog(ctx)
			return err
		})
		switch steady := time.Since(changed); {
		case err != nil:
			return err
		case !maps.Equal(waiting, before):
			before, changed = waiting, time.Now()
		case len(waiting) == 0 && steady > countLag:
			return nil
		case steady > patience:
			r.record(ledger.Record{Kind: ledger.Backlog, Text: fmt.Sprint(waiting)})
			return nil
		}
		if err := retry.Sleep(ctx, 5*pollEvery); err != nil {
			return err
		}
	}
}

// backlog counts the messages in each place that should end up empty, and is not.
func (r *run) backlog(ctx context.Context) (map[string]int, error) {
	var queues []struct {
		Name     string
		Messages int
	}
	if err := r.Cluster.Nodes[0].API(ctx, http.MethodGet, rig.Path("queues", r.vhost)+"?columns=name,messages", nil, &queues); err != nil {
		return nil, err
	}
	var rows int
	err := r.db.QueryRowContext(ctx, "SELECT count(*) FROM surehop_outbox").Scan(&rows)
	waiting := map[string]int{"outbox": rows}
	for _, q := range queues {
		if !strings.HasSuffix(q.Name, ".dead") && !strings.HasSuffix(q.Name, ".crashes") {
			waiting[q.Name] = q.Messages
		}
	}
	maps.DeleteFunc(waiting, func(_ string, count int) bool { return count == 0 })
	return waiting, err
}

func (r *run) readParked(ch *amqp.Channel, queue string) error {
	q, err := broker.Inspect(ch, queue)
	if err != nil {
		return err
	}
	deliveries, err := ch.Consume(queue, "", true, false, false, false, nil)
	if err != nil {
		return err
	}
	for range q.Messages {
		d, ok := <-deliveries
		if !ok {
			return amqp.ErrClosed
		}
		r.record(ledger.Record{Kind: ledger.Parked, ID: d.MessageId, Text: fmt.Sprint(d.Headers["x-surehop-error"])})
	}
	return nil
}
