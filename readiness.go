package surehop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/surehop/surehop/internal/callback"
)

// ReadinessConfig says what must work besides the client's connections and its
// running consumers. The zero value adds nothing.
type ReadinessConfig struct {
	// Queues must each have a consumer. Health knows only the consumers whose Run
	// is in progress, so this catches one that has not begun or has ended.
	Queues []string
	// Checks are the service's other parts by name, such as "database" with
	// db.PingContext. They run concurrently for each request, and must return
	// when ctx ends. Their errors are shown to whoever asks.
	Checks map[string]func(ctx context.Context) error
	// Timeout bounds the Checks. Default: 800 ms, so that a probe that waits one
	// second still gets the reason.
	Timeout time.Duration
}

// Readiness returns a handler that answers 200 if all is well, and otherwise 503
// with a line of plain text for each unhealthy part. It asks nothing of the broker.
//
// It is no liveness probe: the client recovers by itself, and a restart would not help.
func (c *Client) Readiness(config ReadinessConfig) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		health := c.Health()
		if err := errors.Join(health.Err(), config.unconsumed(health), config.check(r.Context())); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ready")
	})
}

func (c ReadinessConfig) unconsumed(health Health) error {
	var errs []error
	for _, queue := range c.Queues {
		if !slices.ContainsFunc(health.Consumers, func(h ConsumerHealth) bool { return h.Queue == queue }) {
			errs = append(errs, fmt.Errorf("consumer of %q: not running", queue))
		}
	}
	return errors.Join(errs...)
}

func (c ReadinessConfig) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.Timeout, 800*time.Millisecond))
	defer cancel()
	errs := make([]error, len(c.Checks))
	var checks sync.WaitGroup
	for i, name := range slices.Sorted(maps.Keys(c.Checks)) {
		checks.Go(func() {
			if err := callback.Run(func() error { return c.Checks[name](ctx) }); err != nil {
				errs[i] = fmt.Errorf("%s: %w", name, err)
			}
		})
	}
	checks.Wait()
	return errors.Join(errs...)
}
