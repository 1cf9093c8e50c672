package rig

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	_ "github.com/go-sql-driver/mysql" // the "mysql" driver
	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver

	"github.com/surehop/surehop/surehoptest"
)

// redisDatabases is how many numbered databases a Redis server has, and so how many tests it can serve.
const redisDatabases = 4096

// Database is a PostgreSQL, MySQL or Redis server. Kill, Stop and Start keep its port and
// all committed data.
type Database struct {
	*process
	// Driver is the registered database/sql driver, "pgx" or "mysql". It is empty for Redis.
	Driver string

	dsnFormat string // takes the address and a database's name
	initial   string // the database that the server starts with
	created   atomic.Int32
}

// StartPostgres starts PostgreSQL 18. Its DSNs are URLs.
func StartPostgres(ctx context.Context) (*Database, error) {
	d := &Database{Driver: "pgx", dsnFormat: "postgres://postgres@%s/%s?sslmode=disable", initial: "postgres"}
	// Each backend has a process group of its own. SIGQUIT crashes them all; SIGKILL would not.
	d.process = &process{name: "postgres", ready: d.answersSQL, stopSignal: "INT", killSignal: "QUIT"}
	return d.start(ctx, software{image: "postgres:18", conda: "postgresql=18", user: "postgres"}, `
if [ ! -d data ]; then
	initdb --pgdata data --username postgres --auth trust --encoding UTF8 --no-locale --no-sync
	echo 'host all all all trust' >>data/pg_hba.conf
fi
exec postgres -D data -h %s -p %d -c unix_socket_directories= -c max_connections=400`)
}

// StartMySQL starts MySQL 8.4. Its DSNs are those of go-sql-driver/mysql, with no parameters.
func StartMySQL(ctx context.Context) (*Database, error) {
	d := &Database{Driver: "mysql", dsnFormat: "root@tcp(%s)/%s", initial: "mysql"}
	d.process = &process{name: "mysql", ready: d.answersSQL}
	return d.start(ctx, software{image: "mysql:8.4", conda: "mysql-server=8.4"}, `
set -- --no-defaults --user="$(id -un)" --datadir="$PWD/data" --skip-log-bin --performance-schema=OFF
echo "CREATE USER IF NOT EXISTS root@'%%'; GRANT ALL ON *.* TO root@'%%';" >init.sql
[ -d data ] || mysqld "$@" --initialize-insecure --init-file="$PWD/init.sql" --innodb-doublewrite=OFF
exec mysqld "$@" --bind-address=%s --port=%d --socket="$PWD/socket" --mysqlx=OFF --secure-file-priv=NULL --max-connections=400`)
}

// StartRedis starts Redis 8 with an append-only file. Its DSNs are redis:// URLs.
func StartRedis(ctx context.Context) (*Database, error) {
	d := &Database{dsnFormat: "redis://%s/%s", initial: "0"}
	d.process = &process{name: "redis", ready: d.answersPing}
	return d.start(ctx, software{image: "redis:8", conda: "redis-server=8"},
		"exec redis-server --bind %s --port %d --protected-mode no --save '' --appendonly yes --databases "+strconv.Itoa(redisDatabases))
}

// StartRedisCluster starts Redis 8 as a cluster of one node that has no slots yet. It has only
// database 0, so connect to its Addr.
func StartRedisCluster(ctx context.Context) (*Database, error) {
	d := &Database{dsnFormat: "redis://%s/%s", initial: "0"}
	d.process = &process{name: "redis", ready: d.answersPing}
	return d.start(ctx, software{image: "redis:8", conda: "redis-server=8"},
		"exec redis-server --bind %s --port %d --protected-mode no --save '' --cluster-enabled yes --cluster-port %d")
}

// start runs the script, whose format takes the address to listen on, and a port for each %d.
func (d *Database) start(ctx context.Context, sw software, scriptFormat string) (*Database, error) {
	h, err := newHost(ctx, sw, strings.Count(scriptFormat, "%d"))
	if err != nil {
		return nil, err
	}
	values := []any{h.bind}
	for _, port := range h.ports {
		values = append(values, port)
	}
	d.host, d.script = h, fmt.Sprintf(scriptFormat, values...)
	if err := d.Start(ctx); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return d, nil
}

// Close ends the server and removes its data.
func (d *Database) Close() error { return d.host.Close() }

// Addr returns the server's host:port.
func (d *Database) Addr() string { return address(d.host.ports[0]) }

// Create makes an empty database and returns its DSN.
func (d *Database) Create(ctx context.Context) (string, error) {
	n := d.created.Add(1)
	if d.Driver == "" {
		if n >= redisDatabases {
			return "", fmt.Errorf("all %d Redis databases are taken", redisDatabases)
		}
		return d.dsn(strconv.Itoa(int(n))), nil
	}
	name := fmt.Sprintf("test%d", n)
	return d.dsn(name), d.exec(ctx, "CREATE DATABASE "+name)
}

func (d *Database) dsn(name string) string { return fmt.Sprintf(d.dsnFormat, d.Addr(), name) }

func (d *Database) exec(ctx context.Context, statement string) error {
	db, err := sql.Open(d.Driver, d.dsn(d.initial))
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, statement)
	return err
}

func (d *Database) answersSQL(ctx context.Context) error { return d.exec(ctx, "SELECT 1") }

func (d *Database) answersPing(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", d.Addr())
	if err != nil {
		return err
	}
	defer conn.Close()
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline)
	if _, err := io.WriteString(conn, "PING\r\n"); err != nil {
		return err
	}
	_, err = fmt.Fscanf(conn, "+PONG")
	return err
}

// DB is one test's own database.
type DB struct {
	Server *Database
	DSN    string
}

var (
	sharedPostgres = share(StartPostgres)
	sharedMySQL    = share(StartMySQL)
	sharedRedis    = share(StartRedis)
)

// NewPostgres returns an empty database on the PostgreSQL server that the test package shares.
func NewPostgres(t testing.TB) *DB {
	t.Helper()
	return sharedPostgres(t).NewDB(t)
}

// NewMySQL returns an empty database on the MySQL server that the test package shares.
func NewMySQL(t testing.TB) *DB {
	t.Helper()
	return sharedMySQL(t).NewDB(t)
}

// NewRedis returns an empty database on the Redis server that the test package shares.
func NewRedis(t testing.TB) *DB {
	t.Helper()
	return sharedRedis(t).NewDB(t)
}

// PrivateDatabase returns an empty database on a server that the test may break.
// start is StartPostgres, StartMySQL or StartRedis.
func PrivateDatabase(t testing.TB, start func(context.Context) (*Database, error)) *DB {
	t.Helper()
	return own(t, start).NewDB(t)
}

// NewDB returns an empty database on d.
func (d *Database) NewDB(t testing.TB) *DB {
	t.Helper()
	dsn, err := d.Create(Context(t))
	Must(t, err)
	return &DB{Server: d, DSN: dsn}
}

// Open returns a pool of connections to a SQL database, which ends with the test.
func (db *DB) Open(t testing.TB) *sql.DB {
	t.Helper()
	pool, err := sql.Open(db.Server.Driver, db.DSN)
	Must(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return pool
}

// Proxy puts a fault proxy before the server, and returns it with the database through it.
func (db *DB) Proxy(t testing.TB) (*surehoptest.Proxy, *DB) {
	t.Helper()
	proxy, _ := NewProxy(t, "//"+db.Server.Addr())
	return proxy, &DB{Server: db.Server, DSN: strings.Replace(db.DSN, db.Server.Addr(), proxy.Addr(), 1)}
}
