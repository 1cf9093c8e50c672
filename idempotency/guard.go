package idempotency

import "context"

// Group is the messages that share a transaction.
type Group struct {
	// Marks have distinct keys.
	Marks []Mark
	// Batch says that one call handles all messages. Otherwise each has its own.
	Batch bool
}

// Guard keeps a group correct when its transaction ends while a handler runs, whether
// the handler or the database ends it. Without a guard, consumers give each message a
// transaction of its own.
//
// It travels in contexts, so that a wrapper of a store keeps it. A consumer calls
// Transact with [WithGroup]. A store that has guards calls fn with [WithGuard]. fn calls
// MarkAll for the group's marks, and then runs each handler through Call.
type Guard interface {
	// Marked reports whether MarkAll has written the group's marks under this guard.
	// If not, the guard has no effect, and Call must not be used.
	Marked() bool
	// Call runs handler for the acquired marks at the given indexes of the group.
	// After an error, fn must return that error and make no further call.
	Call(ctx context.Context, indexes []int, handler func() error) error
	// Ended is for after Transact has failed. It returns nil unless the cause was
	// an early end.
	Ended() *EndedError
}

// guardKey is the key of a Group or a Guard, so that each hides the other.
type guardKey struct{}

// WithGroup returns a context that asks Transact to guard group.
func WithGroup(ctx context.Context, group *Group) context.Context {
	return context.WithValue(ctx, guardKey{}, group)
}

// GroupFrom returns the group that ctx asks to have guarded, or nil.
func GroupFrom(ctx context.Context) *Group {
	group, _ := ctx.Value(guardKey{}).(*Group)
	return group
}

// WithGuard returns a context that has guard, which may be nil, and no group.
func WithGuard(ctx context.Context, guard Guard) context.Context {
	return context.WithValue(ctx, guardKey{}, guard)
}

// GuardFrom returns the guard in ctx, or nil.
func GuardFrom(ctx context.Context) Guard {
	guard, _ := ctx.Value(guardKey{}).(Guard)
	return guard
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
