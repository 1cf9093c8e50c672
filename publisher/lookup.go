package publisher

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
)

const (
	delayedKind = "x-delayed-message"
	// lookupLimit bounds the questions about one batch, which waits for them.
	lookupLimit = 4 * time.Second
	// kindLifetime is how long the broker's answer about an exchange is used.
	kindLifetime = time.Minute
	maxKinds     = 4096
)

// lookup asks the broker about the destinations for which a return does not tell the
// truth. A "no" closes the channel, so it has one of its own. One goroutine owns it.
type lookup struct {
	client *broker.Client
	conn   *broker.Conn

	channel   *amqp.Channel // nil until it is needed
	exchanges map[string]exchangeAnswer
}

type exchangeAnswer struct {
	routing routing // of a message with a delay
	expires time.Time
}

// setRouting sets the routing of each publish. It runs before they are sent, because
// a requester may leave as soon as it has its answer. Most batches need no I/O.
func (l *lookup) setRouting(ctx context.Context, batch []*amqpPublish) {
	if !slices.ContainsFunc(batch, func(p *amqpPublish) bool { return p.isDirectReply() || p.hasDelay() }) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	requesters := map[string]routing{}
	for _, p := range batch {
		if p.isDirectReply() {
			requesters[p.routingKey] = requesterUnknown
		}
	}
	l.findRequesters(ctx, slices.Collect(maps.Keys(requesters)), requesters)
	for _, p := range batch {
		if p.isDirectReply() {
			p.routing = requesters[p.routingKey]
		} else if p.hasDelay() {
			p.routing = l.delayedRouting(ctx, p)
		}
	}
}

// findRequesters notes in found which addresses have a requester. It takes one round
// trip if all do, and otherwise asks about each half.
func (l *lookup) findRequesters(ctx context.Context, addresses []string, found map[string]routing) {
	if len(addresses) == 0 {
		return
	}
	err := l.call(ctx, func(ch *amqp.Channel) error {
		for i, address := range addresses {
			noWait := i < len(addresses)-1
			if _, err := ch.QueueDeclarePassive(address, false, false, false, noWait, nil); err != nil {
				return err
			}
		}
		return nil
	})
	reply, refused := broker.Reply(err)
	switch half := len(addresses) / 2; {
	case err == nil:
		for _, address := range addresses {
			found[address] = routed
		}
	case half > 0:
		l.findRequesters(ctx, addresses[:half], found)
		l.findRequesters(ctx, addresses[half:], found)
	case refused && reply.Code == amqp.NotFound:
		found[addresses[0]] = requesterGone
	}
}

// delayedRouting returns the routing of a publish that has a delay.
func (l *lookup) delayedRouting(ctx context.Context, p *amqpPublish) routing {
	if declared := l.client.DeclaredTopology(); declared != nil && declared.ReachesKind(delayedKind, p.exchange, p.routingKey, p.Headers) {
		return routed
	}
	if p.exchange == "" || strings.HasPrefix(p.exchange, "amq.") {
		return routedUnlessReturned
	}
	if known := l.exchanges[p.exchange]; time.Now().Before(known.expires) {
		return known.routing
	}
	routing, lasting := l.askKind(ctx, p.exchange)
	if lasting {
		if l.exchanges == nil || len(l.exchanges) == maxKinds {
			l.exchanges = map[string]exchangeAnswer{}
		}
		l.exchanges[p.exchange] = exchangeAnswer{routing, time.Now().Add(kindLifetime)}
	}
	return routing
}

// askKind declares an exchange in a way that must fail, because AMQP shows an
// exchange's type only in that error. The invalid argument keeps a missing exchange
// from being created. The answer is not lasting if the exchange may be missing.
func (l *lookup) askKind(ctx context.Context, exchange string) (_ routing, lasting bool) {
	reply, refused := broker.Reply(l.call(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(exchange, amqp.ExchangeDirect, true, false, false, false, amqp.Table{"alternate-exchange": false})
	}))
	if !refused {
		return perhapsDelayed, false
	}
	_, kind, shown := strings.CutLast(reply.Reason, " but current is ")
	switch {
	case reply.Code == amqp.AccessRefused:
		return perhapsDelayed, true
	case !strings.HasPrefix(reply.Reason, "PRECONDITION_FAILED - inequivalent arg "):
		return perhapsDelayed, false
	case !strings.HasPrefix(reply.Reason, "PRECONDITION_FAILED - inequivalent arg 'type'"): // so it is direct
		return routedUnlessReturned, true
	case !shown || !strings.HasSuffix(kind, "'"): // long names cut the text short
		return perhapsDelayed, true
	case strings.Trim(kind, "'") == delayedKind:
		return routed, true
	}
	return routedUnlessReturned, true
}

func (l *lookup) call(ctx context.Context, ask func(*amqp.Channel) error) (err error) {
	if l.channel == nil {
		if l.channel, err = l.conn.Channel(ctx); err != nil {
			return err
		}
	}
	channel := l.channel
	if err = l.conn.Call(ctx, func() error { return ask(channel) }); err != nil {
		l.close()
	}
	return err
}

// close closes the channel. The next question opens another.
func (l *lookup) close() {
	if l.channel != nil {
		l.conn.CloseChannel(l.channel)
		l.channel = nil
	}
}
