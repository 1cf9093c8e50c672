// Package sqlcore is the outbox, inbox and lease logic of every SQL store. A
// Driver connects it to a client library, and a Dialect to a database.
package sqlcore

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"
	"time"
)

// Config is the settings that all SQL stores have; see sqlstore.Config.
type Config struct {
	Schema      string
	TablePrefix string
	Retention   time.Duration
	LockTimeout time.Duration
}

var (
	validPrefix = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`)
	validSchema = regexp.MustCompile(`^[A-Za-z0-9_-]{0,63}$`)
)

func (c Config) withDefaults() Config {
	c.TablePrefix = cmp.Or(c.TablePrefix, "surehop_")
	c.Retention = cmp.Or(c.Retention, 7*24*time.Hour)
	c.LockTimeout = cmp.Or(c.LockTimeout, 10*time.Second)
	return c
}

func (c Config) validate(d *Dialect) error {
	switch {
	case !validPrefix.MatchString(c.TablePrefix):
		return fmt.Errorf("Config.TablePrefix is %q; it takes up to 40 lower-case letters, digits and underscores, and no digit first", c.TablePrefix)
	case !validSchema.MatchString(c.Schema):
		return fmt.Errorf("Config.Schema is %q; it takes up to 63 letters, digits, underscores and hyphens", c.Schema)
	case c.Schema != "" && d.schemaQuote == "":
		return errors.New("Config.Schema is set, but this database has no schemas; use TablePrefix")
	case c.Retention < 0:
		return errors.New("Config.Retention is negative")
	case c.LockTimeout < 0:
		return errors.New("Config.LockTimeout is negative")
	}
	return nil
}

// Store implements outbox.Store, idempotency.Store and idempotency.TxStore.
type Store[Tx any] struct {
	driver     Driver[Tx]
	dialect    *Dialect
	cfg        Config
	statements *statements

	// writer is a lock that queues this process's writers on a database that allows
	// only one. Without it they would poll. It is nil for other databases.
	writer chan struct{}
	// checked is set once the schema has been found usable.
	checked atomic.Bool
	// appendChecked is the same for a check inside a caller's transaction, where
	// the database cannot be set up.
	appendChecked atomic.Bool
	// appends counts calls of Append, so that Transact knows when to wake relays.
	appends atomic.Uint64
	// manualCommit says that the pool's connections have autocommit off.
	manualCommit atomic.Bool
	// spaces maps the name of a vhost to its markkey.Spaces.
	spaces sync.Map
	// The timers of applications' transactions, of loads, and of single statements.
	txTimer, loadTimer, statementTimer commitTimer

	wakeMu sync.Mutex
	woken  chan struct{} // guarded by wakeMu; nil while nobody listens
}

// New returns a store. It does no I/O.
func New[Tx any](driver Driver[Tx], dialect *Dialect, cfg Config) (*Store[Tx], error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(dialect); err != nil {
		return nil, err
	}
	s := &Store[Tx]{driver: driver, dialect: dialect, cfg: cfg, statements: newStatements(dialect, cfg)}
	if dialect.lockForWriting != "" {
		s.writer = make(chan struct{}, 1)
	}
	return s, nil
}

// millis rounds d up to the unit in which all times are stored.
func millis(d time.Duration) int64 {
	return (d - 1).Milliseconds() + 1
}
