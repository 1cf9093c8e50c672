package cli

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/deadletter"
	"github.com/surehop/surehop/integration/rig"
)

func deadQueue(t *testing.T, client *surehop.Client, config deadletter.Config) *deadletter.Queue {
	t.Helper()
	dead, err := deadletter.New(client, "billing", config)
	rig.Must(t, err)
	return dead
}

func TestAFilterThatSelectsNothingRemovesNothing(t *testing.T) {
	s := newShell(t)
	client := s.shop()
	ids := s.parkMany(client, 6, 1)
	dead, none := deadQueue(t, client, deadletter.Config{}), []string{}
	for _, filter := range []deadletter.Filter{{}, {Limit: 2}, {Error: " "}, {IDs: []string{ids[0], ""}}} {
		if result, err := dead.Purge(rig.Context(t), filter); err == nil || result.Done > 0 {
			t.Errorf("purge %+v: got %+v, %v; want it refused", filter, result, err)
		}
	}
	for _, filter := range []deadletter.Filter{{IDs: none}, {IDs: none, OlderThan: time.Minute}, {IDs: none, All: true}} {
		for _, pass := range []func(context.Context, deadletter.Filter) (deadletter.Result, error){dead.Replay, dead.Purge} {
			if result, err := pass(rig.Context(t), filter); err != nil || result.Done > 0 {
				t.Errorf("%+v: got %+v, %v; want no match", filter, result, err)
			}
		}
	}
	s.run(2, "dead", "purge", "billing", "--yes").says("--all")
	equal(t, s.listed(), ids)

	result, err := dead.Purge(rig.Context(t), deadletter.Filter{All: true, Limit: 2})
	rig.Must(t, err)
	equal(t, result.Done, 2)
	s.run(0, "dead", "purge", "billing", "--all", "--yes").says("Purged 4 of 4")
}

func TestACallThatIsCutShortPutsTheMessagesBack(t *testing.T) {
	s := newShell(t)
	client := s.shop()
	ids := s.parkMany(client, 200, 1)
	for name, interrupt := range map[string]func(context.CancelFunc){
		"panic":  func(context.CancelFunc) { panic("a bug in the callback") },
		"Goexit": func(context.CancelFunc) { runtime.Goexit() },
		"cancel": func(cancel context.CancelFunc) { cancel() },
	} {
		for _, inProgress := range []bool{false, true} {
			ctx, cancel := context.WithCancel(t.Context())
			dead := deadQueue(t, client, deadletter.Config{Progress: func(r deadletter.Result) {
				if inProgress && r.Scanned > 50 {
					interrupt(cancel)
				}
			}})
			var err error
			ended := make(chan any)
			go func() {
				defer func() { ended <- recover() }()
				_, err = dead.List(ctx, deadletter.Filter{}, func(p deadletter.Parked) error {
					if !inProgress && p.ID == ids[50] {
						interrupt(cancel)
					}
					return nil
				})
			}()
			if value := <-ended; (value != nil) != (name == "panic") || errors.Is(err, context.Canceled) != (name == "cancel") {
				t.Errorf("%s: the caller got %v and the panic %v", name, err, value)
			}
			cancel()
			rig.Eventually(t, "the messages to be back after "+name, func() bool { return s.v.Depth(t, "billing.dead") == len(ids) })
			equal(t, s.listed(), ids)
		}
	}
}
