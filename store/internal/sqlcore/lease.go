package sqlcore

import (
	"bytes"
	"context"
	"time"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/store/internal/markkey"
)

// Claim takes a key that is unknown, whose lease ran out, or that owner already
// holds.
func (s *Store[Tx]) Claim(ctx context.Context, key idempotency.Key, owner idempotency.Owner, lease time.Duration) (idempotency.Claim, error) {
	spaces, err := s.spacesOf(ctx, key.VHost)
	if err != nil {
		return idempotency.Claim{}, err
	}
	for _, place := range spaces.Earlier(key) {
		rows, err := s.readInbox(ctx, place.Key)
		if err != nil {
			return idempotency.Claim{}, err
		}
		if claim, id := earlierClaim([]markkey.Earlier{place}, rows); id != nil {
			return claim, nil
		}
	}

	id := spaces.Key(key)
	taken, err := s.write(ctx, `{insert new} {inbox} (id, owner, expires_at) VALUES (?, ?, {now} + ?) {end}`, id, owner[:], millis(lease))
	if err != nil {
		return idempotency.Claim{}, err
	}
	if taken > 0 {
		return acquired, nil
	}

	rows, err := s.readInbox(ctx, id)
	if err != nil {
		return idempotency.Claim{}, err
	}
	if len(rows) == 0 { // released or purged just now
		return s.Claim(ctx, key, owner, lease)
	}
	if rows[0].digest != nil {
		return rows[0].done(), nil
	}

	taken, err = s.write(ctx,
		`UPDATE {inbox} SET owner = ?, `+extend+` WHERE id = ? AND digest IS NULL AND (owner = ? OR expires_at <= {now})`,
		owner[:], millis(lease), millis(lease), id, owner[:])
	switch {
	case err != nil:
		return idempotency.Claim{}, err
	case taken > 0:
		return acquired, nil
	default:
		return idempotency.Claim{State: idempotency.Busy}, nil
	}
}

// extend needs the lease's length as two arguments. It always changes the row, by at
// least a millisecond, because MySQL does not count an unchanged row as affected.
const extend = `expires_at = {now} + ? + CASE WHEN expires_at = {now} + ? THEN 1 ELSE 0 END`

// Renew extends owner's lease, or returns idempotency.ErrLeaseLost.
func (s *Store[Tx]) Renew(ctx context.Context, key idempotency.Key, owner idempotency.Owner, lease time.Duration) error {
	spaces, err := s.spacesOf(ctx, key.VHost)
	if err != nil {
		return err
	}
	renewed, err := s.write(ctx,
		`UPDATE {inbox} SET `+extend+` WHERE id = ? AND owner = ? AND digest IS NULL AND expires_at > {now}`,
		millis(lease), millis(lease), spaces.Key(key), owner[:])
	if err == nil && renewed == 0 {
		return idempotency.ErrLeaseLost
	}
	return err
}

// Complete records success. It does so even if the lease has passed to someone
// else, and then returns idempotency.ErrLeaseLost. It leaves an earlier record
// of success as it is.
func (s *Store[Tx]) Complete(ctx context.Context, mark idempotency.Mark, owner idempotency.Owner) error {
	spaces, err := s.spacesOf(ctx, mark.VHost)
	if err != nil {
		return err
	}
	id, digest, retention := spaces.Key(mark.Key), int64(mark.Digest), millis(s.cfg.Retention)
	completed, err := s.writeConfirmed(ctx,
		`UPDATE {inbox} SET digest = ?, expires_at = {now} + ? WHERE id = ? AND owner = ? AND digest IS NULL`,
		digest, retention, id, owner[:])
	if err != nil || completed > 0 {
		return err
	}

	// An existing row keeps its owner, so a repeated call gets the same answer.
	// MySQL assigns from left to right, so the digest comes last.
	_, err = s.writeConfirmed(ctx, `INSERT INTO {inbox} (id, owner, digest, expires_at) VALUES (?, ?, ?, {now} + ?) {on conflict}
		expires_at = CASE WHEN {inbox}.digest IS NULL THEN {now} + ? ELSE {inbox}.expires_at END,
		digest = COALESCE({inbox}.digest, ?)`,
		id, owner[:], digest, retention, retention, digest)
	if err != nil {
		return err
	}
	rows, err := s.readInbox(ctx, id)
	if err == nil && len(rows) > 0 && !bytes.Equal(rows[0].owner, owner[:]) {
		return idempotency.ErrLeaseLost
	}
	return err
}

// Release gives up owner's lease. It never touches another owner's lease or a
// record of success.
func (s *Store[Tx]) Release(ctx context.Context, key idempotency.Key, owner idempotency.Owner) error {
	spaces, err := s.spacesOf(ctx, key.VHost)
	if err != nil {
		return err
	}
	_, err = s.write(ctx, `DELETE FROM {inbox} WHERE id = ? AND owner = ? AND digest IS NULL`, spaces.Key(key), owner[:])
	return err
}

func (s *Store[Tx]) readInbox(ctx context.Context, id []byte) ([]inboxRow, error) {
	return readConfirmed(ctx, s, (*inboxRow).columns, `SELECT id, owner, digest FROM {inbox} WHERE id = ? AND {replicated}`, id)
}
