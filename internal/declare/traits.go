package declare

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
	// DeliveryLimit is the queue's x-delivery-limit argument, if HasDeliveryLimit,
	// and otherwise zero. A policy can set a lower limit, which AMQP does not show.
	// A negative limit means none on RabbitMQ 4, and acts as zero on 3.13.
	DeliveryLimit    int
	HasDeliveryLimit bool
}

// traits are those that q states.
func (q Queue) traits() Traits {
	singleActive, _ := q.Args[argSingleActive].(bool)
	limit, hasLimit := canonical(q.Args[argDeliveryLimit]).(int64)
	if !hasLimit {
		limit, hasLimit = q.ownArgs()[argDeliveryLimit].(int64)
	}
	return Traits{
		Type:    q.EffectiveType(),
		Shared:  !singleActive && !q.SingleActiveConsumer && q.EffectiveType() != Stream,
		Lasting: !q.AutoDelete && q.Name != "",
		Foreign: q.foreign(),

		DeliveryLimit: int(limit), HasDeliveryLimit: hasLimit,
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
	var found settings
	if traits.Type != Stream {
		found = s.settingsOf(ctx, q.Name, traits.Type)
	}
	traits.Shared = traits.Shared && found.shared
	traits.Lasting = traits.Lasting && (found.lasting || traits.Type == Quorum || traits.Type == Stream)
	if limit, err := strconv.Atoi(found.deliveryLimit); err == nil {
		traits.DeliveryLimit, traits.HasDeliveryLimit = limit, true
	}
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

// settings is what the broker revealed about a queue. Each zero value means unknown.
type settings struct {
	shared, lasting bool
	deliveryLimit   string
}

// settingsOf learns a queue's settings from refused declarations. It needs the
// permission to configure the queue.
//
// Every declaration has an invalid argument, so it can neither match the queue nor
// create it. Each refusal names the first setting that differs. settingsOf adopts
// that setting and tries again, until the invalid argument is the one named.
func (s *session) settingsOf(ctx context.Context, queue string, kind QueueType) (found settings) {
	const invalid = "?"
	r := Resource{Entity: Entity{QueueEntity, queue}, Durable: true, Args: map[string]any{argSingleActive: invalid}}
	if kind == Quorum {
		r.Args[argType] = string(Quorum)
	}
	for adopted := map[string]bool{}; ; {
		_, err := s.declare(ctx, r)
		reply, sent := broker.Reply(err)
		if !sent {
			return found
		}
		conflict, differs := parseConflict(r, reply.Reason)
		if !differs || adopted[conflict.Setting] {
			return found
		}
		adopted[conflict.Setting] = true
		switch conflict.Setting {
		case "durable":
			r.Durable = false
			continue
		case "auto_delete":
			r.AutoDelete = true
			continue
		}
		found.lasting = !r.AutoDelete // the broker compares arguments after the flags
		switch conflict.Setting {
		case argSingleActive:
			found.shared = conflict.Found == "none" || conflict.Found == "false"
			if kind != Quorum || found.deliveryLimit != "" {
				return found
			}
			// The delivery limit is compared later, and the TTL after that.
			r.Args[argTTL], adopted[argTTL] = invalid, true
		case argDeliveryLimit:
			if found.deliveryLimit = conflict.Found; adopted[argSingleActive] {
				return found
			}
		}
		adopt(r.Args, conflict, reply.Reason)
	}
}

// adopt gives an argument the value that the broker found, in the type that it has there.
func adopt(args map[string]any, conflict Conflict, reply string) {
	number, notNumber := strconv.ParseInt(conflict.Found, 10, 64)
	switch name := conflict.Setting; {
	case strings.HasSuffix(reply, "but current is none"):
		delete(args, name)
	case name == argSingleActive:
		args[name] = conflict.Found == "true"
	case notNumber == nil && !strings.HasSuffix(reply, "'longstr'"):
		args[name] = number
	default:
		args[name] = conflict.Found
	}
}
