package cli

import (
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/shirou/gopsutil/v4/process"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/wire"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

var deep = flag.Int("parked", 10_000, "how many messages TestADeepDeadQueueNeedsLittleMemory parks")

var billing = topology.Queue{Name: "billing", Retry: []time.Duration{}, Bindings: []topology.Binding{{Exchange: "shop", Key: "#"}}}

// shop also has a queue "audit", which gets a copy of all that billing does.
func (s shell) shop() *surehop.Client {
	return s.declare(topology.Spec{
		Exchanges: []topology.Exchange{{Name: "shop"}},
		Queues:    []topology.Queue{billing, {Name: "audit", Type: topology.Classic, Bare: true, Bindings: billing.Bindings}},
	})
}

// parked is what a consumer of billing would have parked.
func parked(m surehop.Message, reason string, ago time.Duration) surehop.Message {
	m.Exchange, m.RoutingKey = "shop", "order.placed"
	trail := wire.Trail{Attempts: 4, Error: reason, FailedAt: time.Now().Add(-ago), Queue: "billing"}
	return surehop.Message(wire.Reroute(wire.Message(m), trail, "billing.dead", "guest"))
}

func (s shell) send(client *surehop.Client, messages ...surehop.Message) {
	s.t.Helper()
	pub := testapp.Publisher(s.t, client, publisher.Config{})
	rig.Must(s.t, errors.Join(pub.PublishBatch(rig.Context(s.t), messages)...))
	rig.Must(s.t, pub.Close(rig.Context(s.t)))
}

// parkMany gives every third message the error "third".
func (s shell) parkMany(client *surehop.Client, count, size int) (ids []string) {
	messages, body := make([]surehop.Message, count), make([]byte, size)
	for i := range messages {
		ids = append(ids, fmt.Sprintf("m%06d", i))
		messages[i] = parked(surehop.Message{ID: ids[i], Body: body}, []string{"third", "other", "other"}[i%3], time.Hour)
	}
	s.send(client, messages...)
	return ids
}

func (s shell) listed(filters ...string) (ids []string) {
	s.t.Helper()
	for _, record := range records[struct{ ID string }](s.run(0, append([]string{"dead", "list", "billing", "--json"}, filters...)...)) {
		ids = append(ids, record.ID)
	}
	return ids
}

func TestFilters(t *testing.T) {
	s := newShell(t)
	s.send(s.shop(),
		parked(surehop.Message{ID: "a,1"}, "Card declined", 72*time.Hour),
		parked(surehop.Message{ID: "b"}, "timeout", 3*time.Hour),
		parked(surehop.Message{ID: "c"}, "gateway TIMEOUT", time.Minute))
	for filters, want := range map[string][]string{
		"--id a,1 c":                      {"a,1", "c"},
		"--error Timeout":                 {"b", "c"},
		"--older-than 2d":                 {"a,1"},
		"--older-than 1h --newer-than 1d": {"b"},
		"--error timeout --limit 1":       {"b"},
	} {
		equal(t, s.listed(strings.Fields(filters)...), want)
	}
	s.run(0, "dead", "list", "billing").says("ID PARKED ATTEMPTS KEY BYTES ERROR", "4 order.placed 0 Card declined", "3 of 3 messages in billing.dead")
	s.run(1, "dead", "show", "billing", "absent").says("no message")
	s.run(1, "dead", "list", "billing.dead").says(`name the source queue, "billing"`)
	s.run(0, "dead", "replay", "billing", "--dry-run", "b").says("timeout", "1 of 3")
	s.run(0, "dead", "purge", "billing", "--dry-run").says("3 of 3")
	equal(t, s.v.DrainIDs(s.t, "billing.dead"), []string{"a,1", "b", "c"})
}

func TestLookingChangesNothing(t *testing.T) {
	s := newShell(t)
	ids := s.parkMany(s.shop(), 700, 1)
	for i := range 24 { // RabbitMQ 4 gives up after 20 deliveries by default
		limit := 1 + i*i
		equal(t, s.listed("--limit", fmt.Sprint(limit)), ids[:limit])
	}
	for _, limit := range []int{1, 30, 2} { // fewer than were read before
		equal(t, s.listed("--limit", fmt.Sprint(limit)), ids[:limit])
	}
	equal(t, s.v.DrainIDs(s.t, "billing.dead"), ids)
}

func TestMessageTextIsEscaped(t *testing.T) {
	s := newShell(t)
	const controls = "\x1b]0;title\a\r\u009b2J\u202e"
	s.send(s.shop(),
		parked(surehop.Message{ID: controls, Type: controls, Body: []byte("naïve\n" + controls), Headers: map[string]any{controls: []any{controls}}}, controls, 0),
		parked(surehop.Message{ID: "binary", Body: []byte{0xff, 0x1b}}, "two\nlines", 0))
	s.run(0, "dead", "list", "billing").says(`\x1b]0;title\a\r\u009b2J\u202e`, `two\nlines`)
	s.run(0, "dead", "show", "billing").says("naïve", `type: \x1b]0`, "exchange: shop", "ff 1b")
	type shown struct {
		ID, Body string
		Base64   []byte `json:"body_base64"`
	}
	equal(t, records[shown](s.run(0, "dead", "show", "billing", "--json")), []shown{{controls, "naïve\n" + controls, nil}, {"binary", "", []byte{0xff, 0x1b}}})
}

func TestReplayReachesOnlyTheSourceQueueAndKeepsTheRestInOrder(t *testing.T) {
	s := newShell(t)
	var thirds, others []string
	for i, id := range s.parkMany(s.shop(), 1500, 1) {
		if i%3 == 0 {
			thirds = append(thirds, id)
		} else {
			others = append(others, id)
		}
	}
	s.run(0, "dead", "replay", "billing", "--error", "third").says("Replayed 500 of 1500 messages")
	equal(t, s.v.DrainIDs(s.t, "billing"), thirds)
	equal(t, s.v.DrainIDs(s.t, "billing.dead"), others)
	equal(t, s.v.Depth(t, "audit"), 0)
}

func TestReplayRemovesNothingThatWasNotConfirmed(t *testing.T) {
	s := newShell(t)
	ids := s.parkMany(s.shop(), 20, 1)
	_, err := s.v.Channel(t).QueueDelete("billing", false, false, false)
	rig.Must(t, err)
	s.run(1, "dead", "replay", "billing").says("Replayed 0 of 20", "unroutable")
	equal(t, s.v.DrainIDs(s.t, "billing.dead"), ids)
}

func TestAReplayThatIsStoppedHalfWayLosesNothing(t *testing.T) {
	s := newShell(t)
	client := s.shop()
	for signal, code := range map[syscall.Signal]int{syscall.SIGKILL: -1, syscall.SIGINT: 130} {
		ids := s.parkMany(client, 3000, 1)
		proxy, url := s.v.Proxy(t)
		proxy.Delay(20 * time.Millisecond)
		replay := s.command("dead", "replay", "billing", "--url", url)
		rig.Must(t, replay.Start())
		ch := s.v.Channel(t)
		rig.Eventually(t, "the replay to get going", func() bool {
			q, err := ch.QueueDeclarePassive("billing", false, false, false, false, nil)
			return err == nil && q.Messages > 100
		})
		proxy.BlackHole()
		rig.Must(t, replay.Process.Signal(signal))
		_ = replay.Wait()
		equal(t, replay.ProcessState.ExitCode(), code)
		proxy.Close()

		if s.v.Depth(t, "billing") >= len(ids) {
			t.Fatal("the replay was not stopped half way")
		}
		arrived := map[string]bool{}
		rig.Eventually(t, "every message", func() bool {
			s.run(0, "dead", "replay", "billing")
			for _, id := range s.v.DrainIDs(s.t, "billing") {
				arrived[id] = true
			}
			return !slices.ContainsFunc(ids, func(id string) bool { return !arrived[id] })
		})
	}
}

func TestPurgeAsksFirst(t *testing.T) {
	s := newShell(t)
	client := s.shop()
	ids := s.parkMany(client, 6, 1)
	s.run(4, "dead", "purge", "billing", "--all").says("delete 6 messages", "--yes")
	equal(t, s.onTerminal(func() string { return "\n" }, "dead", "purge", "billing", "--all").says("nothing was changed").code, 4)
	s.run(0, "dead", "purge", "billing", "--error", "third", "--yes").says("Purged 2 of 6")
	equal(t, s.listed(), []string{ids[1], ids[2], ids[4], ids[5]})

	agreed := s.onTerminal(func() string {
		s.send(client, parked(surehop.Message{ID: "late"}, "parked during the question", 0))
		return "y\n"
	}, "dead", "purge", "billing", "--all")
	equal(t, agreed.says("counting", "delete 4 messages", "purging", "Purged 4 of 5").code, 0)
	equal(t, s.v.DrainIDs(s.t, "billing.dead"), []string{"late"})
}

func TestADeadQueueThatReadingCouldHarmIsRefused(t *testing.T) {
	s := newShell(t)
	_, err := s.v.Channel(t).QueueDeclare("theirs.dead", true, false, false, false, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 2})
	rig.Must(t, err)
	s.run(1, "dead", "list", "theirs").says("delivery limit", "--allow-foreign")
	s.run(0, "dead", "list", "theirs", "--allow-foreign").says("0 of 0")
}

func TestADeepDeadQueueNeedsLittleMemory(t *testing.T) {
	s := newShell(t)
	const limit = 64 << 20
	size := 100_000_000 / *deep
	s.parkMany(s.shop(), *deep, size)
	for _, action := range []string{"list", "replay"} {
		start, cmd := time.Now(), s.command("dead", action, "billing")
		peak := peakMemory(t, cmd)
		t.Logf("dead %s: %d messages of %d bytes in %.1f s, %d MiB at most", action, *deep, size, time.Since(start).Seconds(), peak>>20)
		if peak > limit {
			t.Errorf("dead %s took %d MiB", action, peak>>20)
		}
	}
	equal(t, [2]int{s.v.Depth(t, "billing"), s.v.Depth(t, "billing.dead")}, [2]int{*deep, 0})
}

// peakMemory runs cmd and samples its resident size. The figure that the kernel
// gives at exit would include this process's, from before the exec.
func peakMemory(t *testing.T, cmd *exec.Cmd) (bytes uint64) {
	t.Helper()
	rig.Must(t, cmd.Start())
	child, err := process.NewProcess(int32(cmd.Process.Pid))
	rig.Must(t, err)
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for samples := time.Tick(5 * time.Millisecond); ; {
		select {
		case err := <-ended:
			if rig.Must(t, err); bytes == 0 {
				t.Fatal("no sample was taken")
			}
			return bytes
		case <-samples:
			if memory, err := child.MemoryInfo(); err == nil {
				bytes = max(bytes, memory.RSS)
			}
		}
	}
}
