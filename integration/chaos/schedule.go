package chaos

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/surehop/surehop/integration/chaos/worker"
)

// Fault is a kind of harm.
type Fault string

// Faults of one worker, or of its paths to the brokers.
const (
	Cut          Fault = "cut"
	LoseReplies  Fault = "cut after lost replies"
	LoseTraffic  Fault = "cut after a black hole"
	BlackHole    Fault = "black hole"
	Delay        Fault = "delay"
	FreezeWorker Fault = "worker SIGSTOP"
	KillWorker   Fault = "worker SIGKILL"
	StopWorker   Fault = "worker SIGTERM"
)

// Faults of the servers.
const (
	KillLeader      Fault = "leader SIGKILL"
	KillFollower    Fault = "follower SIGKILL"
	KillMajority    Fault = "majority SIGKILL"
	KillCluster     Fault = "cluster SIGKILL"
	RollingRestart  Fault = "rolling restart"
	FreezeNode      Fault = "frozen node"
	MemoryAlarm     Fault = "memory alarm"
	DiskAlarm       Fault = "disk alarm"
	FullQueues      Fault = "full queues"
	DeleteQueue     Fault = "consumer cancelled"
	CrashDatabase   Fault = "database crash"
	RestartDatabase Fault = "database restart"
	// LongAbsence leaves the servers alone, and silences one worker of each role for
	// longer than its heartbeats and leases last.
	LongAbsence Fault = "long absence"
)

// RestartFailing makes the handlers of the keyed queues fail, and meanwhile stops their
// consumers cleanly and starts them again, several times.
const RestartFailing Fault = "clean restarts during a failing handler"

// Themes lists the faults that a round can be built around.
var Themes = []Fault{
	KillLeader, KillFollower, KillMajority, KillCluster, RollingRestart, FreezeNode,
	MemoryAlarm, DiskAlarm, FullQueues, DeleteQueue, CrashDatabase, RestartDatabase, LongAbsence,
	RestartFailing,
}

var (
	roles = []worker.Role{worker.Producer, worker.Relay, worker.Consumer}
	// The first worker of each role lives through the whole run, so that a leak can show.
	workerFaults = [workersPerRole][]Fault{
		{Cut, LoseReplies, LoseTraffic, BlackHole, Delay, FreezeWorker},
		{Cut, LoseReplies, LoseTraffic, BlackHole, Delay, FreezeWorker, KillWorker, KillWorker, KillWorker, StopWorker},
	}
)

const (
	workersPerRole = 2
	// Workers are struck within leadIn and the servers after it, so that each fault meets
	// live traffic.
	leadIn = 1500 * time.Millisecond
	// The client gives up on a silent node after 7.5 s, and the broker on a client after 15 s at most.
	pastClientHeartbeat, pastBrokerHeartbeat = 9 * time.Second, 16 * time.Second
)

// Strike is one fault in a round.
type Strike struct {
	Fault Fault
	// Target is a worker, or the queue whose leader says which nodes are hit.
	Target     string
	After, For time.Duration
}

// Round is a set of faults that overlap. All have healed, and all work has moved again,
// before the next round begins.
type Round struct {
	Workers []Strike // each has its own target
	Servers Strike   // optional: the theme
}

func (r Round) String() string {
	var parts []string
	for _, s := range append([]Strike{r.Servers}, r.Workers...) {
		if s.Fault != "" {
			parts = append(parts, fmt.Sprintf("%s: %s %.1f+%.1fs", s.Target, s.Fault, s.After.Seconds(), s.For.Seconds()))
		}
	}
	return strings.Join(parts, "; ")
}

// Schedule yields rounds without end, and the same ones for the same seed. Each pass
// takes every theme once.
func Schedule(seed uint64, themes []Fault) iter.Seq[Round] {
	return func(yield func(Round) bool) {
		random := rand.New(rand.NewPCG(seed, 0))
		for {
			for _, i := range random.Perm(len(themes)) {
				if !yield(draw(random, themes[i])) {
					return
				}
			}
		}
	}
}

func draw(random *rand.Rand, theme Fault) Round {
	between := func(least, most time.Duration) time.Duration {
		return least + time.Duration(random.Int64N(int64(most-least)))
	}
	round := Round{Servers: Strike{theme, pick(random, worker.Accounted), leadIn, between(time.Second, 3*time.Second)}}
	switch theme {
	case FreezeNode:
		round.Servers.For = pastClientHeartbeat
	case LongAbsence:
		round.Servers = Strike{}
	case RestartFailing:
		round.Servers.Target = "consumers"
	}
	for _, role := range roles {
		absent := random.IntN(workersPerRole)
		for i, faults := range workerFaults {
			s := Strike{pick(random, faults), workerName(role, i), between(0, leadIn), between(200*time.Millisecond, 2*time.Second)}
			switch {
			case theme == LongAbsence && i == absent:
				s.Fault, s.For = pick(random, []Fault{FreezeWorker, BlackHole}), pastBrokerHeartbeat
			case theme == FullQueues && role == worker.Consumer: // or the queues would stay empty
				s.Fault, s.For = FreezeWorker, leadIn+round.Servers.For
			case theme == DeleteQueue && role == worker.Consumer: // it must be there to be cancelled
				continue
			case theme == RestartFailing && role == worker.Consumer: // the theme restarts it
				continue
			}
			round.Workers = append(round.Workers, s)
		}
	}
	slices.SortFunc(round.Workers, func(a, b Strike) int { return int(a.After - b.After) })
	return round
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func workerName(role worker.Role, index int) string { return fmt.Sprintf("%s-%d", role, index+1) }
