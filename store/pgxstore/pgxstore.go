// Package pgxstore keeps an outbox, an inbox and leases in PostgreSQL, through
// native pgx. Its tables are those of sqlstore, so the two can share them.
package pgxstore

import (
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/internal/sqlcore"
)

// Config describes a Store. The zero value is ready to use.
type Config struct {
	// Schema is the existing schema that holds the tables. The default is the
	// connection's, which is the first of its search_path.
	Schema string
	// TablePrefix starts each table's name. It takes up to 40 lower-case letters,
	// digits and underscores. The default is "surehop_".
	TablePrefix string
	// Retention is how long a handled message is remembered. The default is 7 days.
	Retention time.Duration
	// LockTimeout bounds the wait for another transaction that is handling the
	// same message. The default is 10 seconds.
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

type core = sqlcore.Store[pgx.Tx]

var (
	_ outbox.Store[pgx.Tx]        = (*Store)(nil)
	_ idempotency.TxStore[pgx.Tx] = (*Store)(nil)
	_ idempotency.Store           = (*Store)(nil)
)

// New returns a store in pool, which stays the caller's to close. It does no I/O.
func New(pool *pgxpool.Pool, cfg Config) (*Store, error) {
	if pool == nil {
		return nil, errors.New("pgxstore: the pool is nil")
	}
	store, err := sqlcore.New(driver{conn{pool}, pool}, sqlcore.Postgres, sqlcore.Config(cfg))
	if err != nil {
		return nil, fmt.Errorf("pgxstore: %w", err)
	}
	return &Store{store}, nil
}
