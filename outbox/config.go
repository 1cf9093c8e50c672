package outbox

import (
	"cmp"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/defaultlog"
	"github.com/surehop/surehop/internal/retry"
)

// Config tunes an Outbox and its relays. The zero value is ready to use.
type Config struct {
	// MaxBodySize is the largest body that Add accepts. The default is 16 MiB,
	// which is RabbitMQ's.
	MaxBodySize int

	// MaxAttempts is how often a row may fail by its own fault before it is
	// parked. Outages do not count. The default is 20, about a quarter of an hour.
	MaxAttempts int
	// RetryDelay is the wait after a row's first failure. It doubles each time,
	// to at most 60 times as long. The default is one second.
	RetryDelay time.Duration

	// PollInterval is about how long an idle relay waits between looks for rows
	// that nobody woke it for. The default is 200 ms.
	PollInterval time.Duration
	// Lease is how long a silent relay keeps its part of the outbox before others
	// take over. The default is 6 seconds, and the least is 100 ms.
	Lease time.Duration
	// MaxBufferedBytes bounds the messages that one relay has in memory; it is
	// exceeded by one message at most. The default is 32 MiB.
	MaxBufferedBytes int

	// Hooks.Enqueue runs for each added message. Pass the client's Hooks().
	Hooks surehop.Hooks
	// Logger gets failed rows and database errors. By default they go to
	// slog.Default(). zap.NewNop() gives silence.
	Logger *zap.Logger
}

const minLease = 100 * time.Millisecond

func (c Config) withDefaults() Config {
	c.MaxBodySize = cmp.Or(c.MaxBodySize, 16<<20)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 20)
	c.RetryDelay = cmp.Or(c.RetryDelay, time.Second)
	c.PollInterval = cmp.Or(c.PollInterval, 200*time.Millisecond)
	c.Lease = cmp.Or(c.Lease, 6*time.Second)
	c.MaxBufferedBytes = cmp.Or(c.MaxBufferedBytes, 32<<20)
	c.Logger = cmp.Or(c.Logger, defaultlog.New())
	return c
}

func (c Config) validate() error {
	for _, field := range []struct {
		name     string
		negative bool
	}{
		{"MaxBodySize", c.MaxBodySize < 0},
		{"MaxAttempts", c.MaxAttempts < 0},
		{"RetryDelay", c.RetryDelay < 0},
		{"PollInterval", c.PollInterval < 0},
		{"MaxBufferedBytes", c.MaxBufferedBytes < 0},
	} {
		if field.negative {
			return fmt.Errorf("outbox: Config.%s is negative", field.name)
		}
	}
	if c.Lease < minLease {
		return fmt.Errorf("outbox: Config.Lease is %v; the least is %v", c.Lease, minLease)
	}
	return nil
}

func (c Config) maxRetryDelay() time.Duration {
	return 60 * c.RetryDelay
}

// retryDelay is the wait after a row has failed attempts times.
func (c Config) retryDelay(attempts int) time.Duration {
	const doublingsToLimit = 6
	delays := retry.Backoff(c.RetryDelay, c.maxRetryDelay())
	for range min(attempts-1, doublingsToLimit) {
		delays.NextBackOff()
	}
	return delays.NextBackOff()
}
