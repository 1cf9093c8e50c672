package sqlcore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/outbox"
)

// The statements that all dialects share.
const (
	insertShares = `{insert new} {shares} (id) VALUES
  (0), (1), (2), (3), (4), (5), (6), (7), (8), (9), (10), (11), (12), (13), (14), (15),
  (16), (17), (18), (19), (20), (21), (22), (23), (24), (25), (26), (27), (28), (29), (30), (31)
{end}`
	insertVersion1 = `{insert new} {version} (version, oldest_reader) VALUES (1, 1) {end}`
	insertVersion2 = `{insert new} {version} (version, oldest_reader) VALUES (2, 1) {end}`
)

// version is the state of a schema. Releases that know oldestReader can use it,
// which lets old and new instances run side by side after an additive change.
type version struct {
	current, oldestReader int
}

func readVersion(ctx context.Context, s session) (version, error) {
	rows, err := collect(ctx, s, func(v *version) []any { return []any{&v.current, &v.oldestReader} },
		`SELECT COALESCE(MAX(version), 0), COALESCE(MAX(oldest_reader), 0) FROM {version}`)
	if err != nil {
		return version{}, err
	}
	return rows[0], nil
}

// Migrate creates the store's tables or brings them up to date. Any number of
// instances may call it at once. If there is nothing to do, it only reads.
func (s *Store[Tx]) Migrate(ctx context.Context) error {
	if err := s.Check(ctx); !errors.Is(err, errNotMigrated) {
		return err
	}
	if err := s.migrate(ctx); err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	return s.Check(ctx)
}

func (s *Store[Tx]) migrate(ctx context.Context) error {
	d := s.dialect
	if d.lockForWriting != "" { // that lock is taken through the version table
		if err := s.retryConflicts(ctx, func() error { return s.pool().execAll(ctx, []string{d.versionTable}) }); err != nil {
			return err
		}
	}
	return s.transactOwn(ctx, txOptions{opening: slices.Concat(d.lockMigration, []string{d.versionTable})}, func(tx session) error {
		found, err := readVersion(ctx, tx)
		if err != nil {
			return err
		}
		return tx.execAll(ctx, slices.Concat(d.migrations[min(found.current, len(d.migrations)):]...))
	})
}

// SchemaSQL returns the statements that Migrate runs on an empty database, as
// a script for a migration tool of your own. The script also updates older tables,
// because each statement is safe to repeat. It does no I/O.
func (s *Store[Tx]) SchemaSQL() string {
	var script strings.Builder
	write := func(template string) {
		script.WriteString(strings.TrimSpace(s.statements.expand(template)) + ";\n\n")
	}
	write(s.dialect.versionTable)
	for i, migration := range s.dialect.migrations {
		fmt.Fprintf(&script, "-- Surehop schema version %d\n\n", i+1)
		for _, template := range migration {
			write(template)
		}
	}
	return strings.TrimSuffix(script.String(), "\n")
}

// Check reports whether this release can use the store's tables. If it cannot,
// the error is outbox.ErrSchema and says what to do. The store also checks by
// itself on first use.
func (s *Store[Tx]) Check(ctx context.Context) error {
	return s.retryConflicts(ctx, func() error {
		if err := s.pool().execAll(ctx, s.dialect.setUp); err != nil {
			return s.storeFault("set up the database", err)
		}
		if query := s.dialect.selectAutocommit; query != "" {
			autocommit, err := collect(ctx, s.pool(), oneColumn[int64], query)
			if err != nil {
				return s.storeFault("read the connection's settings", err)
			}
			s.manualCommit.Store(autocommit[0] == 0)
		}
		err := s.readCommitted(ctx, func(in session) error { return s.checkIn(ctx, in) })
		s.checked.Store(err == nil)
		return err
	})
}

func (s *Store[Tx]) ready(ctx context.Context) error {
	if s.checked.Load() {
		return nil
	}
	return s.Check(ctx)
}

func (s *Store[Tx]) checkIn(ctx context.Context, in session) error {
	if err := s.checkSearchPath(ctx, in); err != nil {
		return err
	}
	found, err := readVersion(ctx, in)
	switch known := len(s.dialect.migrations); {
	case err != nil:
		return s.storeFault("read the schema's version", s.explainMissing(err))
	case found.current < known:
		return schemaError("it has version %d and this release needs %d; %w", found.current, known, errNotMigrated)
	case found.oldestReader > known:
		return schemaError("it has version %d and this release knows only %d; upgrade Surehop", found.current, known)
	}
	return nil
}

// checkSearchPath refuses tables that lie later in the search path than the schema
// in which this connection would create them. Nothing in the database says whether
// they are this service's or another's.
func (s *Store[Tx]) checkSearchPath(ctx context.Context, in session) error {
	if s.cfg.Schema != "" || s.dialect.selectOtherSchema == "" {
		return nil
	}
	type schemas struct{ tables, connection string }
	found, err := collect(ctx, in, func(s *schemas) []any { return []any{&s.tables, &s.connection} }, s.dialect.selectOtherSchema)
	if err != nil {
		return s.storeFault("find the tables' schema", err)
	}
	if len(found) == 0 {
		return nil
	}
	return schemaError("the search_path leads to tables in the schema %[1]q, which may be another service's; "+
		"set the store's Config.Schema to %[2]q for tables of its own, or to %[1]q if those are its own", found[0].tables, found[0].connection)
}

// errNotMigrated ends the errors that Migrate can resolve.
var errNotMigrated = errors.New("call the store's Migrate, run `surehop migrate`, or apply the store's SchemaSQL")

// explainMissing adds the remedy to an error about a missing table.
func (s *Store[Tx]) explainMissing(err error) error {
	if s.dialect.code(err) != s.dialect.missingTable {
		return err
	}
	return schemaError("%w; %w", err, errNotMigrated)
}

func schemaError(format string, args ...any) error {
	return &faultError{idempotency.Unavailable, fmt.Errorf("%w: %w", outbox.ErrSchema, fmt.Errorf(format, args...))}
}
