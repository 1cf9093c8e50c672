package otelsurehop

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/wire"
)

// operation is one kind of step in a message's life.
type operation struct {
	// kind is its messaging.operation.type, whose value is also its name.
	kind      attribute.KeyValue
	errorType func(error) attribute.KeyValue
	duration  metric.Float64Histogram
	count     metric.Int64Counter
}

func (t *Telemetry) enqueue(ctx context.Context, msg *surehop.Message) func(error) {
	return t.produce(ctx, &t.creating, msg, trace.SpanKindProducer)
}

func (t *Telemetry) publish(ctx context.Context, msg *surehop.Message) func(error) {
	return t.produce(ctx, &t.sending, msg, trace.SpanKindClient)
}

// produce makes a new span the message's creation context, from which consumers
// go on. A message that is only passed on, as by a relay, keeps the one it has,
// and gets a span of passingKind under it.
func (t *Telemetry) produce(ctx context.Context, op *operation, msg *surehop.Message, passingKind trace.SpanKind) func(error) {
	attributes := messageAttributes(msg, "")
	if (*wire.Message)(msg).Resent() || !trace.SpanContextFromContext(ctx).IsValid() {
		if created, link := t.extract(ctx, msg); link != nil {
			_, done := t.start(created, op, exchangeLabel(msg.Exchange), attributes, passingKind, link)
			return done
		}
	}
	ctx, done := t.start(ctx, op, exchangeLabel(msg.Exchange), attributes, trace.SpanKindProducer, nil)
	if trace.SpanContextFromContext(ctx).IsValid() {
		delete(msg.Headers, "tracestate") // a forwarded message's belongs to its old traceparent
	}
	t.propagator.Inject(ctx, headers(msg.Headers))
	return done
}

func (t *Telemetry) handle(ctx context.Context, d *surehop.Delivery) (context.Context, func(error)) {
	ctx, link := t.extract(ctx, &d.Message)
	attributes := append(messageAttributes(&d.Message, d.Queue), attemptKey.Int(d.Attempt), redeliveredKey.Bool(d.Redelivered))
	return t.start(ctx, &t.processing, queueLabel(d.Queue), attributes, trace.SpanKindConsumer, link)
}

// extract adds what msg's headers carry to ctx. If that includes a creation
// context, it also returns a link to it.
func (t *Telemetry) extract(ctx context.Context, msg *surehop.Message) (context.Context, []trace.Link) {
	extracted := t.propagator.Extract(ctx, headers(msg.Headers))
	creation := trace.SpanContextFromContext(extracted)
	if !creation.IsValid() || creation.Equal(trace.SpanContextFromContext(ctx)) {
		return extracted, nil
	}
	return extracted, []trace.Link{{SpanContext: creation}}
}

// start begins op's span. The returned function ends it and records op's metrics.
// destination names both, so it must have few values.
func (t *Telemetry) start(ctx context.Context, op *operation, destination string, attributes []attribute.KeyValue, kind trace.SpanKind, links []trace.Link) (context.Context, func(error)) {
	began, name := time.Now(), op.kind.Value.AsString()
	labels := append(make([]attribute.KeyValue, 0, 5), semconv.MessagingSystemNameRabbitMQ, op.kind, semconv.MessagingOperationName(name))
	ctx, span := t.tracer.Start(ctx, name+" "+destination,
		trace.WithSpanKind(kind), trace.WithLinks(links...), trace.WithAttributes(append(attributes, labels...)...))
	return ctx, func(err error) {
		labels = append(labels, semconv.MessagingDestinationName(destination))
		if err != nil {
			class := op.errorType(err)
			labels = append(labels, class)
			span.SetAttributes(class)
			span.SetStatus(codes.Error, text(err.Error()))
		}
		span.End()
		set := metric.WithAttributeSet(attribute.NewSet(labels...))
		op.duration.Record(ctx, time.Since(began).Seconds(), set)
		op.count.Add(ctx, 1, set)
	}
}

// headers carries trace context in a message.
type headers map[string]any

func (h headers) Get(name string) string {
	switch value := h[name].(type) {
	case string:
		return value
	case []byte: // as some other clients send it
		return string(value)
	}
	return ""
}

func (h headers) Set(name, value string) { h[name] = value }

func (h headers) Keys() []string {
	names := make([]string, 0, len(h))
	for name := range h {
		names = append(names, name)
	}
	return names
}
