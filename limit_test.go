package steady_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

// limitBase answers at once, and notes when each request came.
type limitBase struct {
	start  time.Time
	status atomic.Int32
	body   string

	mu    sync.Mutex
	paths []string
	times []time.Duration
}

func (b *limitBase) RoundTrip(r *http.Request) (*http.Response, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.paths, b.times = append(b.paths, r.URL.Path), append(b.times, time.Since(b.start))
	return &http.Response{StatusCode: int(b.status.Load()), Body: io.NopCloser(strings.NewReader(b.body))}, nil
}

func newLimited(t *testing.T, p steady.Policy) (*steady.Transport, *limitBase) {
	base := &limitBase{start: time.Now(), body: "ok"}
	base.status.Store(http.StatusOK)
	tr := &steady.Transport{Base: base}
	require.NoError(t, tr.Configure(steady.Config{Default: p}))
	return tr, base
}

func limitOpen(ctx context.Context, tr *steady.Transport, path string) (*http.Response, error) {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.test"+path, nil)
	return tr.RoundTrip(req)
}

func limitGet(ctx context.Context, tr *steady.Transport, path string) error {
	resp, err := limitOpen(ctx, tr, path)
	if err == nil {
		resp.Body.Close()
	}
	return err
}

func TestLimitRateIsFairAndHonoursBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, base := newLimited(t, steady.Policy{Limit: steady.Limit{Rate: 10, Burst: 3}})
		paths := []string{"/a", "/b", "/c", "/d", "/e", "/f"}
		for range 2 { // the bucket fills again, and no further
			var wg sync.WaitGroup
			base.start, base.paths, base.times = time.Now(), nil, nil
			for _, path := range paths {
				wg.Go(func() { assert.NoError(t, limitGet(t.Context(), tr, path)) })
				synctest.Wait()
			}
			wg.Wait()
			const ms = time.Millisecond
			assert.Equal(t, paths, base.paths)
			assert.Equal(t, []time.Duration{0, 0, 0, 100 * ms, 200 * ms, 300 * ms}, base.times)
			time.Sleep(time.Minute)
		}
	})
}

func TestLimitRateCoversRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, base := newLimited(t, steady.Policy{Limit: steady.Limit{Rate: 1}, Retry: steady.Retry{Attempts: 3}})
		base.status.Store(http.StatusServiceUnavailable)
		require.NoError(t, limitGet(t.Context(), tr, "/"))
		assert.Equal(t, []time.Duration{0, time.Second, 2 * time.Second}, base.times)
	})
}

func TestLimitRefusesAtOnceWhatCannotGoInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, base := newLimited(t, steady.Policy{Limit: steady.Limit{Rate: 1}})
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() { assert.NoError(t, limitGet(t.Context(), tr, "/")) })
		}
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		err := limitGet(ctx, tr, "/late")

		require.ErrorIs(t, err, steady.ErrRateLimited)
		assert.Zero(t, time.Since(base.start))
		var failure *steady.Error
		require.ErrorAs(t, err, &failure)
		assert.False(t, failure.MaybeSent)
		assert.Equal(t, 4*time.Second, time.Until(failure.RetryAt))
		wg.Wait()
		assert.EqualValues(t, 1, tr.Stats()[0].Rejected)
	})
}

func TestLimitCancelledCallTakesNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, base := newLimited(t, steady.Policy{Limit: steady.Limit{Rate: 1}})
		require.NoError(t, limitGet(t.Context(), tr, "/first"))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(300*time.Millisecond, cancel)
		var wg sync.WaitGroup
		wg.Go(func() {
			assert.ErrorIs(t, limitGet(ctx, tr, "/cancelled"), context.Canceled)
			assert.Equal(t, 300*time.Millisecond, time.Since(base.start))
		})
		synctest.Wait()
		require.NoError(t, limitGet(t.Context(), tr, "/next"))
		wg.Wait()
		assert.Equal(t, []time.Duration{0, time.Second}, base.times)
	})
}

func TestLimitConcurrentLastsUntilTheBodyIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, base := newLimited(t, steady.Policy{Limit: steady.Limit{Concurrent: 1}})
		resp, err := limitOpen(t.Context(), tr, "/")
		require.NoError(t, err)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, limitGet(ctx, tr, "/"), steady.ErrRateLimited)
		require.NoError(t, ctx.Err(), "it did not sleep into its deadline")

		time.AfterFunc(time.Minute-time.Since(base.start), func() {
			resp.Body.Close()
			resp.Body.Close() // frees no second place
		})
		resp2, err := limitOpen(t.Context(), tr, "/")
		require.NoError(t, err)
		time.AfterFunc(time.Minute, func() { resp2.Body.Close() })
		require.NoError(t, limitGet(t.Context(), tr, "/"))
		assert.Equal(t, []time.Duration{0, time.Minute, 2 * time.Minute}, base.times)
	})
}

func TestLimitRetryDoesNotWaitForItsOwnPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, base := newLimited(t, steady.Policy{Limit: steady.Limit{Concurrent: 1}, Retry: steady.Retry{Attempts: 3}})
		base.status.Store(http.StatusServiceUnavailable)
		base.body = strings.Repeat("too long to drain", 10_000)
		require.NoError(t, limitGet(t.Context(), tr, "/"))
		assert.Len(t, base.times, 3)
	})
}

func TestLimitQueuedCallsObeyABreakerThatOpens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, base := newLimited(t, steady.Policy{
			Limit: steady.Limit{Rate: 10}, Retry: steady.Retry{Attempts: 1},
			Breaker: steady.Breaker{Failures: 3, Cooldown: time.Hour},
		})
		base.status.Store(http.StatusServiceUnavailable)
		var wg sync.WaitGroup
		var refused atomic.Int32
		for range 100 {
			wg.Go(func() {
				if err := limitGet(t.Context(), tr, "/"); err != nil {
					assert.ErrorIs(t, err, steady.ErrCircuitOpen)
					refused.Add(1)
				}
			})
		}
		wg.Wait()
		assert.Len(t, base.times, 3)
		assert.EqualValues(t, 97, refused.Load())
		assert.Less(t, time.Since(base.start), time.Second)
	})
}

func TestLimitDoesNotWaitForASlotThatItWouldGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, base := newLimited(t, steady.Policy{Limit: steady.Limit{Rate: 1}})
		require.NoError(t, limitGet(t.Context(), tr, "/"))
		require.ErrorIs(t, limitGet(within(t, 1050*time.Millisecond), tr, "/"), steady.ErrRateLimited)
		assert.Zero(t, time.Since(base.start))
	})
}

func TestRaisedLimitOwesNothingToTheOldOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, base := newLimited(t, steady.Policy{Limit: steady.Limit{Rate: 1, Burst: 100}})
		for range 100 {
			require.NoError(t, limitGet(t.Context(), tr, "/"))
		}
		require.NoError(t, tr.Configure(steady.Config{Default: steady.Policy{Limit: steady.Limit{Rate: 10}}}))
		for range 2 {
			require.NoError(t, limitGet(t.Context(), tr, "/"))
		}
		assert.Equal(t, []time.Duration{100 * time.Millisecond, 200 * time.Millisecond}, base.times[100:])
	})
}
