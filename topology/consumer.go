package topology

import (
	"context"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/declare"
)

// Declared says what a consumer of a queue can rely on.
type Declared = declare.Declared

// Ensure declares q for a consumer.
func Ensure(ctx context.Context, client *surehop.Client, q Queue) (Declared, error) {
	return declare.Ensure(ctx, broker.Of(client), declare.Queue(q))
}

// EffectiveType is Type with its default filled in.
func (q Queue) EffectiveType() QueueType { return declare.Queue(q).EffectiveType() }

// Delays is Retry with its default filled in.
func (q Queue) Delays() []time.Duration { return declare.Queue(q).Delays() }

// CrashQueue is the name of the queue that holds the consumers' crash markers.
func (q Queue) CrashQueue() string { return declare.Queue(q).CrashQueue() }
