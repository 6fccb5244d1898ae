package otelsteady

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/steady/steady/outbox"
)

const (
	outboxStatusKey = attribute.Key("steady.outbox.status")
	statsTime       = 5 * time.Second // so that a database that hangs does not use up the whole collection
)

// InstrumentOutbox reports an outbox's counts and oldest ages as gauges. It uses only cfg's
// MeterProvider and Attributes. For PostgreSQL, pass the Outbox field of a pgoutbox.Outbox.
//
// Each collection calls box.Stats, so call unregister before closing the outbox.
func InstrumentOutbox(box *outbox.Outbox, cfg Config) (unregister func() error, err error) {
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	meter := cfg.MeterProvider.Meter(scope)
	entries, err1 := meter.Int64ObservableGauge("steady.outbox.entries", metric.WithUnit("{entry}"),
		metric.WithDescription("Stored entries of each status."))
	age, err2 := meter.Float64ObservableGauge("steady.outbox.oldest_age", metric.WithUnit("s"),
		metric.WithDescription("Time since the oldest entry was enqueued; 0 if there is none. Pending includes processing."))
	if err := errors.Join(err1, err2); err != nil {
		return nil, fmt.Errorf("otelsteady: %w", err)
	}

	common := metric.WithAttributes(cfg.Attributes...)
	status := func(s outbox.Status) metric.ObserveOption {
		return metric.WithAttributes(outboxStatusKey.String(s.String()))
	}
	registration, err := meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, statsTime)
		defer cancel()
		stats, err := box.Stats(ctx)
		if err != nil {
			// The SDK exports nothing at all after a callback's error, and an outage of the database
			// is when the other metrics matter most.
			otel.Handle(fmt.Errorf("otelsteady: %w", err))
			return nil
		}
		o.ObserveInt64(entries, int64(stats.Pending), common, status(outbox.Pending))
		o.ObserveInt64(entries, int64(stats.Processing), common, status(outbox.Processing))
		o.ObserveInt64(entries, int64(stats.Failed), common, status(outbox.Failed))
		o.ObserveFloat64(age, secondsSince(stats.Oldest), common, status(outbox.Pending))
		o.ObserveFloat64(age, secondsSince(stats.OldestFailed), common, status(outbox.Failed))
		return nil
	}, entries, age)
	if err != nil {
		return nil, fmt.Errorf("otelsteady: %w", err)
	}
	return registration.Unregister, nil
}

func secondsSince(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return max(time.Since(t).Seconds(), 0)
}
