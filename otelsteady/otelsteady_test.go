package otelsteady_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/steady/steady"
	"github.com/steady/steady/otelsteady"
	st "github.com/steady/steady/steadytest"
)

// rig is an instrumented transport with the real SDK behind it.
type rig struct {
	t          *testing.T
	transport  *steady.Transport
	tracer     trace.Tracer
	spans      *tracetest.SpanRecorder
	reader     *sdkmetric.ManualReader
	unregister func() error
}

func newRig(t *testing.T, transport *steady.Transport, cfg otelsteady.Config) *rig {
	r := &rig{t: t, transport: transport, spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	cfg.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	cfg.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	cfg.Propagator = propagation.TraceContext{}
	r.tracer = cfg.TracerProvider.Tracer("test")
	var err error
	r.unregister, err = otelsteady.Instrument(transport, cfg)
	require.NoError(t, err)
	return r
}

func inMemory(t *testing.T, steps ...http.Handler) *steady.Transport {
	return &steady.Transport{Base: st.Options{InMemory: true}.NewServer(t, steps...).Transport()}
}

func (r *rig) policy(p steady.Policy) {
	require.NoError(r.t, r.transport.Configure(steady.Config{Default: p}))
}

func (r *rig) call(ctx context.Context, method, url string) error {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return err
	}
	resp, err := (&http.Client{Transport: r.transport}).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

func (r *rig) get() error { return r.call(r.t.Context(), http.MethodGet, "https://api.test") }

// series maps "name{labels}" to a value, or to a histogram's count.
type series map[string]float64

func addPoints[N int64 | float64](s series, name string, points []metricdata.DataPoint[N]) {
	for _, p := range points {
		s[seriesName(name, p.Attributes)] = float64(p.Value)
	}
}

func seriesName(name string, attrs attribute.Set) string {
	return name + "{" + attrs.Encoded(attribute.DefaultEncoder()) + "}"
}

func (r *rig) metrics() series {
	var data metricdata.ResourceMetrics
	require.NoError(r.t, r.reader.Collect(context.Background(), &data))
	s := series{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			switch d := m.Data.(type) {
			case metricdata.Sum[int64]:
				addPoints(s, m.Name, d.DataPoints)
			case metricdata.Sum[float64]:
				addPoints(s, m.Name, d.DataPoints)
			case metricdata.Gauge[int64]:
				addPoints(s, m.Name, d.DataPoints)
			case metricdata.Gauge[float64]:
				addPoints(s, m.Name, d.DataPoints)
			case metricdata.Histogram[float64]:
				for _, p := range d.DataPoints {
					s[seriesName(m.Name, p.Attributes)] = float64(p.Count)
				}
			default:
				r.t.Fatalf("%s is a %T", m.Name, d)
			}
		}
	}
	return s
}

func attrsOf(attrs []attribute.KeyValue) map[string]any {
	m := map[string]any{}
	for _, a := range attrs {
		m[string(a.Key)] = a.Value.AsInterface()
	}
	return m
}

const api = "server.address=api.test,server.port=443"

func TestSpanForEachAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := st.Options{InMemory: true, HTTP2: true}.NewServer(t, st.Status(503), st.Hang(), st.Status(200))
		r := newRig(t, &steady.Transport{Base: srv.Transport()}, otelsteady.Config{Attributes: []attribute.KeyValue{attribute.String("client", "shop")}})
		r.policy(steady.Policy{Timeout: steady.Timeout{Attempt: time.Second}})
		ctx, parent := r.tracer.Start(t.Context(), "checkout")
		require.NoError(t, r.call(ctx, http.MethodPost, "https://api.test/orders?page=2"))
		parent.End()

		spans := r.spans.Ended()
		require.Len(t, spans, 4)
		for i, span := range spans[:3] {
			assert.Equal(t, "POST", span.Name())
			assert.Equal(t, trace.SpanKindClient, span.SpanKind())
			assert.Equal(t, parent.SpanContext(), span.Parent())
			assert.Contains(t, srv.Requests()[i].Header.Get("Traceparent"), span.SpanContext().SpanID().String())
			assert.Equal(t, "page=2", srv.Requests()[i].URL.RawQuery)
			assert.Equal(t, i < 2, span.Status().Code == codes.Error)
		}
		assert.Equal(t, map[string]any{
			"client": "shop", "http.request.method": "POST", "url.full": "https://api.test/orders",
			"server.address": "api.test", "server.port": int64(443), "network.protocol.version": "2.0",
			"http.response.status_code": int64(503), "error.type": "503",
		}, attrsOf(spans[0].Attributes()))
		assert.Subset(t, attrsOf(spans[1].Attributes()), map[string]any{"http.request.resend_count": int64(1), "error.type": "timeout"})
		assert.Equal(t, int64(2), attrsOf(spans[2].Attributes())["http.request.resend_count"])

		events := spans[3].Events()
		require.Len(t, events, 2)
		assert.Equal(t, "steady.retry", events[1].Name)
		assert.Equal(t, "timeout", attrsOf(events[1].Attributes)["steady.reason"])
		assert.Contains(t, r.metrics(), "steady.budget{client=shop,"+api+"}")
	})
}

func TestRetryAndBreakerMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, observed := inMemory(t, st.RetryAfter(429, 3*time.Second), st.Status(200), st.Status(503)), 0
		transport.Observe = func(context.Context, steady.Event) { observed++ }
		r := newRig(t, transport, otelsteady.Config{})
		r.policy(steady.Policy{
			Retry:   steady.Retry{BaseDelay: time.Second, Jitter: steady.NoJitter},
			Breaker: steady.Breaker{Failures: 2, Cooldown: time.Minute},
		})
		require.NoError(t, r.get())
		require.NoError(t, r.get())
		require.ErrorIs(t, r.get(), steady.ErrCircuitOpen)

		assert.Positive(t, observed)
		assert.Equal(t, series{
			"steady.attempts{" + api + ",steady.outcome=answered}":              1,
			"steady.attempts{" + api + ",steady.outcome=rate_limit}":            1,
			"steady.attempts{" + api + ",steady.outcome=status}":                2,
			"steady.retries{" + api + ",steady.reason=rate_limit}":              1,
			"steady.retries{" + api + ",steady.reason=status}":                  1,
			"steady.wait.time{" + api + ",steady.reason=backoff}":               5,
			"steady.stops{" + api + ",steady.reason=circuit_open}":              2,
			"steady.breaker.transitions{" + api + ",steady.breaker.state=open}": 1,
			"steady.breakers{" + api + ",steady.breaker.state=closed}":          0,
			"steady.breakers{" + api + ",steady.breaker.state=half-open}":       0,
			"steady.breakers{" + api + ",steady.breaker.state=open}":            1,
			"steady.budget{" + api + "}":                                        transport.Stats()[0].Budget,
			"steady.pace{" + api + "}":                                          0,
			"steady.waiting{" + api + "}":                                       0,
			"steady.calls.active{" + api + "}":                                  0,

			"steady.call.duration{http.request.method=GET,http.response.status_code=200," + api + "}":                1,
			"steady.call.duration{error.type=503,http.request.method=GET,http.response.status_code=503," + api + "}": 1,
			"steady.call.duration{error.type=circuit_open,http.request.method=GET," + api + "}":                      1,

			"http.client.request.duration{http.request.method=GET,http.response.status_code=200," + api + "}":                1,
			"http.client.request.duration{error.type=429,http.request.method=GET,http.response.status_code=429," + api + "}": 1,
			"http.client.request.duration{error.type=503,http.request.method=GET,http.response.status_code=503," + api + "}": 2,
		}, r.metrics())

		require.NoError(t, r.unregister())
		assert.NotContains(t, r.metrics(), "steady.budget{"+api+"}")
	})
}

func TestCallsInFlightAreCountedByRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, inMemory(t, st.Delay(time.Minute, st.Status(200))), otelsteady.Config{})
		require.NoError(t, r.transport.Configure(steady.Config{Routes: map[string]steady.Policy{"GET /orders/{id}": {}}}))
		var wg sync.WaitGroup
		for _, path := range []string{"/orders/1", "/orders/2", "/other"} {
			wg.Go(func() { assert.NoError(t, r.call(t.Context(), http.MethodGet, "https://api.test"+path)) })
		}
		synctest.Wait()
		const route = api + ",steady.route=GET /orders/{id}"
		assert.Subset(t, r.metrics(), series{"steady.calls.active{" + route + "}": 2, "steady.calls.active{" + api + "}": 1})
		wg.Wait()
		assert.Subset(t, r.metrics(), series{
			"steady.calls.active{" + route + "}": 0,
			"steady.call.duration{http.request.method=GET,http.response.status_code=200," + route + "}": 2,
		})
	})
}

func TestPacingMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, inMemory(t, st.For(time.Second, st.Status(429))), otelsteady.Config{})
		var calls sync.WaitGroup
		for range 20 {
			calls.Go(func() { assert.NoError(t, r.get()) })
		}
		time.Sleep(500 * time.Millisecond)
		during := r.metrics()
		calls.Wait()
		assert.Positive(t, during["steady.pace{"+api+"}"])
		assert.Positive(t, during["steady.waiting{"+api+"}"])
		assert.Positive(t, r.metrics()["steady.wait.time{"+api+",steady.reason=pacing}"])
	})
}

func TestHedgesAndResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := st.Header("ETag", `"1"`, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(strings.Repeat("x", 1<<20)))
		}))
		r := newRig(t, inMemory(t, st.CutBody(1000, file), file, st.Hang(), st.Status(200)), otelsteady.Config{})
		require.NoError(t, r.get())
		r.policy(steady.Policy{Hedge: steady.Hedge{Max: 1, Delay: time.Second}})
		require.NoError(t, r.get())
		synctest.Wait()

		assert.Subset(t, r.metrics(), series{"steady.resumes{" + api + "}": 1, "steady.hedges{" + api + "}": 1})
		assert.Len(t, r.spans.Ended(), 4)
	})
}

func TestErrorTypeIgnoresTheCallersCause(t *testing.T) {
	const limit = time.Second
	cause := &net.OpError{Op: "read", Net: "tcp", Err: errors.New("another task failed")}
	for _, k := range []struct {
		name, want string
		ctx        func(context.Context) (context.Context, context.CancelFunc)
	}{
		{"cancelled", "canceled", func(ctx context.Context) (context.Context, context.CancelFunc) {
			ctx, cancel := context.WithCancelCause(ctx)
			time.AfterFunc(limit, func() { cancel(cause) })
			return ctx, func() {}
		}},
		{"a deadline", "timeout", func(ctx context.Context) (context.Context, context.CancelFunc) {
			return context.WithTimeoutCause(ctx, limit, cause)
		}},
		{"Timeout.Total", "timeout", func(ctx context.Context) (context.Context, context.CancelFunc) {
			return steady.WithPolicy(ctx, steady.Policy{Timeout: steady.Timeout{Total: limit}}), func() {}
		}},
	} {
		t.Run(k.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, inMemory(t, st.Hang()), otelsteady.Config{})
				ctx, cancel := k.ctx(t.Context())
				defer cancel()
				require.Error(t, r.call(ctx, http.MethodGet, "https://api.test"))

				spans := r.spans.Ended()
				require.Len(t, spans, 1)
				if k.want == "canceled" { // that is no error, by the conventions
					assert.NotContains(t, attrsOf(spans[0].Attributes()), "error.type")
					assert.Equal(t, codes.Unset, spans[0].Status().Code)
				} else {
					assert.Equal(t, k.want, attrsOf(spans[0].Attributes())["error.type"])
					assert.Equal(t, k.want, spans[0].Status().Description)
				}
				assert.Contains(t, r.metrics(), "http.client.request.duration{error.type="+k.want+",http.request.method=GET,"+api+"}")
			})
		})
	}
}

func TestCrawlerKeepsSeriesBounded(t *testing.T) {
	for maxHosts, named := range map[int]int{0: 100, 3: 3, steady.Off: 0} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, inMemory(t), otelsteady.Config{MaxHosts: maxHosts})
			crawl := func(from, to int) {
				for i := from; i < to; i++ {
					require.NoError(t, r.call(t.Context(), fmt.Sprint("M", i), fmt.Sprintf("http://h%d.test:%d/%[1]d", i, 1000+i)))
				}
			}
			crawl(0, 110)
			before := r.metrics()
			crawl(110, 300)
			after := r.metrics()

			assert.Len(t, after, len(before))
			assert.Equal(t, float64(300-named), after["steady.attempts{server.address=_OTHER,steady.outcome=answered}"])
			assert.Equal(t, float64(300-named), after["steady.breakers{server.address=_OTHER,steady.breaker.state=closed}"])
			assert.Equal(t, "HTTP", r.spans.Ended()[299].Name())
			assert.Equal(t, "h299.test", attrsOf(r.spans.Ended()[299].Attributes())["server.address"])
		})
	}
}

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestNoSecrets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		garbage := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			conn, _, err := http.NewResponseController(w).Hijack()
			if assert.NoError(t, err) {
				fmt.Fprintln(conn, r.RequestURI)
				conn.Close()
			}
		})
		srv := st.Options{InMemory: true}.NewServer(t, garbage, st.Reset(), st.Status(503))
		// The errors of a base that is built on a Client quote the URL.
		transport := &steady.Transport{Base: baseFunc((&http.Client{Transport: srv.Transport()}).Do)}
		r := newRig(t, transport, otelsteady.Config{HidePath: true})
		require.NoError(t, transport.Configure(steady.Config{Partition: func(*http.Request) string { return "tenant-hunter2" }}))

		ctx, parent := r.tracer.Start(t.Context(), "call")
		for range 3 {
			_ = r.call(ctx, http.MethodGet, "https://hunter2:hunter2@api.test/hunter2?token=hunter2#hunter2")
		}
		parent.End()

		all := fmt.Sprint(r.metrics())
		for _, span := range r.spans.Ended() {
			all += fmt.Sprint(span.Name(), attrsOf(span.Attributes()), span.Status())
			for _, e := range span.Events() {
				all += fmt.Sprint(attrsOf(e.Attributes))
			}
		}
		assert.Contains(t, all, "url.full:https://api.test")
		assert.Contains(t, all, "connection reset")
		assert.NotContains(t, all, "hunter2")
	})
}

// trailingBody sets a trailer as it ends, as a checksum would.
type trailingBody struct{ trailer http.Header }

func (b trailingBody) Read(p []byte) (int, error) {
	b.trailer.Set("Sum", "42")
	return copy(p, "x"), io.EOF
}

func TestCallsAreUnchanged(t *testing.T) {
	upgrade := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		}
	})
	checkTrailer := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { assert.Equal(t, "42", r.Trailer.Get("Sum")) })
	srv := st.NewServer(t, checkTrailer, upgrade)
	r := newRig(t, new(steady.Transport), otelsteady.Config{})

	trailer := http.Header{"Sum": nil}
	req, err := http.NewRequest(http.MethodPut, srv.URL, trailingBody{trailer})
	require.NoError(t, err)
	req.Trailer = trailer
	resp, err := r.transport.RoundTrip(req)
	require.NoError(t, err)
	assert.Equal(t, http.NoBody, resp.Body)
	assert.Empty(t, req.Header)

	r.transport.CloseIdleConnections()
	req, err = http.NewRequest(http.MethodGet, srv.URL, nil)
	require.NoError(t, err)
	resp, err = r.transport.RoundTrip(req)
	require.NoError(t, err)
	assert.Implements(t, (*io.Writer)(nil), resp.Body)
	resp.Body.Close()
	assert.Equal(t, 2, srv.Requests()[1].Conn)

	req.Header = nil
	_, err = r.transport.RoundTrip(req)
	assert.ErrorContains(t, err, "nil Request.Header")
}

func TestBaseErrorReachesTheCaller(t *testing.T) {
	cause := errors.New("no token")
	base := baseFunc(func(*http.Request) (*http.Response, error) { return nil, steady.Permanent(cause) })
	assert.ErrorIs(t, newRig(t, &steady.Transport{Base: base}, otelsteady.Config{}).get(), cause)
}

func TestMisuse(t *testing.T) {
	transport := new(steady.Transport)
	_, err := otelsteady.Instrument(transport, otelsteady.Config{MaxHosts: -2})
	assert.ErrorContains(t, err, "MaxHosts")
	_, err = otelsteady.Instrument(transport, otelsteady.Config{})
	require.NoError(t, err)
	_, err = otelsteady.Instrument(transport, otelsteady.Config{})
	assert.ErrorContains(t, err, "instrumented already")
}

func ExampleInstrument() {
	transport := new(steady.Transport)
	if _, err := otelsteady.Instrument(transport, otelsteady.Config{}); err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: transport}
	defer client.CloseIdleConnections()
}
