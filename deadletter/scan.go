package deadletter

import (
	"cmp"
	"context"
	"time"

	"github.com/surehop/surehop/internal/broker"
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

func (q *Queue) scan(ctx context.Context, filter Filter, act action) (Result, error) {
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
	s := scanner{cursor: cur, limit: filter.Limit, accepts: filter.matcher(start), start: start, result: Result{Total: cur.total}}
	for err == nil && !s.finished() {
		err = s.step(ctx, act)
		if q.config.Progress != nil {
			q.config.Progress(s.result)
		}
	}
	if closeErr := cur.close(ctx); err == nil {
		err = closeErr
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

func (s *scanner) step(ctx context.Context, act action) error {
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
	err = act(batch, &s.result)
	remove := map[uint64]bool{}
	for i := range batch {
		if batch[i].remove {
			remove[batch[i].tag] = true
		}
	}
	return cmp.Or(s.cursor.settle(ctx, deliveries, remove), err)
}
