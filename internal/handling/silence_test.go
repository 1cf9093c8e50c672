package handling

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/idempotency"
)

// freezingInbox is a database that stops answering when frozen is set.
type freezingInbox struct {
	idempotency.Purger

	frozen bool
}

func (s *freezingInbox) answer(ctx context.Context) error {
	if s.frozen {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (s *freezingInbox) Transact(ctx context.Context, fn func(context.Context, struct{}) error) error {
	if err := s.answer(ctx); err != nil {
		return err
	}
	if err := fn(ctx, struct{}{}); err != nil {
		return err
	}
	return s.answer(ctx)
}

func (*freezingInbox) MarkAll(context.Context, struct{}, []idempotency.Mark) ([]idempotency.Claim, error) {
	return []idempotency.Claim{{State: idempotency.Acquired}}, nil
}

func (*freezingInbox) Classify(error) idempotency.Fault { return idempotency.Failed }

func actionOnOne(t *testing.T, executor *Executor) Action {
	it := &Item{Delivery: &surehop.Delivery{ID: "id", Attempt: 1}}
	executor.NewWorker(t.Context(), zap.NewNop()).Process(t.Context(), []*Item{it})
	return it.Result.Action
}

func TestSilentDatabaseIsAnOutageButASlowHandlerIsNot(t *testing.T) {
	for name, c := range map[string]struct {
		frozen, freezes bool
		takes, timeout  time.Duration
		want            Action
	}{
		"at the beginning": {frozen: true, want: Stalled},
		"at the commit":    {freezes: true, want: Stalled},
		"in the handler":   {freezes: true, takes: time.Hour, timeout: time.Second, want: Stalled},
		"never":            {takes: time.Hour, want: Handled},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := &freezingInbox{frozen: c.frozen}
				executor := WithInbox(Rules{Timeout: c.timeout}, store, func(ctx context.Context, _ struct{}, _ []*surehop.Delivery) error {
					store.frozen = c.freezes
					select {
					case <-time.After(c.takes):
					case <-ctx.Done():
					}
					return ctx.Err()
				})
				if got := actionOnOne(t, executor); got != c.want {
					t.Errorf("the action is %d, want %d", got, c.want)
				}
			})
		})
	}
}

// slowLeases answers a claim after its lease has run out.
type slowLeases struct{ idempotency.Store }

func (slowLeases) Claim(_ context.Context, _ idempotency.Key, _ idempotency.Owner, lease time.Duration) (idempotency.Claim, error) {
	time.Sleep(2 * lease)
	return idempotency.Claim{State: idempotency.Acquired}, nil
}

func (slowLeases) Release(context.Context, idempotency.Key, idempotency.Owner) error { return nil }

func TestHandlerDoesNotStartOnALeaseThatHasRunOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		executor := WithLeases(Rules{}, slowLeases{}, time.Second, func(context.Context, []*surehop.Delivery) error { return nil })
		if got := actionOnOne(t, executor); got != Wait {
			t.Errorf("the action is %d, want Wait", got)
		}
	})
}
