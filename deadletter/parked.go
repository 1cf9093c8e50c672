package deadletter

import (
	"errors"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/wire"
)

// Parked is a message as it was first published, and why it was parked.
type Parked struct {
	surehop.Message

	// Error is the handler's last error, or the broker's reason, such as
	// "dead-lettered by the broker: expired".
	Error string
	// Attempts counts the runs of the handler that failed.
	Attempts int
	// ParkedAt is zero for a message that something else put in the dead queue.
	ParkedAt time.Time
	// Queue is the queue in which the message failed.
	Queue string
	// ClaimedUserID is the sender's name if the reader cannot prove it, because the
	// message was parked under another login. UserID is then empty.
	ClaimedUserID string
	// Unreadable says why the headers and properties could not be read. Such a
	// message cannot be replayed.
	Unreadable string
}

func decode(d *amqp.Delivery, login string) Parked {
	message, trail := wire.Decode(d, login)
	parked := Parked{
		Message: surehop.Message(message), Error: trail.Error, Attempts: trail.Attempts,
		ParkedAt: trail.FailedAt, Queue: trail.Queue, Unreadable: trail.Unreadable, ClaimedUserID: message.ClaimedUserID(),
	}
	if trail.DeathReason != "" {
		parked.Error = "dead-lettered by the broker: " + trail.DeathReason
		if trail.Error != "" {
			parked.Error += "; before that: " + trail.Error
		}
	}
	return parked
}

// Filter accepts the messages that meet all of its conditions. The zero value
// accepts every message, but Purge refuses it.
type Filter struct {
	// All lets Purge take a filter that has no condition. Conditions still apply.
	All bool
	// IDs, unless nil, must include the message's. An empty list that is not nil
	// accepts no message.
	IDs []string
	// Error must be part of the message's Error, in any case.
	Error string
	// OlderThan and NewerThan bound how long before the call the message was
	// parked. Neither accepts a message without a ParkedAt.
	OlderThan, NewerThan time.Duration
	// Limit ends the call after this many matches. Zero means no limit.
	Limit int
}

func (f Filter) validate() error {
	if f.OlderThan < 0 || f.NewerThan < 0 || f.Limit < 0 {
		return errors.New("a filter's ages and limit cannot be negative")
	}
	return nil
}

// validateForPurge refuses a filter that may accept more than the caller meant.
func (f Filter) validateForPurge() error {
	switch {
	case slices.Contains(f.IDs, ""):
		return errors.New("deadletter: Filter.IDs has an empty ID, which would purge every message that has none")
	case !f.All && f.IDs == nil && strings.TrimSpace(f.Error) == "" && f.OlderThan == 0 && f.NewerThan == 0:
		return errors.New("deadletter: the filter has no condition; set Filter.All to purge every message")
	}
	return nil
}

// matcher returns the test for a call that began at start.
func (f Filter) matcher(start time.Time) func(*Parked) bool {
	ids, text := slices.Sorted(slices.Values(f.IDs)), strings.ToLower(f.Error)
	return func(p *Parked) bool {
		_, listed := slices.BinarySearch(ids, p.ID)
		age, dated := start.Sub(p.ParkedAt), !p.ParkedAt.IsZero()
		return (listed || f.IDs == nil) &&
			(text == "" || strings.Contains(strings.ToLower(p.Error), text)) &&
			(f.OlderThan == 0 || dated && age >= f.OlderThan) &&
			(f.NewerThan == 0 || dated && age <= f.NewerThan)
	}
}
