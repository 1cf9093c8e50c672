package consumer

import (
	"time"

	"github.com/surehop/surehop/internal/broker"
)

const (
	// fillWait is how long acks are held back for a window to fill.
	fillWait = 50 * time.Millisecond
	// quietWait is how long nothing must arrive to show that nothing is on its way.
	quietWait = time.Second
)

// catchUp is the state of fetching back what an earlier process left unacked.
//
// A quorum queue puts returned messages behind those returned before. A consumer
// that takes only some of them and is lost in its turn thus changes their order.
// So a run's next session asks for all that the last one can have held, and its
// first session widens before it handles a redelivered message that has a key.
type catchUp uint8

const (
	catchUpUnneeded catchUp = iota
	catchUpWanted           // the backlog is paused until a new message shows that none is left
	catchUpDone
)

// steer changes the prefetch if that is called for and safe. It returns how much
// longer the pending acks should wait, given that they have waited already.
//
// The prefetch of a subscription is fixed, so a new one replaces it. While both
// have room the broker deals messages to each in turn, which changes their order;
// so the old one is first left to fill, by holding back its acks. One that is too
// wide to fill gives way to a new session, when nothing is in hand.
func (s *session) steer(waited time.Duration) (patience time.Duration, err error) {
	l := s.backlog.load()
	if s.shedding.Load() || s.config.Prefetch == 0 && s.sizer.overflowing(l.held, l.bytes) {
		return s.shed(waited)
	}
	s.mu.Lock()
	window, outstanding, pending, catchingUp := s.window, s.outstanding, len(s.acks.pending), s.catchUp == catchUpWanted
	batch := s.ackBatch()
	if pending > 0 && pending < batch {
		patience = ackDelay - waited
	}
	s.mu.Unlock()

	wanted := window
	switch {
	case catchingUp:
		wanted = max(window, min(4*window, s.sizer.widest()))
	case s.sizesItself() && s.intake.Err() == nil:
		wanted = s.sizer.resize(window, l)
	}
	switch {
	case wanted == window:
	case outstanding >= window:
		broker.Signal(s.wake) // to look again, even if nothing arrives
		return 0, s.replace(wanted)
	case wanted < window && l.held == 0 && s.declared.Lasting:
		return s.narrow(pending, waited)
	case catchingUp && waited < quietWait:
		return quietWait - waited, nil
	case outstanding >= batch && waited < fillWait: // prompt acks would keep it at about that
		return fillWait - waited, nil
	}
	if catchingUp {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.setCatchUp(catchUpDone)
	}
	return patience, nil
}

// shed ends a session that holds too much, once its running handlers have finished.
func (s *session) shed(waited time.Duration) (patience time.Duration, err error) {
	s.shedding.Store(true)
	s.backlog.pause(true)
	if s.backlog.load().running > 0 && waited < s.config.DrainTimeout {
		return fillWait, nil
	}
	return 0, errOverflow
}

// narrow ends an idle session once its acks are sent and it has stayed idle.
func (s *session) narrow(pending int, waited time.Duration) (patience time.Duration, err error) {
	switch {
	case pending > 0:
		broker.Signal(s.wake)
		return 0, nil
	case waited < quietWait:
		return quietWait - waited, nil
	}
	return 0, errTooWide
}

// setCatchUp needs s.mu.
func (s *session) setCatchUp(state catchUp) {
	if s.ctx.Err() == nil {
		s.catchUp = state
		s.backlog.pause(state == catchUpWanted)
	}
}

// starvingAt is the number of blocked jobs at which a wider window would feed
// idle workers, or zero if there can be none.
func (s *session) starvingAt(window int) int {
	if !s.sizesItself() || window >= widestWindow {
		return 0
	}
	return (window + 1) / 2
}

// replace subscribes before it cancels, so that an auto-delete queue is never
// without a consumer.
func (s *session) replace(window int) error {
	if err := s.consume(window); err != nil {
		return err
	}
	return s.unsubscribe(s.work, s.subscriptions-1)
}
