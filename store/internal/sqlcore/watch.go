package sqlcore

import (
	"context"
	"database/sql"
	"errors"
)

// errEnded is the error of a step that finds its transaction ended.
var errEnded = errors.New("the transaction ended before its commit, as after a commit, a rollback, an ignored deadlock or a DDL statement")

// The savepoint is gone once its transaction has ended.
const (
	setSavepoint     = "SAVEPOINT surehop"
	releaseSavepoint = "RELEASE SAVEPOINT surehop"
)

// watch notices that a transaction has ended while an application's code ran. It
// asks the driver if that can tell, and otherwise the database.
type watch struct {
	Watcher

	tx      session
	dialect *Dialect
	// savepoint says that the savepoint is set.
	savepoint bool
	// tagged says that the transaction has the dialect's tag.
	tagged bool
}

// expectTag follows a statement that set the tag. From then on, check also notices
// a new transaction that has taken the place of this one.
func (w *watch) expectTag() {
	w.tagged = true
	if w.Untagged == nil || w.Untagged() { // an old server or a proxy does not report it
		w.Ended = nil
	}
}

// start must come before each run of the application's code that check follows.
func (w *watch) start(ctx context.Context) error {
	if w.Ended != nil || w.dialect.missingSavepoint == "" || w.savepoint {
		return nil
	}
	_, err := w.tx.exec(ctx, setSavepoint)
	w.savepoint = err == nil
	return err
}

// check returns errEnded if the transaction has ended.
func (w *watch) check(ctx context.Context) (err error) {
	ended := false
	switch {
	case w.Ended != nil:
		ended = w.Ended() || w.tagged && w.Untagged()
	case w.savepoint:
		w.savepoint = false
		_, err = w.tx.exec(ctx, releaseSavepoint)
		ended = err != nil && w.dialect.code(err) == w.dialect.missingSavepoint
	case w.tagged:
		var rows []int64
		rows, err = collect(ctx, w.tx, oneColumn[int64], w.dialect.selectIfTagged)
		ended = err == nil && len(rows) == 0
	}
	if ended || errors.Is(err, sql.ErrTxDone) {
		return errEnded
	}
	return err
}

// blocksLaterWrites reports whether the writes that follow an early end have no effect.
func (w *watch) blocksLaterWrites() bool {
	return w.RefuseCommit != nil || w.dialect.noAutocommit.Set != nil
}
