package otelsteady

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/metric"

	"github.com/steady/steady"
)

var breakerStates = []steady.BreakerState{steady.BreakerClosed, steady.BreakerOpen, steady.BreakerHalfOpen}

// summary joins the partitions and hosts that share a label.
type summary struct {
	breakers          map[steady.BreakerState]int64
	budget            float64 // the lowest
	pace              float64
	inFlight, waiting int64
}

func summarise(stats []steady.HostStats, labels *hostLabels) map[series]*summary {
	summaries := map[series]*summary{}
	for _, h := range stats {
		label := series{labels.of(h.Host), h.Route}
		s := summaries[label]
		if s == nil {
			s = &summary{breakers: map[steady.BreakerState]int64{}, budget: h.Budget}
			summaries[label] = s
		}
		s.breakers[h.Breaker]++
		s.budget = min(s.budget, h.Budget)
		s.pace += h.Pace
		s.inFlight += int64(h.InFlight)
		s.waiting += int64(h.Waiting)
	}
	return summaries
}

func registerGauges(meter metric.Meter, labels *hostLabels, stats func() []steady.HostStats) (metric.Registration, error) {
	breakers, err1 := meter.Int64ObservableGauge("steady.breakers", metric.WithUnit("{breaker}"),
		metric.WithDescription("Breakers in each state: one for each origin, partition and route."))
	budget, err2 := meter.Float64ObservableGauge("steady.budget", metric.WithUnit("{retry}"),
		metric.WithDescription("Retries that may be wasted now; the lowest of the partitions."))
	pace, err3 := meter.Float64ObservableGauge("steady.pace", metric.WithUnit("{request}/s"),
		metric.WithDescription("The learned rate of the routes that are paced; 0 if none is."))
	waiting, err4 := meter.Int64ObservableGauge("steady.waiting", metric.WithUnit("{call}"),
		metric.WithDescription("Calls that are held, paced or queued now."))
	inFlight, err5 := meter.Int64ObservableGauge("steady.calls.active", metric.WithUnit("{call}"),
		metric.WithDescription("Calls that have not returned yet, the waiting ones too."))
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for label, s := range summarise(stats(), labels) {
			for _, state := range breakerStates {
				o.ObserveInt64(breakers, s.breakers[state], metric.WithAttributeSet(label.with(stateKey.String(state.String()))))
			}
			host := metric.WithAttributeSet(label.with())
			o.ObserveFloat64(budget, s.budget, host)
			o.ObserveFloat64(pace, s.pace, host)
			o.ObserveInt64(waiting, s.waiting, host)
			o.ObserveInt64(inFlight, s.inFlight, host)
		}
		return nil
	}, breakers, budget, pace, waiting, inFlight)
}
