package declare

import (
	"context"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/surehop/surehop/internal/broker"
)

// Declared says what a consumer of a queue can rely on.
type Declared struct {
	// Name is the queue's name, also if the broker chose it.
	Name string
	// Retry, Dead and Crashes say that the retry queues for all of Delays, the dead
	// queue and the crash queue are there.
	Retry, Dead, Crashes bool
	// DeadLetters says that a message rejected without requeue reaches the dead queue.
	DeadLetters bool

	Traits
}

// Ensure declares q with its side queues and bindings, now. Consumers call it
// at the start and after each loss. Unlike Create, it is not repeated after a
// reconnect, and where the user lacks permission it uses what exists.
//
// For a q without a name, each call makes a new queue.
func Ensure(ctx context.Context, client *broker.Client, q Queue) (Declared, error) {
	layout, err := q.layout()
	if err != nil {
		return Declared{}, err
	}
	record := recordOf(client)
	own := record.ownExchanges(layout)
	var declared Declared
	err = withSession(ctx, client, func(s *session) {
		e := ensurer{session: s, queue: q, log: client.Log.With(zap.String("queue", q.Name))}
		absent := slices.DeleteFunc(record.unknown(layout), func(r Resource) bool { return !r.quorumQueue() || s.exists(ctx, r) })
		if declared = e.run(ctx, layout.with(own)); !s.failed() {
			s.flushNewQueues(ctx, absent)
		}
	})
	if err != nil {
		return Declared{}, err
	}
	record.learn(layout, own)
	return declared, nil
}

// ensurer is one attempt of Ensure.
type ensurer struct {
	*session
	queue Queue
	log   *zap.Logger
}

func (e ensurer) run(ctx context.Context, layout Layout) Declared {
	// The queue itself goes first, so that a fault in it leaves no side queues behind.
	declared := Declared{Name: e.queue.Name, Traits: e.queue.traits()}
	for _, r := range layout.Resources {
		if r.Purpose != "" || e.failed() {
			continue
		}
		if name, compared := e.required(ctx, r); compared && r.Kind == QueueEntity {
			declared.Name, declared.DeadLetters = name, e.queue.deadLettersToDeadQueue()
		}
	}
	if e.queue.Existing && !e.failed() {
		declared.Traits = e.discover(ctx, e.queue)
	}
	if e.failed() {
		return Declared{}
	}
	usable := map[Purpose]bool{}
	for _, r := range layout.Resources {
		if soFar, seen := usable[r.Purpose]; r.Purpose != "" && (soFar || !seen) && declared.Type.needs(r.Purpose) {
			usable[r.Purpose] = e.side(ctx, r)
		}
	}
	declared.Retry, declared.Dead, declared.Crashes = usable[ForRetry], usable[ForDead], usable[ForCrashes]
	declared.DeadLetters = declared.DeadLetters && declared.Dead
	for _, route := range layout.Routes {
		if route.To.Name == "" {
			route.To.Name = declared.Name
		}
		// A temporary queue is new, so nobody else has bound it.
		if err := e.bind(ctx, route); replyCode(err) == amqp.AccessRefused && !e.queue.Temporary {
			e.log.Warn("no permission to bind; relying on the bindings that exist", zap.Error(err))
		} else {
			e.report(route, err)
		}
	}
	return declared
}

// required makes sure that r exists, and says whether its settings are known to match.
func (e ensurer) required(ctx context.Context, r Resource) (name string, compared bool) {
	if r.Existing {
		e.compare(ctx, []Resource{r})
		return r.Name, false
	}
	name, err := e.declare(ctx, r)
	if replyCode(err) == amqp.AccessRefused && r.Name != "" && e.exists(ctx, r) {
		return r.Name, false
	}
	e.report(r, err)
	return name, err == nil
}

// side declares a side queue, and says whether it can be used.
func (e ensurer) side(ctx context.Context, r Resource) bool {
	_, err := e.declare(ctx, r)
	var usable bool
	switch code := replyCode(err); {
	case code == amqp.AccessRefused:
		usable = e.exists(ctx, r)
	case code == amqp.PreconditionFailed && e.queue.foreign():
		// The queue's owner has taken the name. Their dead queue still serves as one.
		usable = r.Purpose == ForDead && e.exists(ctx, r)
	default:
		e.report(r, err)
		return err == nil
	}
	if !usable {
		e.log.Warn("doing without a side queue", zap.String("side_queue", r.Name), zap.Error(err))
	}
	return usable
}
