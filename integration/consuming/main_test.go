// Package consuming tests consumers against real brokers.
package consuming

import (
	"context"
	"errors"
	"flag"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/wire"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(victimURL); url != "" {
		victim(url)
	}
	_ = flag.Set("test.parallel", "6") // most tests wait; the command line overrides it
	rig.Main(m)
}

var errFailed = errors.New("the handler failed")

// work is the queue of most tests. Its one short delay allows two attempts.
func work() topology.Queue {
	return topology.Queue{Name: "work", Retry: []time.Duration{20 * time.Millisecond}}
}

// scene is a vhost with a queue, and a client that reaches it directly.
type scene struct {
	*rig.Vhost

	t      *testing.T
	queue  topology.Queue
	client *surehop.Client
	pub    *publisher.Publisher
}

func newScene(t *testing.T, queue topology.Queue) *scene {
	t.Helper()
	t.Parallel()
	return sceneOn(t, rig.NewVhost(t), queue)
}

func sceneOn(t *testing.T, v *rig.Vhost, queue topology.Queue) *scene {
	t.Helper()
	s := &scene{Vhost: v, t: t, queue: queue, client: testapp.Dial(t, v.URL)}
	if !queue.Existing {
		s.declare(topology.Spec{Exchanges: []topology.Exchange{{Name: "shop"}}, Queues: []topology.Queue{queue}})
	}
	s.pub = testapp.Publisher(t, s.client, publisher.Config{})
	return s
}

func (s *scene) declare(spec topology.Spec) {
	s.t.Helper()
	testapp.Declare(s.t, s.client, spec)
}

// send publishes to the scene's queue, unless a message says otherwise.
func (s *scene) send(msgs ...surehop.Message) {
	s.t.Helper()
	for i := range msgs {
		if msgs[i].RoutingKey == "" {
			msgs[i].RoutingKey = s.queue.Name
		}
	}
	rig.Must(s.t, errors.Join(s.pub.PublishBatch(rig.Context(s.t), msgs)...))
}

// sendRaw publishes as another client would.
func (s *scene) sendRaw(msgs ...amqp.Publishing) {
	s.t.Helper()
	ch := s.Channel(s.t)
	rig.Must(s.t, ch.Confirm(false))
	for _, msg := range msgs {
		confirm, err := ch.PublishWithDeferredConfirm("", s.queue.Name, true, false, msg)
		rig.Must(s.t, err)
		if !confirm.Wait() {
			s.t.Fatal("a raw message was nacked")
		}
	}
}

func named(ids ...string) []surehop.Message {
	msgs := make([]surehop.Message, len(ids))
	for i, id := range ids {
		msgs[i] = surehop.Message{ID: id, Body: []byte("body")}
	}
	return msgs
}

// numbered returns messages whose IDs count from 0, dealt out to keys order keys.
func numbered(count, keys int) []surehop.Message {
	msgs := make([]surehop.Message, count)
	for i := range msgs {
		msgs[i] = surehop.Message{ID: strconv.Itoa(i), Body: []byte("body")}
		if keys > 0 {
			msgs[i].OrderKey = "key-" + strconv.Itoa(i%keys)
		}
	}
	return msgs
}

// running is a consumer whose Run is in progress.
type running struct {
	*consumer.Consumer
	*testapp.Loop
}

func (s *scene) consume(config consumer.Config, handler consumer.Handler) *running {
	s.t.Helper()
	return s.consumeOn(s.client, config, handler)
}

func (s *scene) consumeOn(client *surehop.Client, config consumer.Config, handler consumer.Handler) *running {
	s.t.Helper()
	c, err := consumer.New(client, s.queue, handler, config)
	rig.Must(s.t, err)
	r := start(s.t, c)
	rig.Await(s.t, "the subscription", c.Subscribed())
	return r
}

func start(t *testing.T, c *consumer.Consumer) *running {
	return &running{c, testapp.Start(t, c.Run)}
}

// journal records the runs of handlers.
type journal struct {
	mu   sync.Mutex
	runs []surehop.Delivery
}

// note is a handler that records the delivery and succeeds.
func (j *journal) note(_ context.Context, d *surehop.Delivery) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.runs = append(j.runs, *d)
	return nil
}

// before records each delivery and then lets decide answer.
func (j *journal) before(decide func(*surehop.Delivery) error) consumer.Handler {
	return func(ctx context.Context, d *surehop.Delivery) error {
		_ = j.note(ctx, d)
		return decide(d)
	}
}

func (j *journal) all() []surehop.Delivery {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.runs)
}

func (j *journal) len() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.runs)
}

func (j *journal) ids() (ids []string) {
	for _, d := range j.all() {
		ids = append(ids, d.ID)
	}
	return ids
}

func (j *journal) attempts() (attempts []int) {
	for _, d := range j.all() {
		attempts = append(attempts, d.Attempt)
	}
	return attempts
}

func (j *journal) awaitRuns(t *testing.T, count int) {
	t.Helper()
	rig.Eventually(t, strconv.Itoa(count)+" runs of the handler", func() bool { return j.len() >= count })
}

// wantEachOnce checks that the runs were exactly those of numbered(count).
func (j *journal) wantEachOnce(t *testing.T, count int) {
	t.Helper()
	runs := map[string]int{}
	for _, id := range j.ids() {
		runs[id]++
	}
	for i := range count {
		if n := runs[strconv.Itoa(i)]; n != 1 {
			t.Fatalf("message %d ran %d times", i, n)
		}
	}
	rig.Want(t, "distinct messages", len(runs), count)
}

// wantKeyOrder checks that the numbered messages of each key ran in order.
func (j *journal) wantKeyOrder(t *testing.T) {
	t.Helper()
	last := map[string]int{}
	for _, d := range j.all() {
		n, _ := strconv.Atoi(d.ID)
		if n < last[d.OrderKey] {
			t.Fatalf("message %d of %s ran after message %d", n, d.OrderKey, last[d.OrderKey])
		}
		last[d.OrderKey] = n
	}
}

func (s *scene) awaitDepth(queue string, depth int) {
	s.t.Helper()
	rig.Eventually(s.t, strconv.Itoa(depth)+" messages in "+queue, func() bool { return s.Depth(s.t, queue) == depth })
}

// left returns the depth of the queue once the broker has seen its consumers go.
func (s *scene) left() int {
	s.t.Helper()
	var q amqp.Queue
	rig.Eventually(s.t, "the consumers to leave", func() bool {
		q, _ = s.Queue(s.t, s.queue.Name)
		return q.Consumers == 0
	})
	return q.Messages
}

// stopEmpty stops r and checks that all was acked.
func (s *scene) stopEmpty(r *running) {
	s.t.Helper()
	rig.Must(s.t, r.Stop())
	rig.Want(s.t, "messages left in the queue", s.left(), 0)
}

// parkedMessage is a message in the dead queue, as the library reads it back.
type parkedMessage struct {
	surehop.Message
	wire.Trail
}

// parked waits for count messages in the dead queue, and takes them.
func (s *scene) parked(count int) (all []parkedMessage) {
	s.t.Helper()
	s.awaitDepth(s.queue.DeadQueue(), count)
	for _, d := range s.Drain(s.t, s.queue.DeadQueue()) {
		msg, trail := wire.Decode(&d, "guest")
		all = append(all, parkedMessage{surehop.Message(msg), trail})
	}
	return all
}

// every calls do at intervals until the returned function is called.
func every(t *testing.T, interval time.Duration, do func()) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		for ticks := time.Tick(interval); ; do() {
			select {
			case <-ticks:
			case <-ctx.Done():
				return
			}
		}
	})
	t.Cleanup(wg.Wait)
	return func() {
		cancel()
		wg.Wait()
	}
}
