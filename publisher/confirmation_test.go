package publisher

import (
	"errors"
	"slices"
	"testing"
)

func TestThenReportsTheResultOnceToEachWhoAsks(t *testing.T) {
	p, failure := &Publisher{}, &Error{Kind: ErrRejected, Cause: errNacked}
	var told []string
	tell := func(who string) func(error) {
		return func(err error) {
			if told = append(told, who); !errors.Is(err, ErrRejected) {
				t.Errorf("%s got %v", who, err)
			}
		}
	}
	e := &entry{}
	c := &Confirmation{publisher: p, entry: e, hook: tell("the hook")}
	e.result = c
	c.Then(tell("before"))

	p.mu.Lock()
	p.resolve(e, failure)
	p.unlock()
	c.Then(tell("after"))

	if want := []string{"the hook", "before", "after"}; !slices.Equal(told, want) {
		t.Errorf("told %q, want %q", told, want)
	}
}
