// Package otelsteady reports what a [steady.Transport] does to OpenTelemetry: a
// span for each attempt, and metrics on attempts, retries, waits, breakers,
// budgets and pacing.
//
// It records no query string, URL user, header, body or partition name, and the
// number of metric series is bounded however many hosts are called.
package otelsteady

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/steady/steady"
)

const (
	scope           = "github.com/steady/steady/otelsteady"
	defaultMaxHosts = 100
)

// Config says where telemetry goes. The zero value uses OpenTelemetry's globals.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	Propagator     propagation.TextMapPropagator

	// Attributes go on each attempt's span and each metric. Give transports that share
	// a MeterProvider different ones, or their gauges collide.
	Attributes []attribute.KeyValue

	// MaxHosts is how many origins are named in metrics, first come first
	// served. The rest share the address "_OTHER". The default is 100, and
	// [steady.Off] names none. Spans always name their host.
	MaxHosts int

	// HidePath leaves the path out of url.full in spans, for APIs whose paths
	// hold secrets, as webhook URLs do.
	HidePath bool
}

// Instrument makes t report to OpenTelemetry. It wraps t.Base and t.Observe, so
// call it once, after setting those and before t's first request.
//
// The MeterProvider keeps t alive to read its gauges. Call unregister to end
// that, if t does not last as long as the provider.
func Instrument(t *steady.Transport, cfg Config) (unregister func() error, err error) {
	if _, again := t.Base.(*tracingBase); again {
		return nil, errors.New("otelsteady: the transport is instrumented already")
	}
	if cfg.MaxHosts < steady.Off {
		return nil, fmt.Errorf("otelsteady: MaxHosts is %d: want a positive value, or Off", cfg.MaxHosts)
	}
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	meter := cfg.MeterProvider.Meter(scope)
	labels := newHostLabels(cmp.Or(cfg.MaxHosts, defaultMaxHosts), cfg.Attributes)
	counters, err := newCounters(meter, labels)
	if err != nil {
		return nil, fmt.Errorf("otelsteady: %w", err)
	}
	gauges, err := registerGauges(meter, labels, t.Stats)
	if err != nil {
		return nil, fmt.Errorf("otelsteady: %w", err)
	}

	if t.Base == nil {
		t.Base = steady.DefaultBase()
	}
	t.Base = newTracingBase(t.Base, cfg)
	next := t.Observe
	t.Observe = func(ctx context.Context, e steady.Event) {
		counters.record(ctx, e)
		annotate(ctx, e)
		if next != nil {
			next(ctx, e)
		}
	}
	return gauges.Unregister, nil
}
