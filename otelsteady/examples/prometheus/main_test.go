package main

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func TestServesPrometheusFormat(t *testing.T) {
	srv := steadytest.NewServer(t, steadytest.Status(503), steadytest.Status(200))
	transport := &steady.Transport{Base: srv.Transport()}
	require.NoError(t, transport.Configure(steady.Config{Default: steady.Policy{Retry: steady.Retry{BaseDelay: steady.Off}}}))
	metrics, err := instrument(transport)
	require.NoError(t, err)

	resp, err := (&http.Client{Transport: transport}).Get("https://api.test")
	require.NoError(t, err)
	resp.Body.Close()

	page := assert.HTTPBody(metrics.ServeHTTP, http.MethodGet, "/metrics", nil)
	assert.Contains(t, page, `steady_retries_total{server_address="api.test",server_port="443",steady_reason="status"} 1`)
	assert.Contains(t, page, `steady_breakers{server_address="api.test",server_port="443",steady_breaker_state="closed"} 1`)
}
