package declare

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/wire"
)

// flushNewQueues makes the quorum queues among created survive a kill of the broker.
//
// A node keeps its record of the newest quorum queue in a write cache for a
// second or more. Killed in that time, it comes back without the queue's confirmed
// messages. Creating another quorum queue flushes the cache, so flushNewQueues creates
// one and deletes it. A refusal leaves things as they were, and is no failure.
func (s *session) flushNewQueues(ctx context.Context, created []Resource) {
	at := slices.IndexFunc(created, Resource.quorumQueue)
	if at < 0 {
		return
	}
	// The name starts as the queue's does, which is what permissions usually match.
	name, suffix := created[at].Name, ".sync."+rand.Text()[:8]
	name = strings.ToValidUTF8(name[:min(len(name), wire.MaxShortString-len(suffix))], "") + suffix
	args := amqp.Table{argType: string(Quorum), argExpires: 60_000, "x-queue-leader-locator": "client-local"}
	_ = s.call(ctx, func(ch *amqp.Channel) error {
		if _, err := ch.QueueDeclare(name, true, false, false, false, args); err != nil {
			return err
		}
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	})
}

func (r Resource) quorumQueue() bool {
	return r.Kind == QueueEntity && r.Type == string(Quorum) && !r.Existing
}
