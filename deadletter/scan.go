package deadletter

import (
	"cmp"
	"context"
	"time"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/retry"
)

// match is a message that the filter accepted. The action sets remove.
type match struct {
	Parked
	login  string // of the reader
	tag    uint64
	remove bool
}

// action deals with a batch of matches, and counts what it did.
type action func(batch []match, result *Result) error

// returnGrace is how long a call goes on after its context has ended, to settle
// the messages that it holds. After that it closes its channel, and the broker
// puts them back in any order.
const returnGrace = time.Second

func (q *Queue) scan(ctx context.Context, filter Filter, act action) (_ Result, err error) {
	if err := filter.validate(); err != nil {
		return Result{}, err
	}
	if err := q.checkOrigin(ctx); err != nil {
		return Result{}, err
	}
	start := time.Now()
	cur, err := openCursor(ctx, broker.Of(q.client), q.Name())
	if err != nil {
		return Result{}, err
	}
	calls, endCalls := context.WithCancel(context.WithoutCancel(ctx))
	defer endCalls()
	defer context.AfterFunc(ctx, func() {
		_ = retry.Sleep(calls, returnGrace) // ends early if the call does
		endCalls()
	})()
	defer func() { // also if a callback panics
		if err = cmp.Or(err, cur.close(calls)); err != nil && calls.Err() != nil {
			err = ctx.Err()
		}
	}()
	s := scanner{cursor: cur, limit: filter.Limit, accepts: filter.matcher(start), start: start, result: Result{Total: cur.total}}
	for err == nil && !s.finished() {
		err = s.step(calls, func(batch []match, result *Result) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return act(batch, result)
		})
		if q.config.Progress != nil {
			q.config.Progress(s.result)
		}
	}
	return s.result, err
}

// scanner is the state of one call.
type scanner struct {
	cursor  *cursor
	limit   int
	accepts func(*Parked) bool
	start   time.Time

	result    Result
	matched   int
	overtook  int  // messages parked since start that came ahead of older ones
	exhausted bool // another reader has taken the rest
}

func (s *scanner) finished() bool {
	return s.exhausted || s.result.Scanned == s.result.Total || s.limit > 0 && s.matched == s.limit
}

func (s *scanner) step(ctx context.Context, act action) (err error) {
	deliveries, err := s.cursor.next(ctx, s.result.Total-s.result.Scanned)
	if err != nil {
		return err
	}
	s.exhausted = len(deliveries) == 0
	var batch []match
	for i := 0; i < len(deliveries) && !s.finished(); i++ {
		parked := decode(&deliveries[i], s.cursor.conn.User)
		if parked.Priority > 0 && parked.ParkedAt.After(s.start) && s.overtook < s.result.Total {
			s.overtook++
			continue
		}
		if s.result.Scanned++; s.accepts(&parked) {
			s.matched++
			batch = append(batch, match{Parked: parked, login: s.cursor.conn.User, tag: deliveries[i].DeliveryTag})
		}
	}
	defer func() { // also if a callback panics
		remove := map[uint64]bool{}
		for i := range batch {
			if batch[i].remove {
				remove[batch[i].tag] = true
			}
		}
		err = cmp.Or(s.cursor.settle(ctx, deliveries, remove), err)
	}()
	return act(batch, &s.result)
}
