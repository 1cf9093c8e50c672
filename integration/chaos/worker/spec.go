// Package worker holds the programs under test: producers, relays and consumers that use
// Surehop as a service would, and write to a ledger what they asked and were told.
package worker

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/surehop/surehop/topology"
)

// Role is the job of a worker.
type Role string

// The roles.
const (
	Producer Role = "producer"
	Relay    Role = "relay"
	Consumer Role = "consumer"
)

// Flaw is a mistake that workers make on purpose, to show that the checker finds it.
type Flaw string

// The flaws.
const (
	AckFirst Flaw = "ack-first" // a handler returns, and so acks, before its work is done
	NoResend Flaw = "no-resend" // producers neither wait for confirms nor send again
	NoDedup  Flaw = "no-dedup"  // effects are written without the inbox
	NoOrder  Flaw = "no-order"  // producers leave out the OrderKey
)

// Flaws lists them all.
var Flaws = []Flaw{AckFirst, NoResend, NoDedup, NoOrder}

// The queues. Each is bound to the exchange by its name.
const (
	// Ordered takes keyed messages from PublishBatch to an inbox with group commit.
	Ordered = "ordered"
	// Relayed takes keyed messages from the outbox to an inbox with a batch handler.
	Relayed = "relayed"
	// Plain takes messages from PublishAsync to competing handlers with the memory store.
	Plain = "plain"
	// Pings takes messages that are not accounted for, so that it can be deleted.
	Pings = "pings"

	exchange = "chaos"
)

// Accounted lists the queues whose every message is in the ledger.
var Accounted = []string{Ordered, Relayed, Plain}

// Keyed lists the queues whose messages have order keys.
var Keyed = []string{Ordered, Relayed}

// ProbeType marks the harness's own messages, which handlers pass over.
const ProbeType = "probe"

// Signals on which a worker reports.
const (
	ReportUsage    = syscall.SIGUSR1 // to the ledger
	DumpGoroutines = syscall.SIGUSR2 // to its log
)

// RestartKeyed is the signal on which a consumer process stops the consumers of the keyed
// queues cleanly, and starts new ones.
const RestartKeyed = syscall.SIGHUP

// StoppedStream is the stream of the ledger's Stopped records.
const StoppedStream = "stopped"

// FailedStream is the stream of a queue's Failed records in the ledger.
func FailedStream(queue string) string { return "failed/" + queue }

// Queue describes one of the queues.
func Queue(name string) topology.Queue {
	q := topology.Queue{
		Name:                 name,
		Bindings:             []topology.Binding{{Exchange: exchange, Key: name}},
		Retry:                []time.Duration{100 * time.Millisecond, 100 * time.Millisecond},
		SingleActiveConsumer: slices.Contains(Keyed, name),
	}
	if name == Pings {
		q.Retry = []time.Duration{}
	}
	return q
}

// Topology is what every worker declares.
func Topology() topology.Spec {
	return topology.Spec{
		Exchanges: []topology.Exchange{{Name: exchange, Kind: topology.Direct}},
		Queues:    []topology.Queue{Queue(Ordered), Queue(Relayed), Queue(Plain), Queue(Pings)},
	}
}

// Spec describes one life of a worker.
type Spec struct {
	Role Role
	// Name lasts across restarts, as "producer-1"; Process does not, as "producer-1.3".
	Name, Process string
	URLs          []string
	DSN           string
	// Rate is how many messages a second a producer offers, over all queues.
	Rate int
	Flaw Flaw
	// FailFile is a path. While a file is there, the handlers of the keyed queues fail
	// without using up attempts.
	FailFile string
}

const specVariable = "SUREHOP_CHAOS_WORKER"

// Command runs this program again as the worker. It writes its ledger to standard output
// and its log to standard error, stops cleanly on SIGTERM, and exits when its input ends.
func (s Spec) Command() (*exec.Cmd, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	spec, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program)
	cmd.Env = append(os.Environ(), specVariable+"="+string(spec), "GORACE=halt_on_error=1")
	if s.Role == Producer {
		// With one thread running, whatever starves a call starves the stall watch too.
		cmd.Env = append(cmd.Env, "GOMAXPROCS=1")
	}
	// Linux shares the processors among sessions, and each server has its own.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd, nil
}

// Streams names the flows of work in which this worker must take part when no fault holds.
func (s Spec) Streams() []string {
	switch s.Role {
	case Producer:
		return []string{s.stream(Ordered), s.stream(Relayed), s.stream(Plain), s.stream(Pings)}
	case Relay:
		return []string{s.stream(Relayed)}
	default:
		return []string{s.stream(Plain), s.stream(Pings)}
	}
}

func (s Spec) stream(queue string) string { return s.Name + "/" + queue }
