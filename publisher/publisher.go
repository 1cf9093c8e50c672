// Package publisher sends messages to RabbitMQ and gives one true result for
// each. By default every message is persistent, mandatory and confirmed, has an
// ID, and is sent again under that ID after a nack or a lost connection.
package publisher

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/broker"
)

// stuckSenderWait is how long Close waits for a sender that is in a write.
const stuckSenderWait = 25 * time.Millisecond

// Publisher is safe for use by any number of goroutines, and is fastest when
// they share one.
type Publisher struct {
	client *broker.Client
	config Config
	hooks  surehop.Hooks
	log    *zap.Logger

	window       *semaphore.Weighted
	transactions *transactionLines
	unread       unreadFailures
	wakeSender   chan struct{}
	wakeSettler  chan struct{}
	// intake ends when Close begins, and life when it has stopped waiting.
	intake, life       context.Context
	endIntake, endLife context.CancelFunc
	senderEnded        chan struct{}
	settlerEnded       chan struct{}
	leaveClient        func()

	// mu guards the fields below, and is released through unlock.
	mu          sync.Mutex
	ledger      ledger
	sender      sender
	senderIdle  bool
	ticking     bool  // the settler's ticker is to run
	wedged      *line // a line for the sender to give up
	stats       Stats
	freed       int64    // room to give back to the window
	afterUnlock []func() // hooks and logging, which must not run under mu
}

// New returns a publisher that sends through client. It does no I/O.
func New(client *surehop.Client, config Config) (*Publisher, error) {
	if client == nil {
		return nil, errors.New("publisher: the client is nil")
	}
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	inner := broker.Of(client)
	p := &Publisher{
		client:       inner,
		config:       config,
		hooks:        client.Hooks(),
		log:          inner.Log,
		window:       semaphore.NewWeighted(config.window()),
		transactions: newTransactionLines(),
		wakeSender:   make(chan struct{}, 1),
		wakeSettler:  make(chan struct{}, 1),
		senderEnded:  make(chan struct{}),
		settlerEnded: make(chan struct{}),
	}
	p.life, p.endLife = context.WithCancel(context.Background())
	p.intake, p.endIntake = context.WithCancel(p.life)
	p.ledger = ledger{config: config, resolve: p.resolve, release: p.release, lastOfKey: map[string]*entry{}}
	p.sender.p = p
	started := inner.Go(func() {
		defer close(p.settlerEnded)
		p.settle()
	}) && inner.Go(func() {
		defer close(p.senderEnded)
		p.sender.run()
	})
	if !started {
		return nil, broker.ErrClosed
	}
	p.mu.Lock() // the client may call Close at once
	defer p.unlock()
	p.leaveClient = inner.BeforeClose(p.Close)
	return p, nil
}

// Guaranteed is false if the publisher is in a weaker mode.
func (p *Publisher) Guaranteed() bool { return p.config.mandatory() && !p.config.Transient }

// Flush waits until every message accepted before the call has its result. If
// ctx ends first the error is ErrUnconfirmed, and the messages go on.
//
// Flush returns the failures of asynchronous messages, except those that were
// read with Wait or Err. Each goroutine gets each failure once, until the one that
// sent the message has got it. So nil means that none of the caller's messages has
// failed since its last Flush, and an error can be about another goroutine's.
func (p *Publisher) Flush(ctx context.Context) error {
	return p.unread.report(currentGoroutine(), p.drain(ctx))
}

func (p *Publisher) drain(ctx context.Context) error {
	p.mu.Lock()
	defer p.unlock()
	for last := p.ledger.lastSeq; p.ledger.oldest != nil && p.ledger.oldest.seq <= last; {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("%d messages are %w: %w", p.ledger.count, ErrUnconfirmed, p.withConnectionState(err))
		}
		e := p.ledger.newest
		for e.seq > last {
			e = e.older
		}
		resolved := e.result.signal()
		p.unlock()
		select {
		case <-resolved:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	return nil
}

// Close refuses new messages and then does as Flush does. If ctx ends first,
// the messages that have no result fail. Close may be called more than once.
func (p *Publisher) Close(ctx context.Context) error {
	p.mu.Lock()
	p.endIntake()
	p.unlock()
	err := errors.Join(p.drain(ctx), p.transactions.drain(ctx))
	cause := ErrClosed
	if err != nil {
		cause = fmt.Errorf("%w: %w", ErrClosed, ctx.Err())
	}
	p.stop(cause)
	p.leaveClient()

	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), stuckSenderWait)
	defer cancel()
	for _, ended := range []chan struct{}{p.settlerEnded, p.senderEnded} {
		select {
		case <-ended:
		case <-patience.Done():
		}
	}
	return p.unread.report(currentGoroutine(), err)
}

// stop fails all that has no result, and tells the goroutines to end.
func (p *Publisher) stop(cause error) {
	p.mu.Lock()
	p.endLife()
	p.ledger.abandonAll(cause)
	p.unlock()
	broker.Signal(p.wakeSender)
	p.transactions.close()
}
