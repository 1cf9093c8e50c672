package publisher

import (
	"time"

	"github.com/surehop/surehop/internal/broker"
)

// A channel's first publish to a quorum queue waits for that queue's leader. If the leader
// freezes just then, the channel hangs for over a minute although a new one is elected,
// and flow control soon stops its whole connection. Heartbeats go on meanwhile.
const (
	// doubtAfter is how long a line may be quiet before it is sent a request. A reply
	// shows that only a queue is slow.
	doubtAfter = 2500 * time.Millisecond
	// A line has hung if it stays quiet for a heartbeat and at least leastHang, and
	// then for the time in which a slow link carries its oldest message.
	leastHang          = 5 * time.Second
	slowBytesPerSecond = 32 << 10
)

// watch follows a line that owes answers. It counts ticks and not time, so that a pause
// of this process is not mistaken for the broker's. p.mu is held.
func (p *Publisher) watch(l *line) {
	if _, lifted := l.conn.Blocked(); lifted != nil || p.config.AtMostOnce {
		l.quiet = 0
		return
	}
	l.quiet += tickEvery
	transfer := time.Duration(l.pending[0].size()/slowBytesPerSecond) * time.Second
	switch {
	case l.quiet == doubtAfter:
		l.doubted = true
		broker.Signal(p.wakeSender)
	case l.quiet > max(leastHang, l.conn.Heartbeat())+transfer:
		l.quiet = 0
		p.afterUnlock = append(p.afterUnlock, l.conn.Failover)
	}
}

// dispelDoubt makes a request on a line that watch has doubts about.
func (s *sender) dispelDoubt(l *line) {
	s.p.mu.Lock()
	doubted := l.doubted
	l.doubted = false
	s.p.mu.Unlock()
	if doubted && l.conn.Call(s.p.life, func() error { return l.channel.Qos(0, 0, false) }) == nil {
		s.p.mu.Lock()
		defer s.p.mu.Unlock()
		l.quiet = 0
	}
}
