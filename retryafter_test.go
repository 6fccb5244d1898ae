package steady_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

// hintDate is a server's clock. A bubble's says 1 January 2000, 00:00:00.
const hintDate = "Date: Fri, 25 Dec 2026 19:00:00 GMT"

// hintBackoff is the first wait under hintPolicy.
const hintBackoff = 200 * time.Millisecond

var hintPolicy = steady.Policy{Retry: steady.Retry{BaseDelay: hintBackoff, Jitter: steady.NoJitter}}

// hinted answers with status and the header lines.
func hinted(status int, lines ...string) http.Handler {
	return hintedWith(steadytest.Status(status), lines...)
}

func hintedWith(h http.Handler, lines ...string) http.Handler {
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		h = steadytest.Header(name, strings.TrimSpace(value), h)
	}
	return h
}

func hintRig(t *testing.T, p steady.Policy, steps ...http.Handler) (*rig, *steadytest.Server) {
	srv := steadytest.Options{InMemory: true}.NewServer(t, steps...)
	return newRig(t, srv.Transport(), p), srv
}

// assertHint checks the wait, beyond the backoff, that follows such a response.
func assertHint(t *testing.T, want time.Duration, status int, lines ...string) {
	t.Helper()
	r, srv := hintRig(t, hintPolicy, hinted(status, lines...), steadytest.Status(200))
	assert.Equal(t, 200, r.get().status)
	got := srv.Requests()
	require.Len(t, got, 2)
	assert.Equal(t, want+hintBackoff, got[1].Time.Sub(got[0].Time).Round(time.Millisecond))
}

func TestRetryAfterForms(t *testing.T) {
	const s = time.Second
	for _, k := range []struct {
		name  string
		want  time.Duration
		lines []string
	}{
		{"seconds", 7 * s, []string{"Retry-After: 7"}},
		{"leading zeros", 10 * s, []string{"Retry-After: 010"}},
		{"a fraction", 1500 * time.Millisecond, []string{"Retry-After: 1.5"}},
		{"the longest that is waited for", 60 * s, []string{"Retry-After: 60"}},
		{"the longer of two", 9 * s, []string{"Retry-After: 3", "Retry-After: 9", "Retry-After: 4"}},
		{"IMF-fixdate", 5 * s, []string{hintDate, "Retry-After: Fri, 25 Dec 2026 19:00:05 GMT"}},
		{"RFC 850", 5 * s, []string{hintDate, "Retry-After: Friday, 25-Dec-26 19:00:05 GMT"}},
		{"asctime", 5 * s, []string{hintDate, "Retry-After: Fri Dec 25 19:00:05 2026"}},
		{"asctime with a short day", 5 * s, []string{"Retry-After: Sat Jan  1 00:00:05 2000"}},
		{"UTC for GMT", 5 * s, []string{hintDate, "Retry-After: Fri, 25 Dec 2026 19:00:05 UTC"}},
		{"a numeric zone", 5 * s, []string{hintDate, "Retry-After: Fri, 25 Dec 2026 20:00:05 +0100"}},
		{"a server that is behind", 5 * s, []string{"Date: Fri, 31 Dec 1999 23:00:00 GMT", "Retry-After: Fri, 31 Dec 1999 23:00:05 GMT"}},
		{"a bad Date", 5 * s, []string{"Date: today", "Retry-After: Sat, 01 Jan 2000 00:00:05 GMT"}},
		{"a cached Date", 5 * s, []string{"Date: Fri, 31 Dec 1999 23:59:30 GMT", "Age: 30", "Retry-After: Sat, 01 Jan 2000 00:00:05 GMT"}},
		{"a year of the last century", 0, []string{hintDate, "Retry-After: Sunday, 06-Nov-94 08:49:37 GMT"}},
	} {
		for _, status := range []int{429, 503} {
			inBubble(t, fmt.Sprint(k.name, " on ", status), func(t *testing.T) { assertHint(t, k.want, status, k.lines...) })
		}
	}
}

func TestRetryAfterUselessValuesLeaveNormalBackoff(t *testing.T) {
	for _, value := range []string{
		"0", "0.0", "-5", "Fri, 31 Dec 1999 23:00:00 GMT", "", "soon", "NaN", "Inf", "1e9", "0x10", "+5", "1.2.3", ".", "５",
	} {
		inBubble(t, value, func(t *testing.T) {
			r, srv := hintRig(t, hintPolicy, hinted(429, "Retry-After: "+value))
			got := r.get()
			assert.Equal(t, 429, got.status)
			assert.Len(t, srv.Requests(), 6)
			assert.Equal(t, (1+2+4+8+16)*hintBackoff, got.took)
		})
	}
}

func TestRetryAfterTooLongReturnsAtOnce(t *testing.T) {
	for _, k := range []struct {
		value           string
		deadline, limit time.Duration
		why             string
	}{
		{value: "61", why: "retry_after"},
		{value: "9223372037", why: "retry_after"},
		{value: "9223372037", limit: steady.Off, why: "retry_after"},
		{value: strings.Repeat("9", 400), why: "retry_after"},
		{value: "Fri, 31 Dec 9999 23:59:59 GMT", why: "retry_after"},
		{value: "3", limit: 2 * time.Second, why: "retry_after"},
		{value: "3600", deadline: 5 * time.Second, why: "retry_after"},
		{value: "5", deadline: 5 * time.Second, why: "deadline"},
	} {
		inBubble(t, fmt.Sprintf("%.30s", k.value), func(t *testing.T) {
			r, srv := hintRig(t, steady.Policy{Retry: steady.Retry{MaxRetryAfter: k.limit}}, hinted(429, "Retry-After: "+k.value))
			r.observed()
			ctx := t.Context()
			if k.deadline > 0 {
				ctx = within(t, k.deadline)
			}
			assert.Equal(t, reply{status: 429, body: "Too Many Requests"}, r.getWith(ctx))
			assert.Len(t, srv.Requests(), 1)
			assert.Equal(t, k.why, r.stopped())
		})
	}
}

func TestRetryAfterIsAFloor(t *testing.T) {
	for _, jitter := range []steady.Jitter{steady.FullJitter, steady.EqualJitter, steady.DecorrelatedJitter, steady.NoJitter} {
		inBubble(t, fmt.Sprint("jitter ", jitter), func(t *testing.T) {
			retry := steady.Retry{Jitter: jitter, MaxDelay: time.Second, MaxRetryAfter: time.Hour}
			r, srv := hintRig(t, steady.Policy{Retry: retry}, steadytest.RetryAfter(503, time.Hour))
			r.get()
			got := srv.Requests()
			require.Len(t, got, 6)
			for i, req := range got[1:] {
				assert.WithinRange(t, req.Time, got[i].Time.Add(time.Hour), got[i].Time.Add(time.Hour+time.Second))
			}
		})
	}
}

func TestRetryAfterDoesNotMakeAStatusRetryable(t *testing.T) {
	for _, status := range []int{200, 202, 302, 404, 501} {
		inBubble(t, fmt.Sprint(status), func(t *testing.T) {
			r, srv := hintRig(t, hintPolicy, hinted(status, "Retry-After: 5"))
			for range 2 {
				assert.Equal(t, reply{status: status, body: http.StatusText(status)}, r.get())
			}
			assert.Len(t, srv.Requests(), 2)
		})
	}
}
