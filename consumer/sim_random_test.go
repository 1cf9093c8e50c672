package consumer_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/internal/simbroker"
	"github.com/surehop/surehop/topology"
)

var (
	simRuns = flag.Uint64("sim.runs", 150, "how many random runs to make")
	simSeed = flag.Uint64("sim.seed", 1, "the seed of the first random run; the others count up from it")
)

// memoryBound is what a consumer may hold if it chooses its own prefetch: the 128 MiB at
// which it hands messages back, and one window of 32 MiB.
const memoryBound = 160 << 20

// TestRandomRuns checks the consumer's promises under random workloads, configs, restarts
// and faults. A seed fixes the steps, but not the order of goroutines within one instant.
func TestRandomRuns(t *testing.T) {
	for seed := *simSeed; seed < *simSeed+*simRuns; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			r := &randomRun{random: rand.New(rand.NewPCG(seed, 0))}
			broker := simbroker.Config{
				CommitTime: oneOf(r, 0, time.Millisecond, time.Millisecond, 10*time.Millisecond),
				CloseTime:  oneOf(r, 0, 0, 0, 0, 2*time.Millisecond),
			}
			simulateOn(t, broker, r.drawQueue(), func(w *world) {
				r.world, r.began = w, time.Now()
				r.step("broker %+v", broker)
				defer func() {
					if t.Failed() {
						t.Logf("steps:\n%s\nreplay: go test ./consumer -run TestRandomRuns -sim.seed=%d -sim.runs=1 -sim.trace", strings.Join(r.steps, "\n"), seed)
					}
				}()
				r.play()
				r.check()
			})
		})
	}
}

// randomRun draws its steps as it goes. Only the test's goroutine draws, so a seed repeats them.
type randomRun struct {
	*world

	random *rand.Rand
	began  time.Time
	steps  []string

	// What is drawn once.
	keys    []string
	sizes   []int
	backlog int           // the most messages in one send
	pace    time.Duration // of an ordinary call
	trouble float64       // the share of messages that do not simply succeed
	store   idempotency.Store
	config  consumer.Config // of the latest service

	running       []*service
	faults        int
	crashes       int
	widestFixed   int  // the largest Config.Prefetch
	alwaysOneOnly bool // one service at a time

	mu        sync.Mutex // guards the fields below, which handlers use
	behaviour []behaviour
	outage    bool
}

// behaviour is what the handler does with one message.
type behaviour struct {
	takes time.Duration
	// first is returned that many times, and last from then on.
	first, last error
	times       int
	failures    int // so far, of a message that is to succeed
}

var errPanic = errors.New("the handler panics")

func oneOf[T any](r *randomRun, choices ...T) T { return choices[r.random.IntN(len(choices))] }

func (r *randomRun) oneIn(n int) bool { return r.random.IntN(n) == 0 }

func (r *randomRun) step(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	r.steps = append(r.steps, fmt.Sprintf("%10.4fs %s", time.Since(r.began).Seconds(), text))
	r.Note("STEP %s", text)
}

func (r *randomRun) drawQueue() topology.Queue {
	q := topology.Queue{
		Name:  "q",
		Type:  oneOf(r, topology.Quorum, topology.Quorum, topology.Quorum, topology.Quorum, topology.Classic, topology.Stream),
		Retry: oneOf(r, []time.Duration{}, []time.Duration{200 * time.Millisecond}, []time.Duration{100 * time.Millisecond, time.Second, 3 * time.Second}),
	}
	q.SingleActiveConsumer = q.Type != topology.Stream && r.oneIn(2)
	q.Existing = r.oneIn(5)
	return q
}

func (r *randomRun) drawWorkload() {
	r.keys = oneOf(r, nil, []string{"a"}, []string{"a", "b", "c", "d"}, []string{"a", "a", "a", "b", ""}, strings.Split("abcdefghijklmnopqrstuvwxyz", ""))
	r.sizes = oneOf(r, []int{0}, []int{256}, []int{256}, []int{16, 16, 16 << 10})
	r.backlog = oneOf(r, 5, 20, 20, 60, 60)
	r.pace = oneOf(r, 0, time.Millisecond, 20*time.Millisecond, 200*time.Millisecond)
	r.trouble = oneOf(r, 0, 0.03, 0.2)
	switch {
	case r.oneIn(300): // more than a consumer may hold
		r.backlog, r.sizes, r.trouble, r.pace = 700, []int{300 << 10}, 0.002, min(r.pace, 20*time.Millisecond)
	case r.oneIn(40): // more than most windows
		r.backlog, r.sizes, r.trouble, r.pace = 1500, []int{16}, 0.002, min(r.pace, time.Millisecond)
	}
	if r.oneIn(4) {
		r.store, _ = idempotency.NewMemory(idempotency.MemoryConfig{}) // outlives the services, as a database does
	}
	r.alwaysOneOnly = r.queue.Type == topology.Stream || r.oneIn(2)
	r.step("%s queue, single active %t, existing %t, retry %v; keys %q, pace %v, trouble %v, shared store %t",
		r.queue.Type, r.queue.SingleActiveConsumer, r.queue.Existing, r.queue.Retry, r.keys, r.pace, r.trouble, r.store != nil)
}

func (r *randomRun) drawConfig() consumer.Config {
	config := consumer.Config{Concurrency: oneOf(r, 1, 1, 2, 8), Store: r.store, Scope: "q"}
	if r.oneIn(4) {
		config.BatchSize, config.BatchWait = oneOf(r, 2, 10), oneOf(r, 0, 50*time.Millisecond)
	}
	if r.oneIn(3) {
		config.Prefetch = max(oneOf(r, 1, 3, 10, 50), config.BatchSize)
	}
	return config
}

func (r *randomRun) drawBehaviour() behaviour {
	b := behaviour{takes: r.pace}
	if r.random.Float64() >= r.trouble {
		return b
	}
	switch r.random.IntN(8) {
	case 0:
		b.takes = 2 * time.Second
	case 1:
		b.last = errHandler
	case 2:
		b.last = oneOf(r, errPermanent, errDiscard)
	case 3:
		b.first, b.times = errRequeue, 2
	default:
		b.first = oneOf(r, errHandler, errHandler, errPanic, consumer.RetryAfter(1500*time.Millisecond, errHandler))
		b.times = 1 + r.random.IntN(3)
	}
	return b
}

// outcome is the handler's next result for a message. One that is to succeed never uses up its attempts.
func (r *randomRun) outcome(number int) (takes time.Duration, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := &r.behaviour[number]
	switch {
	case b.last != nil:
		return b.takes, b.last
	case r.outage:
		err = errHandler
	case b.times > 0:
		b.times--
		err = b.first
	}
	switch {
	case err == nil || errors.Is(err, errRequeue):
		return b.takes, err
	case b.failures < len(r.queue.Retry):
		b.failures++
		return b.takes, err
	case r.outage:
		return time.Second, errRequeue
	}
	return b.takes, nil
}

func (r *randomRun) handler(mayPanic bool) consumer.Handler {
	return func(ctx context.Context, d *surehop.Delivery) error {
		takes, err := r.outcome(numberOf(d.ID))
		if err := work(ctx, takes); err != nil {
			return err
		}
		if mayPanic && errors.Is(err, errPanic) {
			panic(err)
		}
		return err
	}
}

func (r *randomRun) play() {
	r.drawWorkload()
	r.declare(nil)
	r.config = r.drawConfig()
	r.sendSome(r.backlog)
	if r.oneIn(4) {
		r.setOutage(true)
	}
	r.startService()
	for range 1 + r.random.IntN(7) {
		r.pause()
		r.act()
	}
	r.pause()
	r.setOutage(false)
	if r.oneIn(2) {
		r.sendSome(3)
	}
}

func (r *randomRun) pause() {
	time.Sleep(time.Duration(oneOf(r, 0, 1, 2, 3, 5, 10, 30, 100, 300, 1000, 4000)) * time.Millisecond)
}

func (r *randomRun) act() {
	s := oneOf(r, r.running...)
	switch choice := r.random.IntN(20); {
	case choice < 7:
		r.step("%s stops", s.name)
		if err := s.stop(); err != nil {
			r.t.Errorf("Run of %s returned: %v", s.name, err)
		}
		r.replace(s)
	case choice < 10 && r.crashes < 3: // more could park a healthy message as their cause
		r.crashes++
		r.faults++
		if r.oneIn(4) {
			r.step("%s loses power", s.name)
			s.die(s.CutUnnoticed)
		} else {
			r.step("%s crashes", s.name)
			s.crash()
		}
		r.replace(s)
	case choice < 14:
		r.faults++
		r.strike(s)
	case choice < 16 && !r.alwaysOneOnly && len(r.running) < 3:
		r.startService()
	case choice < 18:
		r.sendSome(1 + r.random.IntN(min(r.backlog, 60)))
	case choice < 19:
		r.setOutage(!r.outage)
	default:
		latency := oneOf(r, time.Millisecond, 20*time.Millisecond)
		r.step("%s gets a latency of %v", s.name, latency)
		s.SetLatency(latency)
	}
}

// strike applies a fault that ends by itself, or is over when strike returns.
func (r *randomRun) strike(s *service) {
	whileAndCut := func(set func(bool)) func() {
		return func() {
			set(true)
			r.pause()
			s.Cut()
			set(false)
		}
	}
	type fault struct {
		name  string
		apply func()
	}
	f := oneOf(r,
		fault{"a cut", s.Cut},
		fault{"a cut", s.Cut},
		fault{"a cut of the publishing connection", func() { s.CutNamed("publish") }},
		fault{"a cut that the broker does not notice", s.CutUnnoticed},
		fault{"a black hole", s.BlackHole},
		fault{"a forced close", s.ForceClose},
		fault{"lost acks and a cut", whileAndCut(s.HoldAcks)},
		fault{"lost confirms and a cut", whileAndCut(s.HoldConfirms)},
		fault{"nacks", func() { s.NackNext(3) }},
		fault{"a cut and refused dials", func() { s.RefuseDials(true); s.Cut(); r.pause(); s.RefuseDials(false) }},
		fault{"an alarm", func() { r.SetAlarm("low on memory"); r.pause(); r.SetAlarm("") }},
	)
	r.step("%s meets %s", s.name, f.name)
	f.apply()
}

func (r *randomRun) replace(s *service) {
	r.running = slices.DeleteFunc(r.running, func(other *service) bool { return other == s })
	r.pause()
	r.startService()
}

func (r *randomRun) startService() {
	if len(r.services) > 0 && r.oneIn(3) {
		r.config = r.drawConfig()
	}
	c := r.config
	r.widestFixed = max(r.widestFixed, c.Prefetch)
	s := r.start(c, r.handler(c.BatchSize == 0)) // a batch that panics is run again in halves
	r.running = append(r.running, s)
	r.step("%s starts: Concurrency %d, Prefetch %d, BatchSize %d, BatchWait %v", s.name, c.Concurrency, c.Prefetch, c.BatchSize, c.BatchWait)
}

func (r *randomRun) sendSome(count int) {
	r.mu.Lock()
	for range count {
		r.behaviour = append(r.behaviour, r.drawBehaviour())
	}
	r.mu.Unlock()
	size := oneOf(r, r.sizes...)
	r.step("send %d messages of %d bytes", count, size)
	r.send(count, size, r.keys...)
}

func (r *randomRun) setOutage(outage bool) {
	if outage != r.outage {
		r.step("every handler fails: %t", outage)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outage = outage
}

// patience is enough for one worker to do all the work one message at a time, after the
// longest time-outs have run out.
func (r *randomRun) patience() time.Duration {
	const timeouts, overhead, longestDelay = 90 * time.Second, 200 * time.Millisecond, 3 * time.Second
	r.mu.Lock()
	defer r.mu.Unlock()
	total := timeouts
	for _, b := range r.behaviour {
		total += b.takes + overhead
		if b.first != nil || b.last != nil || b.failures > 0 {
			total += time.Duration(len(r.queue.Retry)+2) * (b.takes + longestDelay)
		}
	}
	return total
}

func (r *randomRun) failuresToPark(number int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch last := r.behaviour[number].last; {
	case last == nil || errors.Is(last, errDiscard):
		return 0
	case errors.Is(last, errPermanent):
		return 1
	}
	return len(r.queue.Retry) + 1
}

func (r *randomRun) check() {
	r.step("the faults are over")
	if limit := r.patience(); !within(limit, r.drained) {
		r.t.Errorf("no progress: after %v the queue is %+v", limit, r.Queue("q"))
	}
	for _, s := range r.running {
		if s.hasReturned() {
			r.t.Errorf("Run of %s returned by itself: %v", s.name, s.err)
		} else if !within(time.Minute, s.healthy) {
			r.t.Errorf("no progress: %s stays unhealthy: %v", s.name, s.client.Health().Err())
		}
	}
	// After a fault, the broker can count a lost connection's messages beside the new one's.
	bound := max(memoryBound, r.widestFixed*slices.Max(r.sizes)) * (1 + r.faults)
	err := cmp.Or(r.checkNothingLost(), r.checkAttempts(r.faults, r.failuresToPark), r.checkMemory(bound))
	if err == nil && (r.alwaysOneOnly || r.queue.SingleActiveConsumer) {
		err = r.checkOrder(true)
	}
	if err != nil {
		r.t.Error(err)
	}
}
