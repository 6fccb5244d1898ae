package compat

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

var websocketEcho = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer conn.CloseNow() //nolint:errcheck // the client checks how it closed
	for {
		kind, msg, err := conn.Read(r.Context())
		if err != nil || conn.Write(r.Context(), kind, msg) != nil {
			return
		}
	}
})

// chat dials and exchanges messages, with a pause before each.
func chat(ctx context.Context, t *testing.T, transport http.RoundTripper, url string, pause time.Duration) (*http.Response, error) {
	conn, resp, err := websocket.Dial(ctx, url, &websocket.DialOptions{
		HTTPClient: &http.Client{Transport: transport},
	})
	if err != nil {
		return resp, err
	}
	for _, word := range []string{"tea", "milk"} {
		time.Sleep(pause)
		require.NoError(t, conn.Write(ctx, websocket.MessageText, []byte(word)))
		_, reply, err := conn.Read(ctx)
		require.NoError(t, err)
		assert.Equal(t, word, string(reply))
	}
	return resp, conn.Close(websocket.StatusNormalClosure, "")
}

func TestWebSocket(t *testing.T) {
	var last *http.Response
	contract{
		call: func(t *testing.T, transport *steady.Transport, url string) (err error) {
			last, err = chat(quick(t), t, transport, url, 0)
			return err
		},
		ok:          websocketEcho,
		unavailable: steadytest.Status(503),
		typed: func(t *testing.T, err error) { // this SDK gives the response beside its error
			require.Error(t, err)
			require.NotNil(t, last)
			assert.Equal(t, 503, last.StatusCode)
		},
	}.run(t)
}

func TestWebSocketOutlivesThePolicy(t *testing.T) {
	for name, p := range map[string]steady.Policy{
		"timeouts":    {Timeout: steady.Timeout{Attempt: time.Second, Total: time.Second, Idle: time.Second}},
		"limit":       {Limit: steady.Limit{Concurrent: 1}},
		"hedge":       {Hedge: steady.Hedge{Max: 1, Delay: time.Millisecond}},
		"one attempt": {Retry: steady.Retry{Attempts: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(t *testing.T, srv *steadytest.Server, transport *steady.Transport) {
				_, err := chat(steady.WithPolicy(t.Context(), p), t, transport, srv.URL, time.Minute)

				require.NoError(t, err)
				assertOneCall(t, srv, 1)
			}, steadytest.Delay(100*time.Millisecond, websocketEcho))
		})
	}
}
