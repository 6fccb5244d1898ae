package steady_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

func withPriority(ctx context.Context, p steady.Priority) context.Context {
	return steady.WithPolicy(ctx, steady.Policy{Priority: p})
}

// A vendor accepts so many requests a second, and refuses the rest with 429.
type vendor struct {
	rate, burst float64
	hint        []string // for Retry-After

	mu              sync.Mutex
	debt            float64 // tokens that are missing from the bucket
	at              time.Time
	served, refused int
}

func (v *vendor) RoundTrip(*http.Request) (*http.Response, error) {
	defer time.Sleep(10 * time.Millisecond)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.debt, v.at = max(0, v.debt-time.Since(v.at).Seconds()*v.rate), time.Now()
	if v.debt+1 > v.burst {
		v.refused++
		resp := newResponse(http.StatusTooManyRequests)
		resp.Header["Retry-After"] = v.hint
		return resp, nil
	}
	v.debt++
	v.served++
	return newResponse(http.StatusOK), nil
}

func TestHigherPriorityGoesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, base := newLimited(t, limited(steady.Limit{Rate: 1}))
		priorities := map[byte]steady.Priority{'l': steady.LowPriority, 'h': steady.HighPriority}
		var wg sync.WaitGroup
		for _, path := range []string{"/first", "/low1", "/normal1", "/high1", "/low2", "/high2", "/normal2"} {
			wg.Go(func() { assert.NoError(t, limitGet(withPriority(t.Context(), priorities[path[1]]), tr, path)) })
			synctest.Wait()
		}
		wg.Wait()
		assert.Equal(t, []string{"/first", "/high1", "/high2", "/normal1", "/normal2", "/low1", "/low2"}, base.paths)
	})
}

func TestUrgentCallsGetThroughBesideABatch(t *testing.T) {
	for name, limit := range map[string]steady.Limit{
		"Rate": {Rate: 20}, "Rate and Concurrent": {Rate: 20, Concurrent: 1}, "FleetRate": {FleetRate: 20}, "learned": {},
		"learned, with hints": {},
	} {
		inBubble(t, name, func(t *testing.T) {
			server := &vendor{rate: 20, burst: 5}
			if strings.HasSuffix(name, "hints") {
				server.hint = []string{"1"}
			}
			r := newRig(t, server, limited(limit))
			r.Limiter = new(memoryLimiter)
			var wg sync.WaitGroup
			keepBusy(withPriority(t.Context(), steady.LowPriority), &wg, r.Transport, 100, "/", 80*time.Second)
			time.Sleep(10 * time.Second)
			failed := 0
			for range 300 {
				req := newRequest(t, http.MethodGet, "http://api.test/", nil).WithContext(within(t, time.Second))
				got := r.do(req)
				if got.status != http.StatusOK {
					failed++
				}
				time.Sleep(200*time.Millisecond - got.took)
			}
			wg.Wait()
			assert.Zero(t, failed)
			assert.Greater(t, server.served, 1200, "the batch goes on")
		})
	}
}

func TestFullQueueShedsItsLowestPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, _ := newLimited(t, limited(steady.Limit{Concurrent: 1}))
		first, err := limitOpen(t.Context(), tr, "/")
		require.NoError(t, err)
		var wg sync.WaitGroup
		wg.Go(func() {
			assert.ErrorIs(t, limitGet(withPriority(t.Context(), steady.LowPriority), tr, "/"), steady.ErrRateLimited)
		})
		synctest.Wait()
		for range 10_000 {
			wg.Go(func() { assert.NoError(t, limitGet(t.Context(), tr, "/")) })
		}
		synctest.Wait()
		require.ErrorIs(t, limitGet(t.Context(), tr, "/"), steady.ErrRateLimited)
		first.Body.Close()
		wg.Wait()
	})
}
