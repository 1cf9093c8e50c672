package bench

import (
	"context"
	"errors"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/surehop/surehop/internal/broker"
)

// confirming is an amqp091-go channel in confirm mode. No message here is unroutable, so
// it is spared the matching of returns.
type confirming struct{ *amqp.Channel }

func (t *trial) confirming(context.Context) (confirming, error) {
	ch, err := t.channel()
	if err != nil {
		return confirming{}, err
	}
	return confirming{ch}, ch.Confirm(false)
}

func (c confirming) send(queue string, p amqp.Publishing) (*amqp.DeferredConfirmation, error) {
	return c.PublishWithDeferredConfirm("", queue, true, false, p)
}

func (c confirming) sendAndWait(ctx context.Context, queue string, p amqp.Publishing) error {
	confirm, err := c.send(queue, p)
	if err != nil {
		return err
	}
	return confirmed(ctx, confirm)
}

func confirmed(ctx context.Context, confirm *amqp.DeferredConfirmation) error {
	acked, err := confirm.WaitContext(ctx)
	if err == nil && !acked {
		return errors.New("the broker did not confirm a message")
	}
	return err
}

func senderByHand(t *trial, ctx context.Context) (sendFunc, error) {
	ch, err := t.confirming(ctx)
	return func(n int, body []byte) error { return ch.sendAndWait(ctx, queueName, t.publishing(n, body)) }, err
}

func publishByHand(callers int) way { return calling(byHandName, callers, senderByHand) }

var pipelineByHand = publishing(byHandName, (*trial).confirming, func(ctx context.Context, t *trial, ch confirming) error {
	return ch.pipeline(ctx, t, 1, func(write func()) { write() })
})

// pipelineCoalesced is the least that publishing through amqp091-go can cost: it borrows
// Surehop's socket, and does none of Surehop's other work.
var pipelineCoalesced = publishing("amqp091-go, writes coalesced", (*trial).coalescing, func(ctx context.Context, t *trial, c coalescing) error {
	return c.pipeline(ctx, t, 128, c.conn.BatchDirect)
})

// coalescing is a confirming channel on one of Surehop's connections.
type coalescing struct {
	confirming

	conn *broker.Conn
}

func (t *trial) coalescing(ctx context.Context) (c coalescing, err error) {
	client, err := t.client(ctx)
	if err != nil {
		return c, err
	}
	if c.conn, err = broker.Of(client).Publish.Conn(ctx); err != nil {
		return c, err
	}
	if c.Channel, err = c.conn.Channel(ctx); err != nil {
		return c, err
	}
	return c, c.Confirm(false)
}

// pipeline sends the load in steps, and waits for the oldest confirms only when its window is full.
func (c confirming) pipeline(ctx context.Context, t *trial, step int, together func(write func())) (err error) {
	window, body, n := make([]*amqp.DeferredConfirmation, t.window()), t.newBody(), 0
	write := func() {
		for i := n; i < min(n+step, t.messages) && err == nil; i++ {
			window[i%len(window)], err = c.send(queueName, t.publishing(i, body))
		}
	}
	for ; n < t.messages+len(window) && err == nil; n += step {
		for i := n; i < n+step && err == nil; i++ {
			if oldest := window[i%len(window)]; oldest != nil {
				err = confirmed(ctx, oldest)
			}
		}
		together(write)
	}
	return err
}

// publishKeysByHand gives each key a goroutine, so that it has one unconfirmed message.
var publishKeysByHand = publishing(byHandName, (*trial).confirming, func(ctx context.Context, t *trial, ch confirming) error {
	lanes, pattern := make([][]int, t.keys), t.newBody()
	for n := range t.messages {
		lanes[t.keyOf(n)] = append(lanes[t.keyOf(n)], n)
	}
	var group errgroup.Group
	for _, lane := range lanes {
		group.Go(func() error {
			body := slices.Clone(pattern)
			for _, n := range lane {
				if err := ch.sendAndWait(ctx, queueName, t.publishing(n, body)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
})

func transactByHand(size int) way {
	connect := func(t *trial, _ context.Context) (*amqp.Channel, error) {
		ch, err := t.channel()
		if err != nil {
			return nil, err
		}
		return ch, ch.Tx()
	}
	return publishing(byHandName, connect, func(ctx context.Context, t *trial, ch *amqp.Channel) error {
		return t.share(1, func(n int, body []byte) error {
			err := ch.PublishWithContext(ctx, "", queueName, true, false, t.publishing(n, body))
			if err == nil && ((n+1)%size == 0 || n+1 == t.messages) {
				return ch.TxCommit()
			}
			return err
		})
	})
}
