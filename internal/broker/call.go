package broker

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// abandonedCallWait is how long CloseChannel waits for a call whose context has
// ended before its reply came.
const abandonedCallWait = 5 * time.Second

// Call runs a blocking amqp091-go call, none of which honours a context. If ctx
// ends first, Call returns its error and call goes on in the background. The
// channel that it uses can then only be passed to CloseChannel.
func (c *Conn) Call(ctx context.Context, call func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var err error // set before returned closes
	returned := make(chan struct{})
	started := c.link.client.Go(func() {
		defer close(returned)
		err = call()
	})
	if !started {
		return ErrClosed
	}
	select {
	case <-returned:
		c.awaitLoss(err)
		return err
	case <-ctx.Done():
		c.trackAbandoned(returned)
		return ctx.Err()
	}
}

func (c *Conn) trackAbandoned(returned <-chan struct{}) {
	over := make(chan struct{})
	remove := c.abandoned.add(over)
	c.link.client.Go(func() {
		select {
		case <-returned:
		case <-time.After(abandonedCallWait):
		}
		remove()
		close(over)
	})
}

// awaitLoss waits until Err is set, if a call failed because the connection was
// lost. Callers can then tell that from a refusal.
func (c *Conn) awaitLoss(err error) {
	if err != nil && c.amqp.IsClosed() {
		<-c.Done()
	}
}

// Channel opens a channel.
func (c *Conn) Channel(ctx context.Context) (*amqp.Channel, error) {
	opened := make(chan *amqp.Channel, 1)
	decided := make(chan bool, 1)
	err := c.Call(ctx, func() error {
		ch, err := c.amqp.Channel()
		if err != nil {
			return fmt.Errorf("open a channel: %w", err)
		}
		opened <- ch
		c.link.client.Go(func() {
			if wanted := <-decided; !wanted {
				_ = ch.Close()
			}
		})
		return nil
	})
	decided <- err == nil
	if err != nil {
		return nil, err
	}
	return <-opened, nil
}

// CloseChannel closes ch in the background. Nothing else may be using it, except
// an abandoned Call. It waits for those first, because the broker closes the whole
// connection if a request follows the channel's close.
func (c *Conn) CloseChannel(ch *amqp.Channel) {
	if ch.IsClosed() {
		return
	}
	abandoned := c.abandoned.all()
	c.link.client.Go(func() {
		for _, over := range abandoned {
			select {
			case <-over:
			case <-c.Done():
			}
		}
		_ = ch.Close()
	})
}

// Do runs use on a channel of its own, and closes that afterwards. If ctx ends
// first, Do returns its error and use goes on in the background.
func (c *Conn) Do(ctx context.Context, use func(*amqp.Channel) error) error {
	return c.Call(ctx, func() error {
		ch, err := c.amqp.Channel()
		if err != nil {
			return fmt.Errorf("open a channel: %w", err)
		}
		defer func() { _ = ch.Close() }()
		return use(ch)
	})
}
