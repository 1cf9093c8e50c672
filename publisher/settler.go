package publisher

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/broker"
)

const (
	// tickEvery is the precision of back-offs and of Config.Timeout.
	tickEvery = 20 * time.Millisecond
)

var errTimedOut = fmt.Errorf("no result within the publisher's Timeout: %w", context.DeadlineExceeded)

// settle is the goroutine that turns the broker's answers, and the passing of
// time, into results. It waits for nothing else.
func (p *Publisher) settle() {
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	for running := true; ; {
		tick := false
		select {
		case <-p.wakeSettler:
		case <-ticker.C:
			tick = true
		case <-p.life.Done():
			return
		case <-p.client.Done():
			p.stop(broker.ErrClosed)
			return
		}
		p.mu.Lock()
		for _, l := range p.sender.lines() {
			if l != nil {
				p.harvest(l, tick)
			}
		}
		if tick {
			p.tick(time.Now())
		}
		ticking := p.ticking
		p.unlock()
		if ticking && !running {
			ticker.Reset(tickEvery)
		} else if !ticking && running {
			ticker.Stop()
		}
		running = ticking
	}
}

// The methods below need p.mu, except where they say otherwise.

func (p *Publisher) harvest(l *line, thorough bool) {
	l.harvest(&p.ledger, thorough, func(e *entry) {
		p.stats.Returned++
		p.report(surehop.EventReturned, e)
	})
}

func (p *Publisher) tick(now time.Time) {
	p.ledger.tick(now, sync.OnceValue(func() error { return p.withConnectionState(errTimedOut) }))
	p.ticking = p.ledger.count > 0
	for _, l := range p.sender.lines() {
		if l == nil || len(l.pending) == 0 {
			continue
		}
		p.watch(l)
		p.ticking = true
		if p.ledger.forsaken == 0 {
			continue
		}
		// A queue that never answers would hold the window for good.
		if _, lifted := l.conn.Blocked(); lifted == nil && 2*l.forsakenRoom(now.Add(-p.config.Timeout)) >= p.config.window() {
			p.wedged = l
			broker.Signal(p.wakeSender)
		}
	}
}

// withConnectionState adds to cause what is wrong with the connection. It does
// not need p.mu.
func (p *Publisher) withConnectionState(cause error) error {
	switch health := p.client.Publish.Health(); {
	case health.Blocked:
		return fmt.Errorf("%w (the broker has blocked publishing: %s)", cause, health.BlockedReason)
	case !health.Connected:
		return fmt.Errorf("%w (not connected: %s)", cause, health.Err.Error())
	}
	return cause
}

// resolve hands out an entry's result.
func (p *Publisher) resolve(e *entry, failure *Error) {
	c := e.result
	var err error
	if failure == nil {
		p.stats.Confirmed++
	} else {
		err = failure
		p.stats.Failed++
		if c.watchers == 0 {
			p.afterUnlock = append(p.afterUnlock, func() { p.log.Error("an asynchronous publish failed", zap.Error(failure)) })
		}
		if e.async {
			p.unread.add(c, failure, e.sender)
		}
	}
	if hook := c.hook; hook != nil {
		p.afterUnlock = append(p.afterUnlock, func() { hook(err) })
	}
	c.resolve(err)
}

func (p *Publisher) release(e *entry) {
	p.freed += e.room
	e.recycle()
}

func (p *Publisher) report(kind surehop.EventKind, e *entry) {
	if p.hooks.Event != nil {
		event := surehop.Event{Kind: kind, Subject: e.exchange, MessageID: e.publishing.MessageId}
		p.afterUnlock = append(p.afterUnlock, func() { p.hooks.Event(event) })
	}
}

// unlock releases p.mu, and then does what the changes made under it call for.
func (p *Publisher) unlock() {
	freed, calls := p.freed, p.afterUnlock
	p.freed, p.afterUnlock = 0, nil
	wake := p.senderIdle && p.ledger.peek() != nil
	if wake {
		p.senderIdle = false
	}
	p.mu.Unlock()
	if wake {
		broker.Signal(p.wakeSender)
	}
	if freed > 0 {
		p.window.Release(freed)
	}
	for _, call := range calls {
		call()
	}
}
