package sqlcore

import (
	"context"
	"fmt"
	"slices"

	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/internal/markkey"
)

// vhostRow gives a vhost the key space with the number id, or the outbox.
type vhostRow struct {
	id   int64
	name []byte
}

func (r *vhostRow) columns() []any {
	return []any{&r.id, &r.name}
}

// outboxOwner is the id of the row that names the outbox's vhost.
const outboxOwner = -1

const (
	selectVHosts = `SELECT id, name FROM {vhosts} WHERE {replicated} ORDER BY id`
	insertVHost  = `{insert new} {vhosts} (id, name) VALUES (?, ?) {end}`
)

// spacesOf returns the key spaces of a vhost, and gives it one on its first use.
func (s *Store[Tx]) spacesOf(ctx context.Context, vhost string) (markkey.Spaces, error) {
	if spaces := s.knownSpaces(vhost); spaces != nil {
		return spaces, nil
	}
	spaces, err := register(vhost,
		func() ([]vhostRow, error) { return readConfirmed(ctx, s, (*vhostRow).columns, selectVHosts) },
		func(id int64) (int64, error) { return s.write(ctx, insertVHost, id, []byte(vhost)) })
	if err == nil {
		s.spaces.Store(vhost, spaces)
	}
	return spaces, err
}

// spacesIn is spacesOf inside a transaction, because the pool may have no other
// connection. It remembers nothing, because the transaction can roll back.
func (s *Store[Tx]) spacesIn(ctx context.Context, tx session, vhost string) (markkey.Spaces, error) {
	if spaces := s.knownSpaces(vhost); spaces != nil {
		return spaces, nil
	}
	return register(vhost,
		func() ([]vhostRow, error) { return collect(ctx, tx, (*vhostRow).columns, selectVHosts+` {latest}`) },
		func(id int64) (int64, error) { return tx.exec(ctx, insertVHost, id, []byte(vhost)) })
}

func (s *Store[Tx]) knownSpaces(vhost string) markkey.Spaces {
	if vhost == "" {
		return markkey.NoVHost
	}
	if spaces, found := s.spaces.Load(vhost); found {
		return spaces.(markkey.Spaces)
	}
	return nil
}

// register finds a vhost's spaces, or inserts the next free one. Processes that
// race ask for the same number, so a vhost never gets two.
func register(vhost string, list func() ([]vhostRow, error), insert func(id int64) (int64, error)) (markkey.Spaces, error) {
	if err := markkey.CheckVHost(vhost); err != nil {
		return nil, err
	}
	for {
		rows, err := list()
		if err != nil {
			return nil, err
		}
		var (
			spaces markkey.Spaces
			next   int64
		)
		for _, row := range rows {
			if next = row.id + 1; row.id != outboxOwner && string(row.name) == vhost {
				spaces = append(spaces, markkey.Space(row.id))
			}
		}
		if spaces != nil {
			return spaces, nil
		}
		if _, err := insert(next); err != nil {
			return nil, err
		}
	}
}

// claimOutbox gives the outbox to vhost if it has no owner, and fails if it has another.
func (s *Store[Tx]) claimOutbox(ctx context.Context, vhost string) error {
	if err := markkey.CheckVHost(vhost); err != nil {
		return err
	}
	for {
		owners, err := read(ctx, s, oneColumn[[]byte], `SELECT name FROM {vhosts} WHERE id = ?`, outboxOwner)
		switch {
		case err != nil:
			return err
		case len(owners) == 0:
			if _, err := s.write(ctx, insertVHost, outboxOwner, []byte(vhost)); err != nil {
				return err
			}
		case string(owners[0]) == vhost:
			return nil
		default:
			return fmt.Errorf("%w: it belongs to %q, and this relay publishes to %q; give each vhost its own tables with the store's "+
				"Config.Schema or Config.TablePrefix, or, if the service has moved, call the store's MoveVHost or run `surehop migrate vhost`",
				outbox.ErrOtherVHost, owners[0], vhost)
		}
	}
}

// MoveVHost gives the outbox and the marks of one vhost to another, which keeps
// the marks that it has. Stop the instances of both first. It fails if the store
// has nothing of from, as after the same move.
func (s *Store[Tx]) MoveVHost(ctx context.Context, from, to string) error {
	if err := s.moveVHost(ctx, from, to); err != nil {
		return fmt.Errorf("move the vhost: %w", err)
	}
	return nil
}

func (s *Store[Tx]) moveVHost(ctx context.Context, from, to string) error {
	if err := markkey.CheckMove(from, to); err != nil {
		return err
	}
	defer s.spaces.Clear()
	moved, err := s.write(ctx, `UPDATE {vhosts} SET name = ? WHERE id >= ? AND name = ?`, []byte(to), outboxOwner, []byte(from))
	if err != nil || moved > 0 {
		return err
	}
	names, err := read(ctx, s, oneColumn[[]byte], `SELECT name FROM {vhosts} ORDER BY name`)
	if err != nil {
		return err
	}
	return fmt.Errorf("the store has nothing of %q; its vhosts are %q", from, slices.CompactFunc(names, slices.Equal))
}
