package testdb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"path/filepath"
	"testing"

	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/store/sqlstore"
)

// OpenWrapped is Open for a driver that has only the methods that database/sql
// knows, as behind a tracing wrapper.
func OpenWrapped(t testing.TB, dialect sqlstore.Dialect) *sql.DB {
	t.Helper()
	name, dsn := "sqlite", filepath.Join(t.TempDir(), "test.db")
	if dialect != sqlstore.SQLite {
		server := OnServer(t, dialect)
		name, dsn = server.Server.Driver, server.DSN
	}
	db := sql.OpenDB(wrapper{OpenDSN(t, name, dsn).Driver(), dsn})
	t.Cleanup(func() { rig.Must(t, db.Close()) })
	return db
}

type wrapper struct {
	driver driver.Driver
	dsn    string
}

type standardConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
	driver.Pinger
}

func (w wrapper) Driver() driver.Driver { return w.driver }

func (w wrapper) Connect(context.Context) (driver.Conn, error) {
	conn, err := w.driver.Open(w.dsn)
	if err != nil {
		return nil, err
	}
	return struct{ standardConn }{conn.(standardConn)}, nil
}
