package simbroker

import (
	"cmp"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// subscribers is the part of a queue that decides who gets the next message.
type subscribers struct {
	subscriptions []*subscription // in the order of their start
	turns         []*subscription // who is next, by priority and then first come, first served
	// active is the single active consumer. While handingOver it gets nothing, and it
	// becomes a standby when it holds nothing.
	active      *subscription
	handingOver bool
}

func (q *queue) singleActive() bool { return q.args[argSingleActive] == true }

func (q *queue) subscribe(s *subscription, args amqp.Table) {
	if q.kind == stream {
		s.offset = q.startOffset(args[argOffset])
	}
	q.subscriptions = append(q.subscriptions, s)
	q.review(s)
	q.dispatch()
}

// resume gives a cancelled subscription the settings of a new one with the same tag. It keeps
// its age. What it holds counts toward the new prefetch on a quorum queue, and adds to it on a classic one.
func (q *queue) resume(s, settings *subscription) {
	s.cancelled, s.prefetch, s.priority = false, settings.prefetch, settings.priority
	if q.kind == classic && s.prefetch > 0 {
		s.prefetch += len(s.held)
	}
	s.stalled = q.kind == quorum && q.active != nil
	q.review(s)
	q.dispatch()
}

// cancel gives nothing back: the client can still settle what s holds.
func (q *queue) cancel(s *subscription) {
	if q.kind == quorum {
		s.channel.commands.flush()
	}
	s.cancelled = true
	q.review(s)
	q.afterCancel()
}

// channelEnded takes back what ch holds, one subscription after another in the order
// of their start. Gets come last, by the text of their delivery tags.
func (q *queue) channelEnded(ch *channel) {
	var ending, gets []*subscription
	for _, s := range q.subscriptions {
		switch {
		case s.channel != ch:
		case s.isGet:
			gets = append(gets, s)
		default:
			ending = append(ending, s)
		}
	}
	slices.SortFunc(gets, func(a, b *subscription) int { return cmp.Compare(a.tag, b.tag) })
	wasConsuming := slices.ContainsFunc(ending, func(s *subscription) bool { return !s.cancelled })
	for _, s := range ending {
		s.cancelled = true
	}
	for _, s := range append(ending, gets...) {
		for _, d := range s.releaseAll() {
			d.failures++
			q.putBack(d.entry, false)
		}
		q.review(s)
	}
	if wasConsuming {
		q.afterCancel()
	} else {
		q.dispatch()
	}
}

func (q *queue) afterCancel() {
	if q.autoDelete && !q.deleted && q.consumerCount() == 0 {
		q.delete()
	}
	q.dispatch()
}

// review updates the lists after s has started, settled a message or been cancelled.
func (q *queue) review(s *subscription) {
	if !s.cancelled {
		s.stalled = s.stalled && (len(s.held) > 0 || q.active == nil)
		if s.credit() > 0 {
			q.joinTurns(s)
		}
		return
	}
	q.turns = without(q.turns, s)
	if q.active == s {
		q.active, q.handingOver = nil, false
	}
	if len(s.held) == 0 {
		q.subscriptions, s.channel.subscriptions = without(q.subscriptions, s), without(s.channel.subscriptions, s)
	}
}

func (q *queue) joinTurns(s *subscription) {
	if slices.Contains(q.turns, s) {
		return
	}
	at := len(q.turns)
	for at > 0 && q.turns[at-1].priority < s.priority {
		at--
	}
	q.turns = slices.Insert(q.turns, at, s)
}

// rejoinTurns follows a delivery to s. A classic queue finds out only at its next turn that s is full.
func (q *queue) rejoinTurns(s *subscription) {
	if q.kind == classic || s.credit() > 0 {
		q.joinTurns(s)
	}
}

// nextInTurn returns the subscription that gets the next message, or nil.
func (q *queue) nextInTurn() *subscription {
	if q.singleActive() {
		if q.active == nil || q.handingOver || q.active.credit() <= 0 {
			return nil
		}
		return q.active
	}
	for len(q.turns) > 0 {
		s := q.turns[0]
		if q.turns = slices.Delete(q.turns, 0, 1); s.credit() > 0 {
			return s
		}
	}
	return nil
}

// chooseActive replaces a single active consumer that has gone. A quorum queue also
// replaces one that a standby outranks, once that has settled all it holds.
func (q *queue) chooseActive() {
	if !q.singleActive() {
		return
	}
	if q.active != nil {
		q.handingOver = q.handingOver || q.kind == quorum && q.bestCandidate().priority > q.active.priority
		if !q.handingOver || len(q.active.held) > 0 {
			return
		}
	}
	if q.active, q.handingOver = q.bestCandidate(), false; q.active != nil {
		q.active.channel.note("%s is the active consumer of %s", q.active.tag, q.name)
	}
}

// bestCandidate goes by priority, then on a quorum queue by the larger prefetch, then by age.
func (q *queue) bestCandidate() (best *subscription) {
	for _, s := range q.subscriptions {
		switch {
		case s.cancelled || s.stalled:
		case best == nil, s.priority > best.priority:
			best = s
		case s.priority == best.priority && q.kind == quorum && s.credit() > best.credit():
			best = s
		}
	}
	return best
}

// consumerCount is what a declaration reports. A quorum queue leaves out standbys, but
// counts cancelled subscriptions and gets that hold a message.
func (q *queue) consumerCount() (count int) {
	for _, s := range q.subscriptions {
		if q.kind == quorum && (s.cancelled || s.stalled || !q.singleActive() || s == q.active) || q.kind != quorum && !s.cancelled {
			count++
		}
	}
	return count
}
