package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/retry"
)

const (
	// A round places its share of the orders over roundLength, and has one fault in the middle.
	roundLength = time.Second
	// requestSize is the most orders in one request.
	requestSize = 20
	// silence is how long the broker's replies are held before a fault, so that some
	// messages have arrived whose confirms never will.
	silence = 150 * time.Millisecond
	// queueAge is how long a new quorum queue needs before it survives a kill of its broker.
	queueAge     = 2 * time.Second
	pollInterval = 50 * time.Millisecond
)

type fault func(context.Context) error

// play places the orders through all faults, lets the shop finish, and stops it.
func (s *shop) play(ctx context.Context, orders int) error {
	killBroker := s.killBroker
	if s.broker == nil {
		killBroker = s.cut
	}
	faults := []fault{s.cut, s.kill(&s.billing), s.cut, s.kill(&s.orders), s.cut, killBroker, s.cut, s.cut}

	printHeading(s.out)
	for i, fault := range faults {
		// A fault proves nothing unless messages are flowing when it comes.
		if err := s.await(ctx, s.recovered); err != nil {
			return err
		}
		round, ctx := errgroup.WithContext(ctx)
		round.Go(func() error { return s.place(ctx, orders*i/len(faults), orders*(i+1)/len(faults)) })
		round.Go(func() error {
			if err := retry.Sleep(ctx, roundLength/2); err != nil {
				return err
			}
			return fault(ctx)
		})
		if err := round.Wait(); err != nil {
			return err
		}
	}
	if err := s.await(ctx, s.finished); err != nil {
		return err
	}
	if err := errors.Join(s.orders.Stop(ctx), s.billing.Stop(ctx)); err != nil {
		return err
	}
	return s.report(ctx, "all done")
}

// place sends the orders from first up to end. Like any client it repeats a
// request that got no answer.
func (s *shop) place(ctx context.Context, first, end int) error {
	began := time.Now()
	for next := first; next < end; {
		var batch []string
		for ; next < end && len(batch) < requestSize; next++ {
			batch = append(batch, fmt.Sprintf(`{"id":"order-%d","cents":%d}`, next+1, 100+next%9900))
		}
		for {
			status, answer, err := s.orders.Request(ctx, http.MethodPost, "/orders", "["+strings.Join(batch, ",")+"]")
			if status == http.StatusAccepted {
				break
			}
			if err == nil && status != http.StatusServiceUnavailable {
				return fmt.Errorf("orders answered %d: %s", status, answer)
			}
			if retry.Sleep(ctx, pollInterval) != nil {
				return fmt.Errorf("place orders: %w", errors.Join(context.Cause(ctx), err))
			}
		}
		s.placed.Add(int64(len(batch)))
		due := began.Add(roundLength * time.Duration(next-first) / time.Duration(end-first))
		if err := retry.Sleep(ctx, time.Until(due)); err != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

// inSilence calls strike when the broker's replies have been held for a while.
func (s *shop) inSilence(strike func()) {
	s.proxy.HoldReplies()
	time.Sleep(silence)
	strike()
	s.proxy.Restore()
}

func (s *shop) cut(ctx context.Context) error {
	var cut int
	s.inSilence(func() { cut = s.proxy.Cut() })
	return s.report(ctx, fmt.Sprintf("cut %d connections", cut))
}

func (s *shop) kill(svc *service) fault {
	return func(ctx context.Context) error {
		s.inSilence(svc.Kill)
		if err := s.report(ctx, "killed "+svc.name); err != nil {
			return err
		}
		return svc.Start(ctx)
	}
}

func (s *shop) killBroker(ctx context.Context) error {
	if err := retry.Sleep(ctx, time.Until(s.opened.Add(queueAge))); err != nil {
		return err
	}
	if err := s.broker.Kill(ctx); err != nil {
		return err
	}
	if err := s.report(ctx, "killed the broker"); err != nil {
		return err
	}
	if err := s.broker.Start(ctx); err != nil {
		return err
	}
	return s.report(ctx, "the broker is back")
}

// await polls until check has nothing left to wait for.
func (s *shop) await(ctx context.Context, check func(context.Context) error) error {
	for waitingFor := error(nil); ; {
		if err := errors.Join(s.orders.Failure(), s.billing.Failure()); err != nil {
			return err
		}
		err := check(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil {
			waitingFor = err
		}
		if retry.Sleep(ctx, pollInterval) != nil {
			return errors.Join(context.Cause(ctx), waitingFor)
		}
	}
}

// recovered is nil when both services are ready and their outboxes empty.
func (s *shop) recovered(ctx context.Context) error {
	for _, svc := range s.services() {
		status, answer, err := svc.Request(ctx, http.MethodGet, "/ready", "")
		if err != nil {
			return err
		}
		if status != http.StatusOK {
			return fmt.Errorf("%s is not ready: %s", svc.name, answer)
		}
		var rows int
		if err := svc.db.QueryRowContext(ctx, `SELECT count(*) FROM surehop_outbox`).Scan(&rows); err != nil {
			return err
		}
		if rows > 0 {
			return fmt.Errorf("%s has %d messages in its outbox", svc.name, rows)
		}
	}
	return nil
}

// finished is nil when each order is paid and no copy is left that could be handled again.
func (s *shop) finished(ctx context.Context) error {
	t, err := s.count(ctx)
	if err != nil {
		return err
	}
	if unpaid := t.placed - t.paid - t.overpaid; unpaid > 0 {
		return fmt.Errorf("%d orders are not paid", unpaid)
	}
	if err := s.recovered(ctx); err != nil {
		return err
	}
	return s.withChannel(func(ch *amqp.Channel) error {
		for _, svc := range s.services() {
			queue, err := broker.Inspect(ch, s.queue(svc))
			if err != nil {
				return err
			}
			if queue.Messages > 0 {
				return fmt.Errorf("%s holds %d messages", queue.Name, queue.Messages)
			}
		}
		return nil
	})
}
