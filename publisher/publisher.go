// Package publisher sends messages to RabbitMQ and gives one true result for
// each. By default every message is persistent, mandatory and confirmed, has an
// ID, and is sent again under that ID after a nack or a lost connection.
package publisher

import (
	"context"
	"errors"
	"fmt"
	"time"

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

	tracker    *tracker
	txChannels *txChannels
	// intake ends when Close begins, and life when Close has stopped waiting.
	intake, life       context.Context
	endIntake, endLife context.CancelFunc
	senderEnded        chan struct{}
	settlerEnded       chan struct{}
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
		txChannels:   newTxChannels(),
		senderEnded:  make(chan struct{}),
		settlerEnded: make(chan struct{}),
	}
	p.tracker = newTracker(config, inner.Log, p.hooks.Event, func(cause error) error { return withConnectionState(inner, cause) })
	p.life, p.endLife = context.WithCancel(context.Background())
	p.intake, p.endIntake = context.WithCancel(p.life)
	if !p.start() {
		return nil, broker.ErrClosed
	}
	return p, nil
}

// start runs the sender and the settler. It is false if the client is closed.
func (p *Publisher) start() bool {
	channels := new(channelList)
	settler := &settler{config: p.config, tracker: p.tracker, channels: channels}
	sender := &sender{client: p.client, config: p.config, tracker: p.tracker, channels: channels, freeChannels: p.txChannels.closeIdle}
	leaveClient := p.client.BeforeClose(p.closeForClient)
	return p.client.Go(func() {
		defer close(p.settlerEnded)
		defer leaveClient()
		if settler.run(p.life, p.client.Done()); p.life.Err() == nil {
			p.stop(broker.ErrClosed)
		}
	}) && p.client.Go(func() {
		defer close(p.senderEnded)
		sender.run(p.life)
	})
}

// VHost is the virtual host to which the publisher sends.
func (p *Publisher) VHost() string { return p.client.VHost() }

// Guaranteed is false if the publisher is in a weaker mode.
func (p *Publisher) Guaranteed() bool { return p.config.mandatory() && !p.config.Transient }

// Flush waits until every message accepted before the call has its result. If
// ctx ends first the error is ErrUnconfirmed, and the messages go on.
//
// Flush returns the failures of asynchronous messages, except those that were
// read with Wait or Err. Each goroutine that began before a failure's first report
// gets it once, until the one that sent the message has got it. So nil means that
// none of the caller's messages has failed since its last Flush, and an error can
// be about another goroutine's.
func (p *Publisher) Flush(ctx context.Context) error {
	return p.tracker.unread.report(currentGoroutine(), p.tracker.drain(ctx))
}

// Close refuses new messages and then does as Flush does. If ctx ends first,
// the messages that have no result fail. Close may be called more than once.
func (p *Publisher) Close(ctx context.Context) error {
	return p.tracker.unread.report(currentGoroutine(), p.shutDown(ctx))
}

// closeForClient runs on a goroutine that the caller of Client.Close has started.
func (p *Publisher) closeForClient(ctx context.Context) error {
	return p.tracker.unread.lastReport(parentGoroutine(), p.shutDown(ctx))
}

// shutDown ends the publisher. Its error is for the messages that had no result in time.
func (p *Publisher) shutDown(ctx context.Context) error {
	p.tracker.close()
	p.endIntake()
	err := errors.Join(p.tracker.drain(ctx), p.txChannels.drain(ctx))
	cause := ErrClosed
	if err != nil {
		cause = fmt.Errorf("%w: %w", ErrClosed, ctx.Err())
	}
	p.stop(cause)

	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stuckSenderWait)
	defer cancel()
	for _, ended := range []chan struct{}{p.settlerEnded, p.senderEnded} {
		select {
		case <-ended:
		case <-grace.Done():
		}
	}
	return err
}

// stop fails all that has no result, and tells the goroutines to end.
func (p *Publisher) stop(cause error) {
	p.endLife()
	p.tracker.abandonAll(cause)
	broker.Signal(p.tracker.wakeSender)
	p.txChannels.close()
}
