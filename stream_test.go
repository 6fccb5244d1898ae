package steady_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

// underEachWrapping runs test under the policies that wrap a response's body,
// and under the default, which does not.
func underEachWrapping(t *testing.T, test func(*testing.T, steady.Policy)) {
	for name, p := range map[string]steady.Policy{
		"default":    {},
		"timeouts":   {Timeout: steady.Timeout{Attempt: time.Second, Total: 5 * time.Second, Idle: time.Hour}},
		"concurrent": {Limit: steady.Limit{Concurrent: 1}},
		"NoKey":      {Idempotency: steady.Idempotency{Mode: steady.NoKey}},
		"hedged":     {Hedge: steady.Hedge{Max: 1, Delay: time.Second}},
		"Classify":   {Retry: steady.Retry{Classify: func(*http.Response, error) steady.Verdict { return steady.VerdictDefault }}},
	} {
		t.Run(name, func(t *testing.T) { test(t, p) })
	}
}

func assertEchoes(t *testing.T, w io.Writer, r io.Reader) {
	t.Helper()
	lines := bufio.NewReader(r)
	for _, line := range []string{"one\n", "two\n", "three\n"} {
		time.Sleep(time.Minute)
		_, err := io.WriteString(w, line)
		require.NoError(t, err)
		got, err := lines.ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, line, got)
	}
}

func TestEventsArriveAsTheyAreSent(t *testing.T) {
	underEachWrapping(t, func(t *testing.T, p steady.Policy) {
		onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
			events := make(chan string)
			defer close(events)
			srv := o.NewServer(t, steadytest.Status(503), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				w.(http.Flusher).Flush()
				for e := range events {
					_, _ = io.WriteString(w, e)
					w.(http.Flusher).Flush()
				}
			}))
			resp, err := newRig(t, srv.Transport(), p).client().Get(apiURL)
			require.NoError(t, err)
			defer resp.Body.Close()
			assertEchoes(t, chanWriter(events), resp.Body)
		})
	})
}

type chanWriter chan<- string

func (c chanWriter) Write(p []byte) (int, error) {
	c <- string(p)
	return len(p), nil
}

func TestFullDuplex(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		rc := http.NewResponseController(w)
		_, _ = rc.EnableFullDuplex(), rc.Flush()
		for lines := bufio.NewScanner(req.Body); lines.Scan(); _ = rc.Flush() {
			fmt.Fprintln(w, lines.Text())
		}
	})
	underEachWrapping(t, func(t *testing.T, p steady.Policy) {
		onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
			o.Stream = true
			steps := []http.Handler{echo}
			if o.HTTP2 { // an HTTP/1.1 server waits for the body before it refuses
				steps = []http.Handler{steadytest.Status(429), echo}
			}
			pr, pw := io.Pipe()
			body := &countedBody{Reader: pr}
			resp, err := newRig(t, o.NewServer(t, steps...).Transport(), p).client().Post(apiURL, "text/plain", body)
			require.NoError(t, err)
			defer resp.Body.Close()
			require.Equal(t, 200, resp.StatusCode)
			assertEchoes(t, pw, resp.Body)

			pw.Close()
			rest, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			assert.Empty(t, rest)
			synctest.Wait()
			assert.Equal(t, 1, body.closed())
		})
	})
}

func TestClosingADuplexResponseReleasesItsWriter(t *testing.T) {
	underEachWrapping(t, func(t *testing.T, p steady.Policy) {
		synctest.Test(t, func(t *testing.T) {
			srv := steadytest.Options{InMemory: true, HTTP2: true, Stream: true}.NewServer(t, steadytest.StallBody(1, time.Hour, steadytest.Status(200)))
			pr, pw := io.Pipe()
			resp, err := newRig(t, srv.Transport(), p).client().Post(apiURL, "text/plain", pr)
			require.NoError(t, err)
			resp.Body.Close()
			synctest.Wait()
			_, err = pw.Write([]byte("more"))
			assert.ErrorIs(t, err, io.ErrClosedPipe)
		})
	})
}

func TestUpgrade(t *testing.T) {
	underEachWrapping(t, func(t *testing.T, p steady.Policy) {
		synctest.Test(t, func(t *testing.T) {
			srv := steadytest.Options{InMemory: true}.NewServer(t, steadytest.Status(503), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
					fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
					_, _ = io.Copy(conn, conn)
				}
			}))
			req := newRequest(t, http.MethodGet, apiURL, nil)
			req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
			resp, err := newRig(t, srv.Transport(), p).client().Do(req)
			require.NoError(t, err)
			defer resp.Body.Close()
			conn, ok := resp.Body.(io.ReadWriteCloser)
			require.True(t, ok)
			assertEchoes(t, conn, conn)
		})
	})
}

func TestNoBodyKeepsItsIdentity(t *testing.T) {
	underEachWrapping(t, func(t *testing.T, p steady.Policy) {
		synctest.Test(t, func(t *testing.T) {
			base := &stub{answer: func(n int, req *http.Request) (*http.Response, error) {
				assert.Equal(t, http.NoBody, req.Body)
				return newResponse([]int{429, 204}[n-1]), nil
			}}
			resp, err := newRig(t, base, p).RoundTrip(newRequest(t, http.MethodPost, apiURL, http.NoBody))
			require.NoError(t, err)
			assert.Equal(t, http.NoBody, resp.Body)
		})
	})
}

func TestResponseTrailersArrive(t *testing.T) {
	underEachWrapping(t, func(t *testing.T, p steady.Policy) {
		onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
			srv := o.NewServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Trailer", "Checksum")
				fmt.Fprint(w, "data")
				w.Header().Set("Checksum", "42")
			}))
			resp, err := newRig(t, srv.Transport(), p).client().Get(apiURL)
			require.NoError(t, err)
			defer resp.Body.Close()
			_, err = io.Copy(io.Discard, resp.Body)
			require.NoError(t, err)
			assert.Equal(t, "42", resp.Trailer.Get("Checksum"))
		})
	})
}
