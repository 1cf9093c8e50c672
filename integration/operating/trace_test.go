package operating

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	_ "modernc.org/sqlite" // the "sqlite" driver

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/otelsurehop"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/sqlstore"
	"github.com/surehop/surehop/topology"
)

func TestOneTraceFromRequestToHandler(t *testing.T) {
	t.Parallel()
	spans := tracetest.NewSpanRecorder()
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	tracer := tracers.Tracer("test")
	telemetry, err := otelsurehop.New(otelsurehop.Config{TracerProvider: tracers})
	rig.Must(t, err)
	queue := topology.Queue{Name: "billing", Bindings: []topology.Binding{{Exchange: "shop", Key: "#"}}, Retry: []time.Duration{50 * time.Millisecond}}
	client, pub := connect(t, rig.NewVhost(t).URL, telemetry.Hooks(), queue)

	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "orders.db"))
	rig.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	store, err := sqlstore.New(db, sqlstore.Config{Dialect: sqlstore.SQLite})
	rig.Must(t, err)
	rig.Must(t, store.Migrate(t.Context()))
	box, err := outbox.New(store, outbox.Config{Hooks: client.Hooks()})
	rig.Must(t, err)

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, span := tracer.Start(r.Context(), "POST /orders", trace.WithSpanKind(trace.SpanKindServer))
		defer span.End()
		if err := store.Transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
			return box.Add(ctx, tx, surehop.Message{Exchange: "shop", RoutingKey: "order.placed"})
		}); err != nil {
			t.Error(err)
		}
	}))
	response, err := server.Client().Post(server.URL+"/orders", "text/plain", nil)
	rig.Must(t, err)
	rig.Must(t, response.Body.Close())
	server.Close()

	charged := make(chan struct{})
	c, err := consumer.NewTx(client, queue, store, func(ctx context.Context, _ *sql.Tx, d *surehop.Delivery) error {
		if d.Attempt == 1 {
			return errors.New("the bank is busy")
		}
		_, span := tracer.Start(ctx, "charge")
		span.End()
		close(charged)
		return nil
	}, consumer.Config{})
	rig.Must(t, err)
	// The loops run under a span of their own, which must not draw the message into its trace.
	_, service := sdktrace.NewTracerProvider().Tracer("test").Start(t.Context(), "service")
	stopRelay := testapp.Run(t, func(ctx context.Context) error { return box.Relay(trace.ContextWithSpan(ctx, service), pub) })
	stopConsumer := testapp.Run(t, func(ctx context.Context) error { return c.Run(trace.ContextWithSpan(ctx, service)) })
	select {
	case <-charged:
	case <-rig.Context(t).Done():
		t.Fatal("the second attempt never ran")
	}
	stopConsumer()
	stopRelay()
	rig.Eventually(t, "every span to end", func() bool { return len(spans.Ended()) == len(spans.Started()) })

	want := `
POST /orders (server)
  create shop (producer)
    send shop (client)
    process billing (consumer) the bank is busy
    send amq.default (client)
    process billing (consumer)
      charge (internal)`
	if got := tree(spans.Ended(), trace.SpanContext{}, "\n"); got != want {
		t.Errorf("got%s\nwant%s", got, want)
	}
}

// tree draws the descendants of parent, in order of their start.
func tree(spans []sdktrace.ReadOnlySpan, parent trace.SpanContext, indent string) string {
	var drawing strings.Builder
	for _, span := range slices.SortedFunc(slices.Values(spans), func(a, b sdktrace.ReadOnlySpan) int { return a.StartTime().Compare(b.StartTime()) }) {
		if span.Parent().WithRemote(false).Equal(parent) {
			line := fmt.Sprintf("%s (%s) %s", span.Name(), span.SpanKind(), span.Status().Description)
			drawing.WriteString(indent + strings.TrimSpace(line) + tree(spans, span.SpanContext(), indent+"  "))
		}
	}
	return drawing.String()
}
