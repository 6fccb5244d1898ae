package otelsteady

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/metric/noop"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/steady/steady"
)

// tracingBase has otelhttp make a span for each attempt, but shows it only
// stand-ins. Given the real ones, otelhttp records the query and the text of
// errors, drops trailers that are set late, and wraps http.NoBody.
type tracingBase struct {
	base     http.RoundTripper
	otelhttp http.RoundTripper
	hidePath bool
}

// exchange carries the real request and its result past otelhttp.
type exchange struct {
	req  *http.Request
	resp *http.Response
	err  error
}

type exchangeKey struct{}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func newTracingBase(base http.RoundTripper, cfg Config) *tracingBase {
	b := &tracingBase{base: base, hidePath: cfg.HidePath}
	b.otelhttp = otelhttp.NewTransport(roundTripFunc(b.send),
		otelhttp.WithTracerProvider(cfg.TracerProvider),
		otelhttp.WithPropagators(cfg.Propagator),
		otelhttp.WithMeterProvider(noop.NewMeterProvider()),
		otelhttp.WithSpanOptions(trace.WithAttributes(cfg.Attributes...)),
		otelhttp.WithSpanNameFormatter(func(_ string, req *http.Request) string { return methodOr(req.Method, "HTTP") }),
	)
	return b
}

func (b *tracingBase) RoundTrip(req *http.Request) (*http.Response, error) {
	// With no header the base says what is wrong, where a propagator would panic.
	if req.Header == nil || retiresConnection(req) {
		return b.base.RoundTrip(req)
	}
	x := &exchange{req: req}
	standIn := http.Request{
		Method: cmp.Or(req.Method, http.MethodGet),
		URL:    &url.URL{Scheme: req.URL.Scheme, Host: req.URL.Host},
		Header: req.Header,
	}
	if !b.hidePath {
		standIn.URL.Path, standIn.URL.RawPath = req.URL.Path, req.URL.RawPath
	}
	if resp, err := b.otelhttp.RoundTrip(standIn.WithContext(context.WithValue(req.Context(), exchangeKey{}, x))); err == nil {
		resp.Body.Close() // ends the span
	}
	return x.resp, x.err
}

// retiresConnection reports whether req is steady's way to have net/http give up an
// HTTP/2 connection. It is never sent.
func retiresConnection(req *http.Request) bool {
	return req.Close && req.Header.Get("Transfer-Encoding") == "retire-connection"
}

// send runs inside the span. It gets a copy of the stand-in, with the headers
// that propagate the trace.
func (b *tracingBase) send(standIn *http.Request) (*http.Response, error) {
	ctx := standIn.Context()
	span := trace.SpanFromContext(ctx)
	span.SetAttributes(serverPort(standIn.URL))
	if n := steady.Resends(ctx); n > 0 {
		span.SetAttributes(semconv.HTTPRequestResendCount(n))
	}

	x := ctx.Value(exchangeKey{}).(*exchange)
	req := x.req.WithContext(ctx)
	req.Header = standIn.Header
	x.resp, x.err = b.base.RoundTrip(req)
	if x.err != nil || x.resp == nil {
		why := cmp.Or(whyEnded(ctx), x.err)
		if errors.Is(why, context.Canceled) { // that is no error, by the conventions
			span.End() // before otelhttp can mark it as one
		}
		return nil, standInError{why}
	}
	return &http.Response{StatusCode: x.resp.StatusCode, Proto: x.resp.Proto, Body: http.NoBody}, nil
}

// whyEnded is ctx.Err, but for steady's own timeouts, which cancel with a cause.
// Any other cause is the caller's, and says nothing of this request.
func whyEnded(ctx context.Context) error {
	if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// CloseIdleConnections keeps the Transport's method of that name working.
func (b *tracingBase) CloseIdleConnections() {
	(&http.Client{Transport: b.base}).CloseIdleConnections()
}

// standInError hides an error's text, which may quote a URL or a response. That
// of a socket's error is safe, and is the one that helps most.
type standInError struct{ err error }

func (e standInError) ErrorType() string { return errorType(e.err) }

func (e standInError) Error() string {
	if op := (*net.OpError)(nil); errors.As(e.err, &op) {
		return op.Error()
	}
	return e.ErrorType()
}

// errorType is the error.type of an attempt that got no response.
func errorType(err error) string {
	var netErr net.Error
	switch {
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.As(err, &netErr) && netErr.Timeout():
		return "timeout"
	}
	return semconv.ErrorType(err).Value.AsString()
}

// annotate explains, on the caller's span, the gaps between attempts and the
// calls that made none.
func annotate(ctx context.Context, e steady.Event) {
	switch span := trace.SpanFromContext(ctx); e.Kind {
	case steady.EventRetry, steady.EventWait, steady.EventStop:
		if span.IsRecording() {
			span.AddEvent("steady."+string(e.Kind),
				trace.WithAttributes(reasonKey.String(string(e.Reason)), waitKey.Float64(e.Wait.Seconds())))
		}
	}
}
