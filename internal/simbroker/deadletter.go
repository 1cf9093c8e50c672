package simbroker

import (
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// deadLetterRetry is how long at-least-once dead-lettering waits before it tries again.
const deadLetterRetry = 180 * time.Second

// death is one entry of x-death.
type death struct {
	queue, exchange, key, expiration string
	reason                           Reason
	at                               time.Time
	count                            int64
	first                            bool
}

// deadLetter sends on a message that has left the queue, or drops it if there is no target.
func (q *queue) deadLetter(e *entry, reason Reason) {
	exchange, set := q.args[argDeadExchange].(string)
	if !set {
		q.broker.recordRemoval(q, e.message, reason, false)
		return
	}
	m := *e.message
	m.deaths = withDeath(m.deaths, death{queue: q.name, exchange: m.exchange, key: m.key, expiration: m.Expiration, reason: reason, at: time.Now()})
	m.exchange, m.Expiration = exchange, ""
	if key, set := q.args[argDeadKey].(string); set {
		m.key = key
	}
	if q.kind == quorum {
		m.failures = e.failures
	}
	atLeastOnce := q.args[argDeadStrategy] == "at-least-once" && q.rejectsPublishes()
	delivered := q.forward(&m)
	q.broker.recordRemoval(q, e.message, reason, delivered || atLeastOnce)
	if !delivered && atLeastOnce {
		q.undelivered = append(q.undelivered, &m)
		q.forwardLater(&m)
	}
}

func (q *queue) forward(m *message) (delivered bool) {
	for _, target := range q.broker.route(m) {
		delivered = !isCycle(m.deaths, target.name) && target.offer(m, nil) || delivered
	}
	return delivered
}

func (q *queue) forwardLater(m *message) {
	q.broker.after(deadLetterRetry, func() {
		switch {
		case q.deleted:
		case q.forward(m):
			q.undelivered = slices.DeleteFunc(q.undelivered, func(other *message) bool { return other == m })
			q.dispatch()
		default:
			q.forwardLater(m)
		}
	})
}

// withDeath puts latest first, or the earlier death of the same queue and reason with a higher count.
func withDeath(deaths []death, latest death) []death {
	latest.first = len(deaths) == 0
	var others []death
	for _, d := range deaths {
		if d.queue == latest.queue && d.reason == latest.reason {
			latest = d
		} else {
			others = append(others, d)
		}
	}
	latest.count++
	return append([]death{latest}, others...)
}

// isCycle reports whether a message would come back to a queue with no rejection on the way.
func isCycle(deaths []death, target string) bool {
	for _, d := range deaths {
		if d.reason == Rejected || d.queue == target {
			return d.reason != Rejected
		}
	}
	return false
}

func deathHeaders(deaths []death) amqp.Table {
	table := amqp.Table{}
	name := func(prefix string, d death) {
		table[prefix+"queue"], table[prefix+"reason"], table[prefix+"exchange"] = d.queue, string(d.reason), d.exchange
	}
	var list []any
	for i, d := range deaths {
		item := amqp.Table{"queue": d.queue, "reason": string(d.reason), "exchange": d.exchange, "routing-keys": []any{d.key}, "time": d.at, "count": d.count}
		if d.expiration != "" {
			item["original-expiration"] = d.expiration
		}
		list = append(list, item)
		table["x-death"] = list
		if i == 0 {
			name("x-last-death-", d)
		}
		if d.first {
			name("x-first-death-", d)
		}
	}
	return table
}
