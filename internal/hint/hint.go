// Package hint reads what servers say about retrying: how long to wait, what is
// left of a quota, and whether to retry at all. One table has every vendor's spelling.
package hint

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/steady/steady/internal/httpx"
)

// hints is all that is read from servers' headers. To learn another, add a row.
// Names are in net/http's canonical form.
var hints = struct {
	waits    []waitHint
	quotas   []quotaHint
	verdicts []verdictHint
}{
	waits: []waitHint{ // the first that asks for a wait counts
		{"Retry-After-Ms", parseMillis},
		{"X-Ms-Retry-After-Ms", parseMillis},
		{"X-Amz-Retry-After", parseMillis},
		{"Grpc-Retry-Pushback-Ms", parseMillis},
		{"Retry-After", parseRetryAfter},
	},
	quotas: []quotaHint{ // the last to reset counts
		{"Ratelimit-Remaining", []string{"Ratelimit-Reset", "Ratelimit-Resettime"}},
		{"X-Ratelimit-Remaining", []string{"X-Ratelimit-Reset-After", "X-Ratelimit-Reset"}},
		{"X-Rate-Limit-Remaining", []string{"X-Rate-Limit-Reset"}},
		{"X-Ratelimit-Remaining-Requests", []string{"X-Ratelimit-Reset-Requests"}},
		{"X-Ratelimit-Remaining-Tokens", []string{"X-Ratelimit-Reset-Tokens"}},
		{"X-Ratelimit-Remaining-Project-Tokens", []string{"X-Ratelimit-Reset-Project-Tokens"}},
		{"Anthropic-Ratelimit-Requests-Remaining", []string{"Anthropic-Ratelimit-Requests-Reset"}},
		{"Anthropic-Ratelimit-Tokens-Remaining", []string{"Anthropic-Ratelimit-Tokens-Reset"}},
		{"Anthropic-Ratelimit-Input-Tokens-Remaining", []string{"Anthropic-Ratelimit-Input-Tokens-Reset"}},
		{"Anthropic-Ratelimit-Output-Tokens-Remaining", []string{"Anthropic-Ratelimit-Output-Tokens-Reset"}},
	},
	verdicts: []verdictHint{ // the first that matches counts
		{"X-Should-Retry", is("false"), Stop},
		{"Stripe-Should-Retry", is("false"), Stop},
		{"Upstash-Nonretryable-Error", is("true"), Stop},
		{"X-Envoy-Overloaded", func(string) bool { return true }, Stop},
		{"Grpc-Retry-Pushback-Ms", notNumber, Stop}, // gRPC's way to say no
		{"X-Should-Retry", is("true"), Retry},
		{"Stripe-Should-Retry", is("true"), Retry},
		{"Transient-Error", is("true"), Retry},
		{"Idempotent-Replayed", is("true"), Stop}, // a stored failure: it would come again
	},
}

// A waitHint says how long to wait before a retry.
type waitHint struct {
	header string
	parse  func(value string, h http.Header) (time.Duration, bool)
}

// A quotaHint says what is left of a quota, and when it resets. Most servers
// send both on every response, so a reset matters only when nothing is left.
type quotaHint struct {
	remaining string
	resets    []string // the first that parses counts
}

// A Verdict is a server's word on whether to retry.
type Verdict int

// The verdicts.
const (
	None Verdict = iota
	Retry
	Stop
)

// A verdictHint says whether to retry.
type verdictHint struct {
	header  string
	matches func(value string) bool
	verdict Verdict
}

func is(want string) func(string) bool {
	return func(v string) bool { return v == want }
}

func notNumber(v string) bool {
	_, ok := parseNumber(v)
	return !ok
}

// RetryAfter is the wait that h asks for, and whether it asks at all.
func RetryAfter(h http.Header) (wait time.Duration, told bool) {
	for _, hint := range hints.waits {
		for _, v := range h[hint.header] {
			if d, ok := hint.parse(v, h); ok {
				wait, told = max(wait, d), true
			}
		}
		if wait > 0 {
			break
		}
	}
	return wait, told
}

// QuotaReset is the time until the quotas that h shows as spent have reset. It
// is zero only if none is spent.
func QuotaReset(h http.Header) (wait time.Duration) {
	if !mentionsQuota(h) {
		return 0
	}
	for _, field := range h["Ratelimit"] {
		wait = max(wait, parseRateLimit(field))
	}
	for _, quota := range hints.quotas {
		if !isZero(httpx.First(h, quota.remaining)) {
			continue
		}
		wait = max(wait, instant)
		for _, name := range quota.resets {
			if d, ok := parseReset(httpx.First(h, name), h); ok {
				wait = max(wait, d)
				break
			}
		}
	}
	if wait > 0 {
		if age, _ := parseNumber(httpx.First(h, "Age")); age > 0 { // from a cache: no news of our quota
			return 0
		}
	}
	return wait
}

// mentionsQuota reports whether h has a header that may show a quota. Every
// response is asked, and one pass costs less than a lookup for each name.
func mentionsQuota(h http.Header) bool {
	for name := range h {
		if len(name) < len(quotaHeaders) && slices.Contains(quotaHeaders[len(name)], name) {
			return true
		}
	}
	return false
}

// quotaHeaders has the names that show what is left of a quota, by their length.
var quotaHeaders = func() (byLength [64][]string) {
	byLength[len("Ratelimit")] = []string{"Ratelimit"}
	for _, quota := range hints.quotas {
		byLength[len(quota.remaining)] = append(byLength[len(quota.remaining)], quota.remaining)
	}
	return byLength
}()

// instant is the reset of a spent quota whose real one is past or not given. A
// 403 that shows such a quota is still a rate limit.
const instant = time.Nanosecond

// ServerVerdict is what h says of another attempt.
func ServerVerdict(h http.Header) Verdict {
	for _, hint := range hints.verdicts {
		if v := h[hint.header]; len(v) > 0 && hint.matches(v[0]) {
			return hint.verdict
		}
	}
	return None
}

// ExhaustedHeader is how steady.Handler says that the server's own calls have
// used up their retries.
const ExhaustedHeader = "X-Retries-Exhausted"

// Overloaded reports whether h's Stop is only about the present, so that a much
// later attempt may succeed.
func Overloaded(h http.Header) bool { return len(h["X-Envoy-Overloaded"])+len(h[ExhaustedHeader]) > 0 }

// SecondaryLimitWait is the least that GitHub's documentation asks for.
const SecondaryLimitWait = time.Minute

// SecondaryLimit reports whether a 403 with no hint is one of GitHub's secondary
// rate limits, which only its body tells from a lack of permission.
func SecondaryLimit(resp *http.Response) bool {
	if resp.Body == nil || !strings.Contains(httpx.First(resp.Header, "Content-Type"), "json") &&
		httpx.First(resp.Header, "X-Ratelimit-Remaining") == "" {
		return false
	}
	body, whole := httpx.Peek(resp)
	return whole && (bytes.Contains(body, []byte(`secondary-rate-limits"`)) || bytes.Contains(body, []byte(`#abuse-rate-limits"`)))
}
