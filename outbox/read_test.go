package outbox

import (
	"testing"
	"time"
)

func TestListingWaitsOnlyWhileTheBrokerHasPlenty(t *testing.T) {
	for _, c := range []struct {
		name            string
		listing         listing
		queued, sending int
		want            time.Duration
	}{
		{"a backlog that is listed to its end", listing{woken: true}, busyQueue, busySending, time.Second},
		{"a backlog with more to list", listing{full: true}, busyQueue, busySending, 0},
		{"the end of a backlog", listing{woken: true}, busyQueue - 1, busySending, 0},
		{"a few hot keys", listing{woken: true}, busyQueue, 8, 0},
	} {
		if got := c.listing.pause(c.queued, c.sending); got != c.want {
			t.Errorf("%s: the pause is %v, want %v", c.name, got, c.want)
		}
	}
}
