package sqlcore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/surehop/surehop/idempotency"
)

// guard implements idempotency.Guard. It keeps three rules:
//
//   - A handler's own commit never marks a message that has not run. Where that commit
//     can be refused, it is. Elsewhere marks begin as expired leases, and each is
//     completed just before its handler runs.
//   - No handler's writes commit by themselves because an earlier handler ended the
//     transaction.
//   - After an early end, the marks that were committed tell what else was.
type guard[Tx any] struct {
	store *Store[Tx]
	group *idempotency.Group
	tx    Tx
	watch *watch
	marks *marks // nil until they are written

	// refusesCommit says that a handler cannot commit.
	refusesCommit bool
	// calls is the indexes that each call was given, and failure the last one's error.
	calls   [][]int
	failure error
	ended   *idempotency.EndedError
}

// transactGuarded is Transact for a consumer's group.
func (s *Store[Tx]) transactGuarded(ctx context.Context, group *idempotency.Group, fn func(context.Context, Tx) error) error {
	for _, m := range group.Marks { // outside the transaction, the answer can be remembered
		if _, err := s.spacesOf(ctx, m.VHost); err != nil {
			return s.storeFault("look up the vhost", err)
		}
	}
	g := &guard[Tx]{store: s, group: group}
	end, err := s.transactWatched(ctx, func(ctx context.Context, tx Tx, w *watch) error {
		g.tx, g.watch = tx, w
		if err := fn(idempotency.WithGuard(ctx, g), tx); err != nil {
			return err
		}
		if !g.Marked() {
			return cmp.Or(ctx.Err(), w.check(ctx))
		}
		return g.finish(ctx)
	})
	if err == nil || len(g.calls) == 0 {
		return err
	}
	// A failed transaction shows no tag, so a refused commit may be that of a later one.
	if end == commitSent && (!g.watch.tagged || !errors.Is(err, ErrNotCommitted)) {
		return err
	}
	return g.explain(ctx, end, err)
}

func (g *guard[Tx]) Marked() bool { return g.marks != nil }

func (g *guard[Tx]) Ended() *idempotency.EndedError { return g.ended }

// awaits reports whether a call of MarkAll is the one for the group. A wrapper of
// the store may have changed the scopes.
func (g *guard[Tx]) awaits(s *Store[Tx], tx Tx, given []idempotency.Mark) bool {
	return g.store == s && !g.Marked() && any(g.tx) == any(tx) &&
		slices.EqualFunc(given, g.group.Marks, func(a, b idempotency.Mark) bool { return a.ID == b.ID })
}

func (g *guard[Tx]) mark(ctx context.Context, m *marks) ([]idempotency.Claim, error) {
	s, shared := g.store, len(g.group.Marks) > 1
	canRefuse := g.watch.RefuseCommit != nil || s.dialect.refuseCommit != ""
	m.reserveOnly = shared && !canRefuse && !g.group.Batch
	m.setTag, g.marks = s.dialect.setTag, m
	claims, err := s.markAll(ctx, g.watch.tx, m)
	if err != nil || !slices.Contains(claims, acquired) {
		return claims, err
	}
	if m.setTag != "" {
		g.watch.expectTag()
	}
	if !shared || !canRefuse {
		return claims, nil
	}
	g.refusesCommit = true
	if g.watch.RefuseCommit != nil {
		g.watch.RefuseCommit()
	} else if _, err := g.watch.tx.exec(ctx, s.dialect.refuseCommit); err != nil {
		return nil, s.storeFault("guard the transaction", err)
	}
	return claims, nil
}

func (g *guard[Tx]) Call(ctx context.Context, indexes []int, handler func() error) error {
	if g.marks.reserveOnly {
		if err := g.complete(ctx, g.marks.all[indexes[0]]); err != nil {
			return err
		}
	}
	if err := g.watch.start(ctx); err != nil {
		return g.store.storeFault("guard the transaction", err)
	}
	g.calls = append(g.calls, indexes)
	g.failure = handler()
	if g.failure == nil && g.watch.Ended == nil && g.watch.blocksLaterWrites() {
		return nil // saves a round trip: the next handler can do no harm, and finish checks
	}
	err := g.watch.check(ctx)
	if g.failure != nil && !errors.Is(err, errEnded) {
		return g.failure
	}
	if errors.Is(err, errEnded) && g.failure == nil && g.watch.tagged && !g.refusesCommit && g.marksRemain(ctx) {
		return nil // this is the only call
	}
	return err
}

// complete turns a reserved row into a mark. Its values are in the statement, which
// saves MySQL the round trip of preparing it.
func (g *guard[Tx]) complete(ctx context.Context, m mark) error {
	tx := g.watch.tx
	query := tx.statements.expand(`UPDATE {inbox} SET expires_at = {now} + `) + fmt.Sprintf(
		`%d, digest = %d WHERE id = X'%x' AND owner = X'%x'`, millis(g.store.cfg.Retention), m.digest, m.id, g.marks.token)
	switch completed, err := tx.conn.Exec(ctx, query, nil); {
	case err == nil && completed > 0:
		return nil
	case err == nil || errors.Is(g.watch.check(ctx), errEnded):
		return errEnded
	default:
		return g.store.storeFault("mark a message", err)
	}
}

// finish follows the last call, and lets the transaction commit.
func (g *guard[Tx]) finish(ctx context.Context) error {
	if g.refusesCommit && g.watch.RefuseCommit == nil {
		_, err := g.watch.tx.exec(ctx, g.store.dialect.allowCommit)
		return err
	}
	if !g.watch.savepoint {
		return nil
	}
	if err := g.watch.check(ctx); !errors.Is(err, errEnded) || !g.marksRemain(ctx) {
		return err
	}
	return nil
}

// marksRemain reports whether all marks are there after an early end. Then a statement
// committed and nothing was rolled back. If all handlers have succeeded, the writes after
// that commit belong in the database too.
func (g *guard[Tx]) marksRemain(ctx context.Context) bool {
	marked, err := g.markedCalls(func(template string, args ...any) ([][]byte, error) {
		return collect(ctx, g.watch.tx, oneColumn[[]byte], template, args...)
	})
	return err == nil && !slices.Contains(marked, false)
}

// explain returns the error of a transaction that was rolled back after err.
func (g *guard[Tx]) explain(ctx context.Context, end ending, err error) error {
	// An early end can hide behind a new transaction, so any failure is looked into.
	ended := errors.Is(err, errEnded)
	if !ended && (end == connectionLost || g.refusesCommit) {
		return err
	}
	limit := g.store.cfg.LockTimeout
	if ctx.Err() != nil {
		limit, end = time.Second, closedByCaller // no statement runs after the end of ctx either
	}
	detached, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()

	marked, lookupErr := make([]bool, len(g.calls)), error(nil)
	if !g.refusesCommit {
		marked, lookupErr = g.markedCalls(func(template string, args ...any) ([][]byte, error) {
			return readConfirmed(detached, g.store, oneColumn[[]byte], template, args...)
		})
	}
	result := &idempotency.EndedError{Err: g.failure}
	switch {
	case !ended && !slices.Contains(marked, true):
		return err
	case lookupErr == nil:
		result.Committed, result.Partial = g.committedCalls(marked, end)
	case ctx.Err() != nil || g.databaseFailed():
		return errors.Join(err, g.failure, lookupErr)
	default:
		result.Partial = slices.Concat(g.calls...)
	}
	if err := g.unmark(detached, result.Partial); err != nil {
		result.Err = errors.Join(result.Err, fmt.Errorf("the mark could not be removed, so a replay may be dropped as a repeat: %w", err))
	}
	g.ended = result
	return result
}

// databaseFailed reports whether the last handler returned a conflict or an outage.
// That explains the end of the transaction, and the handler did not ignore it.
func (g *guard[Tx]) databaseFailed() bool {
	return g.store.Classify(g.failure) != idempotency.Failed
}

// committedCalls sorts the calls by how much of them was committed. marked says for
// each whether its marks were.
func (g *guard[Tx]) committedCalls(marked []bool, end ending) (whole, partial []int) {
	// After a method of Tx has ended the transaction, no statement runs. Otherwise
	// a later write commits by itself, fails, or succeeds and is then rolled back.
	autocommitted := end != closedByCaller && !g.watch.blocksLaterWrites()
	undone := end != closedByCaller && (g.store.dialect.noAutocommit.Set != nil || g.watch.tagged)

	for i, call := range g.calls {
		last := i == len(g.calls)-1
		switch {
		case !marked[i] && last && autocommitted && !g.databaseFailed():
			partial = append(partial, call...)
		case !marked[i]:
		case last && g.failure == nil && !undone, !last && marked[i+1]:
			whole = append(whole, call...)
		default:
			partial = append(partial, call...)
		}
	}
	return whole, partial
}

// markedCalls reports for each call whether query finds its marks.
func (g *guard[Tx]) markedCalls(query func(template string, args ...any) ([][]byte, error)) ([]bool, error) {
	var marked []bool
	for calls := range slices.Chunk(g.calls, maxRowsPerStatement) {
		args := []any{g.marks.token}
		for _, call := range calls { // the marks of a call are written together
			args = append(args, g.marks.all[call[0]].id)
		}
		found, err := query(`SELECT id FROM {inbox} WHERE owner = ? AND id IN (`+repeat("?", len(calls))+`) AND digest IS NOT NULL AND {replicated}`, args...)
		if err != nil {
			return nil, err
		}
		for _, call := range calls {
			marked = append(marked, slices.ContainsFunc(found, func(id []byte) bool { return bytes.Equal(id, g.marks.all[call[0]].id) }))
		}
	}
	return marked, nil
}

// unmark lets the replay of a message run.
func (g *guard[Tx]) unmark(ctx context.Context, indexes []int) error {
	for _, i := range indexes {
		if _, err := g.store.write(ctx, `DELETE FROM {inbox} WHERE id = ? AND owner = ?`, g.marks.all[i].id, g.marks.token); err != nil {
			return err
		}
	}
	return nil
}
