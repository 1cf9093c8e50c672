package sqlcore

import (
	"context"
	"math/bits"
	"slices"

	"github.com/surehop/surehop/outbox"
)

// A share belongs to the relay that it names for as long as that relay's row
// has not expired, so one write renews all of a relay's shares.

type relayRow struct {
	id, stalled, remaining int64
}

type shareRow struct {
	id, relay int64
}

func (t table[Tx]) Lease(ctx context.Context, request outbox.LeaseRequest) (outbox.Lease, error) {
	if request.VHost != "" {
		if err := t.claimOutbox(ctx, request.VHost); err != nil {
			return outbox.Lease{}, err
		}
	}
	if err := t.heartbeat(ctx, request); err != nil {
		return outbox.Lease{}, err
	}
	// Shares are read first: any relay that owns one has written its own row before.
	shares, err := t.shares(ctx)
	if err != nil {
		return outbox.Lease{}, err
	}
	live, err := t.liveRelays(ctx)
	if err != nil {
		return outbox.Lease{}, err
	}
	lease := outbox.Lease{Held: heldBy(request.Relay, shares), Quota: quota(request.Relay, live)}

	free := map[int64]numbers{} // by last owner
	wanted := lease.Quota - bits.OnesCount32(uint32(lease.Held))
	for _, share := range shares {
		ownerLives := slices.ContainsFunc(live, func(r relayRow) bool { return r.id == share.relay })
		if wanted > 0 && !ownerLives {
			free[share.relay] = append(free[share.relay], share.id)
			wanted--
		}
	}
	if len(free) == 0 {
		return lease, nil
	}
	for lastOwner, ids := range free {
		if err := t.transfer(ctx, ids, lastOwner, request.Relay); err != nil {
			return outbox.Lease{}, err
		}
	}
	shares, err = t.shares(ctx)
	lease.Held = heldBy(request.Relay, shares)
	return lease, err
}

func (t table[Tx]) Resign(ctx context.Context, relay int64) error {
	_, err := t.write(ctx, `DELETE FROM {relays} WHERE id = ?`, relay)
	return err
}

func (t table[Tx]) heartbeat(ctx context.Context, request outbox.LeaseRequest) error {
	stalled := 0
	if request.Stalled {
		stalled = 1
	}
	_, err := t.write(ctx,
		`INSERT INTO {relays} (id, expires_at, stalled) VALUES (?, {now} + ?, ?) {on conflict} expires_at = {now} + ?, stalled = ?`,
		request.Relay, millis(request.For), stalled, millis(request.For), stalled)
	if err != nil || request.Release == 0 {
		return err
	}
	var released numbers
	for id := range int64(outbox.ShareCount) {
		if request.Release&(1<<id) != 0 {
			released = append(released, id)
		}
	}
	return t.transfer(ctx, released, request.Relay, 0)
}

// transfer changes the owner of those shares that from still owns.
func (t table[Tx]) transfer(ctx context.Context, shares numbers, from, to int64) error {
	_, err := t.write(ctx, `UPDATE {shares} SET relay = ? WHERE id {in} AND relay = ?`, to, shares, from)
	return err
}

func (t table[Tx]) shares(ctx context.Context) ([]shareRow, error) {
	return read(ctx, t.Store, func(s *shareRow) []any { return []any{&s.id, &s.relay} }, `SELECT id, relay FROM {shares} ORDER BY id`)
}

// liveRelays returns the relays with a valid lease in order of ID, and deletes the others.
func (t table[Tx]) liveRelays(ctx context.Context) ([]relayRow, error) {
	all, err := read(ctx, t.Store, func(r *relayRow) []any { return []any{&r.id, &r.stalled, &r.remaining} },
		`SELECT id, stalled, expires_at - {now} FROM {relays} ORDER BY id`)
	if err != nil {
		return nil, err
	}
	live := slices.DeleteFunc(all, func(r relayRow) bool { return r.remaining <= 0 })
	if len(live) < len(all) {
		_, err = t.write(ctx, `DELETE FROM {relays} WHERE expires_at <= {now}`)
	}
	return live, err
}

func heldBy(relay int64, shares []shareRow) (held outbox.Shares) {
	for _, share := range shares {
		if share.relay == relay {
			held |= 1 << share.id
		}
	}
	return held
}

// quota divides the shares evenly among the relays that can publish, or among
// all if none can.
func quota(relay int64, live []relayRow) int {
	working := slices.DeleteFunc(slices.Clone(live), func(r relayRow) bool { return r.stalled != 0 })
	if len(working) == 0 {
		working = live
	}
	rank := slices.IndexFunc(working, func(r relayRow) bool { return r.id == relay })
	if rank < 0 {
		return 0
	}
	return (outbox.ShareCount + len(working) - 1 - rank) / len(working)
}
