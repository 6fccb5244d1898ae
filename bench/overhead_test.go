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

func TestOverhead(t *testing.T) {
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

// TestHeaders times a GET as an API sees it: with a credential, and with a
// response that has headers to be looked through.
func TestHeaders(t *testing.T) {
	subjects := bareFirst(t)
	req := newCall(t.Context(), 0, http.MethodGet, "https://api.example.test/v1/orders/1234?expand=items", nil)
	req.Header.Set("Authorization", "Bearer "+strings.Repeat("x", 40))
	req.Header.Set("Accept", "application/json")
	withETag := func(name, etag string) workload {
		header := http.Header{
			"Cache-Control":             {"private, max-age=60"},
			"Content-Length":            {strconv.Itoa(len(payload))},
			"Content-Type":              {"application/json; charset=utf-8"},
			"Date":                      {time.Now().UTC().Format(http.TimeFormat)},
			"Etag":                      {etag},
			"Server":                    {"nginx"},
			"Strict-Transport-Security": {"max-age=31536000"},
			"Vary":                      {"Accept, Authorization"},
			"X-Ratelimit-Limit":         {"5000"},
			"X-Ratelimit-Remaining":     {"4987"},
			"X-Ratelimit-Reset":         {strconv.FormatInt(time.Now().Add(time.Hour).Unix(), 10)},
			"X-Request-Id":              {"5f0c9a7e-1b2d-4c3e-8f4a-6d7e8f9a0b1c"},
		}
		base := roundTripFunc(func(r *http.Request) (*http.Response, error) {
			resp := answer(r, http.StatusOK)
			resp.Header = header
			return resp, nil
		})
		return workload{name, false, func(s subject) testing.BenchmarkResult { return inTurn(t, s.New(base, tuned.config), true, req) }}
	}
	rows, _ := compare(t, subjects, []workload{withETag("api", `W/"33a64df5"`), withETag("resumable", `"33a64df5"`)})
	publish(t, "headers", rows)
}
