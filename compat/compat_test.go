package compat

import (
	"context"
	"io"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func TestMain(m *testing.M) {
	os.Clearenv() // or SDKs would read real keys, endpoints and profiles
	os.Exit(m.Run())
}

// attempts differs from every SDK's own default, so a count shows who retried.
const attempts = 5

// quick shortens the waits, and leaves the rest of a recipe's policy as it is.
// It has no breaker, which would hide retries that multiply.
func quick(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // a stream that hangs fails its test
	t.Cleanup(cancel)
	return steady.WithPolicy(ctx, steady.Policy{
		Retry:   steady.Retry{Attempts: attempts, BaseDelay: time.Millisecond},
		Breaker: steady.Breaker{Failures: steady.Off},
	})
}

func newTransport(t *testing.T) *steady.Transport {
	transport := &steady.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	return transport
}

// inMemory runs a test in virtual time, for waits that cannot be shortened.
func inMemory(t *testing.T, test func(*testing.T, *steadytest.Server, *steady.Transport), steps ...http.Handler) {
	synctest.Test(t, func(t *testing.T) {
		srv := steadytest.Options{InMemory: true}.NewServer(t, steps...)
		test(t, srv, &steady.Transport{Base: srv.Transport()})
	})
}

func jsonReply(status int, body string) http.Handler {
	return steadytest.Header("Content-Type", "application/json", steadytest.Respond(status, body))
}

// events sends each event only when the client has taken the last.
func events(taken <-chan struct{}, events ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events {
			_, _ = io.WriteString(w, event+"\n\n")
			w.(http.Flusher).Flush()
			select {
			case <-taken:
			case <-r.Context().Done():
				return
			}
		}
	})
}

// assertOneCall checks that n requests came, all with one body and one key.
func assertOneCall(t *testing.T, srv *steadytest.Server, n int) {
	t.Helper()
	got := srv.Requests()
	require.Equal(t, n, len(got), "requests at the server") //nolint:testifylint // Len would print every body
	for _, r := range got {
		assert.NoError(t, r.Err)
		assert.Equal(t, got[0].Body, r.Body)
		assert.Equal(t, got[0].Header["Idempotency-Key"], r.Header["Idempotency-Key"])
	}
}

// A contract is what must hold under every client that leaves retries to steady.
type contract struct {
	// call makes one call, and checks the result if there is no error.
	call func(t *testing.T, transport *steady.Transport, url string) error

	ok, unavailable http.Handler

	// typed checks that err is the SDK's own account of unavailable.
	typed func(t *testing.T, err error)
}

func (c contract) run(t *testing.T) {
	t.Run("a healthy call is sent once", func(t *testing.T) {
		srv := steadytest.NewServer(t, c.ok)
		require.NoError(t, c.call(t, newTransport(t), srv.URL))
		assertOneCall(t, srv, 1)
	})
	t.Run("passing faults are survived", func(t *testing.T) {
		srv := steadytest.NewServer(t, steadytest.Reset(), c.unavailable, steadytest.Respond(502, "<html>"), c.ok)
		require.NoError(t, c.call(t, newTransport(t), srv.URL))
		assertOneCall(t, srv, 4)
	})
	t.Run("a lasting fault gives the typed error", func(t *testing.T) {
		srv := steadytest.NewServer(t, c.unavailable)
		c.typed(t, c.call(t, newTransport(t), srv.URL))
		assertOneCall(t, srv, attempts)
	})
	t.Run("with no response the error is ours", func(t *testing.T) {
		srv := steadytest.NewServer(t, steadytest.Reset())
		var failure *steady.Error
		require.ErrorAs(t, c.call(t, newTransport(t), srv.URL), &failure)
		assert.Equal(t, attempts, failure.Attempts)
		assertOneCall(t, srv, attempts)
	})
	t.Run("steady on steady does not multiply", func(t *testing.T) {
		srv := steadytest.NewServer(t, c.unavailable)
		c.typed(t, c.call(t, &steady.Transport{Base: newTransport(t)}, srv.URL))
		assertOneCall(t, srv, attempts)
	})
}
