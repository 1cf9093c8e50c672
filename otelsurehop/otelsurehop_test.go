package otelsurehop_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/internal/wire"
	"github.com/surehop/surehop/otelsurehop"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/publisher"
)

const (
	foreignTrace  = "0af7651916cd43dd8448eb211c80319c"
	foreignParent = "00-" + foreignTrace + "-b7ad6b7169203331-01"
)

type recording struct {
	*otelsurehop.Telemetry

	hooks  surehop.Hooks
	tracer trace.Tracer
	spans  *tracetest.SpanRecorder
	reader *sdkmetric.ManualReader
}

func record(t *testing.T) *recording {
	t.Helper()
	r := &recording{spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	telemetry, err := otelsurehop.New(otelsurehop.Config{
		TracerProvider: tracers,
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader)),
	})
	if err != nil {
		t.Fatal(err)
	}
	r.Telemetry, r.hooks, r.tracer = telemetry, telemetry.Hooks(), tracers.Tracer("test")
	return r
}

func (r *recording) lastSpan() sdktrace.ReadOnlySpan {
	ended := r.spans.Ended()
	return ended[len(ended)-1]
}

func (r *recording) handle(ctx context.Context, d surehop.Delivery, result error) sdktrace.ReadOnlySpan {
	_, done := r.hooks.Handle(ctx, &d)
	done(result)
	return r.lastSpan()
}

// wantMetrics compares every series, written as name{labels}. A histogram's value is its sum.
func (r *recording) wantMetrics(t *testing.T, want map[string]float64) {
	t.Helper()
	var data metricdata.ResourceMetrics
	if err := r.reader.Collect(t.Context(), &data); err != nil {
		t.Fatal(err)
	}
	got := map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			put := func(labels attribute.Set, value float64) {
				got[m.Name+"{"+labels.Encoded(attribute.DefaultEncoder())+"}"] = value
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				putAll(put, data.DataPoints)
			case metricdata.Sum[float64]:
				putAll(put, data.DataPoints)
			case metricdata.Gauge[float64]:
				putAll(put, data.DataPoints)
			case metricdata.Histogram[float64]:
				for _, point := range data.DataPoints {
					put(point.Attributes, point.Sum)
				}
			}
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func putAll[N int64 | float64](put func(attribute.Set, float64), points []metricdata.DataPoint[N]) {
	for _, point := range points {
		put(point.Attributes, float64(point.Value))
	}
}

func attributesOf(span sdktrace.ReadOnlySpan) map[string]string {
	all := map[string]string{}
	for _, a := range span.Attributes() {
		all[string(a.Key)] = fmt.Sprint(a.Value.AsInterface())
	}
	return all
}

func TestSpanAttributes(t *testing.T) {
	r := record(t)
	msg := surehop.Message{Exchange: "shop", RoutingKey: "order.42", ID: "m1", CorrelationID: "c1", Body: []byte("body")}
	span := r.handle(t.Context(), surehop.Delivery{Message: msg, Queue: "billing", Attempt: 2}, consumer.Permanent(fmt.Errorf("read: %w", &fs.PathError{Err: fs.ErrClosed})))
	want := map[string]string{
		"messaging.system.name":             "rabbitmq",
		"messaging.operation.name":          "process",
		"messaging.operation.type":          "process",
		"messaging.destination.name":        "shop:order.42:billing",
		"messaging.message.id":              "m1",
		"messaging.message.conversation_id": "c1",
		"messaging.message.body.size":       "4",
		"rabbitmq.destination.routing_key":  "order.42",
		"surehop.attempt":                   "2",
		"surehop.redelivered":               "false",
		"error.type":                        "*fs.PathError",
	}
	if got := attributesOf(span); !maps.Equal(got, want) || span.Status().Code != codes.Error {
		t.Errorf("got %v with status %v, want %v", got, span.Status(), want)
	}
}

func TestDestinations(t *testing.T) {
	for _, c := range []struct{ exchange, key, queue, span, destination string }{
		{"shop", "order.42", "", "send shop", "shop:order.42"},
		{"shop", "", "", "send shop", "shop"},
		{"", "billing", "", "send amq.default", "billing"},
		{"", "", "", "send amq.default", "amq.default"},
		{"", "billing", "billing", "process billing", "billing"},
		{"shop", "", "amq.gen-x1", "process (anonymous)", "shop:amq.gen-x1"},
	} {
		r, msg := record(t), surehop.Message{Exchange: c.exchange, RoutingKey: c.key, Headers: map[string]any{}}
		if c.queue == "" {
			r.hooks.Publish(t.Context(), &msg)(nil)
		} else {
			r.handle(t.Context(), surehop.Delivery{Message: msg, Queue: c.queue}, nil)
		}
		if span := r.lastSpan(); span.Name() != c.span || attributesOf(span)["messaging.destination.name"] != c.destination {
			t.Errorf("%+v: got %q with %v", c, span.Name(), attributesOf(span))
		}
	}
}

func TestWhichTraceAPublishJoins(t *testing.T) {
	r := record(t)
	ambient, _ := r.tracer.Start(t.Context(), "ambient")
	for name, c := range map[string]struct {
		ctx               context.Context
		relayed, passesOn bool
	}{
		"forwarded by a handler":       {ambient, false, false},
		"replayed outside any trace":   {t.Context(), false, true},
		"relayed inside another trace": {ambient, true, true},
	} {
		msg := surehop.Message{Headers: map[string]any{"traceparent": foreignParent, "tracestate": "vendor=1"}}
		if c.relayed {
			msg = surehop.Message(wire.Resend(wire.Message(msg), false))
		}
		r.hooks.Publish(c.ctx, &msg)(nil)
		span := r.lastSpan()
		want := map[string]any{"traceparent": fmt.Sprintf("00-%s-%s-01", span.SpanContext().TraceID(), span.SpanContext().SpanID())}
		if c.passesOn {
			want = map[string]any{"traceparent": foreignParent, "tracestate": "vendor=1"}
		}
		if (span.Parent().TraceID().String() == foreignTrace) != c.passesOn || !maps.Equal(msg.Headers, want) {
			t.Errorf("%s: parent %v, headers %v", name, span.Parent().TraceID(), msg.Headers)
		}
	}
}

func TestOtherClientsHeaders(t *testing.T) {
	for _, c := range []struct {
		header any
		joins  bool
	}{{foreignParent, true}, {[]byte(foreignParent), true}, {"garbage", false}, {int64(7), false}, {nil, false}} {
		d := surehop.Delivery{Headers: map[string]any{"traceparent": c.header}}
		span := record(t).handle(t.Context(), d, nil)
		if (span.SpanContext().TraceID().String() == foreignTrace) != c.joins || (len(span.Links()) == 1) != c.joins {
			t.Errorf("%#v: trace %v, links %v", c.header, span.SpanContext().TraceID(), span.Links())
		}
	}
}

func TestBytesThatAreNotText(t *testing.T) {
	const raw = "a\xff"
	msg := surehop.Message{Exchange: raw, RoutingKey: raw, ID: raw, CorrelationID: raw}
	span := record(t).handle(t.Context(), surehop.Delivery{Message: msg, Queue: raw}, errors.New(raw))
	if all := fmt.Sprint(span.Name(), span.Status().Description, attributesOf(span)); !utf8.ValidString(all) {
		t.Errorf("%q cannot be exported", all)
	}
}

func TestOperationMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := record(t)
		after := func(took time.Duration, done func(error), result error) {
			time.Sleep(took)
			done(result)
		}
		message := func(key string) *surehop.Message {
			return &surehop.Message{Exchange: "shop", RoutingKey: key, Headers: map[string]any{}}
		}
		after(time.Second, r.hooks.Enqueue(t.Context(), message("order.1")), nil)
		after(2*time.Second, r.hooks.Publish(t.Context(), message("order.1")), nil)
		after(3*time.Second, r.hooks.Publish(t.Context(), message("order.2")), nil)
		after(4*time.Second, r.hooks.Publish(t.Context(), message("typo")), &publisher.Error{Kind: publisher.ErrUnroutable, Cause: fs.ErrNotExist})
		_, done := r.hooks.Handle(t.Context(), &surehop.Delivery{Queue: "billing"})
		after(6*time.Second, done, nil)

		labels := func(destination, operation string) string {
			return fmt.Sprintf("messaging.destination.name=%s,messaging.operation.name=%s,messaging.operation.type=%[2]s,messaging.system.name=rabbitmq}", destination, operation)
		}
		r.wantMetrics(t, map[string]float64{
			"messaging.client.operation.duration{" + labels("shop", "create"):                     1,
			"messaging.client.operation.duration{" + labels("shop", "send"):                       5,
			"messaging.client.operation.duration{error.type=unroutable," + labels("shop", "send"): 4,
			"messaging.client.sent.messages{" + labels("shop", "send"):                            2,
			"messaging.client.sent.messages{error.type=unroutable," + labels("shop", "send"):      1,
			"messaging.process.duration{" + labels("billing", "process"):                          6,
			"messaging.client.consumed.messages{" + labels("billing", "process"):                  1,
		})
	})
}

func TestEventMetrics(t *testing.T) {
	r := record(t)
	for i, kind := range []surehop.EventKind{
		surehop.EventResent, surehop.EventReturned, surehop.EventDuplicate, surehop.EventRetried, surehop.EventParked,
		surehop.EventDiscarded, surehop.EventNoID, surehop.EventReconnected, surehop.EventUnblocked, "unknown",
	} {
		for range i + 1 {
			r.hooks.Event(surehop.Event{Kind: kind, Subject: "x", MessageID: "m1", Duration: 10 * time.Second})
		}
	}
	r.wantMetrics(t, map[string]float64{
		"surehop.publisher.resent{messaging.destination.name=x}":      1,
		"surehop.publisher.returned{messaging.destination.name=x}":    2,
		"surehop.consumer.duplicates{messaging.destination.name=x}":   3,
		"surehop.consumer.retried{messaging.destination.name=x}":      4,
		"surehop.consumer.parked{messaging.destination.name=x}":       5,
		"surehop.consumer.discarded{messaging.destination.name=x}":    6,
		"surehop.consumer.unidentified{messaging.destination.name=x}": 7,
		"surehop.connection.reconnects{surehop.connection.role=x}":    8,
		"surehop.connection.downtime{surehop.connection.role=x}":      80,
		"surehop.connection.blocked_time{surehop.connection.role=x}":  90,
	})
}

type backlogFunc func(context.Context) (outbox.Backlog, error)

func (f backlogFunc) Backlog(ctx context.Context) (outbox.Backlog, error) { return f(ctx) }

func TestASilentDatabaseHidesNoOtherMetric(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := record(t)
		silent, silentErr := r.ObserveOutbox("silent", backlogFunc(func(ctx context.Context) (outbox.Backlog, error) {
			<-ctx.Done()
			return outbox.Backlog{}, ctx.Err()
		}))
		_, err := r.ObserveOutbox("well", backlogFunc(func(context.Context) (outbox.Backlog, error) {
			return outbox.Backlog{Pending: 5, Parked: 2, Scheduled: 3, OldestAge: time.Minute}, nil
		}))
		if err := errors.Join(silentErr, err); err != nil {
			t.Fatal(err)
		}
		want := map[string]float64{
			"surehop.outbox.up{surehop.outbox.name=silent}":      0,
			"surehop.outbox.up{surehop.outbox.name=well}":        1,
			"surehop.outbox.pending{surehop.outbox.name=well}":   5,
			"surehop.outbox.parked{surehop.outbox.name=well}":    2,
			"surehop.outbox.scheduled{surehop.outbox.name=well}": 3,
			"surehop.outbox.age{surehop.outbox.name=well}":       60,
		}
		r.wantMetrics(t, want)

		if err := silent.Unregister(); err != nil {
			t.Fatal(err)
		}
		delete(want, "surehop.outbox.up{surehop.outbox.name=silent}")
		r.wantMetrics(t, want)
	})
}
