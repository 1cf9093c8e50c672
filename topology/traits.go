package topology

import (
	"cmp"
	"context"
	"regexp"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
)

// Traits says how a queue treats its consumers. For an Existing queue they come
// from the broker, and what it does not reveal is left at zero.
type Traits struct {
	Type QueueType
	// Shared says that the queue deals its messages out to all its consumers. A
	// stream does not, nor does a queue with a single active consumer.
	Shared bool
	// Lasting says that the queue survives being without a consumer.
	Lasting bool
	// Foreign says that the queue may have RabbitMQ's own defaults, such as its
	// delivery limit.
	Foreign bool
}

// traits are those that q states.
func (q Queue) traits() Traits {
	singleActive, _ := q.Args[argSingleActive].(bool)
	return Traits{
		Type:    q.EffectiveType(),
		Shared:  !singleActive && !q.SingleActiveConsumer && q.EffectiveType() != Stream,
		Lasting: !q.AutoDelete && q.Name != "",
		Foreign: q.foreign(),
	}
}

// discover returns the traits of an Existing queue. AMQP has no way to ask for them,
// but the broker names them when it refuses requests. These take no message.
func (s *session) discover(ctx context.Context, q Queue) Traits {
	traits := q.traits()
	if traits.Type == Stream {
		return traits
	}
	traits.Type = cmp.Or(s.typeOf(ctx, q.Name), q.Type)
	var shared, lasting bool
	if traits.Type != Stream {
		shared, lasting = s.settingsOf(ctx, q.Name)
	}
	traits.Shared = traits.Shared && shared
	traits.Lasting = traits.Lasting && (lasting || traits.Type == Quorum || traits.Type == Stream)
	return traits
}

var refusingType = regexp.MustCompile(`of queue type rabbit_(classic|quorum)_queue$`)

// typeOf subscribes from a stream's end, which other queues refuse. Any other failure
// fails the session, because a stream that is taken for a queue would skip messages.
func (s *session) typeOf(ctx context.Context, queue string) QueueType {
	err := s.call(ctx, func(ch *amqp.Channel) error {
		const tag = "surehop-probe"
		if err := ch.Qos(1, 0, false); err != nil {
			return err
		}
		if _, err := ch.Consume(queue, tag, false, false, false, false, amqp.Table{"x-stream-offset": "next"}); err != nil {
			return err
		}
		return ch.Cancel(tag, false)
	})
	if err == nil {
		return Stream
	}
	reply, sent := broker.Reply(err)
	if !sent || !strings.Contains(reply.Reason, "invalid arg 'x-stream-offset'") {
		s.report(Entity{QueueEntity, queue}, err)
	} else if named := refusingType.FindStringSubmatch(reply.Reason); named != nil {
		return QueueType(named[1])
	}
	return ""
}

// settingsOf declares the queue with an invalid x-single-active-consumer, which can
// neither match it nor create it. Each refusal names the first setting that differs,
// so settingsOf adopts that and tries again, until that argument is the one named.
// It needs the permission to configure the queue.
func (s *session) settingsOf(ctx context.Context, queue string) (shared, lasting bool) {
	r := Resource{Entity: Entity{QueueEntity, queue}, Durable: true, Args: map[string]any{argSingleActive: "?"}}
	for adopted := map[string]bool{}; ; {
		_, err := s.declare(ctx, r)
		reply, sent := broker.Reply(err)
		if !sent {
			return false, lasting
		}
		conflict, differs := parseConflict(r, reply.Reason)
		if !differs || adopted[conflict.Setting] {
			return false, lasting
		}
		adopted[conflict.Setting] = true
		switch conflict.Setting {
		case "durable":
			r.Durable = false
		case "auto_delete":
			r.AutoDelete = true
		case argSingleActive:
			return conflict.Found == "none" || conflict.Found == "false", !r.AutoDelete
		default: // arguments are compared last
			lasting, r.Args[conflict.Setting] = !r.AutoDelete, conflict.Found
			if number, err := strconv.ParseInt(conflict.Found, 10, 64); err == nil && !strings.HasSuffix(reply.Reason, "'longstr'") {
				r.Args[conflict.Setting] = number
			}
		}
	}
}
