package publisher

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/retry"
)

var errCommitWedged = errors.New("the broker never answered a commit")

// attempt is one transaction on its way to the broker.
type attempt struct {
	p       *Publisher
	entries []*entry
	// dryRun only finds out whether the broker would refuse an entry.
	dryRun bool
	// inDoubt is set while a commit may have taken effect without saying so.
	inDoubt atomic.Bool
}

// commit returns the result of each entry.
func (p *Publisher) commit(ctx context.Context, a *attempt) []error {
	entries := a.entries
	kind, cause := a.run(ctx)
	if errors.Is(kind, ErrNotSent) && a.inDoubt.Load() {
		kind = ErrUnconfirmed
	}
	results := make([]error, len(entries))
	for i, e := range entries {
		why := &Error{Kind: kind, Cause: cause}
		if kind == nil {
			why = e.flight.routing.failure(e.flight.returned)
		}
		if why != nil {
			failure := e.failure(why.Kind, why.Cause)
			failure.MayHaveArrived = why.MayHaveArrived || a.inDoubt.Load()
			results[i] = failure
		}
	}
	return results
}

// run tries until the broker answers or ctx ends. A nil kind is a commit.
func (a *attempt) run(ctx context.Context) (kind, cause error) {
	if !a.p.transactions.enter() {
		return ErrNotSent, ErrClosed
	}
	defer a.p.transactions.leave()
	if err := a.awaitPredecessors(ctx); err != nil {
		return ErrNotSent, err
	}
	delays := retry.Backoff(10*time.Millisecond, time.Second)
	for {
		earlierDoubt := a.inDoubt.Load()
		err := a.try(ctx)
		reply, sent := broker.Reply(err)
		invalid, isInvalid := errors.AsType[*Error](err)
		switch {
		case err == nil:
			a.inDoubt.Store(earlierDoubt)
			return nil, nil
		case isInvalid && earlierDoubt: // another node took it
			return ErrRejected, invalid.Cause
		case isInvalid:
			return ErrInvalid, invalid.Cause
		case sent && reply.Recover:
			a.inDoubt.Store(earlierDoubt || strings.Contains(reply.Reason, "partial tx completion"))
			return ErrRejected, reply
		case errors.Is(err, ErrClosed) || errors.Is(err, broker.ErrClosed):
			return ErrNotSent, err
		case ctx.Err() != nil || retry.Sleep(ctx, delays.NextBackOff()) != nil:
			return ErrNotSent, a.p.withConnectionState(contextCause(ctx))
		}
	}
}

// awaitPredecessors waits for earlier messages with the entries' order keys.
func (a *attempt) awaitPredecessors(ctx context.Context) error {
	earlier := map[*Confirmation]<-chan struct{}{}
	a.p.mu.Lock()
	for _, e := range a.entries {
		if last := a.p.ledger.lastOfKey[e.orderKey]; last != nil {
			earlier[last.result] = last.result.signal()
		}
	}
	a.p.unlock()
	for c, resolved := range earlier {
		select {
		case <-resolved:
		case <-ctx.Done():
			return contextCause(ctx)
		}
		if c.err != nil {
			return ErrPredecessorFailed
		}
	}
	return nil
}

// try sends the transaction once. Its turn lasts until its writes end, even if
// ctx ends first, so that commits stuck behind an alarm stay few.
func (a *attempt) try(ctx context.Context) error {
	lines := a.p.transactions
	if err := lines.turns.Acquire(ctx, 1); err != nil {
		return err
	}
	l, err := a.line(ctx)
	if l == nil {
		lines.turns.Release(1)
		return err
	}
	ended := make(chan struct{})
	started := a.p.client.Go(func() {
		defer close(ended)
		defer lines.turns.Release(1)
		if err = a.send(ctx, l); err == nil {
			lines.put(l)
		} else {
			l.conn.CloseChannel(l.channel) // which rolls back
		}
	})
	if !started {
		lines.turns.Release(1)
		return broker.ErrClosed
	}
	select {
	case <-ended:
		return err
	case <-ctx.Done():
		a.p.client.Go(func() { a.reclaim(l.conn, ended) })
		return ctx.Err()
	}
}

// reclaim drops the connection if a forsaken commit stays unanswered without an
// alarm to explain it. Nothing else frees its channel and its turn.
func (a *attempt) reclaim(conn *broker.Conn, ended <-chan struct{}) {
	for {
		select {
		case <-ended:
			return
		case <-time.After(a.p.config.Timeout):
		}
		if _, lifted := conn.Blocked(); lifted == nil {
			conn.Abort(errCommitWedged)
		}
	}
}

func (a *attempt) line(ctx context.Context) (*line, error) {
	if a.p.intake.Err() != nil && !a.inDoubt.Load() {
		return nil, ErrClosed
	}
	conn, err := a.p.client.Publish.Conn(ctx)
	if err != nil {
		return nil, err
	}
	if reason, lifted := conn.Blocked(); lifted != nil {
		return nil, errors.New(reason)
	}
	for _, e := range a.entries {
		if err := checkFrame(e, conn); err != nil {
			return nil, e.failure(ErrInvalid, err)
		}
	}
	if a.dryRun && len(samplesOf(a.entries)) < 2 {
		return nil, nil
	}
	if l := a.p.transactions.take(); l != nil {
		return l, nil
	}
	return openLine(ctx, conn, a.p.config, (*amqp.Channel).Tx)
}

func (a *attempt) send(ctx context.Context, l *line) (err error) {
	if a.dryRun {
		return a.rehearse(l)
	}
	if a.p.config.mandatory() {
		lookup := lookup{client: a.p.client, conn: l.conn}
		lookup.setRouting(ctx, a.entries)
		lookup.close()
	}
	l.conn.BatchDirect(func() {
		for i := 0; i < len(a.entries) && err == nil; i++ {
			_, err = a.entries[i].send(l.channel, a.p.config.mandatory())
		}
	})
	if err != nil {
		return l.cause()
	}
	// Doubt comes before the look at ctx, so a caller that has left without
	// seeing doubt is sure that no commit follows.
	a.inDoubt.Store(true)
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := l.channel.TxCommit(); err != nil {
		return l.cause()
	}
	a.matchReturns(l)
	return nil
}

// matchReturns takes entries with equal labels in order: their errors read the same.
func (a *attempt) matchReturns(l *line) {
	returns := map[label]int{}
	l.takeReturns(func(returned label) { returns[returned]++ })
	for _, e := range a.entries {
		if e.flight.returned = returns[e.label()] > 0; e.flight.returned {
			returns[e.label()]--
		}
	}
}

// rehearse sends a sample of each kind of entry, and rolls back. The broker checks a
// message when it gets it, and delivers it only at a commit.
func (a *attempt) rehearse(l *line) error {
	for _, s := range samplesOf(a.entries) {
		if _, err := s.send(l.channel, false); err != nil {
			return l.cause()
		}
	}
	if err := l.channel.TxRollback(); err != nil {
		return l.cause()
	}
	return nil
}

// samplesOf returns one stand-in for each group of entries that the broker would
// refuse or accept together.
func samplesOf(entries []*entry) (samples []*entry) {
	seen := map[signature]bool{}
	add := func(e *entry, body []byte) {
		sample := &entry{exchange: e.exchange, routingKey: e.routingKey}
		sample.publishing.UserId, sample.publishing.Body = e.publishing.UserId, body
		// A recent-history exchange would keep it in spite of the rollback.
		sample.publishing.Headers = amqp.Table{"x-recent-history-no-store": true}
		samples = append(samples, sample)
	}
	largest := entries[0]
	for _, e := range entries {
		s := signature{exchange: e.exchange, userID: e.publishing.UserId}
		if e.exchange != "" {
			s.routingKey = e.routingKey
		}
		if !seen[s] {
			seen[s] = true
			add(e, nil)
		}
		if len(e.publishing.Body) > len(largest.publishing.Body) {
			largest = e
		}
	}
	if len(entries) > 1 && len(largest.publishing.Body) > usualSize {
		add(largest, largest.publishing.Body)
	}
	return samples
}
