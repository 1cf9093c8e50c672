package declare

import (
	"context"

	"github.com/surehop/surehop/internal/broker"
)

// Create declares layout unless it differs from the broker, and has the client
// restore it after each reconnect.
func Create(ctx context.Context, client *broker.Client, layout Layout) error {
	return withSession(ctx, client, func(s *session) {
		recordOf(client).forgetSomeFinished(ctx, s, layout)
		absent := s.compare(ctx, layout.Resources)
		if s.failed() {
			return
		}
		s.create(ctx, Layout{absent, layout.Routes})
		if s.flushNewQueues(ctx, absent); !s.failed() {
			recordOf(client).add(layout)
		}
	})
}

// Verify compares layout with the broker, except for its temporary queues.
func Verify(ctx context.Context, client *broker.Client, layout Layout) error {
	lasting := layout.filter(func(r Resource) bool { return !r.temporaryQueue() })
	return withSession(ctx, client, func(s *session) {
		for _, r := range s.compare(ctx, lasting.Resources) {
			s.conflicts.Missing = append(s.conflicts.Missing, r.Entity)
		}
	})
}
