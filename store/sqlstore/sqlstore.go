// Package sqlstore keeps an outbox, an inbox and leases in PostgreSQL, MySQL or
// SQLite, through database/sql. It imports no driver.
package sqlstore

import (
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/internal/sqlcore"
)

// Dialect names a database.
type Dialect string

// The databases that a Store works with.
const (
	Postgres Dialect = "postgres"
	MySQL    Dialect = "mysql"
	// SQLite files are switched to write-ahead logging on first use.
	SQLite Dialect = "sqlite"
)

var dialects = map[Dialect]*sqlcore.Dialect{Postgres: sqlcore.Postgres, MySQL: sqlcore.MySQL, SQLite: sqlcore.SQLite}

// Config describes a Store. Only Dialect is required.
type Config struct {
	Dialect Dialect
	// Schema is the existing PostgreSQL schema or MySQL database that holds the
	// tables. The default is the connection's.
	Schema string
	// TablePrefix starts each table's name. It takes up to 40 lower-case letters,
	// digits and underscores. The default is "surehop_".
	TablePrefix string
	// Retention is how long a handled message is remembered. The default is 7 days.
	Retention time.Duration
	// LockTimeout bounds the wait for another transaction that is handling the
	// same message, and for SQLite's write lock. The default is 10 seconds.
	LockTimeout time.Duration
}

// Store is what outbox.New and consumer.NewTx take, and a lease store for
// consumer.New. It is safe for concurrent use. Applications call these methods:
//
//	Migrate(ctx) error        creates or updates the tables; safe from many instances at once
//	SchemaSQL() string        the same statements, for a migration tool
//	Check(ctx) error          whether this release can use the tables
//	Transact(ctx, fn) error   runs fn in a transaction, and wakes relays after the commit
//	MoveVHost(ctx, from, to)  gives the outbox and the marks of one vhost to another
type Store struct {
	*core
}

type core = sqlcore.Store[*sql.Tx]

var (
	_ outbox.Store[*sql.Tx]        = (*Store)(nil)
	_ idempotency.TxStore[*sql.Tx] = (*Store)(nil)
	_ idempotency.Store            = (*Store)(nil)
)

// New returns a store in db, which stays the caller's to close. It does no I/O.
func New(db *sql.DB, cfg Config) (*Store, error) {
	if db == nil {
		return nil, errors.New("sqlstore: the database is nil")
	}
	dialect, known := dialects[cfg.Dialect]
	if !known {
		return nil, fmt.Errorf("sqlstore: Config.Dialect is %q; it must be %q, %q or %q", cfg.Dialect, Postgres, MySQL, SQLite)
	}
	store, err := sqlcore.New(driver{conn{db}, db, cfg.Dialect}, dialect, sqlcore.Config{
		Schema: cfg.Schema, TablePrefix: cfg.TablePrefix, Retention: cfg.Retention, LockTimeout: cfg.LockTimeout,
	})
	if err != nil {
		return nil, fmt.Errorf("sqlstore: %w", err)
	}
	return &Store{store}, nil
}
