package idempotency

import "context"

// GuardedStore is a TxStore that stays correct when a transaction ends while a
// handler runs, whether the handler or the database ends it. The SQL stores
// implement it, and consumers use it when they can.
type GuardedStore[Tx any] interface {
	TxStore[Tx]
	// TransactGuarded is Transact for the handling of one group. fn calls guard.Mark
	// first, and then runs each handler through guard.Call. If the transaction ends
	// too early, the error is an *EndedError.
	TransactGuarded(ctx context.Context, group Group, fn func(ctx context.Context, tx Tx, guard Guard) error) error
}

// Group is the messages that share a transaction.
type Group struct {
	// Marks have distinct keys.
	Marks []Mark
	// Batch says that one call handles all messages. Otherwise each has its own.
	Batch bool
}

// Guard watches one transaction of a GuardedStore.
type Guard interface {
	// Mark is MarkAll for the group's marks.
	Mark(ctx context.Context) ([]Claim, error)
	// Call runs handler for the acquired marks at the given indexes of the group.
	// After an error, fn must return that error and make no further call.
	Call(ctx context.Context, indexes []int, handler func() error) error
}

// EndedError reports a transaction that ended while a handler ran. Its lists hold
// indexes of the group's marks. A message that is in neither had no effect, and
// can run again.
type EndedError struct {
	// Committed is the messages whose marks and writes were all committed.
	Committed []int
	// Partial is the messages for which some writes may have been committed. A second
	// run could repeat those, and an ack could lose the others.
	Partial []int
	// Err is the handler's error, or nil.
	Err error
}

func (e *EndedError) Error() string {
	text := "the transaction ended while the handler ran, as after a commit, a rollback, an ignored deadlock or a DDL statement"
	if len(e.Partial) > 0 {
		text += "; some writes may have been committed, so check them before a replay"
	}
	if e.Err != nil {
		text += ": " + e.Err.Error()
	}
	return text
}

func (e *EndedError) Unwrap() error { return e.Err }
