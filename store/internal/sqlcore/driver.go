package sqlcore

import (
	"context"
	"errors"
)

// Conn runs statements, on a pool or in a transaction.
type Conn interface {
	// Exec returns the number of rows affected.
	Exec(ctx context.Context, query string, args []any) (int64, error)
	// Query calls each for every row.
	Query(ctx context.Context, query string, args []any, each func(Row) error) error
}

// Row is the current row of a result.
type Row interface {
	Scan(dest ...any) error
}

// Driver is a pool whose transactions have type Tx.
type Driver[Tx any] interface {
	Conn
	Begin(ctx context.Context, settings Settings) (Transaction[Tx], error)
	In(tx Tx) Conn
}

// Settings is statements that a transaction's connection runs outside of it. Only
// MySQL has any.
type Settings struct {
	// Set runs before the transaction, and Reset after it. If one fails, the
	// connection is closed.
	Set, Reset []string
}

// Transaction is an open transaction, which one call of Commit or Rollback ends.
type Transaction[Tx any] interface {
	Tx() Tx
	// Watch prepares the transaction for an application's code, and returns what the
	// driver can do if that code ends it.
	Watch() Watcher
	// Commit wraps ErrNotCommitted if it fails while the connection is sound.
	Commit(ctx context.Context) error
	// Rollback returns ErrTxClosed if a method of Tx has ended the transaction.
	// Otherwise it fails only if the connection is broken.
	Rollback(ctx context.Context) error
}

// Watcher is what a driver knows and does without a round trip. A field is nil if
// the driver cannot do that.
type Watcher struct {
	// Ended reports whether the transaction has ended.
	Ended func() bool
	// Untagged reports whether the server shows a sound transaction without PostgresTag.
	// A driver has it if Ended cannot tell a transaction from the next.
	Untagged func() bool
	// RefuseCommit turns every commit but that of Transaction.Commit into a rollback.
	// A driver that has it also refuses every write after the end, unasked.
	RefuseCommit func()
}

var (
	// ErrNotCommitted marks a commit that was refused, as opposed to unanswered.
	ErrNotCommitted = errors.New("the commit was refused")
	// ErrTxClosed says that a transaction's Tx accepts no more statements.
	ErrTxClosed = errors.New("the transaction is closed")
)
