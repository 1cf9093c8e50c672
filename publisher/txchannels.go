package publisher

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/surehop/surehop/internal/broker"
)

const (
	// maxTxChannels is how many AMQP transactions a publisher has at once.
	maxTxChannels = 16
	allCallers    = math.MaxInt64
)

// txChannels lends out channels in transaction mode, and counts the callers who
// wait for a transaction.
type txChannels struct {
	// A turn is the right to use a channel. It can outlast its caller.
	callers, turns *semaphore.Weighted

	mu     sync.Mutex // guards the fields below
	idle   []*channel
	closed bool
}

func newTxChannels() *txChannels {
	return &txChannels{callers: semaphore.NewWeighted(allCallers), turns: semaphore.NewWeighted(maxTxChannels)}
}

// enter counts a caller until leave. It is false during drain.
func (t *txChannels) enter() bool { return t.callers.TryAcquire(1) }

func (t *txChannels) leave() { t.callers.Release(1) }

// drain waits for the callers.
func (t *txChannels) drain(ctx context.Context) error {
	if !t.callers.TryAcquire(allCallers) && t.callers.Acquire(ctx, allCallers) != nil {
		return fmt.Errorf("a transaction is %w: %w", ErrUnconfirmed, ctx.Err())
	}
	t.callers.Release(allCallers)
	return nil
}

// borrow waits for a turn, and returns an idle channel or a new one. It fails during
// an alarm, so that the transaction can still be reported as not sent.
func (t *txChannels) borrow(ctx context.Context, conn *broker.Conn, config Config) (ch *channel, err error) {
	if err := t.turns.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if reason, lifted := conn.Blocked(); lifted != nil {
		err = errors.New(reason)
	} else if ch = t.takeIdle(); ch == nil {
		ch, err = openChannel(ctx, conn, config, (*amqp.Channel).Tx)
	}
	if err != nil {
		t.turns.Release(1)
	}
	return ch, err
}

// giveBack ends a turn. A channel that is not reusable is closed, which rolls back.
func (t *txChannels) giveBack(ch *channel, reusable bool) {
	defer t.turns.Release(1)
	t.mu.Lock()
	defer t.mu.Unlock()
	if reusable && !t.closed {
		t.idle = append(t.idle, ch)
	} else {
		ch.close()
	}
}

// takeIdle returns an idle channel that is still open, or nil.
func (t *txChannels) takeIdle() *channel {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.idle) > 0 {
		ch := t.idle[len(t.idle)-1]
		if t.idle = t.idle[:len(t.idle)-1]; !ch.ended() {
			return ch
		}
	}
	return nil
}

func (t *txChannels) closeIdle() {
	for ch := t.takeIdle(); ch != nil; ch = t.takeIdle() {
		ch.close()
	}
}

// close closes each channel as soon as it is idle.
func (t *txChannels) close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.closeIdle()
}
