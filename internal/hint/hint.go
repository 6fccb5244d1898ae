// Package hint reads what servers say about retrying: how long to wait, what is
// left of a quota, and whether to retry at all. One table has every vendor's spelling.
package hint

import (
	"net/http"
	"time"
)

// hints is all that is read from servers' responses. To learn another, add a row.
// Header names are in net/http's canonical form.
var hints = struct {
	waits    []waitHint
	quotas   []quotaHint
	verdicts []verdictHint

	codeStatuses []int // whose code is read
	codes        []codeHint
}{
	waits: []waitHint{ // the first that asks for a wait counts
		{"Retry-After-Ms", parseMillis},
		{"X-Ms-Retry-After-Ms", parseMillis},
		{"X-Amz-Retry-After", parseMillis},
		{"Grpc-Retry-Pushback-Ms", parseMillis},
		{"Retry-After", parseRetryAfter},
	},
	quotas: []quotaHint{
		{"Ratelimit-Remaining", "Ratelimit-Limit", []string{"Ratelimit-Reset", "Ratelimit-Resettime"}, window},
		{"X-Ratelimit-Remaining", "X-Ratelimit-Limit", []string{"X-Ratelimit-Reset-After", "X-Ratelimit-Reset"}, window},
		{"X-Rate-Limit-Remaining", "X-Rate-Limit-Limit", []string{"X-Rate-Limit-Reset"}, window},
		openAI("Requests"), openAI("Tokens"), openAI("Project-Tokens"),
		anthropic("Requests"), anthropic("Tokens"), anthropic("Input-Tokens"), anthropic("Output-Tokens"),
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
	codeStatuses: []int{http.StatusBadRequest, http.StatusForbidden, http.StatusTooManyRequests, http.StatusServiceUnavailable},
	codes: []codeHint{
		{limit: Passing, codes: []string{ // AWS
			"SlowDown", "Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled",
			"RequestThrottledException", "TooManyRequestsException", "ProvisionedThroughputExceededException",
			"RequestLimitExceeded", "BandwidthLimitExceeded", "EC2ThrottledException",
		}},
		{limit: Passing, codes: []string{"rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED"}}, // Google
		{limit: Passing, wait: time.Minute, codes: []string{ // the ends of GitHub's links to its secondary limits
			"secondary-rate-limits", "about-secondary-rate-limits", "abuse-rate-limits",
		}},
		{limit: Lasting, codes: []string{"insufficient_quota", "enforced_spend_limit_reached"}}, // OpenAI, Anthropic
	},
}

func openAI(unit string) quotaHint {
	return quotaHint{"X-Ratelimit-Remaining-" + unit, "X-Ratelimit-Limit-" + unit, []string{"X-Ratelimit-Reset-" + unit}, bucket}
}

func anthropic(unit string) quotaHint {
	prefix := "Anthropic-Ratelimit-" + unit
	return quotaHint{prefix + "-Remaining", prefix + "-Limit", []string{prefix + "-Reset"}, bucket}
}

// A waitHint says how long to wait before a retry.
type waitHint struct {
	header string
	parse  func(value string, h http.Header) (time.Duration, bool)
}

// A quotaHint says what is left of a quota, and when all of it is back.
type quotaHint struct {
	remaining, size string
	resets          []string // the first that parses counts
	refills         bool
}

const window, bucket = false, true // for quotaHint.refills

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
