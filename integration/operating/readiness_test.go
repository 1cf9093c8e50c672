package operating

import (
	"context"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/topology"
)

// awaitAnswer waits for a status and a body that the pattern matches whole.
func awaitAnswer(t *testing.T, handler http.Handler, status int, pattern string) {
	t.Helper()
	body, last := regexp.MustCompile(`\A`+pattern+`\n\z`), ""
	rig.Eventually(t, "the answer "+pattern, func() bool {
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/ready", nil))
		if text := answer.Body.String(); text != last {
			last = text
			t.Log(answer.Code, text)
		}
		return answer.Code == status && body.MatchString(last)
	})
}

func TestReadinessNamesTheUnhealthyPart(t *testing.T) {
	t.Parallel()
	proxy, url := rig.NewVhost(t).Proxy(t)
	queue := topology.Queue{Name: "billing"}
	client, _ := connect(t, url, surehop.Hooks{}, queue)
	ready := client.Readiness(surehop.ReadinessConfig{Queues: []string{"billing"}})
	awaitAnswer(t, client.Readiness(surehop.ReadinessConfig{}), http.StatusOK, "ready")
	awaitAnswer(t, ready, http.StatusServiceUnavailable, `consumer of "billing": not running`)

	c, err := consumer.New(client, queue, func(context.Context, *surehop.Delivery) error { return nil }, consumer.Config{})
	rig.Must(t, err)
	stop := testapp.Run(t, c.Run)
	awaitAnswer(t, ready, http.StatusOK, "ready")

	proxy.Refuse()
	proxy.Cut()
	awaitAnswer(t, ready, http.StatusServiceUnavailable, `publishing connection: .+\nconsuming connection: .+\nconsumer of "billing": .+`)
	proxy.Restore()
	awaitAnswer(t, ready, http.StatusOK, "ready")

	stop()
	awaitAnswer(t, ready, http.StatusServiceUnavailable, `consumer of "billing": not running`)

	checked := client.Readiness(surehop.ReadinessConfig{Timeout: 10 * time.Millisecond, Checks: map[string]func(context.Context) error{
		"cache": func(context.Context) error { return nil },
		"database": func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		},
		"search": func(context.Context) error { panic("no index") },
	}})
	awaitAnswer(t, checked, http.StatusServiceUnavailable, "database: context deadline exceeded\nsearch: panic: no index")
}
