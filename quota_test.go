package steady_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

// quotaForms has each vendor's way to say that LEFT is left of a quota that
// resets a minute after hintDate.
var quotaForms = map[string][]string{
	"IETF 12":         {"RateLimit: default;a=LEFT;w=60;c=1;pk=:YQ==:"},
	"IETF 11":         {`RateLimit: "default";r=LEFT;t=60`, `RateLimit-Policy: "default";q=100;w=3600`},
	"IETF 11, a list": {`RateLimit: "day";r=5;t=9000, "a,\";r=0;t=7";r=LEFT;t=60`},
	"IETF 11, lines":  {`RateLimit: "day";r=5;t=9000`, `RateLimit: "minute"; r=LEFT; t=60`},
	"IETF 07":         {"RateLimit: limit=100, remaining=LEFT, reset=60"},
	"IETF, early":     {"RateLimit-Remaining: LEFT", "RateLimit-Reset: 60"},
	"GitHub":          {"x-ratelimit-remaining: LEFT", "x-ratelimit-reset: 1798225260", "x-ratelimit-resource: core"},
	"GitLab":          {"RateLimit-Remaining: LEFT", "RateLimit-Reset: 1798225260"},
	"GitLab, a date":  {"RateLimit-Remaining: LEFT", "RateLimit-ResetTime: Fri, 25 Dec 2026 19:01:00 GMT"},
	"Discord":         {"X-RateLimit-Remaining: LEFT", "X-RateLimit-Reset-After: 60.000", "X-RateLimit-Reset: 1798225230.123"},
	"Discord, epoch":  {"X-RateLimit-Remaining: LEFT", "X-RateLimit-Reset: 1798225259.9999"},
	"Reddit":          {"X-Ratelimit-Remaining: LEFT.0", "X-Ratelimit-Reset: 60"},
	"Jira":            {"X-RateLimit-Remaining: LEFT", "X-RateLimit-Reset: 2026-12-25T19:01Z"},
	"OpenRouter":      {"X-RateLimit-Remaining: LEFT", "X-RateLimit-Reset: 1798225260000"},
	"X":               {"x-rate-limit-remaining: LEFT", "x-rate-limit-reset: 1798225260"},

	"OpenAI requests": {"x-ratelimit-remaining-requests: LEFT", "x-ratelimit-reset-requests: 60s"},
	"OpenAI tokens":   {"x-ratelimit-remaining-tokens: LEFT", "x-ratelimit-reset-tokens: 1m0s"},
	"OpenAI project":  {"x-ratelimit-remaining-project-tokens: LEFT", "x-ratelimit-reset-project-tokens: 60000ms"},

	"Anthropic requests": {"anthropic-ratelimit-requests-remaining: LEFT", "anthropic-ratelimit-requests-reset: 2026-12-25T19:01:00Z"},
	"Anthropic tokens":   {"anthropic-ratelimit-tokens-remaining: LEFT", "anthropic-ratelimit-tokens-reset: 2026-12-25T20:01:00+01:00"},
	"Anthropic input":    {"anthropic-ratelimit-input-tokens-remaining: LEFT", "anthropic-ratelimit-input-tokens-reset: 2026-12-25T19:01:00.000Z"},
	"Anthropic output":   {"anthropic-ratelimit-output-tokens-remaining: LEFT", "anthropic-ratelimit-output-tokens-reset: 2026-12-25T19:01:00Z"},
}

func quotaLines(form []string, left string) []string {
	lines := []string{hintDate}
	for _, line := range form {
		lines = append(lines, strings.ReplaceAll(line, "LEFT", left))
	}
	return lines
}

func quotaSpent(seconds int) http.Handler {
	return hinted(200, "X-RateLimit-Remaining: 0", fmt.Sprint("X-RateLimit-Reset: ", seconds))
}

// assertFreeGET checks that a GET which gets such a response costs no allocation.
func assertFreeGET(t *testing.T, status int, length int64, lines ...string) {
	t.Helper()
	assert.Zero(t, allocationsOfGET(t, status, length, lines...))
}

func allocationsOfGET(t *testing.T, status int, length int64, lines ...string) float64 {
	t.Helper()
	req, recorder, body := newRequest(t, http.MethodGet, apiURL, nil), httptest.NewRecorder(), oneShot("")
	hintedWith(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), lines...).ServeHTTP(recorder, req)
	var resp http.Response
	transport := &steady.Transport{Base: baseFunc(func(*http.Request) (*http.Response, error) {
		resp = http.Response{StatusCode: status, Header: recorder.Header(), ContentLength: length, Body: body, Request: req}
		return &resp, nil
	})}
	return testing.AllocsPerRun(100, func() {
		resp, err := transport.RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
	})
}

func TestQuotaOfEveryVendor(t *testing.T) {
	for name, form := range quotaForms {
		spent, unspent := quotaLines(form, "0"), quotaLines(form, "10")
		t.Run(name, func(t *testing.T) {
			inBubble(t, "spent, it delays the retry", func(t *testing.T) { assertHint(t, time.Minute, 429, spent...) })
			inBubble(t, "unspent, it does not", func(t *testing.T) { assertHint(t, 0, 429, unspent...) })
			inBubble(t, "spent, it pauses the next call", func(t *testing.T) {
				r, _ := hintRig(t, hintPolicy, hinted(200, unspent...), hinted(200, spent...), steadytest.Status(200))
				pause := time.Minute
				if strings.HasPrefix(name, "OpenAI") || strings.HasPrefix(name, "Anthropic") {
					pause = (pause / 11).Round(time.Millisecond) // these refill, and had room for 11 at least
				}
				for _, want := range []time.Duration{0, 0, pause, 0} {
					got := r.get()
					assert.Equal(t, 200, got.status)
					assert.Equal(t, want, got.took.Round(time.Millisecond))
				}
			})
			t.Run("unspent, it is free", func(t *testing.T) { assertFreeGET(t, 200, 2, unspent...) })
		})
	}
}

func TestQuotaPausesOnlyItsCredentialAndPath(t *testing.T) {
	for _, k := range []struct {
		name, method, url, header, value string
		paused                           bool
	}{
		{"the same", "GET", apiURL + "/1", "Authorization", "Bearer a", true},
		{"another query", "GET", apiURL + "/1?page=3", "Authorization", "Bearer a", true},
		{"another id", "GET", apiURL + "/2", "Authorization", "Bearer a", false},
		{"another token", "GET", apiURL + "/1", "Authorization", "Bearer b", false},
		{"an API key", "GET", apiURL + "/1", "X-Api-Key", "c", false},
		{"no credential", "GET", apiURL + "/1", "Accept", "*/*", false},
		{"another method", "DELETE", apiURL + "/1", "Authorization", "Bearer a", false},
		{"another route", "GET", apiURL + "/1/items", "Authorization", "Bearer a", false},
		{"another host", "GET", "http://eu.example.com/orders/1", "Authorization", "Bearer a", false},
	} {
		inBubble(t, k.name, func(t *testing.T) {
			r, _ := hintRig(t, hintPolicy, quotaSpent(30), steadytest.Status(200))
			req := newRequest(t, http.MethodGet, apiURL+"/1", nil)
			req.Header.Set("Authorization", "Bearer a")
			r.do(req)

			req = newRequest(t, k.method, k.url, nil)
			req.Header.Set(k.header, k.value)
			want := reply{status: 200, body: "OK"}
			if k.paused {
				want.took = 30 * time.Second
			}
			assert.Equal(t, want, r.do(req))
		})
	}
}

func TestQuotaPauseThatIsNotImposed(t *testing.T) {
	for _, k := range []struct {
		name     string
		reset    int
		policy   steady.Policy // of the later call
		deadline time.Duration
	}{
		{name: "longer than MaxRetryAfter", reset: 61},
		{name: "longer than this call's MaxRetryAfter", reset: 30, policy: steady.Policy{Retry: steady.Retry{MaxRetryAfter: time.Second}}},
		{name: "past the deadline", reset: 30, deadline: 10 * time.Second},
		{name: "past Timeout.Total", reset: 30, policy: steady.Policy{Timeout: steady.Timeout{Total: time.Second}}},
		{name: "Limit.Rate is off", reset: 30, policy: steady.Policy{Limit: steady.Limit{Rate: steady.Off}}},
	} {
		inBubble(t, k.name, func(t *testing.T) {
			r, srv := hintRig(t, hintPolicy, quotaSpent(k.reset), steadytest.RetryAfter(429, time.Hour))
			r.get()
			ctx := t.Context()
			if k.deadline > 0 {
				ctx = within(t, k.deadline)
			}
			assert.Equal(t, reply{status: 429, body: "Too Many Requests"}, r.getWith(steady.WithPolicy(ctx, k.policy)))
			assert.Len(t, srv.Requests(), 2)
		})
	}
}

func TestQuotaPause(t *testing.T) {
	inBubble(t, "leaves time for the attempt", func(t *testing.T) {
		r, _ := hintRig(t, hintPolicy, quotaSpent(10), steadytest.Delay(50*time.Millisecond, steadytest.Status(200)))
		r.get()
		assert.Equal(t, 200, r.getWith(within(t, 10001*time.Millisecond)).status)
	})
	inBubble(t, "tells keys in the query apart", func(t *testing.T) {
		r, _ := hintRig(t, hintPolicy, quotaSpent(30), steadytest.Status(200))
		took := func(query string) time.Duration { return r.do(newRequest(t, http.MethodGet, apiURL+query, nil)).took }
		took("?key=a")
		assert.Zero(t, took("?key=b"))
		assert.Equal(t, 30*time.Second, took("?page=2&key=a"))
	})
	inBubble(t, "holds every caller until the reset", func(t *testing.T) {
		r, srv := hintRig(t, hintPolicy, quotaSpent(30), steadytest.Status(200))
		r.observed()
		r.get()
		time.Sleep(10 * time.Second)
		var calls sync.WaitGroup
		for range 5 {
			calls.Go(func() { assert.Equal(t, reply{status: 200, body: "OK", took: 20 * time.Second}, r.get()) })
		}
		synctest.Wait()
		assert.Equal(t, 5, r.host().Waiting)
		calls.Wait()
		assert.Len(t, srv.Requests(), 6)
		waits := r.events(steady.EventWait)
		require.Len(t, waits, 5)
		assert.EqualValues(t, "quota", waits[0].Reason)
	})
	inBubble(t, "can be cancelled", func(t *testing.T) {
		r, srv := hintRig(t, hintPolicy, quotaSpent(30))
		r.get()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		got := r.getWith(ctx)
		assert.ErrorIs(t, got.err, context.Canceled)
		assert.False(t, steadyError(t, got.err).MaybeSent)
		assert.Equal(t, time.Second, got.took)
		assert.Len(t, srv.Requests(), 1)
	})
	inBubble(t, "follows a refusal, for as long as its Retry-After", func(t *testing.T) {
		r, _ := hintRig(t, steady.Policy{Retry: steady.Retry{Attempts: 1}},
			hinted(429, "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 3600", "Retry-After: 4"), steadytest.Status(200))
		assert.Equal(t, 429, r.get().status)
		assert.Equal(t, reply{status: 200, body: "OK", took: 4 * time.Second}, r.get())
	})
	inBubble(t, "does not follow a cached response", func(t *testing.T) {
		r, _ := hintRig(t, hintPolicy, hintedWith(quotaSpent(30), "Age: 3"))
		r.get()
		assert.Zero(t, r.get().took)
	})
}
