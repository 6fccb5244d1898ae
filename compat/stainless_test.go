package compat

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

// runStainless checks the contract of an SDK that Stainless generates, for a
// call that leaves the SDK's two retries on.
func (c contract) runStainless(t *testing.T) {
	for name, tt := range map[string]struct {
		steps []http.Handler
		want  int
		ok    bool
	}{
		"a lasting status is not retried again": {steps: []http.Handler{c.unavailable}, want: attempts},
		"nor is a lasting rate limit":           {steps: []http.Handler{steadytest.RetryAfter(429, time.Second)}, want: attempts},
		"each retry of an error is sent once":   {steps: []http.Handler{steadytest.Reset()}, want: attempts + 2},
		"what only the SDK retries is its own":  {steps: []http.Handler{steadytest.Status(409), c.unavailable, c.ok}, want: 3, ok: true},
		"the server's no stops both":            {steps: []http.Handler{steadytest.Header("X-Should-Retry", "false", c.unavailable)}, want: 1},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(t *testing.T, srv *steadytest.Server, transport *steady.Transport) {
				err := c.call(t, transport, srv.URL)
				assert.Equal(t, tt.ok, err == nil, err)
				assert.Len(t, srv.Requests(), tt.want)
			}, tt.steps...)
		})
	}
	t.Run("the typed error survives the mark", func(t *testing.T) {
		c.typed(t, c.call(t, newTransport(t), steadytest.NewServer(t, c.unavailable).URL))
	})
	t.Run("a wait in milliseconds is obeyed", func(t *testing.T) {
		inMemory(t, func(t *testing.T, srv *steadytest.Server, transport *steady.Transport) {
			require.NoError(t, c.call(t, transport, srv.URL))
			assertOneCall(t, srv, 2)
			got := srv.Requests()
			assert.GreaterOrEqual(t, got[1].Time.Sub(got[0].Time), 7500*time.Millisecond)
		}, steadytest.Header("Retry-After-Ms", "7500", steadytest.Status(429)), c.ok)
	})
}
