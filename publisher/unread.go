package publisher

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// maxListed bounds the failures that one report lists. It counts them all.
	maxListed = 100
	// maxSets bounds the sets of failures, and the goroutines whose last report is remembered.
	maxSets = 8192
	// maxIdentified is how many messages in a row get their sender recorded. The count
	// restarts when Flush has a new caller, so a lone bulk sender does not pay for it.
	maxIdentified = 1024
)

// unreadFailures keeps the failures of asynchronous messages for Flush and Close.
//
// Any goroutine that began before a failure's first report may be waiting to hear of
// it, so each of those gets it once. It is forgotten only when it is read from its
// Confirmation, or reported to the goroutine that sent the message. Every bound errs
// towards reporting. The zero value is ready.
type unreadFailures struct {
	identified atomic.Int32

	mu sync.Mutex // guards the fields below, all failureSets, and Confirmation.keptIn
	// round counts the reports so far.
	round uint64
	sets  []*failureSet // oldest first
	// current has the sets of this round, by sender.
	current map[goroutineID]*failureSet
	// firstUnheard is, for each listener, the round that followed its last report.
	firstUnheard map[listener]uint64
	lastCaller   goroutineID
}

// listener is a goroutine, or all of its children that flush for it.
type listener struct {
	id       goroutineID
	children bool
}

// failureSet holds the failures that one sender had between two reports.
type failureSet struct {
	round  uint64
	sender goroutineID
	// bound is a goroutineBound from after the first report. It is unknown until then.
	bound  goroutineID
	listed []*Error
	// count and mayHaveArrived include the failures that are not listed.
	count, mayHaveArrived int
	mergedInto            *failureSet
}

// identifySender returns the calling goroutine, or unknownGoroutine to save time.
func (u *unreadFailures) identifySender() goroutineID {
	if u.identified.Load() >= maxIdentified {
		return unknownGoroutine
	}
	u.identified.Add(1)
	return currentGoroutine()
}

// add keeps the failure that c is about to get.
func (u *unreadFailures) add(c *Confirmation, failure *Error, sender goroutineID) {
	u.mu.Lock()
	defer u.mu.Unlock()
	set := u.current[sender]
	if set == nil {
		set = u.newSet(sender)
	}
	set.tally(failure, 1)
	set.listed = list(set.listed, failure, maxListed/len(u.sets))
	c.keptIn = set
}

func (u *unreadFailures) newSet(sender goroutineID) *failureSet {
	if len(u.sets) == maxSets {
		u.shrink()
	}
	if u.current == nil {
		u.current = map[goroutineID]*failureSet{}
	}
	set := &failureSet{round: u.round, sender: sender}
	u.current[sender], u.sets = set, append(u.sets, set)
	return set
}

// shrink drops the empty sets. If more than half remain, it merges the oldest into
// one, whose sender is then unknown. It keeps the bound of the newest, which covers all.
func (u *unreadFailures) shrink() {
	u.current = nil
	u.sets = slices.DeleteFunc(u.sets, func(set *failureSet) bool { return set.count == 0 })
	excess := len(u.sets) - maxSets/2
	if excess <= 0 {
		return
	}
	merged := u.sets[excess]
	merged.sender = unknownGoroutine
	for _, set := range u.sets[:excess] {
		merged.count += set.count
		merged.mayHaveArrived += set.mayHaveArrived
		for _, failure := range set.listed {
			merged.listed = list(merged.listed, failure, maxListed)
		}
		*set = failureSet{mergedInto: merged}
	}
	u.sets = slices.Delete(u.sets, 0, excess)
}

// markRead forgets the failure of c.
func (u *unreadFailures) markRead(c *Confirmation) {
	u.mu.Lock()
	defer u.mu.Unlock()
	set := c.keptIn
	if set == nil {
		return
	}
	for c.keptIn = nil; set.mergedInto != nil; {
		set = set.mergedInto
	}
	failure, _ := errors.AsType[*Error](c.err)
	set.tally(failure, -1)
	set.listed = slices.DeleteFunc(set.listed, func(other *Error) bool { return other == failure })
}

// report returns the failures that concern caller, which is the calling goroutine,
// joined to unfinished, which is the error for the messages that still have no result.
func (u *unreadFailures) report(caller goroutineID, unfinished error) error {
	u.mu.Lock()
	due, told := u.dueTo(caller)
	err := joinSets(due, caller, unfinished)
	u.endRound(caller, told)
	round, needsBound := u.round, slices.ContainsFunc(u.sets, (*failureSet).lacksBound)
	u.mu.Unlock()
	if needsBound {
		u.setBound(round, goroutineBound())
	}
	return err
}

// lastReport is report for Client.Close. It repeats a failure only if caller may
// have sent the message and has not had it.
func (u *unreadFailures) lastReport(caller goroutineID, unfinished error) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	due := slices.DeleteFunc(slices.Clone(u.sets), func(set *failureSet) bool {
		return set.round < u.round && (!set.mayBeSentBy(caller) || u.hasHeard(listener{id: caller}, set))
	})
	err := joinSets(due, caller, unfinished)
	u.endRound(caller, []listener{{id: caller}})
	return err
}

// dueTo returns the sets that the calling goroutine gets, and the listeners that it
// gets them as.
//
// A goroutine that began after a set's first report has no part in those messages. But
// their sender may have started it to flush, so the first such child gets the set.
func (u *unreadFailures) dueTo(caller goroutineID) (due []*failureSet, told []listener) {
	parent := sync.OnceValue(parentGoroutine)
	var forItself, forParent bool
	for _, set := range u.sets {
		switch {
		case u.hasHeard(listener{id: caller}, set):
		case !set.predates(caller):
			due, forItself = append(due, set), true
		case set.mayBeSentBy(parent()) && !u.hasHeard(listener{id: parent()}, set) && !u.hasHeard(listener{id: parent(), children: true}, set):
			due, forParent = append(due, set), true
		}
	}
	if forItself {
		told = append(told, listener{id: caller})
	}
	if forParent {
		told = append(told, listener{id: parent(), children: true})
	}
	return due, told
}

func (u *unreadFailures) hasHeard(l listener, set *failureSet) bool {
	return set.round < u.firstUnheard[l]
}

// setBound gives bound to the sets from before round that have none.
func (u *unreadFailures) setBound(round uint64, bound goroutineID) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, set := range u.sets {
		if set.round < round && set.lacksBound() {
			set.bound = bound
		}
	}
}

// joinSets returns the failures in sets as one error, joined to unfinished.
func joinSets(sets []*failureSet, caller goroutineID, unfinished error) error {
	all := failures{someArrived: unfinished != nil}
	var listed []*Error
	// The caller's own failures are listed first.
	for _, own := range [...]bool{true, false} {
		for _, set := range sets {
			if set.sentBy(caller) != own {
				continue
			}
			all.count += set.count
			all.someArrived = all.someArrived || set.mayHaveArrived > 0
			for _, failure := range set.listed {
				listed = list(listed, failure, maxListed)
			}
		}
	}
	for _, failure := range listed {
		all.listed = append(all.listed, failure)
	}
	return errors.Join(unfinished, all.orNil())
}

func (u *unreadFailures) endRound(caller goroutineID, told []listener) {
	u.round++
	u.current = nil
	u.sets = slices.DeleteFunc(u.sets, func(set *failureSet) bool { return set.count == 0 || set.sentBy(caller) })
	if len(u.sets) == 0 || len(u.firstUnheard) >= maxSets {
		u.firstUnheard = nil
	}
	for _, l := range told {
		if len(u.sets) == 0 || l == (listener{id: unknownGoroutine}) {
			continue
		}
		if u.firstUnheard == nil {
			u.firstUnheard = map[listener]uint64{}
		}
		u.firstUnheard[l] = u.round
	}
	if caller != u.lastCaller {
		u.lastCaller = caller
		u.identified.Store(0)
	}
}

func (s *failureSet) sentBy(g goroutineID) bool { return g != unknownGoroutine && s.sender == g }

func (s *failureSet) mayBeSentBy(g goroutineID) bool {
	return s.sentBy(g) || s.sender == unknownGoroutine && !s.predates(g)
}

func (s *failureSet) lacksBound() bool { return s.bound == unknownGoroutine }

// predates reports whether g is known to have begun after the first report of s.
func (s *failureSet) predates(g goroutineID) bool { return !s.lacksBound() && g > s.bound }

func (s *failureSet) tally(failure *Error, n int) {
	s.count += n
	if failure.MayHaveArrived {
		s.mayHaveArrived += n
	}
}

// list appends failure if listed is below limit, or has none of its kind.
func list(listed []*Error, failure *Error, limit int) []*Error {
	if len(listed) < limit || !slices.ContainsFunc(listed, func(other *Error) bool { return errors.Is(other.Kind, failure.Kind) }) {
		return append(listed, failure)
	}
	return listed
}
