package publisher_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/publisher"
)

func TestEachAnswerGivesItsResult(t *testing.T) {
	simulate(t, setup{}, func(t *testing.T, s *simulation) {
		results := s.PublishBatch(t.Context(), []surehop.Message{
			to(inbox, 0), to(nobody, 1), to(full, 2), {Exchange: "missing"}, {TTL: -1}, to(inbox, 5),
		})
		must(t, errors.Join(results[0], results[5]))
		for i, kind := range []error{1: publisher.ErrUnroutable, publisher.ErrRejected, publisher.ErrRejected, publisher.ErrInvalid} {
			if kind == nil {
				continue
			}
			if failure := wantFailure(t, results[i], kind); failure.MayHaveArrived != (i == 2) {
				t.Errorf("%#v", failure)
			}
		}
		s.wantArrived("0", "5")
		if stats := s.Stats(); stats != (publisher.Stats{Confirmed: 2, Failed: 3, Resent: 8, Returned: 1}) {
			t.Errorf("%+v", stats)
		}
	})
}

func TestANackKeepsTheOrderOfAKey(t *testing.T) {
	simulate(t, setup{}, func(t *testing.T, s *simulation) {
		s.app.NackNext(3)
		must(t, publisher.Join(s.PublishBatch(t.Context(), []surehop.Message{keyed(inbox, 0), keyed(inbox, 1)})))
		results := s.PublishBatch(t.Context(), []surehop.Message{keyed(full, 2), keyed(inbox, 3)})
		wantFailure(t, results[1], publisher.ErrNotSent, publisher.ErrPredecessorFailed)
		s.wantArrived("0", "1")
	})
}

func TestWhatIsUnansweredAtACutIsSentAgain(t *testing.T) {
	simulate(t, setup{}, func(t *testing.T, s *simulation) {
		must(t, s.Publish(t.Context(), to(inbox, 0)))
		s.app.LoseConfirms(2)
		s.async(to(inbox, 1))
		s.async(to(inbox, 2))
		time.Sleep(time.Second)
		if u := s.Unconfirmed(); u.Count != 2 || u.Bytes == 0 || u.OldestAge != time.Second {
			t.Errorf("%+v", u)
		}
		s.app.Cut()
		must(t, s.Flush(t.Context()))
		s.wantArrived("0", "1", "2", "1", "2")
	})
}

func TestAnAlarmKeepsNewMessagesUnsent(t *testing.T) {
	simulate(t, setup{config: publisher.Config{MaxUnconfirmed: 2}}, func(t *testing.T, s *simulation) {
		must(t, s.Publish(t.Context(), to(inbox, 0)))
		s.broker.SetAlarm("low on memory")
		wantFailure(t, s.Publish(t.Context(), to(inbox, 1)), publisher.ErrUnconfirmed, context.DeadlineExceeded)
		err := s.Publish(t.Context(), to(inbox, 2))
		if wantFailure(t, err, publisher.ErrNotSent); !strings.Contains(err.Error(), "low on memory") {
			t.Errorf("got %v", err)
		}
		survivor := s.async(to(inbox, 3))
		_, err = s.PublishAsync(s.within(time.Second), to(inbox, 4)) // the window is full
		wantFailure(t, err, publisher.ErrNotSent, context.DeadlineExceeded)
		wantFailure(t, survivor.Wait(s.within(time.Second)), publisher.ErrUnconfirmed)
		s.broker.SetAlarm("")
		must(t, survivor.Wait(t.Context()))
		s.wantArrived("0", "1", "3")
	})
}

func TestLostConfirmsCannotKeepTheWindow(t *testing.T) {
	simulate(t, setup{config: publisher.Config{MaxUnconfirmed: 2}}, func(t *testing.T, s *simulation) {
		s.app.LoseConfirms(2)
		for _, err := range s.PublishBatch(t.Context(), []surehop.Message{to(inbox, 0), to(inbox, 1)}) {
			wantFailure(t, err, publisher.ErrUnconfirmed, context.DeadlineExceeded)
		}
		must(t, s.Publish(t.Context(), to(inbox, 2)))
		if s.logs.FilterMessage("connection lost").Len() > 0 {
			t.Error("a channel that answered its pings cost the connection")
		}
	})
}

func TestADeletedExchangeFailsOnlyItsOwnMessages(t *testing.T) {
	simulate(t, setup{}, func(t *testing.T, s *simulation) {
		s.declareExchange("doomed", "direct", nil)
		doomed := surehop.Message{Exchange: "doomed", RoutingKey: inbox, ID: "d"}
		must(t, publisher.Join(s.PublishBatch(t.Context(), []surehop.Message{to(inbox, 0), doomed})))
		s.administer(func(ch *amqp.Channel) error { return ch.ExchangeDelete("doomed", false, false) })
		results := s.PublishBatch(t.Context(), []surehop.Message{to(inbox, 1), doomed, to(inbox, 2)})
		wantFailure(t, results[1], publisher.ErrRejected)
		must(t, errors.Join(results[0], results[2]))
		if ids := slices.Compact(s.arrived()); !slices.Equal(ids, []string{"0", "d", "1", "2"}) {
			t.Errorf("arrived: %q", ids)
		}
	})
}

func TestReturnsMatchWhenIDsRepeat(t *testing.T) {
	simulate(t, setup{}, func(t *testing.T, s *simulation) {
		s.administer(func(ch *amqp.Channel) error {
			return ch.QueueBind(inbox, "", "amq.headers", false, amqp.Table{"wanted": true})
		})
		s.app.SetLatency(time.Millisecond)
		var msgs []surehop.Message
		for i := range 30 {
			msgs = append(msgs, surehop.Message{Exchange: "amq.headers", ID: "same", Headers: map[string]any{"wanted": i%3 > 0}})
		}
		for i, err := range s.PublishBatch(t.Context(), msgs) {
			if (err == nil) != (i%3 > 0) {
				t.Errorf("message %d got %v", i, err)
			}
		}
	})
}

func TestCloseWaitsForResultsUntilItsContextEnds(t *testing.T) {
	simulate(t, setup{}, func(t *testing.T, s *simulation) {
		s.app.LoseConfirms(1)
		sent, waiting := s.async(keyed(inbox, 0)), s.async(keyed(inbox, 1))
		if err := s.Close(s.within(time.Second)); !errors.Is(err, publisher.ErrUnconfirmed) || errors.Is(err, publisher.ErrNotSent) {
			t.Errorf("Close gave %v", err)
		}
		wantFailure(t, sent.Err(), publisher.ErrUnconfirmed, publisher.ErrClosed)
		wantFailure(t, waiting.Err(), publisher.ErrNotSent, publisher.ErrClosed)
		wantFailure(t, s.Publish(t.Context(), to(inbox, 2)), publisher.ErrNotSent, publisher.ErrClosed)
		wantFailure(t, s.Transact(t.Context(), adding(t.Context(), to(inbox, 3))), publisher.ErrNotSent, publisher.ErrClosed)
		must(t, s.Close(t.Context()))
	})
}

func TestWeakerModesGiveUpWhatTheyName(t *testing.T) {
	simulate(t, setup{config: publisher.Config{AllowUnroutable: true, Transient: true}}, func(t *testing.T, s *simulation) {
		must(t, publisher.Join(s.PublishBatch(t.Context(), []surehop.Message{to(nobody, 0), to(inbox, 1)})))
		wantFailure(t, s.Publish(t.Context(), to(full, 2)), publisher.ErrRejected)
		if mode := s.broker.Ready(inbox)[0].DeliveryMode; mode != amqp.Transient || s.Guaranteed() {
			t.Errorf("delivery mode %d, Guaranteed %t", mode, s.Guaranteed())
		}
	})
	simulate(t, setup{config: publisher.Config{AtMostOnce: true}}, func(t *testing.T, s *simulation) {
		must(t, publisher.Join(s.PublishBatch(t.Context(), []surehop.Message{to(nobody, 0), to(full, 1), to(inbox, 2)})))
		synctest.Wait()
		s.wantArrived("2")
	})
}

func TestABadConfigIsRefused(t *testing.T) {
	simulate(t, setup{}, func(t *testing.T, s *simulation) {
		for field, config := range map[string]publisher.Config{
			"MaxUnconfirmed ": {MaxUnconfirmed: 1 << 17}, "MaxUnconfirmedBytes": {MaxUnconfirmedBytes: -1}, "Timeout": {Timeout: -1}, "MaxNacks": {MaxNacks: -1},
		} {
			if _, err := publisher.New(s.client, config); err == nil || !strings.Contains(err.Error(), field) {
				t.Errorf("%+v gave %v", config, err)
			}
		}
	})
}

func TestHooksAndCallbacksGetEachResultOnce(t *testing.T) {
	var mu sync.Mutex
	var calls []string
	record := func(who string) func(error) {
		return func(err error) {
			mu.Lock()
			defer mu.Unlock()
			calls = append(calls, fmt.Sprint(who, " ", err == nil))
		}
	}
	hooks := surehop.Hooks{
		Publish: func(_ context.Context, msg *surehop.Message) func(error) { return record(msg.ID) },
		Event:   func(event surehop.Event) { record(string(event.Kind))(nil) },
	}
	simulate(t, setup{hooks: hooks}, func(t *testing.T, s *simulation) {
		s.app.SetLatency(time.Millisecond)
		confirmation := s.async(to(nobody, 0))
		confirmation.Then(record("before"))
		<-confirmation.Done()
		synctest.Wait()
		confirmation.Then(record("after"))
		must(t, s.Transact(t.Context(), adding(t.Context(), to(inbox, 1))))
		wantFailure(t, s.Transact(t.Context(), adding(t.Context(), to(inbox, 2), surehop.Message{ID: "3", TTL: -1})), publisher.ErrInvalid)
		if want := []string{"returned true", "0 false", "before false", "after false", "1 true", "3 false", "2 false"}; !slices.Equal(calls, want) {
			t.Errorf("got %q, want %q", calls, want)
		}
	})
}

func TestALoopGetsEachFailureOnce(t *testing.T) {
	simulate(t, setup{}, func(t *testing.T, s *simulation) {
		for round := range 3 {
			for i := range 1500 { // more than have their sender recorded
				s.async(to(inbox, i))
			}
			lost := s.async(to(nobody, round))
			if failure := wantFailure(t, s.Flush(t.Context()), publisher.ErrUnroutable); failure.ID != lost.ID() {
				t.Errorf("round %d got %v", round, failure)
			}
			s.async(to(inbox, 0))
			must(t, s.Flush(t.Context()))
		}
		synctest.Wait()
		if logged := s.logs.FilterMessage("an asynchronous publish failed").Len(); logged != 3 {
			t.Errorf("%d failures were logged", logged)
		}
	})
}

func TestReturnsThatAreNoProofAreLookedInto(t *testing.T) {
	simulate(t, setup{}, func(t *testing.T, s *simulation) {
		s.declareExchange("later", "x-delayed-message", amqp.Table{"x-delayed-type": "direct"})
		s.declareExchange("direct", "direct", nil)
		s.declareExchange("topic", "topic", nil)
		delayed := func(exchange, key string) surehop.Message {
			return surehop.Message{Exchange: exchange, RoutingKey: key, ID: exchange, Headers: map[string]any{"x-delay": 1000}}
		}
		gone := func(key string) surehop.Message {
			return surehop.Message{RoutingKey: "amq.rabbitmq.reply-to.g1h2AA5yZXBseUAyNjIwNTU0MAAAAncAAAAAaz0yYA==." + key}
		}
		results := s.PublishBatch(t.Context(), []surehop.Message{
			delayed("later", inbox), delayed("later", inbox),
			delayed("direct", nobody), delayed("topic", nobody), delayed("", nobody), gone("a"), gone("b"),
		})
		must(t, errors.Join(results[:2]...))
		for _, err := range results[2:] {
			if failure := wantFailure(t, err, publisher.ErrUnroutable); failure.MayHaveArrived {
				t.Errorf("%#v", failure)
			}
		}
		time.Sleep(2 * time.Minute)
		s.wantArrived("later", "later")

		s.app.Deny("configure", ".*")
		if failure := wantFailure(t, s.Publish(t.Context(), delayed("later", inbox)), publisher.ErrUnroutable); !failure.MayHaveArrived {
			t.Errorf("%#v", failure)
		}
	})
}
