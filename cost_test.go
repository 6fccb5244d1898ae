package steady_test

import (
	"bytes"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

// costBase answers at no cost, so that a profile shows steady alone.
type costBase struct{ resp http.Response }

func (b *costBase) RoundTrip(*http.Request) (*http.Response, error) { return &b.resp, nil }

func BenchmarkHealthy(b *testing.B) {
	timed := steady.Policy{Timeout: steady.Timeout{Attempt: time.Second}}
	typical := http.Header{
		"Date": {"Fri, 25 Dec 2026 19:00:05 GMT"}, "Content-Type": {"application/json"}, "Content-Length": {"35"},
		"Server": {"nginx"}, "Vary": {"Accept"}, "Cache-Control": {"no-store"}, "X-Request-Id": {"7"},
		"Strict-Transport-Security": {"max-age=60"}, "X-Content-Type-Options": {"nosniff"}, "Connection": {"keep-alive"},
	}
	for _, k := range []struct {
		name, method string
		body         []byte
		policy       steady.Policy
		header       http.Header
	}{
		{name: "get", method: http.MethodGet},
		{name: "get-headers", method: http.MethodGet, header: typical},
		{name: "get-timeout", method: http.MethodGet, policy: timed},
		{name: "post", method: http.MethodPost, body: make([]byte, 1024)},
	} {
		b.Run(k.name, func(b *testing.B) {
			req, err := http.NewRequestWithContext(b.Context(), k.method, "http://api.example.com/v1/orders", bytes.NewReader(k.body))
			require.NoError(b, err)
			req.Header.Set("Accept", "application/json")
			t := &steady.Transport{Base: &costBase{http.Response{StatusCode: http.StatusOK, Header: k.header, Body: http.NoBody, Request: req}}}
			require.NoError(b, t.Configure(steady.Config{Default: k.policy}))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := t.RoundTrip(req); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
