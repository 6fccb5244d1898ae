package compat

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

// newProxy serves a proxy to backend, whose calls have the policy in ctx.
func newProxy(ctx context.Context, t *testing.T, backend *steadytest.Server) *httptest.Server {
	target, err := url.Parse(backend.URL)
	require.NoError(t, err)
	transport := newTransport(t)
	err = transport.Configure(steady.Config{Default: steady.Policy{
		Idempotency: steady.Idempotency{Mode: steady.CallerKey},
	}})
	require.NoError(t, err)
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: transport,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			status := http.StatusBadGateway
			if errors.Is(err, steady.ErrCircuitOpen) {
				status = http.StatusServiceUnavailable
			}
			w.WriteHeader(status)
		},
	}
	front := httptest.NewUnstartedServer(proxy)
	front.Config.BaseContext = func(net.Listener) context.Context { return ctx }
	front.Start()
	t.Cleanup(front.Close)
	return front
}

func through(t *testing.T, front *httptest.Server, method, key, body string) (*http.Response, string) {
	req, err := http.NewRequestWithContext(quick(t), method, front.URL, strings.NewReader(body))
	require.NoError(t, err)
	if key != "" {
		req.Header.Set("Idempotency-Key", key)
	}
	resp, err := front.Client().Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp, string(reply)
}

func TestProxySurvivesPassingFaults(t *testing.T) {
	upload := strings.Repeat("tea\n", 1<<16)
	for _, tt := range []struct{ method, key, body string }{{"GET", "", ""}, {"PUT", "", upload}, {"POST", "theirs", upload}} {
		t.Run(tt.method, func(t *testing.T) {
			srv := steadytest.NewServer(t, steadytest.Reset(), steadytest.Status(503), steadytest.Respond(200, "done"))

			resp, body := through(t, newProxy(quick(t), t, srv), tt.method, tt.key, tt.body)

			assert.Equal(t, 200, resp.StatusCode)
			assert.Equal(t, "done", body)
			assertOneCall(t, srv, 3)
			assert.Equal(t, tt.key, srv.Requests()[0].Header.Get("Idempotency-Key"))
			assert.Equal(t, tt.body, string(srv.Requests()[0].Body))
		})
	}
}

func TestProxyPassesOnTheLastResponse(t *testing.T) {
	for method, want := range map[string]int{"GET": attempts, "POST": 1} {
		t.Run(method, func(t *testing.T) {
			srv := steadytest.NewServer(t, steadytest.Header("X-Reason", "deploy", steadytest.Respond(503, "try later")))

			resp, body := through(t, newProxy(quick(t), t, srv), method, "", "")

			assert.Equal(t, 503, resp.StatusCode)
			assert.Equal(t, "try later", body)
			assert.Equal(t, "deploy", resp.Header.Get("X-Reason"))
			assert.Empty(t, resp.Header.Get("X-Should-Retry"))
			assertOneCall(t, srv, want)
		})
	}
}

func TestProxyWithNoResponse(t *testing.T) {
	srv := steadytest.NewServer(t, steadytest.Reset())
	ctx := steady.WithPolicy(quick(t), steady.Policy{Breaker: steady.Breaker{Failures: attempts, Cooldown: time.Hour}})
	front := newProxy(ctx, t, srv)

	failed, _ := through(t, front, "GET", "", "")
	refused, _ := through(t, front, "GET", "", "")

	assert.Equal(t, 502, failed.StatusCode)
	assert.Equal(t, 503, refused.StatusCode)
	assertOneCall(t, srv, attempts)
}

func TestProxyStreamsEvents(t *testing.T) {
	taken := make(chan struct{}, 2)
	srv := steadytest.NewServer(t, steadytest.Status(503), events(taken, "data: tea", "data: milk"))
	front := newProxy(quick(t), t, srv)

	resp, err := front.Client().Get(front.URL)

	require.NoError(t, err)
	defer resp.Body.Close()
	var got []string
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		if lines.Text() != "" {
			got = append(got, lines.Text())
			taken <- struct{}{}
		}
	}
	require.NoError(t, lines.Err())
	assert.Equal(t, []string{"data: tea", "data: milk"}, got)
}

func TestProxyKeepsTrailers(t *testing.T) {
	srv := steadytest.NewServer(t, steadytest.Status(503), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Trailer", "X-Sum")
		_, _ = io.WriteString(w, "tea")
		w.Header().Set("X-Sum", "3")
	}))

	resp, _ := through(t, newProxy(quick(t), t, srv), "GET", "", "")

	assert.Equal(t, "3", resp.Trailer.Get("X-Sum"))
}

func TestProxyUpgrades(t *testing.T) {
	srv := steadytest.NewServer(t, steadytest.Reset(), steadytest.Status(503), websocketEcho)
	front := newProxy(quick(t), t, srv)

	_, err := chat(quick(t), t, front.Client().Transport, front.URL, 0)

	require.NoError(t, err)
	assertOneCall(t, srv, 3)
}

// The SDK's header reaches the proxy's transport, and our answer the SDK.
func TestProxyStopsAnSDKBeyondIt(t *testing.T) {
	c := openaiContract()
	srv := steadytest.NewServer(t, c.unavailable)

	c.typed(t, c.call(t, newTransport(t), newProxy(quick(t), t, srv).URL))

	assertOneCall(t, srv, attempts)
}
