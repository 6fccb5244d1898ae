package steady_test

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

func timeouts(limits steady.Timeout) steady.Policy {
	return steady.Policy{Timeout: limits, Retry: steady.Retry{Attempts: 3, BaseDelay: time.Second, Multiplier: 1, Jitter: steady.NoJitter}}
}

func assertTimedOut(t *testing.T, err error, names string) {
	t.Helper()
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, context.Canceled)
	assert.True(t, os.IsTimeout(err))
	assert.ErrorContains(t, err, names)
}

func TestNoTimeoutByDefault(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Delay(time.Hour, steadytest.StallBody(1, time.Hour, steadytest.Status(200))))
		assert.Equal(t, reply{status: 200, body: "OK", took: 2 * time.Hour}, newRig(t, srv.Transport(), steady.Policy{}).get())
	})
}

func TestAttemptTimeout(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Times(4, steadytest.Hang()))
		r := newRig(t, srv.Transport(), timeouts(steady.Timeout{Attempt: 10 * time.Second}))
		got := r.get()
		assertTimedOut(t, got.err, "Timeout.Attempt")
		assert.Equal(t, 32*time.Second, got.took)
		assert.Equal(t, reply{status: 200, body: "OK", took: 11 * time.Second}, r.post("order"))
		assert.Len(t, srv.Requests(), 5)
	})
}

func TestTotalTimeoutSpansAttemptsAndWaits(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Hang())
		got := newRig(t, srv.Transport(), timeouts(steady.Timeout{Attempt: 10 * time.Second, Total: 15 * time.Second})).get()
		assertTimedOut(t, got.err, "Timeout.Total")
		assert.Equal(t, 15*time.Second, got.took)
		assert.Len(t, srv.Requests(), 2)
	})
}

func TestTimeoutsEndAnUploadThatIsBlocked(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		pr, pw := io.Pipe()
		r := newRig(t, o.NewServer(t).Transport(), timeouts(steady.Timeout{Attempt: 10 * time.Second}))
		assertTimedOut(t, r.do(newRequest(t, http.MethodPost, apiURL, pr)).err, "Timeout.Attempt")
		synctest.Wait()
		_, err := pw.Write([]byte("late"))
		assert.ErrorIs(t, err, io.ErrClosedPipe)
	})
}

func TestCallersDeadlineEndsAnUploadThatIsBlocked(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		pr, pw := io.Pipe()
		defer time.AfterFunc(time.Hour, func() { pw.Close() }).Stop()
		got := newRig(t, o.NewServer(t).Transport(), steady.Policy{}).do(newRequest(t, http.MethodPost, apiURL, pr).WithContext(within(t, time.Second)))
		assertTimedOut(t, got.err, "deadline")
		assert.Equal(t, time.Second, got.took)
	})
}

func TestSlowDownloadOutlastsTheTimeouts(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			for range 100 {
				_, _ = w.Write(make([]byte, 10_000))
				w.(http.Flusher).Flush()
				time.Sleep(time.Second)
			}
		}))
		got := newRig(t, srv.Transport(), timeouts(steady.Timeout{Attempt: time.Millisecond, Total: time.Second, Idle: 2 * time.Second})).get()
		require.NoError(t, got.err)
		assert.Len(t, got.body, 1_000_000)
	})
}

func TestIdleTimeoutCountsOnlyABlockedRead(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.StallBody(2, 24*time.Hour, steadytest.Respond(200, "abc")))
		resp, err := newRig(t, srv.Transport(), timeouts(steady.Timeout{Idle: time.Second})).client().Get(apiURL)
		require.NoError(t, err)
		defer resp.Body.Close()
		for range 2 {
			time.Sleep(time.Hour)
			_, err = resp.Body.Read(make([]byte, 1))
			require.NoError(t, err)
		}
		start := time.Now()
		for range 2 {
			_, err = resp.Body.Read(make([]byte, 1))
			assertTimedOut(t, err, "Timeout.Idle")
		}
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestAttemptContextEndsWithItsBody(t *testing.T) {
	for name, finish := range map[string]func(io.ReadCloser){
		"EOF":   func(body io.ReadCloser) { _, _ = io.Copy(io.Discard, body) },
		"Close": func(body io.ReadCloser) { body.Close() },
	} {
		inBubble(t, name, func(t *testing.T) {
			resp, err := newRig(t, baseFunc(func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusOK, Body: oneShot("data")}, nil
			}), timeouts(steady.Timeout{Attempt: time.Second})).client().Get(apiURL)
			require.NoError(t, err)
			time.Sleep(time.Hour)
			require.NoError(t, resp.Request.Context().Err())
			finish(resp.Body)
			assert.Error(t, resp.Request.Context().Err())
		})
	}
}

func TestNoCallSleepsIntoItsDeadline(t *testing.T) {
	const limit = 1500 * time.Millisecond
	for name, call := range map[string]func(*testing.T, *rig) int{
		"context": func(t *testing.T, r *rig) int { return r.getWith(within(t, limit)).status },
		"Timeout.Total": func(t *testing.T, r *rig) int {
			return r.getWith(steady.WithPolicy(t.Context(), timeouts(steady.Timeout{Total: limit}))).status
		},
		"Client.Timeout": func(t *testing.T, r *rig) int {
			resp, err := (&http.Client{Transport: r, Timeout: limit}).Get(apiURL)
			require.NoError(t, err)
			defer resp.Body.Close()
			return resp.StatusCode
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			r, start := newRig(t, stubStatuses(503), timeouts(steady.Timeout{})), time.Now()
			r.observed()
			assert.Equal(t, 503, call(t, r))
			assert.Equal(t, time.Second, time.Since(start))
			assert.Equal(t, "deadline", r.stopped())
		})
	}
}

func TestCancellationEndsAWaitAtOnce(t *testing.T) {
	for name, cancellable := range map[string]func(*http.Request) (*http.Request, func()){
		"context": func(req *http.Request) (*http.Request, func()) {
			ctx, cancel := context.WithCancel(req.Context())
			return req.WithContext(ctx), cancel
		},
		"Request.Cancel": func(req *http.Request) (*http.Request, func()) {
			cancel := make(chan struct{})
			req.Cancel = cancel //nolint:staticcheck // Client.Timeout still cancels through it
			return req, func() { close(cancel) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
				for _, step := range []http.Handler{steadytest.RetryAfter(503, time.Minute), steadytest.Hang()} {
					srv := o.NewServer(t, step)
					req, cancel := cancellable(newRequest(t, http.MethodGet, apiURL, nil))
					time.AfterFunc(time.Second, cancel)
					got := newRig(t, srv.Transport(), steady.Policy{}).do(req)
					assert.ErrorIs(t, got.err, context.Canceled)
					assert.Equal(t, time.Second, got.took)
					time.Sleep(time.Hour)
					assert.Len(t, srv.Requests(), 1)
				}
			})
		})
	}
}
