package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/surehop/surehop/consumer"
)

// result is how a call of a handler ended.
type result string

const (
	succeeded   result = "succeeded"
	failed      result = "failed" // at the cost of an attempt, or for good
	requeued    result = "requeued"
	discarded   result = "discarded"
	interrupted result = "interrupted" // by the end of its context, at no cost
)

// Handlers return these, so that the journal and the checks can tell them apart.
var (
	errHandler   = errors.New("the handler failed")
	errPermanent = consumer.Permanent(errHandler)
	errRequeue   = consumer.Requeue(errHandler)
	errDiscard   = consumer.Discard(errHandler)
)

func resultOf(ctx context.Context, err error) result {
	switch {
	case err == nil:
		return succeeded
	case errors.Is(err, errDiscard):
		return discarded
	case errors.Is(ctx.Err(), context.Canceled):
		return interrupted
	case errors.Is(err, errRequeue):
		return requeued
	}
	return failed
}

// call is one run of a handler on one message.
type call struct {
	service         *service
	number, attempt int
	result          result
	ended           time.Time
}

// journal has the calls of all services that were alive at the call's end, in that order.
type journal struct {
	mu    sync.Mutex
	calls []call
}

func (j *journal) add(c call) (alive bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if c.ended = time.Now(); !c.service.dead {
		j.calls = append(j.calls, c)
	}
	return !c.service.dead
}

// with returns the calls that had one of the results.
func (j *journal) with(results ...result) []call {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.calls), func(c call) bool { return !slices.Contains(results, c.result) })
}

// numbers returns the messages of the calls that had a result.
func (j *journal) numbers(r result) (numbers []int) {
	for _, c := range j.with(r) {
		numbers = append(numbers, c.number)
	}
	return numbers
}

// checkNothingLost wants each message handled, discarded by its handler, or parked.
func (w *world) checkNothingLost() error {
	done := make([]bool, len(w.sent))
	for _, c := range w.journal.with(succeeded, discarded) {
		done[c.number] = true
	}
	for _, number := range w.parked() {
		done[number] = true
	}
	var lost []int
	for number := range done {
		if !done[number] {
			lost = append(lost, number)
		}
	}
	if len(lost) == 0 {
		return nil
	}
	why := "the broker has deleted none"
	for _, r := range w.Removed() {
		if !r.DeadLettered {
			why = fmt.Sprintf("the broker deleted %s from %s: %s", r.MessageId, r.Queue, r.Reason)
			break
		}
	}
	return fmt.Errorf("lost: %d of %d messages were neither handled nor parked, the first being %d; %s", len(lost), len(done), lost[0], why)
}

// checkOrder wants the first successes of each key in order. A later success is a repeat,
// which a lost ack can cause. If mayAdmit is set, the order may break once a service has
// logged that it can.
func (w *world) checkOrder(mayAdmit bool) error {
	admits, warned := map[*service]bool{}, false
	for _, s := range w.services {
		warned = warned || s.loggedError("out of order")
		admits[s] = mayAdmit && warned
		warned = warned || s.diedWhileWaitingForAnother()
	}
	seen, highest := make([]bool, len(w.sent)), map[string]call{}
	var first error
	var count int
	for _, c := range w.journal.with(succeeded) {
		key := w.sent[c.number].key
		ahead, found := highest[key]
		switch {
		case key == "" || seen[c.number]:
		case !found || ahead.number < c.number:
			highest[key] = c
		case !admits[c.service] && !admits[ahead.service]:
			if count++; first == nil {
				first = fmt.Errorf("%s handled %d of key %s after %s had handled %d", c.service.name, c.number, key, ahead.service.name, ahead.number)
			}
		}
		seen[c.number] = true
	}
	if first != nil {
		return fmt.Errorf("out of order: %d messages were overtaken; %w", count, first)
	}
	return nil
}

// checkAttempts wants no more failures of a message in one service than the queue allows,
// and no fewer before it is parked. mayPark says how many failures may park a message, or 0
// for never. The queue's Retry must be set.
//
// A fault can lose the acks of a message and of each of its retry copies, and each then
// goes through its attempts again. A message with a key has no retry copies.
func (w *world) checkAttempts(faults int, mayPark func(number int) (failures int)) error {
	type messageIn struct {
		service *service
		number  int
	}
	allowed := len(w.queue.Retry) + 1
	inService, inAll := map[messageIn]int{}, map[int]int{}
	for _, c := range w.journal.with(succeeded, failed, requeued, discarded, interrupted) {
		if c.attempt < 1 || c.attempt > allowed {
			return fmt.Errorf("attempts: %s made attempt %d of %d at message %d", c.service.name, c.attempt, allowed, c.number)
		}
		if c.result != failed {
			continue
		}
		here := messageIn{c.service, c.number}
		inAll[c.number]++
		bound := allowed * (1 + faults)
		if w.sent[c.number].key == "" {
			bound *= int(math.Pow(float64(allowed), float64(faults)))
		}
		if inService[here]++; inService[here] > bound {
			return fmt.Errorf("attempts: message %d failed %d times in %s, and the queue allows %d", c.number, inService[here], c.service.name, allowed)
		}
	}
	for _, number := range w.parked() {
		switch needed := mayPark(number); {
		case needed == 0:
			return fmt.Errorf("attempts: the healthy message %d was parked after %d failures", number, inAll[number])
		case inAll[number] < needed:
			return fmt.Errorf("attempts: message %d was parked after %d of %d failures", number, inAll[number], needed)
		}
	}
	return nil
}

// checkMemory bounds the bytes that each service has had unacked at once.
func (w *world) checkMemory(bound int) error {
	for _, s := range w.services {
		if peak := s.PeakUnacked(); peak.Bytes > bound {
			return fmt.Errorf("memory: %s held %d MiB, and the bound is %d MiB", s.name, peak.Bytes>>20, bound>>20)
		}
	}
	return nil
}
