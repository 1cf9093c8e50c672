// Package subscription consumes one queue on one AMQP channel: it starts and cancels
// consumers, sends acks and closes. It knows nothing of handlers or retries.
package subscription

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/wire"
)

// callLimit bounds a call to a queue that does not answer, as when it has no leader.
const callLimit = 5 * time.Second

// Subscription is one channel and the deliveries that came through it. Their acks go
// to that channel or nowhere.
//
// The prefetch of an AMQP consumer is fixed, so a subscription changes its window by
// starting another consumer. Only the latest one gets messages.
//
// Wake and the Receipts are safe for concurrent use. All else belongs to one
// goroutine. After a method fails, the subscription is fit only for Abort.
type Subscription struct {
	client *broker.Client
	conn   *broker.Conn
	ch     *amqp.Channel
	closed <-chan *amqp.Error
	queue  string
	wake   chan struct{}

	readerEnded chan struct{} // of the latest consumer
	cancelled   bool          // by Cancel
	frames      []settlement
	delivering  atomic.Bool // a reader is in Consumer.Deliver

	mu          sync.Mutex // guards the fields below, and each Receipt
	acks        acks
	consumers   int // how many there have been; the number of the latest
	window      int
	outstanding int // deliveries of the latest consumer whose ack is not sent
	unacked     int // the same, of all consumers
	lastOffset  int64
}

// Consumer describes an AMQP consumer.
type Consumer struct {
	Window  int
	AutoAck bool
	Args    amqp.Table
	// Deliver gets each delivery in order, also across consumers, on a goroutine of its own.
	Deliver func(*amqp.Delivery, *Receipt)
}

// State is a subscription's counts at one moment.
type State struct {
	Window int
	// Outstanding counts the deliveries that take up the window.
	Outstanding int
	// Carried counts the unacked deliveries of earlier consumers.
	Carried int
	// Pending counts the settled deliveries that SendAcks would send.
	Pending int
	// Received counts all deliveries so far.
	Received int
	// Full says that the window is used up and all its deliveries were passed on, so
	// that none is on its way.
	Full bool
}

// AckBatch is how many acks are enough to send without waiting for more.
func (s State) AckBatch() int { return ackBatch(s.Window) }

func ackBatch(window int) int { return max(window/4, 1) }

// Open opens a channel for consuming queue.
func Open(ctx context.Context, client *broker.Client, conn *broker.Conn, queue string) (*Subscription, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	ch, err := conn.Channel(ctx)
	if err != nil {
		return nil, err
	}
	return &Subscription{
		client: client, conn: conn, ch: ch, queue: queue,
		closed: ch.NotifyClose(make(chan *amqp.Error, 1)), wake: make(chan struct{}, 1),
	}, nil
}

func (s *Subscription) call(ctx context.Context, call func() error) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	return s.conn.Call(ctx, call)
}

// consumerTag sorts as the consumers were made. When the channel ends, RabbitMQ 3.13
// takes their messages back in the order of the tags.
func consumerTag(number int) string { return fmt.Sprintf("surehop-%010d", number) }

// Consume starts a consumer, and then cancels the one before it if that still runs.
// In that order, an auto-delete queue is never without a consumer.
func (s *Subscription) Consume(ctx context.Context, c Consumer) error {
	s.mu.Lock()
	s.consumers++
	number := s.consumers
	s.window, s.outstanding = c.Window, 0
	s.mu.Unlock()

	var deliveries <-chan amqp.Delivery
	err := s.call(ctx, func() (err error) {
		if err = s.ch.Qos(c.Window, 0, false); err == nil {
			deliveries, err = s.ch.Consume(s.queue, consumerTag(number), c.AutoAck, false, false, false, c.Args)
		}
		return err
	})
	if err != nil {
		return err
	}
	// The reader starts only now. A handler that ran during a failed call would lose its ack.
	previous, replaces := s.readerEnded, number > 1 && !s.cancelled
	ended := make(chan struct{})
	s.readerEnded, s.cancelled = ended, false
	started := s.client.Go(func() {
		defer close(ended)
		if previous != nil {
			<-previous
		}
		s.read(deliveries, number, c)
	})
	switch {
	case !started:
		return broker.ErrClosed
	case replaces:
		return s.call(ctx, func() error { return s.ch.Cancel(consumerTag(number-1), false) })
	}
	return nil
}

func (s *Subscription) read(deliveries <-chan amqp.Delivery, consumer int, c Consumer) {
	var (
		d     amqp.Delivery
		spare []Receipt // allocated together, to save time
	)
	for d = range deliveries {
		if len(spare) == 0 {
			spare = make([]Receipt, 8)
		}
		r := &spare[0]
		spare, r.subscription, r.tag, r.consumer = spare[1:], s, d.DeliveryTag, consumer
		r.offset, _ = d.Headers[wire.HeaderStreamOffset].(int64)
		s.delivering.Store(true)
		full := !c.AutoAck && s.receive(r)
		c.Deliver(&d, r)
		if s.delivering.Store(false); full {
			s.Wake()
		}
	}
}

func (s *Subscription) receive(r *Receipt) (full bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.open, s.lastOffset = 1, r.offset
	s.acks.receive(r)
	if s.unacked++; r.consumer == s.consumers {
		s.outstanding++
	}
	return s.outstanding == s.window
}

// Cancel stops deliveries until the next Consume. It returns when those that were on
// their way have been passed on, or when ctx ends.
func (s *Subscription) Cancel(ctx context.Context) error {
	if !s.cancelled {
		s.cancelled = true
		tag := consumerTag(s.consumers)
		if err := s.call(ctx, func() error { return s.ch.Cancel(tag, false) }); err != nil {
			return err
		}
	}
	select {
	case <-s.readerEnded:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Cancelled reports whether Cancel was called since the last Consume.
func (s *Subscription) Cancelled() bool { return s.cancelled }

// Inspect returns the queue's counts of ready messages and of consumers.
func (s *Subscription) Inspect(ctx context.Context) (amqp.Queue, error) {
	var counts amqp.Queue
	err := s.call(ctx, func() (err error) {
		counts, err = broker.Inspect(s.ch, s.queue)
		return err
	})
	if err != nil {
		return amqp.Queue{}, err
	}
	return counts, nil
}

// State returns the subscription's counts.
func (s *Subscription) State() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	return State{
		Window: s.window, Outstanding: s.outstanding, Carried: s.unacked - s.outstanding,
		Pending: len(s.acks.pending), Received: int(s.acks.received),
		Full: s.outstanding >= s.window && !s.delivering.Load(),
	}
}

// Offsets returns a stream's oldest offset that is not settled, and the offset after
// the latest delivery. ok is false if there has been no delivery.
func (s *Subscription) Offsets() (unsettled, next int64, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if unsettled, next = s.lastOffset+1, s.lastOffset+1; s.acks.oldest != nil {
		unsettled = s.acks.oldest.offset
	}
	return unsettled, next, s.acks.received > 0
}

func (s *Subscription) settle(r *Receipt, how outcome) {
	s.mu.Lock()
	wake := true // with auto-ack, this is the only sign that a message is finished
	if r.open > 0 {
		r.outcome = max(r.outcome, how)
		if r.open--; r.open == 0 {
			s.acks.settle(r)
		}
		wake = len(s.acks.pending) == 1 || len(s.acks.pending) == ackBatch(s.window)
	}
	s.mu.Unlock()
	if wake {
		s.Wake()
	}
}

// SendAcks sends the outcomes of the settled deliveries.
func (s *Subscription) SendAcks() {
	s.mu.Lock()
	for _, settled := range s.acks.pending {
		if s.unacked--; settled.consumer == s.consumers {
			s.outstanding--
		}
	}
	s.frames = s.acks.flush(s.frames[:0])
	s.mu.Unlock()
	if len(s.frames) == 0 {
		return
	}
	s.conn.Batch(func() {
		for _, frame := range s.frames { // an error means that the channel has ended, which Wait reports
			if frame.outcome == ack {
				_ = s.ch.Ack(frame.tag, frame.multiple)
			} else {
				_ = s.ch.Reject(frame.tag, frame.outcome == requeue)
			}
		}
	})
}

// Sync returns once the channel has taken all that was sent.
func (s *Subscription) Sync(ctx context.Context) error {
	window := s.State().Window
	return s.call(ctx, func() error { return s.ch.Qos(window, 0, false) })
}

// Wake ends the present or the next Wait.
func (s *Subscription) Wake() { broker.Signal(s.wake) }

// Wait waits until there may be something to do: the window has filled, acks are
// pending, or one of the given channels is ready. It returns why the subscription has
// ended, or the zero End.
func (s *Subscription) Wait(timer <-chan time.Time, done <-chan struct{}) End {
	readerEnded := s.readerEnded
	if s.cancelled {
		readerEnded = nil
	}
	select {
	case <-s.wake:
	case <-timer:
	case <-done:
	case <-s.conn.Done():
		return Failure(s.conn.Err())
	case reason := <-s.closed:
		return s.explain(reason)
	case <-readerEnded:
		if s.ch.IsClosed() {
			return s.explain(<-s.closed)
		}
		return End{Reason: CancelledByBroker}
	}
	return End{}
}

func (s *Subscription) explain(reason *amqp.Error) End {
	if reason == nil || !reason.Server {
		return Failure(cmp.Or(s.conn.Err(), error(amqp.ErrClosed)))
	}
	return Failure(reason)
}
