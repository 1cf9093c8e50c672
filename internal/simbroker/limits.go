package simbroker

import "time"

// exceeds reports whether these counts are above the given share of either length limit.
func (q *queue) exceeds(messages, bytes int, share float64) bool {
	maxLength, hasLength := integer(q.args[argMaxLength])
	maxBytes, hasBytes := integer(q.args[argMaxBytes])
	return hasLength && float64(messages) > float64(maxLength)*share || hasBytes && float64(bytes) > float64(maxBytes)*share
}

func (q *queue) isAbove(share float64) bool {
	return q.exceeds(q.ready()+len(q.undelivered), q.readyBytes, share)
}

func (q *queue) rejectsPublishes() bool { return q.args[argOverflow] == "reject-publish" }

// refuses reports whether the queue is too full for m. A classic queue is exact. A quorum
// queue stops its publishers once it is over its limit, until it is down to four fifths.
func (q *queue) refuses(m *message, from *channel) bool {
	switch {
	case !q.rejectsPublishes():
		return false
	case q.kind == classic:
		return q.exceeds(q.ready()+1, q.readyBytes+len(m.Body), 1)
	case q.publishers == nil:
		q.publishers = map[*channel]bool{}
	}
	q.publishers[from] = q.publishers[from] || q.isAbove(1)
	return q.publishers[from]
}

// enforceLength drops the head of a queue that is too long, or stops and starts its publishers.
func (q *queue) enforceLength() (dropped bool) {
	switch over := q.isAbove(1); {
	case over && !q.rejectsPublishes() && q.ready() > 0:
		q.deadLetter(q.take(), MaxLength)
		return true
	case over:
		for ch := range q.publishers {
			q.publishers[ch] = true
		}
	case !q.isAbove(0.8):
		clear(q.publishers)
	}
	return false
}

// expire dead-letters the messages at the head whose time is up, and sets a timer for the next.
func (q *queue) expire() {
	for e := q.head(); e != nil && !e.expires.IsZero(); e = q.head() {
		if wait := time.Until(e.expires); wait > 0 {
			if !q.expiryAt.After(time.Now()) || e.expires.Before(q.expiryAt) {
				q.expiryAt = e.expires
				q.broker.after(wait, q.dispatch)
			}
			return
		}
		q.deadLetter(q.take(), Expired)
	}
}
