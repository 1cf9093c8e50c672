package handling

import (
	"context"

	"github.com/surehop/surehop/idempotency"
)

// unguardedStore adapts a store that cannot tell whether a handler has ended its transaction.
type unguardedStore[Tx any] struct {
	idempotency.TxStore[Tx]
}

func (s unguardedStore[Tx]) TransactGuarded(ctx context.Context, group idempotency.Group, fn func(context.Context, Tx, idempotency.Guard) error) error {
	return s.Transact(ctx, func(ctx context.Context, tx Tx) error {
		return fn(ctx, tx, noGuard[Tx]{s.TxStore, tx, group.Marks})
	})
}

type noGuard[Tx any] struct {
	store idempotency.TxStore[Tx]
	tx    Tx
	marks []idempotency.Mark
}

func (g noGuard[Tx]) Mark(ctx context.Context) ([]idempotency.Claim, error) {
	return g.store.MarkAll(ctx, g.tx, g.marks)
}

func (noGuard[Tx]) Call(_ context.Context, _ []int, handler func() error) error {
	return handler()
}
