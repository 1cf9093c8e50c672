package outbox

import (
	"context"
	"errors"
	"math"
	"math/bits"
	"math/rand/v2"
	"time"
)

// leaseState is what a relay knows of its lease on shares. Shares only keep relays
// from sending the same rows. Neither delivery nor order depends on them.
type leaseState struct {
	relay    int64
	renewing bool
	renewAt  time.Time
	endsAt   time.Time
	// surplus is the shares that the relay has stopped sending, and releases with
	// its next request.
	surplus Shares
}

func newLeaseState() leaseState {
	return leaseState{relay: 1 + rand.Int64N(math.MaxInt64)}
}

// renew stops work whose lease has run out, and starts a renewal if one is due.
func (r *relay) renew(ctx context.Context, now time.Time) time.Duration {
	l := &r.lease
	left := l.endsAt.Sub(now)
	if left <= 0 {
		r.restrict(0)
		left = untilNextEvent
	}
	if l.renewing || r.ending {
		return left
	}
	if wait := l.renewAt.Sub(now); wait > 0 {
		return min(wait, left)
	}

	l.renewing = true
	request := LeaseRequest{Relay: l.relay, VHost: r.pub.VHost(), For: r.cfg.Lease, Release: l.surplus, Stalled: r.stalled(now)}
	var (
		lease   Lease
		asked   time.Time
		refusal error
	)
	r.start(ctx, "renew the lease", r.cfg.Lease, func(ctx context.Context) (err error) {
		asked = time.Now()
		lease, err = r.table.Lease(ctx, request)
		if errors.Is(err, ErrOtherVHost) {
			refusal, err = err, nil
		}
		return err
	}, func() {
		l.renewing = false
		r.ownership.record(request.VHost, refusal)
		if refusal != nil {
			r.ending, r.fatal = true, refusal
		}
		if !r.ending {
			r.restrict(l.accept(lease, asked, r.cfg.Lease))
		}
	})
	return left
}

// stalled reports whether the relay has waited half a lease for any answer from the
// broker. Its shares then pass to other relays, in case only its own connection is
// at fault. It asks for them again once its sends have ended.
func (r *relay) stalled(now time.Time) bool {
	return r.plan.sending > 0 && now.Sub(r.answeredAt) > r.cfg.Lease/2
}

// accept returns the shares to work on under a lease, and plans the next renewal.
// asked is when the request was sent.
func (l *leaseState) accept(lease Lease, asked time.Time, length time.Duration) Shares {
	keep, held := lease.Held, bits.OnesCount32(uint32(lease.Held))
	for range held - lease.Quota {
		keep &= keep - 1
	}
	l.surplus, l.endsAt = lease.Held&^keep, asked.Add(length)

	pause := length / 6
	switch {
	case held > lease.Quota: // time for the rows in flight to be confirmed and deleted
		pause = length / 12
	case held < lease.Quota: // another relay is about to release some
		pause = length / 60
	}
	l.renewAt = time.Now().Add(pause)
	return keep
}
