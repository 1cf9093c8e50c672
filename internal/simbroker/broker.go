// Package simbroker is a model of RabbitMQ 4.2.5 for tests. It speaks AMQP 0-9-1 on
// in-memory connections, so the real library runs on it under testing/synctest.
// Only test files import it, and integration/contract compares it with a real broker.
//
//	synctest.Test(t, func(t *testing.T) {
//		b := simbroker.New(simbroker.Config{})
//		defer b.Close()
//		app := b.Client("app")
//		client, err := surehop.Dial(t.Context(), surehop.Config{URLs: []string{simbroker.URL}, DialContext: app.DialContext})
//		...
//		app.Cut()
//	})
//
// The model has no goroutine. It acts inside a client's Write and in timers, under one
// mutex that it never holds while it waits.
//
// It has one node and one set of names for all vhosts, and accepts any password. It
// leaves out restarts, policies, message priorities, CC and BCC, x-expires, stream
// retention, the consumer time-out and TCP back-pressure.
package simbroker

import (
	"sync"
	"time"
)

// URL is an address for clients of the model. Any other works too.
const URL = "amqp://guest:guest@simbroker/"

// Config sets the model's speed. With the zero value, everything happens at once.
type Config struct {
	// CommitTime is how long a quorum queue takes to confirm a message, to pass a delivery
	// to its channel, and to take an ack. Above zero, a cancel can meet deliveries in
	// flight, and a burst of acks just before a close is partly lost.
	CommitTime time.Duration
	// CloseTime is how long a quorum queue takes to hear that a channel has ended.
	CloseTime time.Duration
}

// Broker is the model. Its methods, and those of its clients, are safe for concurrent use.
type Broker struct {
	config Config
	start  time.Time

	mu          sync.Mutex // guards the fields below, and all that they lead to
	clients     map[string]*Client
	connections []*connection
	exchanges   map[string]*exchange
	queues      map[string]*queue
	requesters  map[string]*channel // by their direct reply-to address
	commits     delayLine
	alarm       string
	serial      int // numbers messages, subscriptions, deliveries and generated names
	removed     []Removal
	trace       []step
	closed      bool
}

// New returns a broker with only the built-in exchanges. Under synctest, call it in the bubble.
func New(config Config) *Broker {
	b := &Broker{
		config: config, start: time.Now(), clients: map[string]*Client{}, exchanges: map[string]*exchange{},
		queues: map[string]*queue{}, requesters: map[string]*channel{},
	}
	b.commits.broker = b
	for name, kind := range map[string]string{"": direct, "amq.direct": direct, "amq.fanout": fanout, "amq.topic": topic, "amq.headers": headers} {
		b.exchanges[name] = &exchange{name: name, kind: kind, durable: true}
	}
	return b
}

// Close cuts all connections, refuses new ones and stops the timers.
func (b *Broker) Close() {
	defer b.lock()()
	for _, c := range b.clients {
		for _, s := range c.sockets {
			s.conn.cut()
		}
	}
	b.closed = true
}

func (b *Broker) lock() (unlock func()) {
	b.mu.Lock()
	return b.mu.Unlock
}

func (b *Broker) nextSerial() int {
	b.serial++
	return b.serial
}

// after runs action under the mutex after delay, unless the broker is closed by then.
func (b *Broker) after(delay time.Duration, action func()) *time.Timer {
	return time.AfterFunc(delay, func() {
		defer b.lock()()
		if !b.closed {
			action()
		}
	})
}

// afterCommit runs action when a quorum queue would have committed a command sent now.
func (b *Broker) afterCommit(action func()) { b.commits.add(b.config.CommitTime, action) }
