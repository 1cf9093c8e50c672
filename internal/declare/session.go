package declare

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/retry"
)

// requestLimit bounds the wait for one answer. A cluster node that forwards a request
// to a node that has just failed waits 30 s for it, but answers a new request at once.
const requestLimit = 5 * time.Second

var errUnanswered = errors.New("the broker did not answer a declaration")

// session makes declarations on one connection, one at a time. The broker closes
// the channel with each refusal, so session opens another and collects the
// refusals, to report them all.
type session struct {
	conn *broker.Conn
	ch   *amqp.Channel

	conflicts ConflictError
	refusals  []error
	// broken is the first failure that was no refusal. It ends the session.
	broken error
}

// withSession runs work on the consuming connection, which alarms do not block
// and which must own the exclusive queues. If the connection is lost meanwhile,
// or a request gets no answer, it starts again.
func withSession(ctx context.Context, client *broker.Client, work func(*session)) error {
	var lost error
	err := backoff.Retry(func() error {
		conn, err := client.Consume.Conn(ctx)
		if err != nil {
			return backoff.Permanent(err)
		}
		s := &session{conn: conn}
		work(s)
		err = s.finish()
		if errors.Is(err, errUnanswered) {
			lost = errUnanswered
			return lost
		}
		// An unknown exchange kind closes the connection on RabbitMQ 3.13.
		if conn.Err() == nil || replyCode(conn.Err()) == amqp.CommandInvalid && err != nil {
			return backoff.Permanent(err)
		}
		lost = conn.Err()
		return lost
	}, backoff.WithContext(retry.Backoff(5*time.Millisecond, time.Second), ctx))
	if lost != nil && ctx.Err() != nil && err != nil {
		return fmt.Errorf("%w (the last try failed: %w)", err, lost)
	}
	return err
}

// finish ends the session, and returns all that went wrong in it.
func (s *session) finish() error {
	if s.ch != nil {
		s.conn.CloseChannel(s.ch)
	}
	errs := append([]error{s.broken}, s.refusals...)
	if len(s.conflicts.Conflicts)+len(s.conflicts.Missing) > 0 {
		errs = append(errs, &s.conflicts)
	}
	return errors.Join(errs...)
}

func (s *session) failed() bool {
	return s.broken != nil || len(s.refusals)+len(s.conflicts.Conflicts)+len(s.conflicts.Missing) > 0
}

// call makes one request, and returns the broker's refusal or s.broken.
func (s *session) call(ctx context.Context, request func(*amqp.Channel) error) error {
	if s.broken == nil && s.ch == nil {
		s.ch, s.broken = s.conn.Channel(ctx)
	}
	if s.broken != nil {
		return s.broken
	}
	ch := s.ch
	s.ch = nil
	ctx, cancel := context.WithTimeoutCause(ctx, requestLimit, errUnanswered)
	defer cancel()
	// If ctx ends first, the request still owns the channel, and so closes it.
	err := s.conn.Call(ctx, func() error {
		err := request(ch)
		if ctx.Err() != nil {
			_ = ch.Close()
		}
		return err
	})
	switch {
	case errors.Is(context.Cause(ctx), errUnanswered):
		if err == nil { // the answer came too late to tell whether the channel is open
			s.conn.CloseChannel(ch)
		}
		s.broken = errUnanswered
		return s.broken
	case err == nil:
		s.ch = ch
	case replyCode(err) == 0 || s.conn.Err() != nil:
		s.broken = err
	}
	return err
}

// report records the failure of a request about subject, if there was one.
func (s *session) report(subject fmt.Stringer, err error) {
	if err == nil || s.broken != nil {
		return
	}
	if r, ok := subject.(Resource); ok {
		reply, _ := errors.AsType[*amqp.Error](err)
		if conflict, ok := parseConflict(r, reply.Reason); ok {
			s.conflicts.Conflicts = append(s.conflicts.Conflicts, conflict)
			return
		}
		if reply.Code == amqp.AccessRefused {
			err = fmt.Errorf("%w; if someone else declares it, set Existing", err)
		}
	}
	s.refusals = append(s.refusals, fmt.Errorf("declare %s: %w", subject, err))
}

// exists asks for r without creating or comparing it.
func (s *session) exists(ctx context.Context, r Resource) bool {
	err := s.call(ctx, func(ch *amqp.Channel) error {
		if r.Kind == ExchangeEntity {
			return ch.ExchangeDeclarePassive(r.Name, string(Direct), false, false, false, false, nil)
		}
		_, err := ch.QueueDeclarePassive(r.Name, false, false, false, false, nil)
		return err
	})
	return replyCode(err) != amqp.NotFound
}

// declare creates r, or compares it with what is there, and returns its name.
func (s *session) declare(ctx context.Context, r Resource) (string, error) {
	var name string
	err := s.call(ctx, func(ch *amqp.Channel) (err error) {
		name, err = r.send(ch, false)
		return err
	})
	if err != nil {
		return "", err
	}
	return name, nil
}

func (s *session) bind(ctx context.Context, r Route) error {
	return s.call(ctx, func(ch *amqp.Channel) error { return r.send(ch, false) })
}

// compare reports the resources that differ or must exist and do not, and
// returns those that are yet to be created.
func (s *session) compare(ctx context.Context, resources []Resource) (absent []Resource) {
	for _, r := range resources {
		switch exists := s.exists(ctx, r); {
		case exists && r.Existing:
		case exists:
			_, err := s.declare(ctx, r)
			s.report(r, err)
		case r.Existing:
			s.conflicts.Missing = append(s.conflicts.Missing, r.Entity)
		default:
			absent = append(absent, r)
		}
	}
	return absent
}

// create declares all of layout, and goes on past refusals.
func (s *session) create(ctx context.Context, layout Layout) {
	for _, r := range layout.Resources {
		_, err := s.declare(ctx, r)
		s.report(r, err)
	}
	for _, route := range layout.Routes {
		s.report(route, s.bind(ctx, route))
	}
}

func (r Resource) send(ch *amqp.Channel, noWait bool) (name string, err error) {
	if r.Kind == ExchangeEntity {
		return r.Name, ch.ExchangeDeclare(r.Name, r.Type, r.Durable, r.AutoDelete, r.Internal, noWait, r.Args)
	}
	queue, err := ch.QueueDeclare(r.Name, r.Durable, r.AutoDelete, r.Exclusive, noWait, r.Args)
	return queue.Name, err
}

func (r Route) send(ch *amqp.Channel, noWait bool) error {
	if r.To.Kind == ExchangeEntity {
		return ch.ExchangeBind(r.To.Name, r.Key, r.From, noWait, r.Args)
	}
	return ch.QueueBind(r.To.Name, r.Key, r.From, noWait, r.Args)
}

// replyCode is the code of an error that the broker sent, and otherwise zero.
func replyCode(err error) int {
	if reply, sent := broker.Reply(err); sent {
		return reply.Code
	}
	return 0
}
