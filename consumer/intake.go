package consumer

import (
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/internal/handling"
	"github.com/surehop/surehop/internal/wire"
)

var errUnreadable = errors.New("the message cannot be handled or copied")

// takeIn turns the deliveries of one subscription into jobs, after previous is closed.
func (s *session) takeIn(previous <-chan struct{}, subscription int, deliveries <-chan amqp.Delivery, ended chan<- struct{}) {
	defer close(ended)
	if previous != nil {
		<-previous
	}
	for d := range deliveries {
		if s.shedding.Load() {
			continue
		}
		j := s.newJob(&d)
		j.receipt.subscription = subscription
		s.sizer.size.add(j.size)
		if s.config.AtMostOnce {
			s.takeAtMostOnce(j)
			continue
		}
		urgent := s.receive(j)
		if j.renewal != nil {
			s.renew(j)
		}
		if _, bytes := s.backlog.add(j); urgent || bytes > mostBytes {
			broker.Signal(s.wake)
		}
	}
}

// receive records a delivery as unsettled, and says whether steer should look.
func (s *session) receive(j *job) (urgent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.acks.receive(&j.receipt)
	s.lastOffset = j.receipt.offset
	if s.unacked++; j.receipt.subscription == s.subscriptions {
		s.outstanding++
	}
	switch again := j.arrived.Redelivered; {
	case again && j.key != "" && s.catchUp == catchUpUnneeded && !s.covered && s.sizesItself():
		s.setCatchUp(catchUpWanted)
		return true
	case !again && s.catchUp == catchUpWanted:
		s.setCatchUp(catchUpDone)
	}
	return s.outstanding == s.window && s.window < widestWindow
}

func (s *session) newJob(d *amqp.Delivery) *job {
	j := &job{ctx: s.ctx, session: s, receipt: receipt{tag: d.DeliveryTag}, size: weigh(d)}
	if s.config.AtMostOnce {
		j.ctx = s.work
	}
	offset, inStream := d.Headers[argStreamOffset].(int64)
	j.receipt.offset = offset
	msg, trail := wire.Decode(d, s.conn.User)
	j.arrived = surehop.Delivery{Message: surehop.Message(msg), Attempt: trail.Attempts + 1, Queue: s.declared.Name, Redelivered: d.Redelivered, ClaimedUserID: msg.ClaimedUserID()}
	j.Delivery = &j.arrived
	if s.declared.Type == declare.Stream {
		j.Reader = s.reader
	}

	var keyErr error
	j.key, keyErr = s.judge.OrderKeyOf(j.Delivery, s.log)
	if j.key != "" && !s.keyed.Load() {
		s.keyed.Store(true)
	}
	j.suspect = d.Redelivered && s.suspects(trail.Deliveries)
	if d.Redelivered || inStream {
		s.progress.recall(j)
	}
	switch {
	case trail.Unreadable != "":
		j.Verdict = s.judge.Refused(fmt.Errorf("%w: %s", errUnreadable, trail.Unreadable))
	case keyErr != nil:
		j.Verdict = s.judge.Refused(keyErr)
	case !trail.NotBefore.IsZero() && time.Now().Before(trail.NotBefore) && !s.config.AtMostOnce:
		early := trail
		j.Verdict, j.early = handling.Verdict{Action: handling.Retry}, &early
	case d.Redelivered && s.declared.Foreign && worn(j, trail.Deliveries) && !s.config.AtMostOnce:
		j.renewal, j.notBefore = &renewal{done: make(chan struct{})}, time.Time{}
	}
	j.decided = j.Verdict.Action != handling.Undecided || j.renewal != nil
	return j
}

// weigh estimates the memory that a delivery takes as a job.
func weigh(d *amqp.Delivery) int {
	const overhead = 768
	size := overhead + len(d.Body)
	if len(d.Headers) > 0 {
		size += wire.PropertiesSize(&amqp.Publishing{Headers: d.Headers})
	}
	return size
}
