package consumer_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/simbroker"
	"github.com/surehop/surehop/topology"
)

// The sim_*_test.go files run the consumer, through its public API, on the model of the
// broker. Time is that of a synctest bubble, so a sleep costs nothing and is exact.
//
// The bubble's clock stands still while a goroutine waits for a sync.Mutex, a sync.Once or a
// channel from outside the bubble. If a test hangs, look for one that is held during a wait
// for the broker or a timer.

var simTrace = flag.Bool("sim.trace", false, "print the broker's whole trace when a simulation fails")

// world is a broker, one queue, the services that consume it, and what they have done.
type world struct {
	*simbroker.Broker

	t        *testing.T
	queue    topology.Queue
	services []*service
	sent     []sentMessage // by number, which is also the ID
	journal  journal
}

type sentMessage struct {
	key  string
	size int
}

// simulate runs test in a bubble, with queue not yet declared.
func simulate(t *testing.T, queue topology.Queue, test func(*world)) {
	t.Helper()
	simulateOn(t, simbroker.Config{CommitTime: time.Millisecond}, queue, test)
}

func simulateOn(t *testing.T, config simbroker.Config, queue topology.Queue, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{Broker: simbroker.New(config), t: t, queue: queue}
		defer w.end()
		test(w)
	})
}

// end prints the trace of a failed test, and ends what still runs. The bubble then fails if a goroutine is left.
func (w *world) end() {
	if w.t.Failed() {
		trace := w.Trace()
		if !*simTrace {
			trace = trace[max(len(trace)-15, 0):]
		}
		w.t.Logf("the broker's trace (-sim.trace prints all of it):\n%s", strings.Join(trace, "\n"))
	}
	for _, s := range w.services {
		s.crash()
	}
	w.Close()
	time.Sleep(time.Hour)
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) expect(what string, got, want any) {
	w.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// await lets time pass until done reports true, and ends the test if that takes longer than limit.
func (w *world) await(what string, limit time.Duration, done func() bool) {
	w.t.Helper()
	if !within(limit, done) {
		w.t.Fatalf("waited %v for %s; the queue is %+v", limit, what, w.Queue(w.queue.Name))
	}
}

func within(limit time.Duration, done func() bool) bool {
	start := time.Now()
	for synctest.Wait(); !done(); synctest.Wait() {
		waited := time.Since(start)
		if waited >= limit {
			return false
		}
		time.Sleep(min(max(waited/8, 10*time.Millisecond), limit-waited))
	}
	return true
}

func (w *world) dial(name string, log *zap.Logger) *surehop.Client {
	client, err := surehop.Dial(w.t.Context(), surehop.Config{
		URLs: []string{simbroker.URL}, Name: name, DialContext: w.Client(name).DialContext, Logger: log,
	})
	w.must(err)
	return client
}

// declare creates the world's queue. An Existing one is created as its owner would, with
// RabbitMQ's defaults apart from its type, its SingleActiveConsumer and args.
func (w *world) declare(args map[string]any) {
	queue := w.queue
	if queue.Existing {
		queue = topology.Queue{Name: queue.Name, Type: queue.Type, SingleActiveConsumer: queue.SingleActiveConsumer, Bare: true, Args: args}
	}
	w.declareOther(queue)
}

func (w *world) declareOther(queue topology.Queue) {
	client := w.dial("operator", zap.NewNop())
	w.must(topology.Declare(w.t.Context(), client, topology.Spec{Queues: []topology.Queue{queue}}))
	w.must(client.Close(w.t.Context()))
}

// bodies is shared by all messages.
var bodies = make([]byte, 1<<20)

// send puts count confirmed messages into the queue. They take the keys in turn.
func (w *world) send(count, size int, keys ...string) {
	messages := make([]amqp.Publishing, count)
	for i := range messages {
		messages[i] = amqp.Publishing{MessageId: strconv.Itoa(len(w.sent)), Body: bodies[:size], DeliveryMode: amqp.Persistent}
		sent := sentMessage{size: size}
		if len(keys) > 0 && keys[i%len(keys)] != "" {
			sent.key = keys[i%len(keys)]
			messages[i].Headers = amqp.Table{"x-surehop-order-key": sent.key}
		}
		w.sent = append(w.sent, sent)
	}
	w.Enqueue(w.queue.Name, messages...)
}

func numberOf(id string) int {
	number, err := strconv.Atoi(id)
	if err != nil {
		panic(err)
	}
	return number
}

// parked returns the numbers of the messages in the dead queue, sorted and each once.
func (w *world) parked() (numbers []int) {
	for _, m := range w.Ready(w.queue.DeadQueue()) {
		numbers = append(numbers, numberOf(m.MessageId))
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// drained reports whether nothing waits or is unacked, in the queue or for a retry.
func (w *world) drained() bool {
	for _, name := range w.Queues() {
		q := w.Queue(name)
		switch {
		case name == w.queue.Name && w.queue.Type == topology.Stream:
			if q.Unacked.Messages > 0 || w.checkNothingLost() != nil {
				return false
			}
		case name == w.queue.Name || strings.HasPrefix(name, w.queue.Name+".retry."):
			if q.Ready.Messages+q.Unacked.Messages+q.DeadLettering > 0 {
				return false
			}
		}
	}
	return true
}

// awaitDrained also checks that each message was handled, discarded or parked.
func (w *world) awaitDrained(limit time.Duration) {
	w.t.Helper()
	w.await("the queue to drain", limit, w.drained)
	w.must(w.checkNothingLost())
}

// work is a handler's time, which ends early with ctx.
func work(ctx context.Context, length time.Duration) error {
	if length > 0 {
		select {
		case <-time.After(length):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// taking returns a handler that succeeds after length.
func taking(length time.Duration) func(context.Context, *surehop.Delivery) error {
	return func(ctx context.Context, _ *surehop.Delivery) error { return work(ctx, length) }
}
