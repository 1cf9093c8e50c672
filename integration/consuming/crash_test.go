package consuming

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/sidequeue"
	"github.com/surehop/surehop/topology"
)

// With these set, the test binary is a service that any message "killer..." brings down.
const (
	victimURL  = "CONSUMING_VICTIM_URL"
	victimType = "CONSUMING_VICTIM_QUEUE_TYPE" // if empty, the consumer's config is zero too
	killed     = 3                             // its exit code then
)

// leftLease is a store in which the last process still has its lease on the killer.
type leftLease struct {
	*idempotency.Memory

	expired atomic.Bool
}

func (l *leftLease) Claim(ctx context.Context, key idempotency.Key, owner idempotency.Owner, lease time.Duration) (idempotency.Claim, error) {
	if key.ID == "killer" && !l.expired.Swap(true) {
		return idempotency.Claim{State: idempotency.Busy}, nil
	}
	return l.Memory.Claim(ctx, key, owner, lease)
}

// victim prints the ID of each message that it handles, until its input ends.
func victim(url string) {
	ctx, stop := context.WithTimeout(context.Background(), rig.Patience)
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1))
		stop()
	}()
	client, err := surehop.Dial(ctx, surehop.Config{URLs: []string{url}})
	if err != nil {
		panic(err)
	}
	queue := work()
	queue.Type = topology.QueueType(os.Getenv(victimType))
	store, _ := idempotency.NewMemory(idempotency.MemoryConfig{})
	config := consumer.Config{Concurrency: 4, Prefetch: 50, Store: &leftLease{Memory: store}}
	if queue.Type == "" {
		config = consumer.Config{}
	}
	c, err := consumer.New(client, queue, func(_ context.Context, d *surehop.Delivery) error {
		if strings.HasPrefix(d.ID, "killer") {
			os.Exit(killed)
		}
		time.Sleep(50 * time.Millisecond) // so that bystanders are running at the crash
		fmt.Println(d.ID)
		return nil
	}, config)
	if err == nil {
		err = c.Run(ctx)
	}
	if err != nil {
		panic(err)
	}
	os.Exit(0)
}

func TestMessageThatKillsTheProcessIsParkedAlone(t *testing.T) {
	t.Parallel()
	for _, kind := range []topology.QueueType{topology.Quorum, topology.Classic} {
		t.Run(string(kind), func(t *testing.T) {
			const bystanders = 20
			queue := work()
			queue.Type = kind
			s := newScene(t, queue)
			msgs := numbered(bystanders, 0)
			s.send(append(msgs[:2:2], append(named("killer"), msgs[2:]...)...)...)

			var handled syncBuffer
			finished := func() bool { return handled.distinctLines() == bystanders && s.Depth(t, queue.DeadQueue()) > 0 }
			crashes := 0
			for ; runVictim(t, s, &handled, finished) == killed; crashes++ {
				if crashes > 10 {
					t.Fatal("the service is still crashing")
				}
			}
			t.Logf("%d crashes", crashes)
			parked := s.parked(1)[0]
			rig.Want(t, "parked", parked.ID, "killer")
			wantText(t, parked.Error, "3 processes died")
			rig.Want(t, "messages left", s.left(), 0)
		})
	}
}

// The second kills the process while the first is on its way to the dead queue.
func TestKillersInARowAreEachParkedAfterAFewCrashes(t *testing.T) {
	s := newScene(t, work())
	s.send(named("killer 1", "killer 2", "innocent")...)
	var handled syncBuffer
	finished := func() bool { return handled.distinctLines() == 1 }
	crashes := 0
	for ; runVictim(t, s, &handled, finished) == killed; crashes++ {
		if crashes > 20 {
			t.Fatal("the service is still crashing")
		}
	}
	t.Logf("%d crashes", crashes)
	rig.Want(t, "messages left", s.left(), 0)
	var parked []string
	for _, d := range s.Drain(t, s.queue.DeadQueue()) {
		parked = append(parked, d.MessageId)
	}
	rig.WantList(t, "parked", slices.Compact(slices.Sorted(slices.Values(parked))), "killer 1", "killer 2") // a crash can cost the ack
}

// runVictim returns the exit code of one life of the service.
func runVictim(t *testing.T, s *scene, out *syncBuffer, finished func() bool) int {
	t.Helper()
	s.left()
	cmd := exec.CommandContext(rig.Context(t), os.Args[0])
	cmd.Env = append(os.Environ(), victimURL+"="+s.URL, victimType+"="+string(s.queue.Type), "GORACE=atexit_sleep_ms=0")
	cmd.Stdout, cmd.Stderr = out, os.Stderr
	input, err := cmd.StdinPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	rig.Eventually(t, "a crash or the end of the work", func() bool { return len(ended) > 0 || finished() })
	_ = input.Close()
	if err := <-ended; err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return cmd.ProcessState.ExitCode()
}

type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) distinctLines() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(slices.Compact(slices.Sorted(strings.Lines(b.text.String()))))
}

func TestFiftyRestartsAndCutsParkNothing(t *testing.T) {
	const count = 60
	s := newScene(t, work())
	s.send(numbered(count, 0)...)
	proxy, url := s.Proxy(t)
	client := testapp.Dial(t, url)
	for restart := range 50 {
		started := make(chan struct{}, count)
		c := s.consumeOn(client, consumer.Config{Prefetch: count, DrainTimeout: time.Millisecond}, func(ctx context.Context, _ *surehop.Delivery) error {
			started <- struct{}{}
			<-ctx.Done()
			return ctx.Err()
		})
		if rig.Await(t, "the handler", started); restart%5 == 0 {
			proxy.Cut()
		}
		_ = c.Stop()
	}
	var j journal
	c := s.consume(consumer.Config{}, j.note)
	j.awaitRuns(t, count)
	s.stopEmpty(c)
	j.wantEachOnce(t, count)
	rig.WantList(t, "attempts", slices.Compact(j.attempts()), 1)
	rig.Want(t, "parked", s.Depth(t, s.queue.DeadQueue()), 0)
	s.awaitDepth(sidequeue.Crashes(s.queue.Name), 0)
}
