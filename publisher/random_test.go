package publisher_test

import (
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
	"github.com/surehop/surehop/internal/simbroker"
	"github.com/surehop/surehop/publisher"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first random run")
	runs      = flag.Uint64("runs", 300, "the number of random runs")
)

// A seed fixes the config, the calls and the faults. It does not fix the order in
// which goroutines run at one instant, so a failure prints the broker's trace too.
func TestPromisesHoldInRandomRuns(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*runs && !t.Failed(); seed++ {
		random := rand.New(rand.NewPCG(seed, 0))
		with := setup{
			config: publisher.Config{
				MaxUnconfirmed: pick(random, 6, 16, 2048), MaxUnconfirmedBytes: pick(random, 8<<10, 32<<20),
				MaxNacks: pick(random, 1, 3), Timeout: pick(random, 200*time.Millisecond, 3*time.Second),
			},
			broker: simbroker.Config{CommitTime: pick(random, 0, time.Millisecond, 30*time.Millisecond)},
		}
		simulate(t, with, func(t *testing.T, s *simulation) {
			defer func() {
				if t.Failed() {
					t.Logf("repeat with -seed %d -runs 1; config %+v; trace:\n%s", seed, with.config, strings.Join(s.broker.Trace(), "\n"))
				}
			}()
			runAtRandom(s, with.config, random)
		})
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func runAtRandom(s *simulation, config publisher.Config, random *rand.Rand) {
	s.app.SetLatency(pick(random, 0, time.Millisecond, 20*time.Millisecond))
	callers := make([]*caller, 1+random.IntN(5))
	var running sync.WaitGroup
	for i := range callers {
		callers[i] = &caller{s: s, config: config, name: fmt.Sprint("c", i), random: rand.New(rand.NewPCG(random.Uint64(), 0))}
		running.Go(callers[i].run)
	}
	for range random.IntN(12) {
		time.Sleep(randomDuration(random))
		injectFault(s, random)
	}
	running.Wait()

	// Once the faults are over, the whole window is usable again.
	s.app.NackNext(0)
	s.app.LoseConfirms(0)
	s.app.Cut()
	time.Sleep(10 * time.Second)
	if u := s.Unconfirmed(); u != (publisher.Unconfirmed{}) {
		s.t.Errorf("all calls have returned, but %+v", u)
	}
	s.app.HoldConfirms(true)
	ctx := s.within(100 * time.Millisecond)
	for i := range min(config.MaxUnconfirmed, 16) {
		if _, err := s.PublishAsync(ctx, to(inbox, i)); err != nil {
			s.t.Errorf("the window has shrunk: %v", err)
		}
	}
	s.app.HoldConfirms(false)
	must(s.t, s.Publish(s.within(time.Minute), to(inbox, -1)))

	arrived := s.arrived()
	for _, c := range callers {
		c.check(arrived)
	}
}

// randomDuration is between a millisecond and a second, and mostly short.
func randomDuration(random *rand.Rand) time.Duration { return time.Millisecond << random.IntN(11) }

func injectFault(s *simulation, random *rand.Rand) {
	forAWhile := func(set func(on bool)) {
		set(true)
		time.Sleep(4 * randomDuration(random))
		set(false)
	}
	switch random.IntN(8) {
	case 0:
		s.app.Cut()
	case 1:
		s.app.ForceClose()
	case 2:
		s.app.BlackHole()
	case 3:
		s.app.NackNext(1 + random.IntN(5))
	case 4:
		s.app.LoseConfirms(1 + random.IntN(5))
	case 5:
		forAWhile(s.app.HoldConfirms)
	case 6:
		forAWhile(func(on bool) { s.broker.SetAlarm(map[bool]string{true: "low on memory"}[on]) })
	case 7:
		forAWhile(func(on bool) {
			s.app.RefuseDials(on)
			s.app.Cut()
		})
	}
}

// caller is one goroutine that publishes, and what it was told.
type caller struct {
	s      *simulation
	config publisher.Config
	name   string // also its order key
	random *rand.Rand

	sent int
	told []told
}

type told struct {
	msg surehop.Message
	err error
}

func (c *caller) run() {
	for range 8 {
		time.Sleep(randomDuration(c.random) / 4)
		msgs := c.messages()
		limit := 4 * randomDuration(c.random)
		ctx, cancel := context.WithTimeout(c.s.t.Context(), limit)
		results := pick(c.random, c.batch, c.oneByOne, c.transact, c.asyncThenFlush)(ctx, msgs)
		cancel()
		for i, err := range results {
			c.told = append(c.told, told{msgs[i], err})
		}
		if u := c.s.Unconfirmed(); u.Count > c.config.MaxUnconfirmed || u.Bytes > 2*c.config.MaxUnconfirmedBytes {
			c.s.t.Errorf("the window holds %+v", u)
		}
	}
}

func (c *caller) messages() []surehop.Message {
	msgs := make([]surehop.Message, 1+c.random.IntN(6))
	for i := range msgs {
		c.sent++
		msgs[i] = surehop.Message{
			RoutingKey: inbox, ID: fmt.Sprint(c.name, "-", c.sent), OrderKey: pick(c.random, "", c.name), Body: make([]byte, c.random.IntN(1000)),
		}
		switch c.random.IntN(25) {
		case 0:
			msgs[i].RoutingKey = nobody
		case 1:
			msgs[i].RoutingKey = full
		case 2:
			msgs[i].Exchange = "missing"
		}
	}
	return msgs
}

// onTime checks that call returns no later than ctx ends.
func (c *caller) onTime(ctx context.Context, call func()) {
	deadline, _ := ctx.Deadline()
	started := time.Now()
	if call(); time.Now().After(deadline) && time.Now().After(started) {
		c.s.t.Errorf("a call of %s returned %v after its deadline", c.name, time.Since(deadline))
	}
}

func (c *caller) batch(ctx context.Context, msgs []surehop.Message) (results []error) {
	c.onTime(ctx, func() { results = c.s.PublishBatch(ctx, msgs) })
	return results
}

func (c *caller) oneByOne(ctx context.Context, msgs []surehop.Message) (results []error) {
	for _, msg := range msgs {
		c.onTime(ctx, func() { results = append(results, c.s.Publish(ctx, msg)) })
	}
	return results
}

// transact finds each message's result in the joined error. A message that is not
// there has succeeded.
func (c *caller) transact(ctx context.Context, msgs []surehop.Message) []error {
	var err error
	c.onTime(ctx, func() { err = c.s.Transact(ctx, adding(ctx, msgs...)) })
	results := make([]error, len(msgs))
	if err == nil {
		return results
	}
	joined, _ := err.(interface{ Unwrap() []error })
	for _, part := range joined.Unwrap() {
		if failure, ok := errors.AsType[*publisher.Error](part); ok {
			results[slices.IndexFunc(msgs, func(msg surehop.Message) bool { return msg.ID == failure.ID })] = failure
		}
	}
	if errors.Is(err, publisher.ErrNotSent) && slices.Contains(results, nil) {
		c.s.t.Errorf("a transaction that was partly delivered passes for not sent: %v", err)
	}
	return results
}

func (c *caller) asyncThenFlush(ctx context.Context, msgs []surehop.Message) []error {
	results, confirmations := make([]error, len(msgs)), make([]*publisher.Confirmation, len(msgs))
	for i, msg := range msgs {
		c.onTime(ctx, func() { confirmations[i], results[i] = c.s.PublishAsync(ctx, msg) })
	}
	time.Sleep(randomDuration(c.random)) // so that others flush first
	var flushed error
	// Flush also waits for the messages of other callers, whose deadlines are below 5 s.
	c.onTime(c.s.within(5*time.Second), func() { flushed = c.s.Flush(c.s.t.Context()) })
	for i, confirmation := range confirmations {
		if confirmation == nil {
			continue
		}
		if results[i] = confirmation.Err(); results[i] != nil && flushed == nil {
			c.s.t.Errorf("Flush gave nil, although: %v", results[i])
		}
	}
	return results
}

// check compares what the caller was told with the IDs that inbox holds.
func (c *caller) check(arrived []string) {
	latest := -1 // the place of the key's last confirmed message
	for _, told := range c.told {
		place := slices.Index(arrived, told.msg.ID)
		if told.err != nil {
			failure, ok := errors.AsType[*publisher.Error](told.err)
			switch {
			case !ok || failure.ID != told.msg.ID:
				c.s.t.Errorf("%s got %v", told.msg.ID, told.err)
			case failure.MayHaveArrived && errors.Is(failure, publisher.ErrNotSent), !failure.MayHaveArrived && errors.Is(failure, publisher.ErrUnconfirmed):
				c.s.t.Errorf("MayHaveArrived is %t in: %v", failure.MayHaveArrived, failure)
			case !failure.MayHaveArrived && place >= 0:
				c.s.t.Errorf("it arrived, although: %v", failure)
			case errors.Is(failure, publisher.ErrUnroutable) && told.msg.RoutingKey != nobody:
				c.s.t.Errorf("it has a queue, although: %v", failure)
			}
			continue
		}
		if place < 0 {
			c.s.t.Errorf("%s got nil, and never arrived", told.msg.ID)
		} else if told.msg.OrderKey != "" {
			if place < latest {
				c.s.t.Errorf("%s overtook an earlier message of its key", told.msg.ID)
			}
			latest = place
		}
	}
}
