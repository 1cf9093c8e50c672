package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/simbroker"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

// service is an outbox in memory, and a model of the broker with the queue "out".
type service struct {
	*outbox.Outbox[*memoryTx]

	t      *testing.T
	store  *memoryStore
	broker *simbroker.Broker
}

func simulate(t *testing.T, cfg outbox.Config, test func(*testing.T, *service)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &service{t: t, store: newMemoryStore(), broker: simbroker.New(simbroker.Config{CommitTime: time.Millisecond})}
		t.Cleanup(s.broker.Close)
		cfg.Logger = zap.NewNop()
		var err error
		s.Outbox, err = outbox.New(s.store, cfg)
		must(t, err)
		s.declare("out")
		test(t, s)
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s *service) dial(name string) *surehop.Client {
	s.t.Helper()
	c, err := surehop.Dial(s.t.Context(), surehop.Config{URLs: []string{simbroker.URL}, DialContext: s.broker.Client(name).DialContext, Logger: zap.NewNop()})
	must(s.t, err)
	s.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		_ = c.Close(ctx) // tests leave connections broken
	})
	return c
}

func (s *service) declare(queue string) {
	s.t.Helper()
	must(s.t, topology.Declare(s.t.Context(), s.dial("operator"), topology.Spec{Queues: []topology.Queue{{Name: queue}}}))
}

func (s *service) publisher(name string, cfg publisher.Config) *publisher.Publisher {
	s.t.Helper()
	p, err := publisher.New(s.dial(name), cfg)
	must(s.t, err)
	return p
}

// relay runs a relay until the test ends or stop is called.
func (s *service) relay(p outbox.Publisher) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	ended := make(chan error)
	go func() { ended <- s.Relay(ctx, p) }()
	stop = sync.OnceFunc(func() {
		cancel()
		asked := time.Now()
		if err := <-ended; err != nil || time.Since(asked) > 1500*time.Millisecond {
			s.t.Errorf("Relay returned %v after %v", err, time.Since(asked))
		}
	})
	s.t.Cleanup(stop)
	return stop
}

func (s *service) add(due time.Time, msgs ...surehop.Message) error {
	return s.store.Transact(s.t.Context(), func(ctx context.Context, tx *memoryTx) error { return s.AddAt(ctx, tx, due, msgs...) })
}

func (s *service) backlog() outbox.Backlog {
	s.t.Helper()
	backlog, err := s.Backlog(s.t.Context())
	must(s.t, err)
	return backlog
}

func (s *service) arrived(queue string) (ids []string) {
	for _, m := range s.broker.Ready(queue) {
		ids = append(ids, m.MessageId)
	}
	return ids
}

// want lets time pass, and then checks all that has arrived in a queue.
func (s *service) want(after time.Duration, queue string, ids ...string) {
	s.t.Helper()
	time.Sleep(after)
	if got := s.arrived(queue); !slices.Equal(got, ids) {
		s.t.Fatalf("%s has %q, want %q", queue, got, ids)
	}
}

var now time.Time // as the due time of a message

func message(queue, id, orderKey string) surehop.Message {
	return surehop.Message{RoutingKey: queue, ID: id, OrderKey: orderKey}
}

func TestAddStoresNoneIfOneIsInvalid(t *testing.T) {
	simulate(t, outbox.Config{MaxBodySize: 1}, func(t *testing.T, s *service) {
		must(t, s.store.Transact(t.Context(), func(ctx context.Context, tx *memoryTx) error {
			if err := s.Add(ctx, tx, message("out", "good", ""), surehop.Message{Body: []byte("12")}); !errors.Is(err, publisher.ErrInvalid) {
				t.Errorf("Add returned %v, want ErrInvalid", err)
			}
			return nil
		}))
		if backlog := s.backlog(); backlog != (outbox.Backlog{}) {
			t.Errorf("the backlog is %+v", backlog)
		}
	})
}

func TestScheduledMessageWaitsForItsTime(t *testing.T) {
	simulate(t, outbox.Config{}, func(t *testing.T, s *service) {
		s.relay(s.publisher("relay", publisher.Config{}))
		must(t, s.add(time.Now().Add(time.Minute), message("out", "later", "key")))
		must(t, s.add(now, message("out", "now", "key")))
		s.want(59*time.Second, "out", "now")
		s.want(2*time.Second, "out", "now", "later")
	})
}

func TestParkedRowHoldsItsKeyUntilAnOperatorActs(t *testing.T) {
	simulate(t, outbox.Config{MaxAttempts: 3}, func(t *testing.T, s *service) {
		s.relay(s.publisher("relay", publisher.Config{}))
		must(t, s.add(now, message("late", "a1", "a"), message("out", "a2", "a"), message("never", "b1", "b"), message("out", "b2", "b"), message("out", "c", "c")))
		s.want(time.Minute, "out", "c")
		rows := map[string]int64{}
		for row, err := range s.Parked(t.Context()) {
			if err != nil || row.Attempts != 3 || !strings.Contains(row.Error, "unroutable") {
				t.Fatalf("got %+v and %v", row, err)
			}
			rows[row.Message.ID] = row.Row
		}

		s.declare("late")
		_, err := s.Retry(t.Context(), rows["a1"])
		must(t, err)
		s.want(time.Second, "late", "a1")
		_, err = s.Discard(t.Context(), rows["b1"])
		must(t, err)
		s.want(time.Second, "out", "c", "a2", "b2")
	})
}

func TestSharesOfAStalledRelayPassToAnother(t *testing.T) {
	simulate(t, outbox.Config{}, func(t *testing.T, s *service) {
		s.broker.Client("stalled").HoldConfirms(true)
		s.relay(s.publisher("stalled", publisher.Config{}))
		must(t, s.add(now, message("out", "first", "key"), message("out", "second", "key")))
		s.want(time.Second, "out", "first")
		s.relay(s.publisher("working", publisher.Config{}))
		s.want(10*time.Second, "out", "first", "first", "second")
	})
}

// elsewhere is a publisher for another vhost.
type elsewhere struct{ outbox.Publisher }

func (elsewhere) VHost() string { return "elsewhere" }

func TestRelayForAnotherVHostStopsAddsOnlyOnItsOwnOutbox(t *testing.T) {
	simulate(t, outbox.Config{}, func(t *testing.T, s *service) {
		p := s.publisher("relay", publisher.Config{})
		s.relay(p)
		synctest.Wait()
		other, err := outbox.New(s.store, outbox.Config{})
		must(t, err)
		for _, err := range []error{
			s.Relay(t.Context(), elsewhere{p}), other.Relay(t.Context(), elsewhere{p}), other.Add(t.Context(), &memoryTx{}, surehop.Message{}),
		} {
			if !errors.Is(err, outbox.ErrOtherVHost) {
				t.Errorf("got %v, want ErrOtherVHost", err)
			}
		}
		must(t, s.add(now, message("out", "own", "")))
		s.want(time.Second, "out", "own")
	})
}

func TestRelayReturnsWhatItCannotWaitOut(t *testing.T) {
	simulate(t, outbox.Config{}, func(t *testing.T, s *service) {
		fails := func(p outbox.Publisher, text string) {
			t.Helper()
			if err := s.Relay(t.Context(), p); err == nil || !strings.Contains(err.Error(), text) {
				t.Errorf("got %v, want %q", err, text)
			}
		}
		fails(nil, "nil")
		fails((*publisher.Publisher)(nil), "nil")
		fails(s.publisher("weak", publisher.Config{Transient: true}), "weaker mode")

		p := s.publisher("closed", publisher.Config{})
		must(t, errors.Join(p.Close(t.Context()), s.add(now, message("out", "kept", ""))))
		fails(p, "closed")
		s.store.locked(func() { s.store.schemaErr = outbox.ErrSchema })
		fails(p, outbox.ErrSchema.Error())
		if pending := s.backlog().Pending; pending != 1 {
			t.Errorf("%d rows are pending, want 1", pending)
		}
	})
}

// SUREHOP_SEED repeats the steps of one run.
func TestRandomFaultsLoseNothingAndKeepKeyOrder(t *testing.T) {
	first, runs := rand.Uint64N(1<<32), uint64(40)
	if seed, err := strconv.ParseUint(os.Getenv("SUREHOP_SEED"), 10, 64); err == nil {
		first, runs = seed, 1
	}
	for seed := first; seed < first+runs; seed++ {
		t.Run(fmt.Sprint("SUREHOP_SEED=", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			cfg := outbox.Config{
				MaxAttempts: 1000, MaxBufferedBytes: 1 << random.IntN(20), Lease: time.Duration(1+random.IntN(6)) * time.Second,
			}
			simulate(t, cfg, func(t *testing.T, s *service) { runWithFaults(t, s, random) })
		})
	}
}

func runWithFaults(t *testing.T, s *service, random *rand.Rand) {
	databaseRandom := rand.New(rand.NewPCG(random.Uint64(), 0))
	s.store.fault = func() (time.Duration, bool, bool) {
		return time.Duration(databaseRandom.ExpFloat64() * float64(20*time.Millisecond)), databaseRandom.IntN(10) == 0, databaseRandom.IntN(10) == 0
	}
	publishers := make([]*publisher.Publisher, 1+random.IntN(3))
	stops := make([]func(), len(publishers))
	for i := range publishers {
		publishers[i] = s.publisher(strconv.Itoa(i), publisher.Config{})
		stops[i] = s.relay(publishers[i])
	}

	added := make([]int, 1+random.IntN(20)) // for each key
	for range 40 {
		for range random.IntN(20) {
			key := random.IntN(len(added))
			must(t, s.add(now, message("out", fmt.Sprint(key, "/", added[key]), strconv.Itoa(key))))
			added[key]++
		}
		time.Sleep(time.Duration(random.ExpFloat64() * float64(100*time.Millisecond)))
		i := random.IntN(len(publishers))
		faults := s.broker.Client(strconv.Itoa(i))
		step := random.IntN(10)
		t.Logf("step %d for relay %d", step, i)
		switch step {
		case 0:
			faults.Cut()
		case 1:
			faults.BlackHole()
		case 2:
			faults.NackNext(1 + random.IntN(20))
		case 3:
			faults.LoseConfirms(1 + random.IntN(3))
		case 4:
			faults.SetLatency(time.Duration(random.IntN(50)) * time.Millisecond)
		case 5:
			stops[i]()
			stops[i] = s.relay(publishers[i])
		case 6:
			time.Sleep(5 * time.Second)
		}
	}

	for deadline := time.Now().Add(time.Hour); s.backlog().Pending > 0; time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			t.Fatalf("the backlog is still %+v", s.backlog())
		}
	}
	seen := make([]int, len(added))
	for _, id := range s.arrived("out") {
		var key, number int
		_, err := fmt.Sscanf(id, "%d/%d", &key, &number)
		must(t, err)
		if number > seen[key] {
			t.Fatalf("%s arrived before %d/%d", id, key, seen[key])
		}
		seen[key] = max(seen[key], number+1)
	}
	if !slices.Equal(seen, added) {
		t.Fatalf("the keys have %v messages, want %v", seen, added)
	}
}
