package handling

import (
	"context"

	"github.com/surehop/surehop/idempotency"
)

// noGuard is the guard of a lone message whose store has none.
type noGuard struct{}

func (noGuard) Marked() bool { return true }

func (noGuard) Call(_ context.Context, _ []int, handler func() error) error { return handler() }

func (noGuard) Ended() *idempotency.EndedError { return nil }
