package otelsteady

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"

	"github.com/steady/steady"
)

// counters are the metrics that events feed. Sums of Stats would fall when a
// host is evicted.
type counters struct {
	labels                 *hostLabels
	events                 map[steady.EventKind]metric.Int64Counter
	waited                 metric.Float64Counter
	duration, callDuration metric.Float64Histogram
}

func newCounters(meter metric.Meter, labels *hostLabels) (*counters, error) {
	c := &counters{labels: labels, events: map[steady.EventKind]metric.Int64Counter{}}
	for _, m := range []struct {
		kind             steady.EventKind
		name, unit, help string
	}{
		{steady.EventAttempt, "steady.attempts", "{attempt}", "Requests that ended, by outcome."},
		{steady.EventRetry, "steady.retries", "{retry}", "Retries that were scheduled, by reason."},
		{steady.EventStop, "steady.stops", "{call}", "Calls that gave up, by reason."},
		{steady.EventHedge, "steady.hedges", "{request}", "Extra copies that were sent."},
		{steady.EventResume, "steady.resumes", "{request}", "Resumptions of broken downloads."},
		{steady.EventBreaker, "steady.breaker.transitions", "{transition}", "Moves of a breaker, by new state."},
		{steady.EventLimiter, "steady.limiter.outages", "{outage}", "Times that the fleet's Limiter went out of reach."},
	} {
		counter, err := meter.Int64Counter(m.name, metric.WithUnit(m.unit), metric.WithDescription(m.help))
		if err != nil {
			return nil, err
		}
		c.events[m.kind] = counter
	}
	var errs [3]error
	c.waited, errs[0] = meter.Float64Counter("steady.wait.time", metric.WithUnit("s"),
		metric.WithDescription("Time that calls spent waiting, by reason."))
	// otelhttp has this one too, but with a series for every host.
	c.duration, errs[1] = meter.Float64Histogram("http.client.request.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of HTTP client requests."),
		metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10))
	c.callDuration, errs[2] = meter.Float64Histogram("steady.call.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of whole calls, with all their attempts and waits."),
		metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120))
	return c, errors.Join(errs[:]...)
}

func (c *counters) record(ctx context.Context, e steady.Event) {
	host := series{c.labels.of(e.Host), e.Route}
	count := func(attrs ...attribute.KeyValue) {
		c.events[e.Kind].Add(ctx, 1, metric.WithAttributeSet(host.with(attrs...)))
	}
	wait := func(reason steady.Reason) {
		c.waited.Add(ctx, e.Wait.Seconds(), metric.WithAttributeSet(host.with(reasonKey.String(string(reason)))))
	}
	switch e.Kind {
	case steady.EventAttempt:
		count(outcomeKey.String(cmp.Or(string(e.Reason), "answered")))
		c.duration.Record(ctx, e.Took.Seconds(), metric.WithAttributeSet(host.with(httpAttributes(e)...)))
	case steady.EventCall:
		c.callDuration.Record(ctx, e.Took.Seconds(), metric.WithAttributeSet(host.with(httpAttributes(e)...)))
	case steady.EventLimiter:
		if e.Err != nil {
			count()
		}
	case steady.EventRetry:
		count(reasonKey.String(string(e.Reason)))
		wait("backoff")
	case steady.EventResume:
		count()
		wait("backoff")
	case steady.EventWait:
		wait(e.Reason)
	case steady.EventStop:
		count(reasonKey.String(string(e.Reason)))
	case steady.EventHedge:
		count()
	case steady.EventBreaker:
		count(stateKey.String(e.Breaker.String()))
	}
}

func httpAttributes(e steady.Event) []attribute.KeyValue {
	method := semconv.HTTPRequestMethodKey.String(methodOr(e.Method, other))
	status := semconv.HTTPResponseStatusCode(e.Status)
	switch {
	case e.Status == 0 && (errors.Is(e.Err, steady.ErrCircuitOpen) || errors.Is(e.Err, steady.ErrRateLimited)) && e.Kind == steady.EventCall:
		return []attribute.KeyValue{method, semconv.ErrorTypeKey.String(string(e.Reason))}
	case e.Status == 0:
		return []attribute.KeyValue{method, semconv.ErrorTypeKey.String(errorType(e.Err))}
	case e.Status >= http.StatusBadRequest:
		return []attribute.KeyValue{method, status, semconv.ErrorTypeKey.String(strconv.Itoa(e.Status))}
	}
	return []attribute.KeyValue{method, status}
}
