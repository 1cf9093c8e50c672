package sqlstore

import (
	"database/sql"
	"reflect"
	"sync/atomic"

	"github.com/surehop/surehop/store/internal/sqlcore"
)

// This package imports no driver, so it finds their methods by name. With a driver
// that has none of them, the store asks the database instead.

// postgresStatus is what pgx keeps from the server's replies.
type postgresStatus interface {
	TxStatus() byte
	ParameterStatus(name string) string
}

func watchPostgres(held *sql.Conn) (watcher sqlcore.Watcher) {
	var status postgresStatus
	withDriverConn(held, func(conn reflect.Value) {
		if conn = resultOf(conn.MethodByName("Conn")); conn.IsValid() {
			if conn = resultOf(conn.MethodByName("PgConn")); conn.IsValid() {
				status, _ = reflect.TypeAssert[postgresStatus](conn)
			}
		}
	})
	if status != nil {
		watcher.Ended = func() (ended bool) {
			withDriverConn(held, func(reflect.Value) { ended = status.TxStatus() == 'I' })
			return ended
		}
		watcher.Untagged = func() (untagged bool) {
			withDriverConn(held, func(reflect.Value) {
				untagged = status.TxStatus() == 'T' && status.ParameterStatus(sqlcore.PostgresTag) != "on"
			})
			return untagged
		}
	}
	return watcher
}

// watchSQLite sets the commit and rollback hooks of modernc.org/sqlite or
// mattn/go-sqlite3. A commit hook that returns 1 turns the commit into a rollback,
// also that of a statement outside a transaction.
func watchSQLite(held *sql.Conn) (watcher sqlcore.Watcher, unwatch func()) {
	withDriverConn(held, func(conn reflect.Value) {
		onCommit, onRollback := conn.MethodByName("RegisterCommitHook"), conn.MethodByName("RegisterRollbackHook")
		if !takesHook(onCommit, 1) || !takesHook(onRollback, 0) {
			return
		}
		var ended, refuse atomic.Bool
		commitHook, rollbackHook := onCommit.Type().In(0), onRollback.Type().In(0)
		onCommit.Call([]reflect.Value{reflect.MakeFunc(commitHook, func([]reflect.Value) []reflect.Value {
			result := reflect.New(commitHook.Out(0)).Elem()
			if ended.Swap(true) || refuse.Load() {
				result.SetInt(1)
			}
			return []reflect.Value{result}
		})})
		onRollback.Call([]reflect.Value{reflect.ValueOf(func() { ended.Store(true) }).Convert(rollbackHook)})

		watcher = sqlcore.Watcher{Ended: ended.Load, RefuseCommit: func() { refuse.Store(true) }}
		unwatch = func() {
			withDriverConn(held, func(reflect.Value) {
				onCommit.Call([]reflect.Value{reflect.Zero(commitHook)})
				onRollback.Call([]reflect.Value{reflect.Zero(rollbackHook)})
			})
		}
	})
	return watcher, unwatch
}

// withDriverConn calls use while nothing else uses the connection, unless that is closed.
func withDriverConn(held *sql.Conn, use func(conn reflect.Value)) {
	_ = held.Raw(func(conn any) error {
		use(reflect.ValueOf(conn))
		return nil
	})
}

// resultOf calls a method that takes nothing and returns a pointer. For any other it
// returns the zero Value.
func resultOf(method reflect.Value) reflect.Value {
	if !method.IsValid() || method.Type().NumIn() != 0 || method.Type().NumOut() != 1 || method.Type().Out(0).Kind() != reflect.Pointer {
		return reflect.Value{}
	}
	return method.Call(nil)[0]
}

// takesHook reports whether a method takes one function, which has no arguments and
// the given number of results. A result is an integer.
func takesHook(method reflect.Value, results int) bool {
	if !method.IsValid() || method.Type().NumIn() != 1 {
		return false
	}
	hook := method.Type().In(0)
	return hook.Kind() == reflect.Func && hook.NumIn() == 0 && hook.NumOut() == results && (results == 0 || reflect.Zero(hook.Out(0)).CanInt())
}
