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
// Any goroutine may be waiting to hear of a failure, so each gets it once. It is
// forgotten only when it is read from its Confirmation, or reported to the goroutine
// that sent the message. Every bound errs towards reporting. The zero value is ready.
type unreadFailures struct {
	identified atomic.Int32

	mu sync.Mutex // guards the fields below, all failureSets, and Confirmation.keptIn
	// round counts the reports so far.
	round uint64
	sets  []*failureSet // oldest first
	// current has the sets of this round, by sender.
	current map[goroutineID]*failureSet
	// firstUnheard is, for each goroutine, the round that followed its last report.
	firstUnheard map[goroutineID]uint64
	lastCaller   goroutineID
}

// failureSet holds the failures that one sender had between two reports.
type failureSet struct {
	round  uint64
	sender goroutineID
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
// one, whose sender is then unknown.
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

// report returns the failures that caller has not had yet, joined to unfinished,
// which is the error for the messages that still have no result.
func (u *unreadFailures) report(caller goroutineID, unfinished error) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	all := failures{someArrived: unfinished != nil}
	var listed []*Error
	// The caller's own failures are listed first.
	for _, own := range [...]bool{true, false} {
		for _, set := range u.sets {
			if set.round < u.firstUnheard[caller] || set.sentBy(caller) != own {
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
	u.endRound(caller)
	return errors.Join(unfinished, all.orNil())
}

func (u *unreadFailures) endRound(caller goroutineID) {
	u.round++
	u.current = nil
	u.sets = slices.DeleteFunc(u.sets, func(set *failureSet) bool { return set.count == 0 || set.sentBy(caller) })
	if len(u.sets) == 0 || len(u.firstUnheard) == maxSets {
		u.firstUnheard = nil
	}
	if len(u.sets) > 0 && caller != unknownGoroutine {
		if u.firstUnheard == nil {
			u.firstUnheard = map[goroutineID]uint64{}
		}
		u.firstUnheard[caller] = u.round
	}
	if caller != u.lastCaller {
		u.lastCaller = caller
		u.identified.Store(0)
	}
}

func (s *failureSet) sentBy(g goroutineID) bool { return g != unknownGoroutine && s.sender == g }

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
