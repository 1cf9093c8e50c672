package sqlcore

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/store/internal/markkey"
)

// inboxRow is a mark, or a lease while it has no digest.
type inboxRow struct {
	id, owner []byte
	digest    *int64
}

func (r *inboxRow) columns() []any {
	return []any{&r.id, &r.owner, &r.digest}
}

// done is the claim of a row that has a digest.
func (r *inboxRow) done() idempotency.Claim {
	return idempotency.Claim{State: idempotency.Done, Digest: idempotency.Digest(*r.digest)}
}

var acquired = idempotency.Claim{State: idempotency.Acquired}

// marks is the marks that one transaction writes.
type marks struct {
	all []mark
	// token is the owner of their rows, which tells those from earlier ones.
	token []byte
	// reserveOnly writes the rows as expired leases. They lock their keys, but do not
	// count as marks if they are committed.
	reserveOnly bool
	// setTag is empty, or the dialect's in a guarded transaction.
	setTag string
}

// mark is an idempotency.Mark in its stored form, with the store's answer.
type mark struct {
	id      []byte
	earlier []markkey.Earlier
	digest  int64
	claim   idempotency.Claim
}

func newMarks(given []idempotency.Mark, spacesOf func(vhost string) (markkey.Spaces, error)) (_ *marks, err error) {
	m := &marks{all: make([]mark, len(given)), token: binary.BigEndian.AppendUint64(nil, rand.Uint64())}
	var own markkey.Spaces
	for i, g := range given {
		if i == 0 || g.VHost != given[i-1].VHost {
			if own, err = spacesOf(g.VHost); err != nil {
				return nil, err
			}
		}
		m.all[i] = mark{id: own.Key(g.Key), earlier: own.Earlier(g.Key), digest: int64(g.Digest), claim: acquired}
	}
	return m, nil
}

// MarkAll records marks, whose keys are distinct, in tx. It returns Acquired or
// Done for each, in the order given. It waits up to the lock timeout for a
// transaction that holds one of the keys, and then fails with a Conflict.
func (s *Store[Tx]) MarkAll(ctx context.Context, tx Tx, marks []idempotency.Mark) ([]idempotency.Claim, error) {
	in := s.in(tx)
	m, err := newMarks(marks, func(vhost string) (markkey.Spaces, error) { return s.spacesIn(ctx, in, vhost) })
	if err != nil {
		return nil, s.storeFault("look up the vhost", s.explainMissing(err))
	}
	if g, guarded := idempotency.GuardFrom(ctx).(*guard[Tx]); guarded && g.awaits(s, tx, marks) {
		return g.mark(ctx, m)
	}
	return s.markAll(ctx, in, m)
}

func (s *Store[Tx]) markAll(ctx context.Context, tx session, m *marks) ([]idempotency.Claim, error) {
	sorted := make([]*mark, len(m.all))
	for i := range m.all {
		sorted[i] = &m.all[i]
	}
	// Transactions that lock keys in one order cannot deadlock over them.
	slices.SortFunc(sorted, func(a, b *mark) int { return bytes.Compare(a.id, b.id) })
	for chunk := range slices.Chunk(sorted, maxRowsPerStatement) {
		if err := s.markInTime(ctx, tx, m, chunk); err != nil {
			return nil, err
		}
	}
	claims := make([]idempotency.Claim, len(m.all))
	for i := range m.all {
		claims[i] = m.all[i].claim
	}
	return claims, nil
}

// markInTime marks a chunk within the lock timeout, where there can be locks to wait for.
func (s *Store[Tx]) markInTime(ctx context.Context, tx session, m *marks, chunk []*mark) error {
	limited := ctx
	if s.writer == nil {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, s.cfg.LockTimeout)
		defer cancel()
	}
	chunk, err := dropMarkedEarlier(limited, tx, chunk)
	if err == nil && len(chunk) > 0 {
		err = s.insertMarks(limited, tx, m, chunk)
	}
	switch {
	case err == nil:
		return nil
	case limited.Err() != nil && ctx.Err() == nil:
		return s.lockTimedOut("a message's mark")
	default:
		return s.storeFault("mark messages", s.explainMissing(err))
	}
}

func selectInbox(count int) string {
	return `SELECT id, owner, digest FROM {inbox} {by key} WHERE id IN (` + repeat("?", count) + `) AND {replicated} ORDER BY id`
}

// dropMarkedEarlier answers the marks that are in another key space, and returns the rest.
func dropMarkedEarlier(ctx context.Context, tx session, chunk []*mark) ([]*mark, error) {
	var ids []any
	for _, m := range chunk {
		for _, place := range m.earlier {
			ids = append(ids, place.Key)
		}
	}
	if len(ids) == 0 {
		return chunk, nil
	}
	// The first read takes no locks, so it never waits for another vhost. It can
	// show uncommitted rows, so a second one confirms the marks that count.
	for _, lock := range []string{"", " {latest}"} {
		rows, err := collect(ctx, tx, (*inboxRow).columns, selectInbox(len(ids))+lock, ids...)
		if err != nil {
			return nil, err
		}
		ids = ids[:0]
		for _, m := range chunk {
			var id []byte
			if m.claim, id = earlierClaim(m.earlier, rows); id != nil {
				ids = append(ids, id)
			}
		}
		if len(ids) == 0 {
			break
		}
	}
	return slices.DeleteFunc(slices.Clone(chunk), func(m *mark) bool { return m.claim != acquired }), nil
}

// earlierClaim returns Done and the key of a mark that counts, or Acquired and nil.
// The rows are in the order of their keys.
func earlierClaim(places []markkey.Earlier, rows []inboxRow) (idempotency.Claim, []byte) {
	for _, place := range places {
		i, found := slices.BinarySearchFunc(rows, place.Key, func(row inboxRow, id []byte) int { return bytes.Compare(row.id, id) })
		if found && rows[i].digest != nil && place.Counts(idempotency.Digest(*rows[i].digest)) {
			return rows[i].done(), place.Key
		}
	}
	return acquired, nil
}

// values returns the digest and the time to live of a new row.
func (m *marks) values(of *mark, retention any) (digest, ttl any) {
	if m.reserveOnly {
		return nil, int64(0)
	}
	return of.digest, retention
}

// insertMarks takes one statement if all marks are new. Otherwise it reads them
// back, and knows its own by their token.
func (s *Store[Tx]) insertMarks(ctx context.Context, tx session, m *marks, chunk []*mark) error {
	var token, retention any = m.token, millis(s.cfg.Retention)
	args := make([]any, 0, 4*len(chunk))
	for _, mark := range chunk {
		digest, ttl := m.values(mark, retention)
		args = append(args, mark.id, token, digest, ttl)
	}
	inserted, err := tx.exec(ctx,
		`{insert new} {inbox} (id, owner, digest, expires_at) VALUES `+repeat(`(?, ?, ?, {now} + ?)`, len(chunk))+` {end}`+m.setTag, args...)
	if err != nil || inserted == int64(len(chunk)) {
		return err
	}

	args = args[:0]
	for _, mark := range chunk {
		args = append(args, mark.id)
	}
	rows, err := collect(ctx, tx, (*inboxRow).columns, selectInbox(len(chunk))+` {latest}`, args...)
	if err != nil {
		return err
	}
	if len(rows) != len(chunk) {
		return &faultError{idempotency.Conflict, errors.New("a mark was purged while it was being read")}
	}
	for i, row := range rows {
		switch {
		case bytes.Equal(row.owner, m.token):
		case row.digest != nil:
			chunk[i].claim = row.done()
		default:
			if err := s.replaceLease(ctx, tx, m, chunk[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// replaceLease takes over an expired lease. A queue that moves from leases to
// transactions has those, and a handler's own commit can leave some.
func (s *Store[Tx]) replaceLease(ctx context.Context, tx session, m *marks, of *mark) error {
	digest, ttl := m.values(of, millis(s.cfg.Retention))
	taken, err := tx.exec(ctx,
		`UPDATE {inbox} SET owner = ?, digest = ?, expires_at = {now} + ? WHERE id = ? AND digest IS NULL AND expires_at <= {now}`+m.setTag,
		m.token, digest, ttl, of.id)
	if err == nil && taken == 0 {
		return &faultError{idempotency.Conflict, errors.New("another consumer holds a lease on the message")}
	}
	return err
}

// Purge removes one small batch of marks that are past the retention time, and
// reports whether more may be waiting. Running consumers call it.
func (s *Store[Tx]) Purge(ctx context.Context) (more bool, err error) {
	// Finding the keys first keeps the delete from locking a range of the index.
	ids, err := read(ctx, s, oneColumn[[]byte],
		`SELECT id FROM {inbox} WHERE expires_at <= {now} ORDER BY expires_at LIMIT ?`, maxRowsPerStatement)
	if err != nil || len(ids) == 0 {
		return false, err
	}
	args := make([]any, maxRowsPerStatement) // always full, so that there is one statement to prepare
	for i := range args {
		args[i] = ids[i%len(ids)]
	}
	deleted, err := s.write(ctx, `{delete inbox} WHERE id IN (`+repeat("?", len(args))+`) AND expires_at + 0 <= {now}`, args...)
	// If another process deleted this batch first, leave the rest to that process.
	return deleted > 0 && len(ids) == maxRowsPerStatement, err
}
