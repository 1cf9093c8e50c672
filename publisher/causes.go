package publisher

import (
	"context"
	"fmt"
	"slices"

	"github.com/surehop/surehop/internal/broker"
)

var errTimedOut = fmt.Errorf("no result within the publisher's Timeout: %w", context.DeadlineExceeded)

// contextCause is ctx's error, with the reason that its canceller gave. A caller's
// reason is only quoted, not wrapped. It may be another message's failure, as in an
// errgroup, and errors.Is must not find that one's kind.
func contextCause(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if slices.Contains([]error{err, errTimedOut, ErrClosed}, cause) {
		return cause
	}
	return fmt.Errorf("%w: %s", err, cause.Error())
}

// withConnectionState adds to cause what is wrong with the publishing connection.
func withConnectionState(client *broker.Client, cause error) error {
	switch health := client.Publish.Health(); {
	case health.Blocked:
		return fmt.Errorf("%w (the broker has blocked publishing: %s)", cause, health.BlockedReason)
	case !health.Connected:
		return fmt.Errorf("%w (not connected: %s)", cause, health.Err.Error())
	}
	return cause
}
