package bench

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "modernc.org/sqlite" // the "sqlite" driver

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/pgxstore"
	"github.com/surehop/surehop/store/sqlstore"
)

const poolSize = 24

// dialect is the SQL of the ways by hand. Their inbox has an index for expiry, as Surehop's has.
type dialect struct {
	numbered       bool // arguments are $1, $2 and so on
	serial, bytes  string
	insertNew, end string // around an insert that passes over a known key
	empty          string // followed by a table's name
	deleteByKey    string // followed by a test of the id; it makes no scan that waits for others' locks
}

const (
	plainDelete  = "DELETE FROM hand_outbox WHERE"
	forcedDelete = "DELETE hand_outbox FROM hand_outbox FORCE INDEX (PRIMARY) WHERE message_id <> '' AND"
)

var (
	postgresDialect = dialect{true, "bigserial PRIMARY KEY", "bytea", "INSERT", "ON CONFLICT DO NOTHING", "TRUNCATE", plainDelete}
	mysqlDialect    = dialect{false, "bigint AUTO_INCREMENT PRIMARY KEY", "longblob", "INSERT IGNORE", "", "TRUNCATE", forcedDelete}
	sqliteDialect   = dialect{false, "INTEGER PRIMARY KEY AUTOINCREMENT", "blob", "INSERT", "ON CONFLICT DO NOTHING", "DELETE FROM", plainDelete}
)

func (d dialect) schema() []string {
	return []string{
		`CREATE TABLE effects (n bigint NOT NULL)`,
		`CREATE TABLE hand_inbox (id varchar(80) PRIMARY KEY, expires_at bigint NOT NULL, owner varchar(40))`,
		`CREATE INDEX hand_inbox_expiry ON hand_inbox (expires_at)`,
		`CREATE TABLE hand_outbox (id ` + d.serial + `, message_id varchar(40) NOT NULL, routing_key varchar(255) NOT NULL, body ` + d.bytes + `)`,
	}
}

// bind spells the ? arguments of query as the dialect does.
func (d dialect) bind(query string) string {
	if !d.numbered {
		return query
	}
	var bound strings.Builder
	for i, part := range strings.Split(query, "?") {
		if i > 0 {
			fmt.Fprint(&bound, "$", i)
		}
		bound.WriteString(part)
	}
	return bound.String()
}

// rows is what database/sql's and pgx's rows have in common.
type rows interface {
	Next() bool
	Scan(dest ...any) error
	Err() error
}

type transactFunc[Tx any] func(ctx context.Context, fn func(Tx) error) error

// database is Surehop's store, and the bare driver on the same pool for the ways by hand.
type database[Tx any] struct {
	dialect

	admin *sql.DB // sets up and checks
	store interface {
		outbox.Store[Tx]
		idempotency.TxStore[Tx]
		idempotency.Store
		Migrate(context.Context) error
	}
	// A relay that locks rows takes readCommitted, since MySQL's default level also locks gaps.
	transact, readCommitted transactFunc[Tx]

	exec    func(ctx context.Context, tx Tx, query string, args ...any) (changed int64, err error)
	execNow func(ctx context.Context, query string, args ...any) (changed int64, err error)
	// Rows close themselves once read to the end.
	query   func(ctx context.Context, query string, args ...any) (rows, error)
	queryIn func(ctx context.Context, tx Tx, query string) (rows, error)
}

// engine is a database and a driver for it.
type engine[Tx any] struct {
	name    string
	connect func(context.Context, *site) (*database[Tx], error)
}

// open returns the case's database, with nothing in its outboxes and effects.
func (e engine[Tx]) open(ctx context.Context, t *trial) (*database[Tx], error) {
	db, err := keep(t.site, e.name, func() (*database[Tx], error) {
		db, err := e.connect(ctx, t.site)
		if err != nil {
			return nil, err
		}
		return db, errors.Join(db.store.Migrate(ctx), db.run(ctx, db.schema()...))
	})
	if err != nil {
		return nil, err
	}
	return db, db.run(ctx, db.empty+" effects", db.empty+" hand_outbox", db.empty+" surehop_outbox")
}

func (db *database[Tx]) run(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := db.admin.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// number returns the result of a query for one integer.
func (db *database[Tx]) number(ctx context.Context, query string) (n int, err error) {
	err = db.admin.QueryRowContext(ctx, query).Scan(&n)
	return n, err
}

var postgres = engine[*sql.Tx]{"PostgreSQL", func(ctx context.Context, s *site) (*database[*sql.Tx], error) {
	dsn, err := s.lab.newDatabase(ctx, "PostgreSQL", rig.StartPostgres)
	if err != nil {
		return nil, err
	}
	return openSQL(s, "pgx", dsn, sqlstore.Postgres, postgresDialect)
}}

var mysql = engine[*sql.Tx]{"MySQL", func(ctx context.Context, s *site) (*database[*sql.Tx], error) {
	dsn, err := s.lab.newDatabase(ctx, "MySQL", rig.StartMySQL)
	if err != nil {
		return nil, err
	}
	return openSQL(s, "mysql", dsn+"?interpolateParams=true", sqlstore.MySQL, mysqlDialect)
}}

var sqlite = engine[*sql.Tx]{"SQLite", func(_ context.Context, s *site) (*database[*sql.Tx], error) {
	dir, err := os.MkdirTemp("", "surehop-bench")
	if err != nil {
		return nil, err
	}
	s.onClose(func() error { return os.RemoveAll(dir) })
	return openSQL(s, "sqlite", filepath.Join(dir, "bench.db")+"?_pragma=busy_timeout(10000)", sqlstore.SQLite, sqliteDialect)
}}

func openSQL(s *site, driver, dsn string, kind sqlstore.Dialect, d dialect) (*database[*sql.Tx], error) {
	pool, err := sql.Open(driver, dsn)
	if err != nil {
		return nil, err
	}
	s.onClose(pool.Close)
	pool.SetMaxIdleConns(poolSize)
	store, err := sqlstore.New(pool, sqlstore.Config{Dialect: kind})
	changed := func(result sql.Result, err error) (int64, error) {
		if err != nil {
			return 0, err
		}
		return result.RowsAffected()
	}
	transact := func(level sql.IsolationLevel) transactFunc[*sql.Tx] {
		return func(ctx context.Context, fn func(*sql.Tx) error) error {
			tx, err := pool.BeginTx(ctx, &sql.TxOptions{Isolation: level})
			if err != nil {
				return err
			}
			if err := fn(tx); err != nil {
				return errors.Join(err, tx.Rollback())
			}
			return tx.Commit()
		}
	}
	return &database[*sql.Tx]{
		dialect: d, admin: pool, store: store,
		transact: transact(sql.LevelDefault), readCommitted: transact(sql.LevelReadCommitted),
		exec: func(ctx context.Context, tx *sql.Tx, query string, args ...any) (int64, error) {
			return changed(tx.ExecContext(ctx, query, args...))
		},
		execNow: func(ctx context.Context, query string, args ...any) (int64, error) {
			return changed(pool.ExecContext(ctx, query, args...))
		},
		query: func(ctx context.Context, query string, args ...any) (rows, error) {
			return pool.QueryContext(ctx, query, args...) //nolint:rowserrcheck // the caller checks
		},
		queryIn: func(ctx context.Context, tx *sql.Tx, query string) (rows, error) {
			return tx.QueryContext(ctx, query) //nolint:rowserrcheck // the caller checks
		},
	}, err
}

var nativePostgres = engine[pgx.Tx]{"PostgreSQL by pgx", func(ctx context.Context, s *site) (*database[pgx.Tx], error) {
	dsn, err := s.lab.newDatabase(ctx, "PostgreSQL", rig.StartPostgres)
	if err != nil {
		return nil, err
	}
	admin, err := sql.Open("pgx", dsn)
	if err != nil {
		return nil, err
	}
	s.onClose(admin.Close)
	pool, err := pgxpool.New(ctx, fmt.Sprint(dsn, "&pool_max_conns=", poolSize))
	if err != nil {
		return nil, err
	}
	s.onClose(func() error { pool.Close(); return nil })
	store, err := pgxstore.New(pool, pgxstore.Config{})
	transact := func(ctx context.Context, fn func(pgx.Tx) error) error { return pgx.BeginFunc(ctx, pool, fn) }
	return &database[pgx.Tx]{
		dialect: postgresDialect, admin: admin, store: store, transact: transact, readCommitted: transact,
		exec: func(ctx context.Context, tx pgx.Tx, query string, args ...any) (int64, error) {
			tag, err := tx.Exec(ctx, query, args...)
			return tag.RowsAffected(), err
		},
		execNow: func(ctx context.Context, query string, args ...any) (int64, error) {
			tag, err := pool.Exec(ctx, query, args...)
			return tag.RowsAffected(), err
		},
		query: func(ctx context.Context, query string, args ...any) (rows, error) {
			return pool.Query(ctx, query, args...)
		},
		queryIn: func(ctx context.Context, tx pgx.Tx, query string) (rows, error) { return tx.Query(ctx, query) },
	}, err
}}
