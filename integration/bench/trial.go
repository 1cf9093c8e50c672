package bench

import (
	"context"
	"errors"
	"fmt"
	"time"
	"uuid"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/publisher"
)

// trial is one run of one way. It finds the queue empty, and leaves it so.
type trial struct {
	closers
	load

	// life outlasts the loops of the trial, so that work in hand can finish.
	life     context.Context
	site     *site
	surehop  bool
	profiles Profiles
	sample   sample
}

func (s *site) try(ctx context.Context, w way, l load, scale float64, profiles Profiles) (sample, error) {
	if w.adjust != nil {
		w.adjust(&l)
	}
	l.messages = max(1, int(float64(l.messages)*scale))
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	t := &trial{load: l, life: ctx, site: s, surehop: w.surehop}
	if w.surehop {
		t.profiles = profiles
	}
	if err := errors.Join(w.run(ctx, t), t.close()); err != nil {
		return sample{}, fmt.Errorf("%s: %w", w.name, err)
	}
	return t.sample, nil
}

func (t *trial) client(ctx context.Context) (*surehop.Client, error) {
	client, err := surehop.Dial(ctx, surehop.Config{URLs: []string{t.site.url}, TLS: t.site.tls})
	if err == nil {
		t.onClose(func() error { return client.Close(ctx) })
	}
	return client, err
}

// publisher returns one that has sent a message, so that its channel is open as the peers' are.
func (t *trial) publisher(ctx context.Context) (*publisher.Publisher, error) {
	client, err := t.client(ctx)
	if err != nil {
		return nil, err
	}
	pub, err := publisher.New(client, publisher.Config{})
	if err != nil {
		return nil, err
	}
	if err := pub.Publish(ctx, t.message(0, t.newBody())); err != nil {
		return nil, err
	}
	_, err = t.purgeQueue(ctx)
	return pub, err
}

// channel returns an amqp091-go channel on a connection of its own.
func (t *trial) channel() (*amqp.Channel, error) {
	conn, err := amqp.DialConfig(t.site.url, amqp.Config{TLSClientConfig: t.site.tls.Clone()})
	if err != nil {
		return nil, err
	}
	t.onClose(conn.Close)
	return conn.Channel()
}

// fillQueue makes the load a backlog in the queue.
func (t *trial) fillQueue(ctx context.Context) error {
	pub, err := publisher.New(t.site.staff, publisher.Config{})
	if err != nil {
		return err
	}
	newID := uuid.NewV7
	if t.randomIDs {
		newID = uuid.NewV4
	}
	copies := 1
	if t.twice {
		copies = 2
	}
	err = t.inBatches(500, func(batch []surehop.Message) error {
		for i := range batch {
			batch[i].ID = newID().String()
		}
		for range copies {
			for _, msg := range batch {
				if _, err := pub.PublishAsync(ctx, msg); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return errors.Join(err, pub.Close(ctx))
}

// checkQueue empties the queue, which must hold exactly the load.
func (t *trial) checkQueue(ctx context.Context) error {
	ch := t.site.inspector
	q, err := broker.Inspect(ch, queueName)
	if err != nil {
		return err
	}
	deliveries, err := subscribe(ch, t.window())
	if err != nil {
		return err
	}
	arrivals := newTally(&t.load)
	for left := q.Messages - 1; left >= 0; left-- {
		select {
		case d := <-deliveries:
			if arrivals.add(d.Body); left%(t.window()/4) == 0 {
				if err := d.Ack(true); err != nil {
					return err
				}
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errors.Join(ch.Cancel(consumerTag, false), arrivals.verdict())
}

// purgeQueue removes and counts what a consumer left.
func (t *trial) purgeQueue(ctx context.Context) (int, error) {
	if err := t.awaitConsumers(ctx, 0); err != nil {
		return 0, err
	}
	return t.site.inspector.QueuePurge(queueName, false)
}

func (t *trial) awaitConsumers(ctx context.Context, count int) error {
	return until(ctx, func() (bool, error) {
		q, err := broker.Inspect(t.site.inspector, queueName)
		return q.Consumers == count, err
	})
}

// until asks done every 2 ms, which neither loads the client nor blurs a result.
func until(ctx context.Context, done func() (bool, error)) error {
	ticker := time.NewTicker(2 * time.Millisecond)
	defer ticker.Stop()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// timeLoop times a loop that runs until its context ends, from its start until finished
// returns. It then stops the loop.
func (t *trial) timeLoop(ctx context.Context, run, finished loop) error {
	ctx, stop := context.WithCancel(ctx)
	ended := make(chan error, 1)
	defer stop()
	err := t.time(func() error {
		go func() {
			defer stop()
			ended <- run(ctx)
		}()
		return finished(ctx)
	})
	stop()
	return errors.Join(err, <-ended)
}

// background runs a loop until the trial ends.
func (t *trial) background(run loop) {
	ctx, stop := context.WithCancel(t.life)
	ended := make(chan error, 1)
	go func() { ended <- run(ctx) }()
	t.onClose(func() error {
		stop()
		return <-ended
	})
}
