package chaos_test

import (
	"iter"
	"math"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/surehop/surehop/integration/chaos"
	"github.com/surehop/surehop/integration/chaos/check"
	"github.com/surehop/surehop/integration/chaos/worker"
	"github.com/surehop/surehop/integration/rig"
)

func TestMain(m *testing.M) {
	worker.RunIfAsked()
	rig.Main(m)
}

func startServers(t *testing.T, nodes int) chaos.Servers {
	t.Helper()
	servers, err := chaos.StartServers(t.Context(), nodes)
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, servers.Close()) })
	return servers
}

func TestSoundWorkersKeepEveryPromise(t *testing.T) {
	themes := []chaos.Fault{
		chaos.KillLeader, chaos.KillCluster, chaos.MemoryAlarm, chaos.FullQueues, chaos.DeleteQueue, chaos.CrashDatabase, chaos.RestartFailing,
	}
	onePass := slices.Values(first(len(themes), chaos.Schedule(1, themes)))
	report := run(t, startServers(t, 3), chaos.Config{Rounds: onePass, Faults: math.MaxInt, Rate: 1000})
	if broken := report.Broken(); len(broken) > 0 {
		t.Errorf("broken: %q", broken)
	}
	if report.Ordered == 0 || report.Refused == 0 || report.TimedOut == 0 || report.Events["resent"] == 0 || report.Events["duplicate"] == 0 {
		t.Error("the faults left a rule with nothing to check")
	}
	for _, theme := range themes {
		if report.Faults[string(theme)] == 0 {
			t.Errorf("the run ended before its round of %q", theme)
		}
	}
}

func TestTheCheckerCatchesFlawedWorkers(t *testing.T) {
	servers := startServers(t, 1)
	for _, tc := range []struct {
		flaw   worker.Flaw
		fault  chaos.Fault
		target string
		want   check.Rule
	}{
		{worker.AckFirst, chaos.KillWorker, "consumer-2", check.Lost},
		{worker.NoResend, chaos.LoseTraffic, "producer-1", check.Lost},
		{worker.NoDedup, chaos.LoseReplies, "producer-1", check.Doubled},
		{worker.NoOrder, chaos.Cut, "consumer-1", check.Reordered},
	} {
		t.Run(string(tc.flaw), func(t *testing.T) {
			t.Parallel()
			round := chaos.Round{Workers: []chaos.Strike{{Fault: tc.fault, Target: tc.target, After: 500 * time.Millisecond, For: time.Second}}}
			rounds := func(yield func(chaos.Round) bool) {
				for yield(round) {
				}
			}
			report := run(t, servers, chaos.Config{Rounds: rounds, Faults: 2, Rate: 300, Flaw: tc.flaw})
			if !slices.Contains(report.Broken(), tc.want) {
				t.Errorf("broken: %q; want %q among them", report.Broken(), tc.want)
			}
		})
	}
}

// run keeps the ledger and the logs if the test fails.
func run(t *testing.T, servers chaos.Servers, cfg chaos.Config) *check.Report {
	t.Helper()
	dir, err := os.MkdirTemp("", "surehop-chaos-")
	rig.Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the ledger and the logs are in", dir)
		} else {
			rig.Must(t, os.RemoveAll(dir))
		}
	})
	cfg.Dir, cfg.Progress = dir, t.Output()
	report, err := servers.Run(t.Context(), cfg)
	rig.Must(t, err)
	t.Logf("\n%v", report)
	return report
}

func TestASeedGivesOneScheduleWithEveryTheme(t *testing.T) {
	pass := func(seed uint64) []chaos.Round { return first(len(chaos.Themes), chaos.Schedule(seed, chaos.Themes)) }
	if !reflect.DeepEqual(pass(1), pass(1)) || reflect.DeepEqual(pass(1), pass(2)) {
		t.Error("the schedule does not follow from the seed")
	}
	seen := map[chaos.Fault]bool{}
	for _, round := range pass(1) {
		seen[round.Servers.Fault] = true
	}
	if len(seen) != len(chaos.Themes) {
		t.Errorf("one pass has only %v", seen)
	}
}

func first(n int, rounds iter.Seq[chaos.Round]) (taken []chaos.Round) {
	for round := range rounds {
		if taken = append(taken, round); len(taken) == n {
			break
		}
	}
	return taken
}
