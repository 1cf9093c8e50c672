package sqlstore

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"

	"github.com/surehop/surehop/store/internal/await"
	"github.com/surehop/surehop/store/internal/sqlcore"
)

// conn adapts a *sql.DB or a *sql.Tx to sqlcore.Conn.
type conn struct {
	target interface {
		ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	}
}

func (c conn) Exec(ctx context.Context, query string, args []any) (int64, error) {
	result, err := c.target.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (c conn) Query(ctx context.Context, query string, args []any, each func(sqlcore.Row) error) error {
	rows, err := c.target.QueryContext(ctx, query, args...)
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

// driver adapts a *sql.DB to sqlcore.Driver.
type driver struct {
	conn

	db      *sql.DB
	dialect Dialect
}

func (driver) In(tx *sql.Tx) sqlcore.Conn {
	return conn{tx}
}

func (d driver) Begin(ctx context.Context, settings sqlcore.Settings) (sqlcore.Transaction[*sql.Tx], error) {
	// Idle connections may all be dead after a restart of the database.
	for stale := d.db.Stats().Idle; ; stale-- {
		held, err := d.db.Conn(ctx)
		if err != nil {
			return nil, err
		}
		t := &transaction{held: held, dialect: d.dialect, reset: settings.Reset}
		if err = t.execAll(ctx, settings.Set); err == nil {
			t.tx, err = held.BeginTx(ctx, nil)
		}
		if err == nil {
			return t, nil
		}
		if settings.Set != nil {
			t.discard()
		}
		_ = held.Close() // fails only if the pool has already dropped it
		if stale <= 0 || !errors.Is(err, sqldriver.ErrBadConn) {
			return nil, err
		}
	}
}

// transaction keeps its connection, to ask whether that is sound after a failure,
// and to restore its settings.
type transaction struct {
	held    *sql.Conn
	tx      *sql.Tx
	dialect Dialect
	reset   []string
	// unwatch, if set, undoes Watch.
	unwatch func()
}

func (t *transaction) Tx() *sql.Tx {
	return t.tx
}

func (t *transaction) Watch() (watcher sqlcore.Watcher) {
	switch t.dialect {
	case Postgres:
		watcher = watchPostgres(t.held)
	case SQLite:
		watcher, t.unwatch = watchSQLite(t.held)
	case MySQL: // its driver does not show the state of a transaction
	}
	return watcher
}

func (t *transaction) Commit(ctx context.Context) error {
	return t.end(ctx, func() error {
		err := t.tx.Commit()
		if err != nil && ctx.Err() == nil && t.held.PingContext(ctx) == nil {
			return fmt.Errorf("%w: %w", sqlcore.ErrNotCommitted, err)
		}
		return err
	})
}

func (t *transaction) Rollback(ctx context.Context) error {
	return t.end(ctx, func() error {
		switch err := t.tx.Rollback(); {
		case err == nil:
			return nil
		case errors.Is(err, sql.ErrTxDone):
			return sqlcore.ErrTxClosed
		default:
			return t.held.PingContext(ctx)
		}
	})
}

// end runs finish and frees the connection. Commit and Rollback take no context
// in database/sql, so if ctx ends first they are left to finish alone.
func (t *transaction) end(ctx context.Context, finish func() error) error {
	_, err := await.Call(ctx, func() (struct{}, error) {
		defer t.held.Close()
		if t.unwatch != nil {
			t.unwatch()
		}
		err := finish()
		// After an error, database/sql may have yet to roll back, and a reset would commit.
		if t.reset != nil && (err != nil || t.execAll(ctx, t.reset) != nil) {
			t.discard()
		}
		return struct{}{}, err
	})
	return err
}

func (t *transaction) execAll(ctx context.Context, statements []string) error {
	for _, statement := range statements {
		if _, err := t.held.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// discard keeps the connection from going back to the pool.
func (t *transaction) discard() {
	_ = t.held.Raw(func(any) error { return sqldriver.ErrBadConn }) // returns that error
}
