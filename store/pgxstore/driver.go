package pgxstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/surehop/surehop/store/internal/sqlcore"
)

// conn adapts a pool or a transaction to sqlcore.Conn.
type conn struct {
	target interface {
		Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
		Query(ctx context.Context, query string, args ...any) (pgx.Rows, error)
	}
}

func (c conn) Exec(ctx context.Context, query string, args []any) (int64, error) {
	tag, err := c.target.Exec(ctx, query, args...)
	return tag.RowsAffected(), err
}

func (c conn) Query(ctx context.Context, query string, args []any, each func(sqlcore.Row) error) error {
	rows, err := c.target.Query(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// driver adapts a pool to sqlcore.Driver.
type driver struct {
	conn

	pool *pgxpool.Pool
}

func (driver) In(tx pgx.Tx) sqlcore.Conn {
	return conn{tx}
}

// Begin ignores the settings, of which PostgreSQL has none.
func (d driver) Begin(ctx context.Context, _ sqlcore.Settings) (sqlcore.Transaction[pgx.Tx], error) {
	held, err := d.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	tx, err := held.Begin(ctx)
	if err != nil {
		held.Release()
		return nil, err
	}
	return transaction{held, tx}, nil
}

// transaction keeps its connection even if the application ends tx, so that Watch
// can read the connection's state.
type transaction struct {
	held *pgxpool.Conn
	tx   pgx.Tx
}

func (t transaction) Tx() pgx.Tx {
	return t.tx
}

func (t transaction) Watch() sqlcore.Watcher {
	status := t.held.Conn().PgConn()
	return sqlcore.Watcher{
		Ended:    func() bool { return status.TxStatus() == 'I' },
		Untagged: func() bool { return status.TxStatus() == 'T' && status.ParameterStatus(sqlcore.PostgresTag) != "on" },
	}
}

func (t transaction) Commit(ctx context.Context) error {
	defer t.held.Release()
	err := t.tx.Commit(ctx)
	reply, replied := errors.AsType[*pgconn.PgError](err)
	if replied && reply.SeverityUnlocalized == "ERROR" || errors.Is(err, pgx.ErrTxCommitRollback) || errors.Is(err, pgx.ErrTxClosed) {
		return fmt.Errorf("%w: %w", sqlcore.ErrNotCommitted, err)
	}
	return err
}

func (t transaction) Rollback(ctx context.Context) error {
	defer t.held.Release()
	if err := t.tx.Rollback(ctx); !errors.Is(err, pgx.ErrTxClosed) {
		return err
	}
	return sqlcore.ErrTxClosed
}
