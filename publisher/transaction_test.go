package publisher_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/publisher"
)

type transactFunc func(ctx context.Context, msgs ...surehop.Message) error

func inBothModes(t *testing.T, with setup, test func(*testing.T, *simulation, transactFunc)) {
	t.Helper()
	for name, transact := range map[string]func(*publisher.Publisher, context.Context, func(*publisher.Tx) error) error{
		"confirmed": (*publisher.Publisher).Transact, "unconfirmed": (*publisher.Publisher).TransactUnconfirmed,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, with, func(t *testing.T, s *simulation) {
				test(t, s, func(ctx context.Context, msgs ...surehop.Message) error {
					return transact(s.Publisher, ctx, adding(ctx, msgs...))
				})
			})
		})
	}
}

func TestOneRefusedMessageKeepsAllFromBeingSent(t *testing.T) {
	inBothModes(t, setup{config: publisher.Config{MaxUnconfirmed: 2}}, func(t *testing.T, s *simulation, transact transactFunc) {
		wantFailure(t, transact(t.Context(), to(inbox, 0), surehop.Message{TTL: -1}), publisher.ErrInvalid)
		wantFailure(t, transact(t.Context(), to(inbox, 0), to(inbox, 1), to(inbox, 2)), publisher.ErrInvalid)
		for _, refused := range []surehop.Message{{Exchange: "missing"}, {UserID: "other"}, {Body: make([]byte, 16<<20+1)}} {
			wantFailure(t, transact(t.Context(), to(inbox, 0), refused), publisher.ErrRejected)
		}
		s.async(keyed(full, 0))
		wantFailure(t, transact(t.Context(), to(inbox, 0), keyed(inbox, 1)), publisher.ErrNotSent, publisher.ErrPredecessorFailed)
		must(t, transact(t.Context(), to(inbox, 8), surehop.Message{RoutingKey: inbox, ID: "9", Body: make([]byte, 1<<20)}))
		s.wantArrived("8", "9")
	})
}

func TestAnUnroutableMessageOfATransactionIsNamed(t *testing.T) {
	inBothModes(t, setup{}, func(t *testing.T, s *simulation, transact transactFunc) {
		if failure := wantFailure(t, transact(t.Context(), to(inbox, 0), to(nobody, 1)), publisher.ErrUnroutable); failure.ID != "1" {
			t.Errorf("%#v", failure)
		}
		s.wantArrived("0")
	})
}

func TestATransactionOutlastsAnOutageButNotItsContext(t *testing.T) {
	inBothModes(t, setup{}, func(t *testing.T, s *simulation, transact transactFunc) {
		s.app.RefuseDials(true)
		s.app.Cut()
		synctest.Wait()
		wantFailure(t, transact(s.within(time.Second), to(inbox, 0)), publisher.ErrNotSent, context.DeadlineExceeded)
		time.AfterFunc(time.Second, func() { s.app.RefuseDials(false) })
		must(t, transact(t.Context(), to(inbox, 1)))

		s.broker.SetAlarm("low on disk")
		wantFailure(t, transact(t.Context(), to(inbox, 2)), publisher.ErrUnconfirmed, context.DeadlineExceeded)
		wantFailure(t, transact(t.Context(), to(inbox, 3)), publisher.ErrNotSent, context.DeadlineExceeded)
		s.broker.SetAlarm("")
		synctest.Wait()
		s.wantArrived("1", "2")
	})
}

func TestATransactionThatWasPartlyDeliveredDoesNotPassForNotSent(t *testing.T) {
	simulate(t, setup{}, func(t *testing.T, s *simulation) {
		err := s.Transact(t.Context(), adding(t.Context(), to(inbox, 0), keyed(nobody, 1), keyed(inbox, 2)))
		if errors.Is(err, publisher.ErrNotSent) || !errors.Is(err, publisher.ErrUnroutable) || !errors.Is(err, publisher.ErrPredecessorFailed) {
			t.Errorf("got %v", err)
		}
		s.wantArrived("0")
	})
}

func TestATxTakesNothingAfterItsFunctionHasFailed(t *testing.T) {
	simulate(t, setup{}, func(t *testing.T, s *simulation) {
		changedMind := errors.New("changed my mind")
		var kept *publisher.Tx
		err := s.Transact(t.Context(), func(tx *publisher.Tx) error {
			kept = tx
			return errors.Join(tx.Publish(t.Context(), to(inbox, 0)), changedMind)
		})
		if !errors.Is(err, changedMind) {
			t.Errorf("got %v", err)
		}
		wantFailure(t, kept.Publish(t.Context(), to(inbox, 1)), publisher.ErrNotSent)
		s.wantArrived()
	})
}
