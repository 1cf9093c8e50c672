package publisher

import (
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/wire"
)

// state is where an entry is in the ledger.
type state uint8

const (
	outside    state = iota // not in the ledger
	behindKey               // an earlier message of its key has no result yet
	ready                   // waiting for the sender
	inFlight                // on a channel
	backingOff              // nacked, and waiting until retryAt
)

// entry is the publisher's own copy of one message, and its progress. The
// message never changes after admission; the ledger owns the rest.
type entry struct {
	// What a confirm needs comes first, to share cache lines.
	flight flight
	// result is nil once the outcome is out. The entry then stays only while in flight.
	result        *Confirmation
	older, newer  *entry
	ahead, behind *entry // within its order key
	seq           uint64 // order of admission
	room          int64  // what it takes of the window
	state         state
	expires       bool // no caller's deadline covers it, so Config.Timeout does
	oneNack       bool // it fails on its first nack, whatever Config.MaxNacks is
	lost          bool // some send had no answer
	async         bool
	sender        goroutineID

	orderKey, exchange, routingKey string
	publishing                     wire.Publishing

	admitted     time.Time
	lateIndex    int
	sends, nacks int
	bounces      int // times that the broker closed a channel with it in flight
	retryAt      time.Time
	nackDelays   *backoff.ExponentialBackOff
}

// flight is what a line knows of an entry's current send.
type flight struct {
	confirm   *amqp.DeferredConfirmation // nil until the publish call returns
	labelHash uint64                     // zero until the line has indexed it
	answered  bool
	acked     bool
	returned  bool
	routing   routing
	routed    bool // no return is still to come
}

// entries recycles entries with their body buffers.
var entries = sync.Pool{New: func() any { return new(entry) }}

// newEntry returns an entry for msg, prepared as p, with a copy of its body.
func newEntry(msg *surehop.Message, p *wire.Publishing) *entry {
	e, _ := entries.Get().(*entry)
	buffer := e.publishing.Body
	if cap(buffer) > 2*len(p.Body)+1024 {
		buffer = nil // a small message must not pin a large buffer
	}
	e.exchange, e.routingKey, e.orderKey = msg.Exchange, msg.RoutingKey, msg.OrderKey
	e.publishing = *p
	e.publishing.Body = append(buffer[:0], p.Body...)
	return e
}

func (e *entry) recycle() {
	buffer := e.publishing.Body
	*e = entry{}
	e.publishing.Body = buffer
	entries.Put(e)
}

func (e *entry) isDirectReply() bool {
	return isDirectReply(e.exchange, e.routingKey, e.publishing.Headers)
}

func (e *entry) size() int { return e.publishing.Size() }

func (e *entry) send(ch *amqp.Channel, mandatory bool) (*amqp.DeferredConfirmation, error) {
	return ch.PublishWithDeferredConfirm(e.exchange, e.routingKey, mandatory, false, e.publishing.Publishing)
}

func (e *entry) failure(kind, cause error) *Error {
	return &Error{
		Kind: kind, Cause: cause,
		ID: e.publishing.MessageId, Exchange: e.exchange, RoutingKey: e.routingKey,
		MayHaveArrived: e.state == inFlight || e.lost || e.nacks > 0,
	}
}

// oldestFirst is a heap of entries in order of admission.
type oldestFirst []*entry

func (q *oldestFirst) Len() int           { return len(*q) }
func (q *oldestFirst) Less(i, j int) bool { return (*q)[i].seq < (*q)[j].seq }

func (q *oldestFirst) Swap(i, j int) {
	s := *q
	s[i], s[j] = s[j], s[i]
	s[i].lateIndex, s[j].lateIndex = i, j
}

func (q *oldestFirst) Push(item any) {
	e, _ := item.(*entry)
	e.lateIndex = len(*q)
	*q = append(*q, e)
}

func (q *oldestFirst) Pop() any {
	last := len(*q) - 1
	e := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return e
}
