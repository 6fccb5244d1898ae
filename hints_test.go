package steady_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func TestHintWaits(t *testing.T) {
	const ms = time.Millisecond
	for _, k := range []struct {
		name  string
		want  time.Duration
		lines []string
	}{
		{"Shopify", 2000 * ms, []string{"Retry-After: 2.0", "X-Shopify-Shop-Api-Call-Limit: 40/40"}},
		{"Azure", 787 * ms, []string{"retry-after-ms: 787"}},
		{"Cosmos DB", 100 * ms, []string{"x-ms-retry-after-ms: 100"}},
		{"AWS", 1500 * ms, []string{"x-amz-retry-after: 1500"}},
		{"gRPC", 250 * ms, []string{"grpc-retry-pushback-ms: 250"}},
		{"milliseconds outrank seconds", 787 * ms, []string{"retry-after-ms: 787", "Retry-After: 5"}},
		{"garbled milliseconds do not", 5000 * ms, []string{"retry-after-ms: soon", "Retry-After: 5"}},
		{"Retry-After outranks RateLimit", 2000 * ms, []string{"Retry-After: 2", `RateLimit: "default";r=0;t=30`}},
		{"Retry-After outranks a full refill", 12000 * ms, []string{
			hintDate, "retry-after: 12",
			"anthropic-ratelimit-tokens-remaining: 0", "anthropic-ratelimit-tokens-reset: 2026-12-25T19:00:55Z",
		}},
		{"Discord's shared limit", 30000 * ms, []string{
			"Retry-After: 30", "X-RateLimit-Scope: shared", "X-RateLimit-Remaining: 9", "X-RateLimit-Reset-After: 0.5",
		}},
		{"the last quota to reset", 20000 * ms, []string{
			"x-ratelimit-remaining-requests: 0", "x-ratelimit-reset-requests: 1s",
			"x-ratelimit-remaining-tokens: 0", "x-ratelimit-reset-tokens: 20s",
		}},
		{"only the quota that is spent", 1000 * ms, []string{
			"x-ratelimit-remaining-requests: 0", "x-ratelimit-reset-requests: 1s",
			"x-ratelimit-remaining-tokens: 9", "x-ratelimit-reset-tokens: 6m0s",
		}},
		{"a reset with no count", 0, []string{"X-RateLimit-Reset: 30"}},
		{"a count with no reset", 0, []string{"X-RateLimit-Remaining: 0"}},
		{"a count of -1", 0, []string{"X-RateLimit-Remaining: -1", "X-RateLimit-Reset: 30"}},
		{"a garbled reset", 0, []string{"X-RateLimit-Remaining: 0", "X-RateLimit-Reset: soon"}},
		{"a negative reset", 0, []string{"X-RateLimit-Remaining: 0", "X-RateLimit-Reset: -30s"}},
		{"a past reset", 0, []string{hintDate, "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 1798225100"}},
		{"RateLimit with no count", 0, []string{"RateLimit: limit=100, reset=5"}},
		{"RateLimit, garbled", 0, []string{`RateLimit: "default";r=0;t=-3, "open;r=0;t=9`}},
		{"RateLimit, from a cache", 0, []string{`RateLimit: "default";r=0;t=30`, "Age: 5"}},
		{"a policy's window", 0, []string{`RateLimit: "default";r=0`, `RateLimit-Policy: "default";q=100;w=60`}},
	} {
		inBubble(t, k.name, func(t *testing.T) { assertHint(t, k.want, 429, k.lines...) })
	}
	inBubble(t, "Anthropic's 529", func(t *testing.T) { assertHint(t, 0, 529) })
}

func TestHintForbiddenThatIsARateLimit(t *testing.T) {
	for _, k := range []struct {
		name  string
		want  time.Duration
		lines []string
	}{
		{"primary", 30 * time.Second, []string{hintDate, "x-ratelimit-remaining: 0", "x-ratelimit-reset: 1798225230"}},
		{"primary, just reset", 0, []string{hintDate, "x-ratelimit-remaining: 0", "x-ratelimit-reset: 1798225200"}},
		{"secondary", time.Minute, []string{"retry-after: 60", "x-ratelimit-remaining: 4000"}},
	} {
		inBubble(t, k.name, func(t *testing.T) { assertHint(t, k.want, 403, k.lines...) })
	}

	forbidden := func(body string) http.Handler {
		return hintedWith(steadytest.Respond(403, body), hintDate,
			"Content-Type: application/json", "x-ratelimit-remaining: 4000", "x-ratelimit-reset: 1798225230")
	}
	for _, anchor := range []string{"#about-secondary-rate-limits", "#abuse-rate-limits"} {
		body := `{"documentation_url":"https://docs.github.com/rest` + anchor + `"}`
		inBubble(t, anchor, func(t *testing.T) {
			r, _ := hintRig(t, hintPolicy, forbidden(body), steadytest.Status(200))
			assert.Equal(t, reply{status: 200, body: "OK", took: time.Minute + hintBackoff}, r.get())
			assert.EqualValues(t, 1, r.host().Refusals)
			assert.Zero(t, r.host().Failures)
		})
		inBubble(t, anchor+" with no time", func(t *testing.T) {
			r, _ := hintRig(t, hintPolicy, forbidden(body))
			assert.Equal(t, reply{status: 403, body: body}, r.getWith(within(t, 10*time.Second)))
		})
	}
	for name, body := range map[string]string{"no permission": `{"message":"no"}`, "a long body": strings.Repeat("no ", 100_000)} {
		inBubble(t, name, func(t *testing.T) {
			r, srv := hintRig(t, hintPolicy, forbidden(body))
			assert.Equal(t, reply{status: 403, body: body}, r.get())
			assert.Len(t, srv.Requests(), 1)
		})
	}
	inBubble(t, "a stalled body", func(t *testing.T) {
		r, _ := hintRig(t, hintPolicy, steadytest.StallBody(3, time.Hour, forbidden(`{"message":"no"}`)))
		start := time.Now()
		resp, err := r.client().Get(apiURL)
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Less(t, time.Since(start), time.Second)
		body, err := io.ReadAll(resp.Body)
		assert.NoError(t, err)
		assert.JSONEq(t, `{"message":"no"}`, string(body))
	})
}

func TestHintVerdicts(t *testing.T) {
	for _, k := range []struct {
		status  int
		lines   []string
		retried bool
	}{
		{503, []string{"x-should-retry: false"}, false},
		{429, []string{"x-should-retry: false", "Retry-After: 1"}, false},
		{400, []string{"x-should-retry: true"}, true},
		{200, []string{"x-should-retry: true"}, false},
		{503, []string{"x-should-retry: FALSE"}, true},
		{400, []string{"x-should-retry: True"}, false},
		{500, []string{"Stripe-Should-Retry: false"}, false},
		{409, []string{"Stripe-Should-Retry: true"}, true},
		{500, []string{"Idempotent-Replayed: true"}, false},
		{500, []string{"Idempotent-Replayed: true", "Stripe-Should-Retry: true"}, true},
		{503, []string{"x-envoy-overloaded: true"}, false},
		{429, []string{"x-envoy-ratelimited: true"}, true},
		{503, []string{"x-envoy-attempt-count: 3"}, true},
		{503, []string{"grpc-retry-pushback-ms: -1"}, false},
		{503, []string{"grpc-retry-pushback-ms: soon"}, false},
		{422, []string{"transient-error: true"}, true},
		{500, []string{"Upstash-NonRetryable-Error: true"}, false},
		{489, []string{"Upstash-NonRetryable-Error: true"}, false},
		{503, []string{"x-should-retry: true", "Stripe-Should-Retry: false"}, false},
	} {
		inBubble(t, fmt.Sprint(k.status, k.lines), func(t *testing.T) {
			r, _ := hintRig(t, hintPolicy, hinted(k.status, k.lines...), steadytest.Status(201))
			want := k.status
			if k.retried {
				want = 201
			}
			assert.Equal(t, want, r.post("tea").status)
		})
	}
}

func TestHintToRetryMakesNothingSafe(t *testing.T) {
	for _, line := range []string{"x-should-retry: true", "Stripe-Should-Retry: true", "transient-error: true", "Retry-After: 1"} {
		for _, mode := range []steady.KeyMode{steady.NoKey, steady.CallerKey} {
			inBubble(t, fmt.Sprint(line, " in mode ", mode), func(t *testing.T) {
				r, srv := hintRig(t, steady.Policy{Idempotency: steady.Idempotency{Mode: mode}}, hinted(503, line))
				r.observed()
				assert.Equal(t, 503, r.post("tea").status)
				assert.Len(t, srv.Requests(), 1)
				assert.Equal(t, "unsafe", r.stopped())
			})
		}
	}
}

func TestHintsAndVerdictsInRetryNext(t *testing.T) {
	const ms = time.Millisecond
	answer := func(status int, header ...string) *http.Response {
		resp := newResponse(status)
		for i := 0; i < len(header); i += 2 {
			resp.Header.Set(header[i], header[i+1])
		}
		return resp
	}
	always := func(v steady.Verdict) steady.Retry {
		return steady.Retry{Classify: func(*http.Response, error) steady.Verdict { return v }}
	}
	for _, k := range []struct {
		name  string
		retry steady.Retry
		n     int
		resp  *http.Response
		err   error
		wait  time.Duration // zero for no retry
	}{
		{name: "no backoff", retry: steady.Retry{BaseDelay: steady.Off}, n: 3, resp: answer(503, "Retry-After", "2"), wait: 2 * time.Second},
		{name: "first", n: 1, resp: answer(503), wait: 200 * ms},
		{name: "zeroth", n: 0, resp: answer(503), wait: 200 * ms},
		{name: "far past Attempts", n: math.MaxInt, resp: answer(503), wait: 10 * time.Second},
		{name: "own delays", retry: steady.Retry{BaseDelay: time.Minute, MaxDelay: time.Hour, Multiplier: 3}, n: 3, err: io.EOF, wait: 9 * time.Minute},
		{name: "a spent quota", n: 1, resp: answer(403, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "5"), wait: 5200 * ms},
		{name: "told to stop", n: 1, resp: answer(503, "X-Should-Retry", "false")},
		{name: "in Statuses", retry: steady.Retry{Statuses: []int{404}}, n: 1, resp: answer(404), wait: 200 * ms},
		{name: "not in Statuses", retry: steady.Retry{Statuses: []int{404}}, n: 1, resp: answer(503)},
		{name: "Classify retries", retry: always(steady.VerdictRetry), n: 1, resp: answer(202, "Retry-After", "2"), wait: 2200 * ms},
		{name: "Classify stops", retry: always(steady.VerdictStop), n: 1, err: io.EOF},
		{name: "a timeout", n: 1, err: context.DeadlineExceeded, wait: 200 * ms},
		{name: "no such host", n: 1, err: &net.DNSError{IsNotFound: true}},
		{name: "cancelled", n: 1, err: context.Canceled},
	} {
		t.Run(k.name, func(t *testing.T) {
			k.retry.Jitter = steady.NoJitter
			wait, again := k.retry.Next(k.n, k.resp, k.err)
			assert.Equal(t, k.wait, wait)
			assert.Equal(t, k.wait > 0, again)
		})
	}

	inBubble(t, "an open breaker", func(t *testing.T) {
		err := &steady.Error{RetryAt: time.Now().Add(time.Minute), Err: steady.ErrCircuitOpen}
		wait, again := steady.Retry{Jitter: steady.NoJitter}.Next(1, nil, err)
		assert.True(t, again)
		assert.Equal(t, time.Minute+200*ms, wait)
	})

	t.Run("jitter stays under the cap", func(t *testing.T) {
		for _, jitter := range []steady.Jitter{steady.FullJitter, steady.EqualJitter, steady.DecorrelatedJitter} {
			waits := map[time.Duration]bool{}
			for n := range 200 {
				wait, _ := steady.Retry{Jitter: jitter}.Next(n, nil, io.EOF)
				require.True(t, wait >= 0 && wait <= 10*time.Second, wait)
				waits[wait] = true
			}
			assert.Greater(t, len(waits), 10)
		}
	})
}
