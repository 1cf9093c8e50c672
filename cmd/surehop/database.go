package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/spf13/cobra"
	_ "modernc.org/sqlite"

	"github.com/surehop/surehop/internal/secret"
	"github.com/surehop/surehop/store/sqlstore"
)

type databaseFlags struct {
	url    string
	config sqlstore.Config
}

func (a *app) databaseFlags(cmd *cobra.Command) *cobra.Command {
	flags := cmd.PersistentFlags()
	flags.StringVar(&a.database.url, "db", "", "the database's `URL`: postgres://…, mysql://… or sqlite:PATH (default $DATABASE_URL)")
	flags.StringVar(&a.database.config.Schema, "schema", "", "the schema that holds the tables (default the connection's)")
	flags.StringVar(&a.database.config.TablePrefix, "table-prefix", "", "the start of each table's name (default surehop_)")
	return cmd
}

func (a *app) migrateCommand() *cobra.Command {
	var printSQL bool
	cmd := a.command("migrate", "Create or update the outbox, inbox and lease tables", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		store, db, err := a.openStore(true)
		if err != nil {
			return err
		}
		defer db.Close()
		switch {
		case printSQL && a.json:
			return a.writeJSON(map[string]string{"sql": store.SchemaSQL()})
		case printSQL:
			_, err := io.WriteString(a.out, store.SchemaSQL())
			return err
		}
		if err := a.ping(ctx, db); err != nil {
			return err
		}
		if err := store.Migrate(ctx); err != nil {
			return err
		}
		return a.result(map[string]bool{"migrated": true}, "The tables are up to date.")
	})
	cmd.Flags().BoolVar(&printSQL, "print", false, "print the SQL, which also updates older tables, and do not connect")
	cmd.AddCommand(a.yesFlag(a.command("vhost OLD NEW", "Give the outbox and the marks of one vhost to another", cobra.ExactArgs(2), a.moveVHost)))
	return a.databaseFlags(cmd)
}

func (a *app) moveVHost(ctx context.Context, args []string) error {
	from, to := args[0], args[1]
	store, db, err := a.openStore(false)
	if err != nil {
		return err
	}
	defer db.Close()
	if err := a.ping(ctx, db); err != nil {
		return err
	}
	if err := a.confirm(ctx, fmt.Sprintf("give the outbox and the marks of the vhost %q to %q", from, to)); err != nil {
		return err
	}
	if err := store.MoveVHost(ctx, from, to); err != nil {
		return err
	}
	return a.result(map[string]bool{"moved": true}, "Moved %q to %q.", from, to)
}

// openStore does not connect. The caller closes the database.
func (a *app) openStore(mayCreate bool) (*sqlstore.Store, *sql.DB, error) {
	address := strings.TrimSpace(cmp.Or(a.database.url, a.getenv("DATABASE_URL")))
	if address == "" {
		return nil, nil, failf(exitUsage, "no database is named: pass --db or set DATABASE_URL")
	}
	config := a.database.config
	db, dialect, err := openDatabase(address, mayCreate)
	if err != nil {
		return nil, nil, failf(exitUsage, "the database URL: %w", err)
	}
	config.Dialect = dialect
	store, err := sqlstore.New(db, config)
	if err != nil {
		return nil, nil, withCode(exitUsage, errors.Join(err, db.Close()))
	}
	return store, db, nil
}

func (a *app) ping(ctx context.Context, db *sql.DB) error {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	if err := db.PingContext(ctx); err != nil {
		return failf(exitUnreachable, "connect to the database: %w", err)
	}
	return nil
}

// errParameters stands in for a driver's error, which can quote the password.
var errParameters = errors.New("the driver refuses it: check its parameters, and the files that they name")

func openDatabase(address string, mayCreate bool) (*sql.DB, sqlstore.Dialect, error) {
	scheme, rest, _ := strings.Cut(address, ":")
	var db *sql.DB
	var err error
	switch scheme = strings.ToLower(scheme); {
	case strings.Contains(address, "@tcp(") || strings.Contains(address, "@unix("):
		db, err = openMySQL(strings.TrimPrefix(address, "mysql://"), nil)
		return db, sqlstore.MySQL, err
	case scheme == "mysql":
		db, err = openMySQLURL(address)
		return db, sqlstore.MySQL, err
	case scheme == "postgres" || scheme == "postgresql":
		db, err = openPostgres(scheme + ":" + rest)
		return db, sqlstore.Postgres, err
	case scheme == "sqlite":
		db, err = openSQLite(strings.TrimPrefix(rest, "//"), mayCreate)
		return db, sqlstore.SQLite, err
	default:
		return nil, "", errors.New("it must start with postgres://, mysql:// or sqlite:, or be a MySQL DSN such as user@tcp(host)/name")
	}
}

func openPostgres(address string) (*sql.DB, error) {
	if _, err := secret.ParseURL(address); err != nil {
		return nil, err
	}
	config, err := pgx.ParseConfig(address)
	if err != nil {
		return nil, errParameters
	}
	return stdlib.OpenDB(*config), nil
}

func openMySQLURL(address string) (*sql.DB, error) {
	parsed, err := secret.ParseURL(address)
	if err != nil {
		return nil, err
	}
	if parsed.Host == "" {
		return nil, errors.New("it has no host")
	}
	return openMySQL(fmt.Sprintf("tcp(%s)%s?%s", parsed.Host, cmp.Or(parsed.EscapedPath(), "/"), parsed.RawQuery), parsed.User)
}

func openMySQL(dsn string, login *url.Userinfo) (*sql.DB, error) {
	config, err := mysql.ParseDSN(dsn)
	if err != nil {
		return nil, errParameters
	}
	if login != nil {
		config.User = login.Username()
		config.Passwd, _ = login.Password()
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, errParameters
	}
	return sql.OpenDB(connector), nil
}

// openSQLite refuses a path that does not exist, where the driver would create a file.
func openSQLite(address string, mayCreate bool) (*sql.DB, error) {
	path, _, _ := strings.Cut(address, "?")
	if path == "" {
		return nil, errors.New("it has no path")
	}
	if _, err := os.Stat(path); err != nil && !mayCreate {
		return nil, err
	}
	return sql.Open("sqlite", address)
}
