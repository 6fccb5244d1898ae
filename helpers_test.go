package steady_test

import (
	"context"
	"io"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

// apiURL is never dialled: a stub, or a steadytest transport, answers for it.
const apiURL = "http://api.example.com/orders"

// inBubble runs a subtest in virtual time. It fails if a goroutine is left blocked.
func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// onEachProtocol runs test in virtual time, on HTTP/1.1 and on HTTP/2.
func onEachProtocol(t *testing.T, test func(*testing.T, steadytest.Options)) {
	t.Helper()
	inBubble(t, "HTTP1", func(t *testing.T) { test(t, steadytest.Options{InMemory: true}) })
	inBubble(t, "HTTP2", func(t *testing.T) { test(t, steadytest.Options{InMemory: true, HTTP2: true}) })
}

// onEachSocket runs test in real time on loopback, on HTTP/1.1 and on HTTP/2.
func onEachSocket(t *testing.T, test func(*testing.T, steadytest.Options)) {
	t.Helper()
	t.Run("HTTP1", func(t *testing.T) { test(t, steadytest.Options{}) })
	t.Run("HTTP2", func(t *testing.T) { test(t, steadytest.Options{HTTP2: true}) })
}

// A rig is a Transport under test. Like most users' it has no observer, unless the test asks.
type rig struct {
	*steady.Transport
	t testing.TB

	mu   sync.Mutex
	seen []steady.Event
}

func newRig(t testing.TB, base http.RoundTripper, p steady.Policy) *rig {
	t.Helper()
	r := &rig{t: t, Transport: &steady.Transport{Base: base}}
	require.NoError(t, r.Configure(steady.Config{Default: p}))
	t.Cleanup(r.CloseIdleConnections)
	return r
}

// observed makes the rig keep its events.
func (r *rig) observed() *rig {
	r.Observe = func(_ context.Context, e steady.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.seen = append(r.seen, e)
	}
	return r
}

func (r *rig) client() *http.Client { return &http.Client{Transport: r.Transport} }

// A reply is all that a call gave. Its status is 0 if there was no response.
type reply struct {
	status int
	body   string
	err    error // of the call, or of reading the body
	took   time.Duration
}

func (r *rig) do(req *http.Request) reply {
	start := time.Now()
	resp, err := r.RoundTrip(req)
	if err != nil {
		return reply{err: err, took: time.Since(start)}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, string(body), err, time.Since(start)}
}

func (r *rig) get() reply { return r.getWith(r.t.Context()) }

func (r *rig) getWith(ctx context.Context) reply {
	return r.do(newRequest(r.t, http.MethodGet, apiURL, nil).WithContext(ctx))
}

func (r *rig) post(body string) reply {
	return r.do(newRequest(r.t, http.MethodPost, apiURL, strings.NewReader(body)))
}

func (r *rig) events(kind steady.EventKind) []steady.Event {
	require.NotNil(r.t, r.Observe, "the rig is not observed")
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.seen), func(e steady.Event) bool { return e.Kind != kind })
}

// stopped is why the last call that gave up did so, or "" if none has.
func (r *rig) stopped() string {
	stops := r.events(steady.EventStop)
	if len(stops) == 0 {
		return ""
	}
	return string(stops[len(stops)-1].Reason)
}

// host is the stats of the only host.
func (r *rig) host() steady.HostStats {
	r.t.Helper()
	stats := r.Stats()
	require.Len(r.t, stats, 1)
	return stats[0]
}

func newRequest(t testing.TB, method, url string, body io.Reader) *http.Request {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, body)
	require.NoError(t, err)
	return req
}

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func steadyError(t testing.TB, err error) *steady.Error {
	t.Helper()
	var e *steady.Error
	require.ErrorAs(t, err, &e)
	return e
}

// baseFunc is a base that is not an *http.Transport.
type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A stub is a base with no server behind it. Its answer gets the number of the
// request, from 1.
type stub struct {
	answer func(n int, req *http.Request) (*http.Response, error)
	calls  atomic.Int64
}

func (s *stub) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	return s.answer(s.count(1), req)
}

func (s *stub) count(add int64) int { return int(s.calls.Add(add)) }
func (s *stub) sent() int           { return s.count(0) }

// stubStatuses answers with each status in turn, and then with the last.
func stubStatuses(statuses ...int) *stub {
	return &stub{answer: func(n int, _ *http.Request) (*http.Response, error) {
		return newResponse(statuses[min(n, len(statuses))-1]), nil
	}}
}

func stubError(err error) *stub {
	return &stub{answer: func(int, *http.Request) (*http.Response, error) { return nil, err }}
}

func newResponse(status int) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody}
}

// countedBody can be read only once, and counts its closes.
type countedBody struct {
	io.Reader
	closes atomic.Int32
}

func (b *countedBody) Close() error {
	b.closes.Add(1)
	if c, ok := b.Reader.(io.Closer); ok {
		return c.Close()
	}
	return nil
}

func (b *countedBody) closed() int { return int(b.closes.Load()) }

func oneShot(s string) *countedBody { return &countedBody{Reader: strings.NewReader(s)} }

func underRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
