package steady

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"
)

// validate returns the first fault in p, naming the field and what it allows.
func (p Policy) validate() error {
	r, b := p.Retry, p.Breaker
	_, badFallbacks := parseFallbacks(p.Fallbacks)
	return cmp.Or(
		positiveOrOff("Retry.Attempts", r.Attempts),
		positiveOrOff("Retry.BaseDelay", r.BaseDelay),
		positiveOrOff("Retry.MaxDelay", r.MaxDelay),
		allow(r.MaxDelay <= 0 || r.MaxDelay >= r.BaseDelay,
			"Retry.MaxDelay", r.MaxDelay, "at least BaseDelay ("+r.BaseDelay.String()+"), or Off"),
		allow(r.Multiplier == 0 || r.Multiplier >= 1 && finite(r.Multiplier),
			"Retry.Multiplier", r.Multiplier, "a number of at least 1"),
		allow(r.Jitter >= 0 && r.Jitter <= NoJitter,
			"Retry.Jitter", r.Jitter, "FullJitter, EqualJitter, DecorrelatedJitter or NoJitter"),
		allow(!slices.ContainsFunc(r.Statuses, func(s int) bool { return s < 200 || s > 599 }),
			"Retry.Statuses", r.Statuses, "statuses from 200 to 599"),
		positiveOrOff("Retry.MaxRetryAfter", r.MaxRetryAfter),
		positiveOrOff("Retry.Budget", r.Budget),
		positiveOrOff("Retry.BufferBytes", r.BufferBytes),
		positiveOrOff("Retry.SpoolBytes", r.SpoolBytes),
		positiveOrOff("Retry.Resumes", r.Resumes),
		positiveOrOff("Timeout.Attempt", p.Timeout.Attempt),
		positiveOrOff("Timeout.Total", p.Timeout.Total),
		positiveOrOff("Timeout.Idle", p.Timeout.Idle),
		positiveOrOff("Breaker.Failures", b.Failures),
		positive("Breaker.Cooldown", b.Cooldown),
		positiveOrOff("Breaker.MaxCooldown", b.MaxCooldown),
		allow(b.MaxCooldown <= 0 || b.MaxCooldown >= b.Cooldown,
			"Breaker.MaxCooldown", b.MaxCooldown, "at least Cooldown ("+b.Cooldown.String()+"), or Off"),
		positiveOrOff("Breaker.Hold", b.Hold),
		allow(p.Idempotency.Mode >= 0 && p.Idempotency.Mode <= NoKey,
			"Idempotency.Mode", p.Idempotency.Mode, "InjectKey, CallerKey or NoKey"),
		allow(p.Idempotency.Header == "" || isToken(p.Idempotency.Header),
			"Idempotency.Header", fmt.Sprintf("%q", p.Idempotency.Header), `a header name, such as "Idempotency-Key"`),
		positiveOrOff("Limit.Rate", p.Limit.Rate),
		positive("Limit.Burst", p.Limit.Burst),
		positiveOrOff("Limit.Concurrent", p.Limit.Concurrent),
		positiveOrOff("Hedge.Max", p.Hedge.Max),
		positive("Hedge.Delay", p.Hedge.Delay),
		badFallbacks,
	)
}

type number interface {
	int | int64 | float64 | time.Duration
}

func positiveOrOff[T number](field string, v T) error {
	return allow(v == Off || v >= 0 && finite(float64(v)), field, v, "a positive value, or Off")
}

func positive[T number](field string, v T) error {
	if v == Off {
		return allow(false, field, "Off", "a positive value")
	}
	return allow(v >= 0, field, v, "a positive value")
}

func allow[T any](ok bool, field string, v T, want string) error {
	if ok {
		return nil
	}
	return fieldError{field, fmt.Sprintf("is %v: want %s", v, want)}
}

// A fieldError is a fault in one field of a Policy.
type fieldError struct{ field, fault string }

func (e fieldError) Error() string { return e.field + " " + e.fault }

func finite(f float64) bool { return !math.IsInf(f, 0) }

// isToken reports whether s may be a method or a header name (RFC 9110 §5.6.2).
func isToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}

// malformed reports whether err is net/http's refusal to send req. Those errors
// have no type, so the request is asked. Where another base may well accept it,
// as with a scheme of its own, the words must agree too.
func malformed(req *http.Request, err error) bool {
	u := req.URL
	says := func(words string) bool { return strings.Contains(err.Error(), words) }
	return !errors.As(err, new(net.Error)) && (req.Method != "" && !isToken(req.Method) ||
		strings.ContainsFunc(u.RequestURI(), isControl) || badHeader(req.Header) || badHeader(req.Trailer) ||
		u.Scheme != "http" && u.Scheme != "https" && says("unsupported protocol scheme") ||
		u.Host == "" && says("no Host in request URL") ||
		req.Header == nil && says("nil Request.Header") ||
		req.Body == nil && req.ContentLength != 0 && says("with nil Body"))
}

// unencodable reports whether net/http had a connection, but could not put the
// request on it. It says so only in words, which a test pins.
func unencodable(err error) bool {
	text := err.Error()
	return slices.ContainsFunc(encodingFaults, func(words string) bool { return strings.Contains(text, words) })
}

var encodingFaults = []string{
	"invalid Host header", "invalid Trailer key", "invalid request :path", "request header list larger than",
	"invalid Connection request header", "invalid Upgrade request header", "invalid Transfer-Encoding request header",
}

func badHeader(h http.Header) bool {
	for name, values := range h {
		if !isToken(name) {
			return true
		}
		for _, v := range values {
			if strings.ContainsFunc(v, func(r rune) bool { return isControl(r) && r != '\t' }) {
				return true
			}
		}
	}
	return false
}

func isControl(r rune) bool { return r < ' ' || r == 0x7f }
