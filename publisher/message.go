package publisher

import (
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/wire"
)

// state is where a message is in the ledger.
type state uint8

const (
	outside    state = iota // not in the ledger
	behindKey               // an earlier message of its key has no result yet
	ready                   // waiting for the sender
	inFlight                // in an amqpPublish
	backingOff              // nacked, and waiting until retryAt
)

// message is the publisher's copy of one caller's message, and its progress towards a
// result. It knows nothing of channels. After admission the ledger owns it.
type message struct {
	// What a confirm needs comes first, to share cache lines.

	// result is nil once the caller has it. The message then stays only while in flight.
	result        *Confirmation
	older, newer  *message
	ahead, behind *message // within its order key
	seq           uint64   // order of admission
	room          int64    // what it takes of the window
	state         state
	expires       bool // no caller's deadline covers it, so Config.Timeout does
	failOnNack    bool // its first nack is final, whatever Config.MaxNacks is
	unanswered    bool // an earlier send had no answer
	async         bool
	sender        goroutineID // of an asynchronous message

	orderKey string
	content

	admitted     time.Time
	heapIndex    int
	sends, nacks int
	closures     int // see amqpPublish.closures
	retryAt      time.Time
	nackDelays   *backoff.ExponentialBackOff
}

// messagePool recycles messages with their body buffers.
var messagePool = sync.Pool{New: func() any { return new(message) }}

// newMessage returns a copy of msg, which has been prepared as p.
func newMessage(msg *surehop.Message, p *wire.Publishing) *message {
	m, _ := messagePool.Get().(*message)
	buffer := m.Body
	if cap(buffer) > 2*len(p.Body)+1024 {
		buffer = nil // a small message must not pin a large buffer
	}
	m.exchange, m.routingKey, m.orderKey = msg.Exchange, msg.RoutingKey, msg.OrderKey
	m.failOnNack = (*wire.Message)(msg).FailsOnNack()
	m.Publishing = *p
	m.Body = append(buffer[:0], p.Body...)
	return m
}

func (m *message) recycle() {
	buffer := m.Body
	*m = message{}
	m.Body = buffer
	messagePool.Put(m)
}

// failure returns m's error. It may have arrived if why or an earlier send says so.
func (m *message) failure(why outcome) *Error {
	why.mayHaveArrived = why.mayHaveArrived || m.state == inFlight || m.unanswered || m.nacks > 0
	return m.content.failure(why)
}

// oldestFirst is a heap of messages in order of admission.
type oldestFirst []*message

func (q *oldestFirst) Len() int           { return len(*q) }
func (q *oldestFirst) Less(i, j int) bool { return (*q)[i].seq < (*q)[j].seq }

func (q *oldestFirst) Swap(i, j int) {
	s := *q
	s[i], s[j] = s[j], s[i]
	s[i].heapIndex, s[j].heapIndex = i, j
}

func (q *oldestFirst) Push(item any) {
	m, _ := item.(*message)
	m.heapIndex = len(*q)
	*q = append(*q, m)
}

func (q *oldestFirst) Pop() any {
	last := len(*q) - 1
	m := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return m
}
