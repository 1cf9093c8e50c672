package publisher

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

func addFailure(u *unreadFailures, sender goroutineID, kind error) *Confirmation {
	failure := &Error{Kind: kind, Cause: errNoRoute, MayHaveArrived: errors.Is(kind, ErrUnconfirmed)}
	c := Resolved("", failure)
	u.add(c, failure, sender)
	return c
}

func countIn(report error) int {
	if f, ok := errors.AsType[*failures](report); ok {
		return f.count
	}
	return 0
}

func TestEachGoroutineGetsAFailureOnceUntilItsSenderHasIt(t *testing.T) {
	checkSeeded(t, func(t *rapid.T) {
		type kept struct {
			sender   goroutineID
			reported map[goroutineID]bool
		}
		var u unreadFailures
		var all []*Confirmation
		model := map[*Confirmation]kept{}
		t.Repeat(map[string]func(*rapid.T){
			"fail": func(t *rapid.T) {
				sender := goroutineID(rapid.IntRange(0, 3).Draw(t, "sender"))
				c := addFailure(&u, sender, ErrRejected)
				all, model[c] = append(all, c), kept{sender, map[goroutineID]bool{}}
			},
			"read": func(t *rapid.T) {
				if i := rapid.IntRange(-1, len(all)-1).Draw(t, "failure"); i >= 0 {
					u.markRead(all[i])
					delete(model, all[i])
				}
			},
			"flush": func(t *rapid.T) {
				caller, want := goroutineID(rapid.IntRange(1, 4).Draw(t, "caller")), 0
				for c, failure := range model {
					if !failure.reported[caller] {
						want++
					}
					if failure.reported[caller] = true; failure.sender == caller {
						delete(model, c)
					}
				}
				if got := countIn(u.report(caller, nil)); got != want {
					t.Fatalf("goroutine %d got %d failures, want %d", caller, got, want)
				}
			},
		})
	})
}

func TestFailuresBeyondTheBoundsAreStillCounted(t *testing.T) {
	const count = 3 * maxSets
	var u unreadFailures
	first := addFailure(&u, 1, ErrNotSent)
	for i := range count - 1 {
		addFailure(&u, goroutineID(i+2), ErrNotSent)
	}
	addFailure(&u, 2, ErrUnconfirmed)
	u.markRead(first)
	if len(u.sets) > maxSets {
		t.Errorf("there are %d sets", len(u.sets))
	}
	for _, caller := range []goroutineID{2, 3} {
		err := u.report(caller, nil)
		if got := countIn(err); got < count-1 || got > count || errors.Is(err, ErrNotSent) != (got < count) {
			t.Errorf("goroutine %d got %d failures; ErrNotSent: %t", caller, got, errors.Is(err, ErrNotSent))
		}
	}
}

func TestGoroutinesHaveTheirOwnIDs(t *testing.T) {
	other := make(chan goroutineID)
	go func() { other <- currentGoroutine() }()
	if own, again, other := currentGoroutine(), currentGoroutine(), <-other; own == unknownGoroutine || own != again || own == other {
		t.Errorf("got %d and %d here, and %d on another goroutine", own, again, other)
	}
}

func TestNoEarlierGoroutineIsAboveTheBound(t *testing.T) {
	var testers sync.WaitGroup
	for range 8 {
		testers.Go(func() {
			for range 200 {
				earlier := make(chan goroutineID)
				go func() { go func() { earlier <- currentGoroutine() }() }()
				if id, bound := <-earlier, goroutineBound(); bound != unknownGoroutine && id >= bound {
					t.Errorf("goroutine %d began before the bound %d", id, bound)
				}
			}
		})
	}
	testers.Wait()
}

func TestALaterGoroutineGetsAFailureOnlyAsTheFirstToFlushForItsSender(t *testing.T) {
	const stranger, later = 1, goroutineID(1 << 62)
	parent := currentGoroutine()
	for _, c := range []struct {
		name                string
		sender, firstCaller goroutineID
		want                int
	}{
		{"the parent sent it", parent, stranger, 1},
		{"the parent may have sent it", unknownGoroutine, stranger, 1},
		{"the parent has had it", unknownGoroutine, parent, 0},
		{"another goroutine sent it", parent + 1, stranger, 0},
	} {
		var u unreadFailures
		addFailure(&u, c.sender, ErrRejected)
		for u.sets[0].lacksBound() {
			_ = u.report(c.firstCaller, nil)
		}
		for i, want := range []int{c.want, 0, 0} {
			got := make(chan int)
			go func() { got <- countIn(u.report(later+goroutineID(i), nil)) }()
			if got := <-got; got != want {
				t.Errorf("%s: child %d got %d failures, want %d", c.name, i, got, want)
			}
		}
	}
}

func TestJoinSaysNotSentOnlyIfNothingCanHaveArrived(t *testing.T) {
	notSent := &Error{Kind: ErrNotSent, Cause: ErrClosed}
	invalid := &Error{Kind: ErrInvalid, Cause: errTxEnded}
	unroutable := &Error{Kind: ErrUnroutable, Cause: errNoRoute}
	unconfirmed := &Error{Kind: ErrUnconfirmed, Cause: errTimedOut, MayHaveArrived: true}
	for _, test := range []struct {
		results []error
		matches string
		first   *Error
	}{
		{[]error{nil, nil}, "", nil},
		{[]error{notSent, unroutable}, "unroutable, not sent, the publisher is closed", notSent},
		{[]error{notSent, invalid, unconfirmed}, "unconfirmed, the publisher is closed", unconfirmed},
		{[]error{nil, notSent}, "unconfirmed, the publisher is closed", notSent},
		{[]error{nil, notSent, unroutable}, "unroutable, the publisher is closed", unroutable},
		{[]error{nil, invalid}, "", invalid},
	} {
		err := Join(test.results)
		var matches []string
		for _, target := range []error{ErrInvalid, ErrUnroutable, ErrNotSent, ErrUnconfirmed, ErrClosed} {
			if errors.Is(err, target) {
				matches = append(matches, fmt.Sprint(target))
			}
		}
		if first, _ := errors.AsType[*Error](err); strings.Join(matches, ", ") != test.matches || first != test.first || (err == nil) != (first == nil) {
			t.Errorf("%v matches %q, and gives first %v", test.results, matches, first)
		}
	}
}
