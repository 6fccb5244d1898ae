package steady_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

// These are small, long-lived programs, in which what was learned must not outlast its use.

// answering takes a time over each response, unless its caller gives up.
func answering(answer func(n int, req *http.Request) (*http.Response, time.Duration)) *stub {
	return &stub{answer: func(n int, req *http.Request) (*http.Response, error) {
		resp, took := answer(n, req)
		select {
		case <-time.After(took):
			return resp, nil
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}}
}

// burst makes n calls at once, and counts those that fail.
func burst(r *rig, n int) (failed int) {
	replies := make([]reply, n)
	var wg sync.WaitGroup
	for i := range replies {
		wg.Go(func() { replies[i] = r.get() })
	}
	wg.Wait()
	for _, got := range replies {
		if got.status != http.StatusOK {
			failed++
		}
	}
	return failed
}

func TestHintPastMaxRetryAfterHoldsNoLaterCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, answering(func(int, *http.Request) (*http.Response, time.Duration) {
			resp := newResponse(http.StatusTooManyRequests)
			resp.Header.Set("Retry-After", "3600")
			return resp, 10 * time.Millisecond
		}), steady.Policy{})
		for range 30 {
			require.Less(t, r.get().took, 10*time.Second)
		}
	})
}

func TestCancelledLongPollsBlockNoOtherRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, answering(func(_ int, req *http.Request) (*http.Response, time.Duration) {
			if req.URL.Path == "/watch" {
				return newResponse(http.StatusOK), time.Hour
			}
			return newResponse(http.StatusOK), 50 * time.Millisecond
		}), steady.Policy{})
		require.Zero(t, burst(r, 1))
		for range 6 {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(10*time.Second, cancel)
			r.do(newRequest(t, http.MethodGet, "http://api.example.com/watch", nil).WithContext(ctx))
		}
		time.Sleep(10 * time.Second)
		assert.Zero(t, burst(r, 8))
	})
}

func TestBreakerLeftOpenADayAgoStopsNoBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := time.Now().Add(time.Hour)
		r := newRig(t, answering(func(int, *http.Request) (*http.Response, time.Duration) {
			if time.Now().Before(back) {
				return newResponse(http.StatusBadGateway), time.Millisecond
			}
			return newResponse(http.StatusOK), 100 * time.Millisecond
		}), steady.Policy{})
		r.get()
		require.NotEqual(t, steady.BreakerClosed, r.host().Breaker)
		time.Sleep(24 * time.Hour)
		var wg sync.WaitGroup
		for range 200 {
			wg.Go(func() { assert.Zero(t, burst(r, 1)) })
			time.Sleep(time.Microsecond)
		}
		wg.Wait()
	})
}

func TestHostThatDiedForGoodSoonFailsQuickly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubStatuses(200, 502)
		r, start := newRig(t, base, steady.Policy{}), time.Now()
		for time.Since(start) < 10*time.Minute {
			r.get()
		}
		sent := base.sent()
		assert.Less(t, r.get().took, 15*time.Second)
		assert.LessOrEqual(t, base.sent()-sent, 6)
	})
}

func TestSetBudgetBoundsRetriesOf503s(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, answering(func(_ int, req *http.Request) (*http.Response, time.Duration) {
			id, _ := strconv.Atoi(req.URL.Path[1:])
			return newResponse([]int{200, 503}[id%2]), 10 * time.Millisecond
		}), steady.Policy{Retry: steady.Retry{Budget: 0.01, Attempts: 6}})
		var wg sync.WaitGroup
		for id := range 1200 {
			wg.Go(func() { r.do(newRequest(t, http.MethodGet, fmt.Sprint("http://api.example.com/", id), nil)) })
			time.Sleep(50 * time.Millisecond)
		}
		wg.Wait()
		assert.Less(t, r.host().Retries, int64(250))
	})
}

func TestSetBaseDelayDoublesInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubStatuses(200, 502), steady.Policy{Retry: steady.Retry{BaseDelay: time.Second, MaxDelay: time.Hour, Jitter: steady.NoJitter}}).observed()
		r.get()
		r.get()
		waits := retryWaits(r)
		require.GreaterOrEqual(t, len(waits), 5)
		for i, wait := range waits {
			assert.Equal(t, time.Second<<i, wait)
		}
	})
}

func TestAnotherClientsBurstDoesNotSerialiseOurCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reset := time.Now().Add(50 * time.Second).Unix()
		r := newRig(t, answering(func(n int, _ *http.Request) (*http.Response, time.Duration) {
			resp := newResponse(http.StatusOK)
			resp.Header.Set("X-Ratelimit-Limit", "5000")
			resp.Header.Set("X-Ratelimit-Remaining", fmt.Sprint(5000-n-4000*min(n/3, 1)))
			resp.Header.Set("X-Ratelimit-Reset", fmt.Sprint(reset))
			return resp, 2 * time.Second
		}), steady.Policy{})
		for range 3 {
			r.get()
		}
		start := time.Now()
		assert.Zero(t, burst(r, 8))
		assert.Equal(t, 2*time.Second, time.Since(start))
	})
}
