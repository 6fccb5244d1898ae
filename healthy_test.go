package steady_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func TestCallsAfterALongHealthySpell(t *testing.T) {
	const warmUp = 100
	warm := func(name string, f func(*testing.T, *steady.Transport, *limitBase)) {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tr, base := newLimited(t, steady.Policy{})
				for range warmUp {
					require.NoError(t, limitGet(t.Context(), tr, "/"))
				}
				base.times = nil
				f(t, tr, base)
			})
		})
	}
	warm("successes are counted", func(t *testing.T, tr *steady.Transport, _ *limitBase) {
		assert.EqualValues(t, warmUp, tr.Stats()[0].Attempts)
		assert.InDelta(t, 20+0.3*warmUp, tr.Stats()[0].Budget, 0.01)
	})
	warm("a failure is retried and counted", func(t *testing.T, tr *steady.Transport, base *limitBase) {
		base.status.Store(http.StatusServiceUnavailable)
		require.NoError(t, limitGet(steady.WithPolicy(t.Context(), withAttempts(6)), tr, "/"))
		assert.Len(t, base.times, 6)
		assert.EqualValues(t, 6, tr.Stats()[0].Failures)
		assert.Equal(t, steady.BreakerOpen, tr.Stats()[0].Breaker)
	})
	warm("a cancelled call is not sent", func(t *testing.T, tr *steady.Transport, base *limitBase) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, limitGet(ctx, tr, "/"), context.Canceled)
		assert.Empty(t, base.times)
	})
	warm("nor is one cancelled through its channel", func(t *testing.T, tr *steady.Transport, base *limitBase) {
		cancel := make(chan struct{})
		close(cancel)
		req := newRequest(t, http.MethodGet, "http://api.test/", nil)
		req.Cancel = cancel //nolint:staticcheck // Client.Timeout still cancels through it
		_, err := tr.RoundTrip(req)
		require.ErrorIs(t, err, context.Canceled)
		assert.Empty(t, base.times)
	})
	warm("failures count after a recovery too", func(t *testing.T, tr *steady.Transport, base *limitBase) {
		require.NoError(t, tr.Configure(steady.Config{Default: steady.Policy{
			Retry:   steady.Retry{Attempts: 2},
			Breaker: steady.Breaker{Failures: 2, Cooldown: time.Minute},
		}}))
		for range 2 {
			base.status.Store(http.StatusOK)
			for range 3 {
				require.NoError(t, limitGet(t.Context(), tr, "/"))
			}
			base.status.Store(http.StatusServiceUnavailable)
			require.NoError(t, limitGet(t.Context(), tr, "/"))
			require.Equal(t, steady.BreakerOpen, tr.Stats()[0].Breaker)
			time.Sleep(time.Hour)
		}
	})
	warm("a call earns by its own Budget", func(t *testing.T, tr *steady.Transport, _ *limitBase) {
		before := tr.Stats()[0].Budget
		require.NoError(t, limitGet(t.Context(), tr, "/"))
		require.NoError(t, limitGet(steady.WithPolicy(t.Context(), steady.Policy{Retry: steady.Retry{Budget: 5}}), tr, "/"))
		require.NoError(t, limitGet(t.Context(), tr, "/"))
		assert.InDelta(t, before+0.3+5+0.3, tr.Stats()[0].Budget, 0.01)
	})
	paced := steady.Policy{Limit: steady.Limit{Rate: 1}}
	twice := func(ctx context.Context, t *testing.T, tr *steady.Transport, base *limitBase) {
		require.NoError(t, limitGet(ctx, tr, "/"))
		require.NoError(t, limitGet(ctx, tr, "/"))
		assert.Equal(t, []time.Duration{0, time.Second}, base.times)
	}
	warm("a new Config applies at once", func(t *testing.T, tr *steady.Transport, base *limitBase) {
		require.NoError(t, tr.Configure(steady.Config{Default: paced}))
		twice(t.Context(), t, tr, base)
	})
	warm("WithPolicy applies", func(t *testing.T, tr *steady.Transport, base *limitBase) {
		twice(steady.WithPolicy(t.Context(), paced), t, tr, base)
	})
}

func TestObservingChangesNoOutcome(t *testing.T) {
	ok := steadytest.Respond(http.StatusOK, "done")
	faults := map[string][]http.Handler{
		"none":        {ok},
		"503":         {steadytest.Status(503), ok},
		"lasting 500": {steadytest.Respond(500, "down")},
		"in progress": {steadytest.Lose(ok), steadytest.Status(http.StatusConflict), ok},
		"conflict":    {steadytest.Status(http.StatusConflict), ok},
		"slow":        {steadytest.Delay(time.Minute, ok), ok},
		"slow body":   {steadytest.StallBody(2, time.Minute, ok)},
		"307":         {steadytest.Header("Location", "/moved", steadytest.Status(307)), ok},
	}
	policies := map[string]steady.Policy{
		"default":   {},
		"timeout":   {Timeout: steady.Timeout{Attempt: time.Second}},
		"NoKey":     {Idempotency: steady.Idempotency{Mode: steady.NoKey}},
		"empty key": {Idempotency: steady.Idempotency{NewKey: func(*http.Request) string { return "" }}},
	}
	requests := map[string]callCase{
		"GET":           {method: http.MethodGet},
		"PUT":           {method: http.MethodPut, body: "order"},
		"POST":          {method: http.MethodPost, body: "order"},
		"POST, no body": {method: http.MethodPost},
		"POST, own key": {method: http.MethodPost, body: "order", header: http.Header{keyHeader: {"mine"}}},
		"POST, blank":   {method: http.MethodPost, body: "order", header: http.Header{"idempotency-key": {""}}},
	}
	for fault, steps := range faults {
		for policy, p := range policies {
			for request, c := range requests {
				c.steps, c.policy = steps, p
				inBubble(t, fault+"/"+policy+"/"+request, func(t *testing.T) {
					for _, c.wrapped = range []bool{false, true} {
						assert.Equal(t, c.transcript(t, true), c.transcript(t, false), "wrapped: %v", c.wrapped)
					}
				})
			}
		}
	}
}

// Some middleware breaks the rules, and writes a body of its own into the request.
func TestBaseThatReplacesTheBodyAndSignsItHasNotResent(t *testing.T) {
	attempts := 0
	tr := &steady.Transport{Base: baseFunc(func(req *http.Request) (*http.Response, error) {
		attempts++
		req.Body, _ = io.Pipe()
		body, err := req.GetBody()
		return &http.Response{StatusCode: http.StatusConflict, Body: body}, err
	})}
	for range 2 {
		resp, err := tr.RoundTrip(newRequest(t, http.MethodPost, apiURL, strings.NewReader("order")))
		require.NoError(t, err)
		echo, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, "order", string(echo))
	}
	assert.Equal(t, 2, attempts)
}

func TestEveryAttemptIsCountedOnceUnderConcurrency(t *testing.T) {
	var attempts atomic.Int64
	tr := &steady.Transport{Base: baseFunc(func(*http.Request) (*http.Response, error) {
		if attempts.Add(1)%97 == 0 {
			return &http.Response{StatusCode: http.StatusNotFound}, nil
		}
		return &http.Response{StatusCode: http.StatusOK}, nil
	})}
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 2_500 {
				assert.NoError(t, limitGet(t.Context(), tr, "/"))
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 20_000, tr.Stats()[0].Attempts)
}

type callCase struct {
	method, body string
	header       http.Header
	policy       steady.Policy
	steps        []http.Handler
	wrapped      bool // the base is not an *http.Transport
}

// transcript is what the server and the caller saw of one call to a healthy host.
func (c callCase) transcript(t *testing.T, observed bool) (lines []string) {
	srv := steadytest.Options{InMemory: true}.NewServer(t, append([]http.Handler{steadytest.Status(200)}, c.steps...)...)
	base := http.RoundTripper(srv.Transport())
	if c.wrapped {
		base = baseFunc(base.RoundTrip)
	}
	r := newRig(t, base, c.policy)
	if observed {
		r.observed()
	}
	require.Equal(t, http.StatusOK, r.get().status)
	synctest.Wait()

	req := newRequest(t, c.method, apiURL, strings.NewReader(c.body))
	req.Header = c.header.Clone()
	if resp, err := r.client().Do(req); err != nil {
		e := steadyError(t, err)
		lines = append(lines, fmt.Sprintln("error", e.Attempts, e.MaybeSent, e.Timeout()))
	} else {
		body, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		lines = append(lines, fmt.Sprintln(resp.StatusCode, string(body), err))
	}
	assert.Equal(t, c.header, req.Header)

	keys := []string{"", "mine"} // others are random, so they are told by number
	for _, got := range srv.Requests() {
		key := strings.Join(got.Header.Values(keyHeader), ",")
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
		lines = append(lines, fmt.Sprintln(got.Method, string(got.Body), "key", slices.Index(keys, key)))
	}
	h := r.host()
	return append(lines, fmt.Sprintln(h.Attempts, h.Failures, h.Retries))
}
