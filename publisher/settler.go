package publisher

import (
	"context"
	"time"

	"github.com/surehop/surehop/internal/broker"
)

const (
	// tickEvery is the precision of back-offs and of Config.Timeout.
	tickEvery = 20 * time.Millisecond
	// pingAfter is how long a channel may owe answers before it is pinged. A reply
	// shows that only a queue is slow.
	pingAfter = 2500 * time.Millisecond
	// A channel has hung if it stays quiet for a heartbeat and at least minHang, plus
	// the time that a slow link needs for its oldest publish.
	minHang            = 5 * time.Second
	slowBytesPerSecond = 32 << 10
)

// settler is the goroutine that gives the tracker the broker's answers and the time.
// It never writes to the broker, so results still come while the sender is stuck.
type settler struct {
	config   Config
	tracker  *tracker
	channels *channelList

	answered []*amqpPublish
}

// run settles until ctx ends or clientClosed is closed.
func (s *settler) run(ctx context.Context, clientClosed <-chan struct{}) {
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	for ticking := true; ; {
		select {
		case <-s.tracker.wakeSettler:
			s.collect(false)
		case <-ticker.C:
			s.collect(true)
			s.tick(time.Now())
		case <-ctx.Done():
			return
		case <-clientClosed:
			return
		}
		if ticking != s.tracker.needsTicks.Load() {
			if ticking = !ticking; ticking {
				ticker.Reset(tickEvery)
			} else {
				ticker.Stop()
			}
		}
	}
}

func (s *settler) collect(thorough bool) {
	s.answered = s.answered[:0]
	for _, ch := range s.channels.all() {
		s.answered = ch.collect(s.answered, thorough)
	}
	s.tracker.settle(s.answered)
}

func (s *settler) tick(now time.Time) {
	clogged := s.tracker.tick(now)
	for _, ch := range s.channels.all() {
		if _, lifted := ch.conn.Blocked(); lifted != nil {
			ch.quietTicks.Store(0)
			continue
		}
		// A queue that never answers would hold the window for ever.
		if clogged && ch.pending.hasOlderThan(now.Add(-s.config.Timeout)) {
			ch.clogged.Store(true)
			broker.Signal(s.tracker.wakeSender)
		}
		if size, owesAnswers := ch.pending.firstSize(); owesAnswers && !s.config.AtMostOnce {
			s.checkForHang(ch, size)
		}
	}
}

// checkForHang moves to another node if a channel answers neither publishes nor a ping.
// It counts ticks and not time, so that a pause of this process is not taken for the broker's.
//
// A channel's first publish to a quorum queue waits for that queue's leader. If the leader
// freezes just then, the channel hangs for over a minute although a new one is elected,
// and flow control soon stops its whole connection. Heartbeats go on meanwhile.
func (s *settler) checkForHang(ch *confirmChannel, oldestSize int) {
	quiet := time.Duration(ch.quietTicks.Add(1)) * tickEvery
	transfer := time.Duration(oldestSize/slowBytesPerSecond) * time.Second
	switch {
	case quiet == pingAfter:
		ch.needsPing.Store(true)
		broker.Signal(s.tracker.wakeSender)
	case quiet > max(minHang, ch.conn.Heartbeat())+transfer:
		ch.quietTicks.Store(0)
		ch.conn.Failover()
	}
}
