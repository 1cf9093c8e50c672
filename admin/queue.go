package admin

import (
	"fmt"
	"slices"

	"github.com/surehop/surehop/topology"
)

// queueCheck finds the risks of one queue.
type queueCheck struct {
	*doctor
	resource

	queueStats queueStats
	policy     table
}

func (d *doctor) queue(q resource) {
	c := queueCheck{doctor: d, resource: q, queueStats: d.stats[q.Name]}
	applied, _ := named(d.live.policies, q.Policy)
	if c.policy = applied.Definition; c.queueStats.OperatorPolicy != "" {
		c.policy = c.queueStats.Effective
	}
	if c.lasts() {
		c.storage()
		if q.Type != string(topology.Stream) { // whose limits are its retention
			c.deadLettering()
		}
	}
}

func (c queueCheck) report(check Check, fix, problem string, args ...any) {
	c.Findings = append(c.Findings, Finding{Check: check, Kind: "queue", Name: c.Name, Problem: fmt.Sprintf(problem, args...), Fix: fix})
}

// text is a setting for which the queue's argument wins over the policy.
func (c queueCheck) text(key string) (string, bool) {
	if value, set := c.Arguments["x-"+key].(string); set {
		return value, true
	}
	value, set := c.policy[key].(string)
	return value, set
}

// limits are the values that the argument and the policy give. The lowest applies.
func (c queueCheck) limits(key string) (values []int64) {
	for _, value := range []any{c.Arguments["x-"+key], c.policy[key]} {
		if number, set := value.(float64); set {
			values = append(values, int64(number))
		}
	}
	return values
}

func (c queueCheck) quorum() bool { return c.Type == string(topology.Quorum) }

// lasts adds a finding and returns false if the whole queue can vanish. Its other
// risks do not matter then.
func (c queueCheck) lasts() bool {
	const fix = "use a durable quorum queue, unless its messages may be lost"
	switch expires := c.limits("expires"); {
	case c.Exclusive:
		c.report(NonDurableQueue, fix, "it is exclusive, so it is deleted with its connection")
	case !c.Durable:
		c.report(NonDurableQueue, fix, "a restart deletes it with its messages")
	case c.AutoDelete:
		c.report(NonDurableQueue, fix, "it is deleted with its messages when its last consumer leaves")
	case len(expires) > 0:
		c.report(NonDurableQueue, "remove expires from its arguments or policy", "it is deleted with its messages after %d ms without use", slices.Min(expires))
	default:
		return true
	}
	return false
}

func (c queueCheck) storage() {
	classic, stats := c.Type == string(topology.Classic), c.queueStats
	if classic && (stats.Bytes > stats.PersistentBytes || stats.InMemory > stats.Persistent) {
		c.report(TransientMessages, "publish with delivery mode 2 (persistent)", "it holds transient messages, which a restart deletes")
	}
	_, mirrored := c.policy["ha-mode"]
	switch {
	case len(c.nodes) < 2:
	case classic && (!mirrored || c.major >= 4):
		c.report(UnreplicatedQueue, "move to a quorum queue", "it is a classic queue, so its messages are on one of the %d nodes", len(c.nodes))
	case len(stats.Members) == 1:
		c.report(UnreplicatedQueue, "add members with rabbitmq-queues add_member, or rabbitmq-streams add_replica",
			"it has a member on only one of the %d nodes", len(c.nodes))
	}
}

// deliveryLimit follows RabbitMQ 4, where the default is 20 and a negative limit is none.
func (c queueCheck) deliveryLimit() (int64, bool) {
	limits := c.limits("delivery-limit")
	if c.major >= 4 {
		if len(limits) == 0 {
			limits = []int64{20}
		}
		limits = slices.DeleteFunc(limits, func(limit int64) bool { return limit < 0 })
	}
	limit := slices.Min(append(limits, topology.NoDeliveryLimit))
	return limit, c.quorum() && limit < topology.NoDeliveryLimit
}

// refusesWhenFull reports whether a full queue refuses publishes. A quorum queue treats
// reject-publish-dlx as drop-head, and a policy's overflow overrides its argument.
func (c queueCheck) refusesWhenFull() bool {
	overflow, _ := c.text("overflow")
	if imposed, set := c.policy["overflow"].(string); set && c.quorum() {
		overflow = imposed
	}
	return overflow == "reject-publish" || overflow == "reject-publish-dlx" && !c.quorum()
}

func (c queueCheck) deadLettering() {
	exchange, set := c.text("dead-letter-exchange")
	if set {
		if fault := c.whyUndeliverable(exchange); fault != "" {
			c.report(DeadLetterNowhere, "declare the target, and bind a durable queue to it", "what it dead-letters has nowhere to go: %s", fault)
		} else {
			c.deadLetterStrategy()
			return
		}
	}
	const fix = "give it a dead-letter exchange that leads to a queue"
	if limit, limited := c.deliveryLimit(); limited {
		c.report(DeliveryLimit, fix, "a message is deleted after %d redeliveries, which restarts of consumers also cause", max(limit, 0))
	}
	if ttl := c.limits("message-ttl"); len(ttl) > 0 {
		c.report(MessageTTL, fix, "a message is deleted after waiting %d ms", slices.Min(ttl))
	}
	if len(c.limits("max-length"))+len(c.limits("max-length-bytes")) > 0 && !c.refusesWhenFull() {
		c.report(LengthLimit, "set overflow to reject-publish", "when it is full, its oldest messages are deleted")
	}
}

// whyUndeliverable says why no message that is dead-lettered to exchange can arrive.
// It is empty if one can.
func (c queueCheck) whyUndeliverable(exchange string) string {
	if exchange == "" {
		key, keyed := c.text("dead-letter-routing-key")
		if _, exists := c.live.resources[topology.Entity{Kind: topology.QueueEntity, Name: key}]; keyed && !exists {
			return fmt.Sprintf("queue %q does not exist", key)
		}
		return ""
	}
	target, exists := c.live.resources[topology.Entity{Kind: topology.ExchangeEntity, Name: exchange}]
	applied, _ := named(c.live.policies, target.Policy)
	switch {
	case !exists:
		return fmt.Sprintf("exchange %q does not exist", exchange)
	case !c.bound[exchange] && target.Arguments["alternate-exchange"] == nil && applied.Definition["alternate-exchange"] == nil:
		return fmt.Sprintf("exchange %q has no bindings", exchange)
	default:
		return ""
	}
}

func (c queueCheck) deadLetterStrategy() {
	const problem = "it dead-letters at most once, so a message is lost if the target is full or down"
	switch strategy, _ := c.text("dead-letter-strategy"); {
	case !c.quorum():
		c.report(AtMostOnceDeadLetter, "move to a quorum queue with dead-letter-strategy at-least-once", problem)
	case strategy != "at-least-once" || !c.refusesWhenFull():
		c.report(AtMostOnceDeadLetter, "set dead-letter-strategy to at-least-once and overflow to reject-publish", problem)
	}
}
