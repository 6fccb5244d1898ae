package steady_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func TestEventsAndStatsTellTheStoryOfACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var resends []int
		r := newRig(t, &stub{answer: func(n int, req *http.Request) (*http.Response, error) {
			resends = append(resends, steady.Resends(req.Context()))
			time.Sleep(time.Millisecond)
			if n == 2 {
				return nil, io.EOF
			}
			return newResponse([]int{429, 0, 503}[n-1]), nil
		}}, steady.Policy{
			Retry:   steady.Retry{BaseDelay: time.Second, Jitter: steady.NoJitter},
			Breaker: steady.Breaker{Failures: 2, Cooldown: time.Hour},
		}).observed()
		r.post("order")

		want := []steady.Event{
			{Kind: steady.EventAttempt, Attempt: 1, Status: 429, Reason: "rate_limit", Took: time.Millisecond},
			{Kind: steady.EventRetry, Attempt: 1, Status: 429, Reason: "rate_limit", Wait: time.Second},
			{Kind: steady.EventAttempt, Attempt: 2, Err: io.EOF, Reason: "network", Took: time.Millisecond},
			{Kind: steady.EventRetry, Attempt: 2, Err: io.EOF, Reason: "network", Wait: 2 * time.Second},
			{Kind: steady.EventAttempt, Attempt: 3, Status: 503, Reason: "status", Took: time.Millisecond},
			{Kind: steady.EventBreaker, Attempt: 3, Breaker: steady.BreakerOpen},
			{Kind: steady.EventStop, Attempt: 3, Status: 503, Reason: "circuit_open"},
			{Kind: steady.EventCall, Attempt: 3, Status: 503, Reason: "circuit_open", Took: 3003 * time.Millisecond},
		}
		for i := range want {
			want[i].Host, want[i].Method = "http://api.example.com", "POST"
		}
		assert.Equal(t, want, r.seen)
		assert.Equal(t, []int{0, 1, 2}, resends)

		rejected := r.host().Rejected
		r.get()
		stats := r.host()
		assert.Equal(t, steady.HostStats{
			Host: "http://api.example.com", Breaker: steady.BreakerOpen, Budget: stats.Budget, Calls: 2, Took: 3003 * time.Millisecond,
			Attempts: 3, Failures: 2, Refusals: 1, Retries: 2, Rejected: rejected + 1, Waited: 3 * time.Second,
		}, stats)
	})
}

func TestLogIsQuietUntilSomethingFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		r := newRig(t, stubStatuses(200, 404, 503), steady.Policy{
			Retry: steady.Retry{Jitter: steady.NoJitter}, Breaker: steady.Breaker{Failures: 2, Cooldown: time.Hour},
		})
		r.Observe, r.Logger = nil, slog.New(slog.NewTextHandler(&out, nil))
		for range 100 {
			r.get()
		}
		assert.Equal(t, `level=INFO msg="steady: retry" host=http://api.example.com method=GET attempt=1 status=503 reason=status wait=200ms
level=WARN msg="steady: breaker" host=http://api.example.com state=open
`, regexp.MustCompile(`time=\S+ `).ReplaceAllString(out.String(), ""))
	})
}

func TestCallbacksRunUnderNoLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubStatuses(429, 503, 503, 503, 200), steady.Policy{})
		var cfg steady.Config
		reenter := func() {
			r.Stats()
			assert.NoError(t, r.Configure(cfg))
		}
		cfg = steady.Config{Partition: func(*http.Request) string { reenter(); return "tenant" }, Default: steady.Policy{
			Breaker:     steady.Breaker{Failures: 2},
			Limit:       steady.Limit{Rate: 1, Concurrent: 1},
			Retry:       steady.Retry{Classify: func(*http.Response, error) steady.Verdict { reenter(); return steady.VerdictDefault }},
			Idempotency: steady.Idempotency{NewKey: func(*http.Request) string { reenter(); return "key" }},
		}}
		r.Observe = func(context.Context, steady.Event) { reenter() }
		reenter()
		assert.Equal(t, 200, r.post("order").status)
	})
}

func TestNoSecretIsTold(t *testing.T) {
	const secretURL = "http://me:SECRET-password@api.example.com/orders?page=2&token=SECRET%2Bquery#SECRET-fragment"
	quoting := func(quote func(*http.Request) error) func(*testing.T) http.RoundTripper {
		return func(*testing.T) http.RoundTripper {
			return &stub{answer: func(_ int, req *http.Request) (*http.Response, error) { return nil, quote(req) }}
		}
	}
	server := func(step http.Handler) func(*testing.T) http.RoundTripper {
		return func(t *testing.T) http.RoundTripper {
			return steadytest.Options{InMemory: true}.NewServer(t, step).Transport()
		}
	}
	for name, base := range map[string]func(*testing.T) http.RoundTripper{
		"resets":   server(steadytest.Reset()),
		"statuses": server(steadytest.Header("Set-Cookie", "SECRET", steadytest.Respond(503, "SECRET"))),
		"a base that is a client": func(t *testing.T) http.RoundTripper {
			return baseFunc((&http.Client{Transport: server(steadytest.Reset())(t)}).Do)
		},
		"the URL":     quoting(func(req *http.Request) error { return fmt.Errorf("fetching %s: %w", req.URL, io.EOF) }),
		"the target":  quoting(func(req *http.Request) error { return fmt.Errorf("bad target %q", req.URL.RequestURI()) }),
		"a value":     quoting(func(req *http.Request) error { return fmt.Errorf("%s expired", req.URL.Query().Get("token")) }),
		"the headers": quoting(func(req *http.Request) error { return fmt.Errorf("with %v", req.Header) }),
		"the token": quoting(func(req *http.Request) error {
			return fmt.Errorf("%s expired", strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer "))
		}),
		"another URL": quoting(func(*http.Request) error {
			return &url.Error{Op: "Post", URL: "http://login.example.com/?code=SECRET", Err: io.EOF}
		}),
	} {
		inBubble(t, name, func(t *testing.T) {
			var told strings.Builder
			r := newRig(t, base(t), steady.Policy{}).observed()
			r.Logger = slog.New(slog.NewJSONHandler(&told, &slog.HandlerOptions{Level: slog.LevelDebug}))
			require.NoError(t, r.Configure(steady.Config{
				Partition: func(req *http.Request) string { return req.Header.Get("Authorization") },
				Default:   steady.Policy{Idempotency: steady.Idempotency{NewKey: func(*http.Request) string { return "key" }}},
			}))
			req := newRequest(t, http.MethodPost, secretURL, strings.NewReader("SECRET-body"))
			req.Header = http.Header{"Authorization": {"Bearer SECRET-token"}, "Cookie": {"id=SECRET-cookie"}}
			err := r.do(req).err

			require.NotEmpty(t, r.events(steady.EventRetry))
			fmt.Fprintf(&told, "%v %+[1]v %+v %+v", err, r.seen, r.Stats())
			assert.NotContains(t, told.String(), "SECRET")
		})
	}
}
