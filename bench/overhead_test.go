package bench

import (
	"bytes"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestCostOverhead(t *testing.T) {
	subjects := bareFirst(t)
	ctx := t.Context() // cancellable, as most callers' contexts are
	getReq := newCall(ctx, 0, http.MethodGet, simURL, nil)
	postReq := newCall(ctx, 0, http.MethodPost, simURL, bytes.NewReader(make([]byte, 1024)))
	rejects := map[string]bool{}
	for _, s := range subjects {
		rejects[s.Name] = tripped(s, getReq) != nil
	}
	rows, _ := compare(t, subjects, []workload{
		{"get", false, func(s subject) testing.BenchmarkResult { return inTurn(t, s.New(noop, tuned.config), true, getReq) }},
		{"post1k", false, func(s subject) testing.BenchmarkResult { return inTurn(t, s.New(noop, tuned.config), true, postReq) }},
		{"parallel", false, func(s subject) testing.BenchmarkResult { return atOnce(t, s.New(noop, tuned.config), getReq) }},
		{"get-timeout", false, func(s subject) testing.BenchmarkResult {
			if s.Name == bare.Name { // the timer is part of each subject's cost
				return inTurn(t, noop, true, getReq)
			}
			return inTurn(t, s.New(noop, tuned.withTimeout("", sec).config), true, getReq)
		}},
		{"reject", true, func(s subject) testing.BenchmarkResult {
			if !rejects[s.Name] {
				return testing.BenchmarkResult{}
			}
			return inTurn(t, tripped(s, getReq), false, getReq)
		}},
	})
	publish(t, "overhead", rows)
}

// tripped fails calls until an instance of s stops passing them on, and returns
// it. It returns nil if that does not happen.
func tripped(s subject, r *http.Request) http.RoundTripper {
	var hits atomic.Int64
	cfg := tuned.config
	cfg.BaseDelay, cfg.MaxDelay, cfg.FailFast = time.Microsecond, 10*time.Microsecond, true
	rt := s.New(roundTripFunc(func(r *http.Request) (*http.Response, error) {
		hits.Add(1)
		return answer(r, http.StatusServiceUnavailable), nil
	}), cfg)
	quiet := 0
	for range 500 {
		again(rt, r)
		if quiet++; hits.Swap(0) > 0 {
			quiet = 0
		} else if quiet == 20 {
			return rt
		}
	}
	return nil
}

// TestCostHeaders times a GET with a credential, whose response also has a quota and an ETag.
func TestCostHeaders(t *testing.T) {
	subjects := bareFirst(t)
	req := newCall(t.Context(), 0, http.MethodGet, "https://api.example.test/v1/orders/1234?expand=items", nil)
	req.Header.Set("Authorization", "Bearer "+strings.Repeat("x", 40))
	req.Header.Set("Accept", "application/json")
	withETag := func(name, etag string) workload {
		header := usualHeader.Clone()
		header.Set("ETag", etag)
		header.Set("X-RateLimit-Limit", "5000")
		header.Set("X-RateLimit-Remaining", "4987")
		header.Set("X-RateLimit-Reset", strconv.FormatInt(time.Now().Add(time.Hour).Unix(), 10))
		base := answering(header)
		return workload{name, false, func(s subject) testing.BenchmarkResult { return inTurn(t, s.New(base, tuned.config), true, req) }}
	}
	rows, _ := compare(t, subjects, []workload{withETag("api", `W/"33a64df5"`), withETag("resumable", `"33a64df5"`)})
	publish(t, "headers", rows)
}
