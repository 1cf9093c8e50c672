package consumer

import (
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/topology"
)

// After an election, a quorum queue can count a whole prefetch as held by a consumer that
// holds nothing. It then sends no more until the channel closes, and behind a single
// active consumer the whole queue stands still.
var errStarved = errors.New("the queue may have stopped serving the subscription")

const (
	lookInterval = 2 * time.Second
	// A consumer that stands by looks starved too, so each renewal that brings nothing
	// makes the next wait four times as long, up to mostLooks.
	leastLooks, mostLooks = 2, 512
)

// starvation is owned by the goroutine that subscribes.
type starvation struct {
	received uint64 // deliveries at the last look
	ready    int    // waiting messages then
	looks    int    // in a row that found the session empty and the queue no shorter
}

// checkStarvation returns errStarved if the session is to be renewed.
func (s *session) checkStarvation() error {
	s.mu.Lock()
	received, unacked := s.acks.received, s.unacked
	// Where others empty the queue, the only sign is a first prefetch with nothing after it.
	// That can be chance, so it does not renew a renewal.
	suspicious := received == uint64(s.window) && s.past.renewal != s.past.sessions
	s.mu.Unlock()
	if received > 0 {
		s.past.patience = 0
	}
	last := s.starvation
	s.starvation = starvation{received: received}
	if received != last.received || unacked > 0 || s.intake.Err() != nil || s.declared.Type != topology.Quorum {
		return nil
	}
	var queue amqp.Queue
	err := s.call(s.work, func() (err error) {
		queue, err = broker.Inspect(s.ch, s.declared.Name)
		return err
	})
	if err != nil || queue.Messages == 0 && !suspicious || queue.Messages < last.ready {
		return err
	}
	s.starvation.ready, s.starvation.looks = queue.Messages, last.looks+1
	patience := max(s.past.patience, leastLooks)
	if s.starvation.looks < patience {
		return nil
	}
	s.past.patience, s.past.renewal = min(4*patience, mostLooks), s.past.sessions+1
	return errStarved
}
