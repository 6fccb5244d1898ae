package steady_test

import (
	"bytes"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

// costBase answers at no cost, so that a profile shows steady alone.
type costBase struct {
	resp http.Response
	body io.ReadCloser
}

func (b *costBase) RoundTrip(*http.Request) (*http.Response, error) {
	b.resp.Body = b.body // the last call may have wrapped it
	return &b.resp, nil
}

func BenchmarkHealthy(b *testing.B) {
	timed := steady.Policy{Timeout: steady.Timeout{Attempt: time.Second}}
	typical := http.Header{
		"Date": {"Fri, 25 Dec 2026 19:00:05 GMT"}, "Content-Type": {"application/json"}, "Content-Length": {"35"},
		"Server": {"nginx"}, "Vary": {"Accept"}, "Cache-Control": {"no-store"}, "X-Request-Id": {"7"},
		"Strict-Transport-Security": {"max-age=60"}, "X-Content-Type-Options": {"nosniff"}, "Connection": {"keep-alive"},
	}
	quota := typical.Clone()
	quota.Set("X-RateLimit-Limit", "5000")
	quota.Set("X-RateLimit-Remaining", "4987")
	quota.Set("X-RateLimit-Reset", strconv.FormatInt(time.Now().Add(time.Hour).Unix(), 10))
	for _, k := range []struct {
		name, method string
		body         io.Reader
		policy       steady.Policy
		header       http.Header
	}{
		{name: "get", method: http.MethodGet, header: typical},
		{name: "quota", method: http.MethodGet, header: quota},
		{name: "timeout", method: http.MethodGet, header: typical, policy: timed},
		{name: "post", method: http.MethodPost, header: typical, body: bytes.NewReader(make([]byte, 1024))},
	} {
		b.Run(k.name, func(b *testing.B) {
			req, err := http.NewRequestWithContext(b.Context(), k.method, "http://api.example.com/v1/orders", k.body)
			require.NoError(b, err)
			req.Header.Set("Accept", "application/json")
			req.Header.Set("Authorization", "Bearer "+strings.Repeat("x", 40))
			resp := http.Response{StatusCode: http.StatusOK, Header: k.header, ContentLength: 35, Request: req}
			t := &steady.Transport{Base: &costBase{resp, io.NopCloser(strings.NewReader(""))}}
			require.NoError(b, t.Configure(steady.Config{Default: k.policy}))
			b.ReportAllocs()
			for b.Loop() {
				resp, err := t.RoundTrip(req)
				if err != nil {
					b.Fatal(err)
				}
				resp.Body.Close()
			}
		})
	}
}

func BenchmarkWithPolicy(b *testing.B) {
	req := newRequest(b, http.MethodGet, apiURL, nil)
	t := &steady.Transport{Base: &costBase{http.Response{StatusCode: http.StatusOK, Request: req}, http.NoBody}}
	b.ReportAllocs()
	for b.Loop() {
		ctx := steady.WithPolicy(b.Context(), steady.Policy{Priority: steady.HighPriority})
		if _, err := t.RoundTrip(req.WithContext(ctx)); err != nil {
			b.Fatal(err)
		}
	}
}
