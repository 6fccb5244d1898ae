package steady_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func TestReloadReachesQueuedCalls(t *testing.T) {
	for name, raised := range map[string]steady.Limit{"raised": {Rate: 1000}, "removed": {}} {
		inBubble(t, name, func(t *testing.T) {
			tr, base := newLimited(t, limited(steady.Limit{Rate: 1}))
			var wg sync.WaitGroup
			for range 600 {
				wg.Go(func() { assert.NoError(t, limitGet(t.Context(), tr, "/")) })
			}
			synctest.Wait()
			require.NoError(t, tr.Configure(steady.Config{Default: limited(raised)}))
			require.NoError(t, limitGet(t.Context(), tr, "/"))
			wg.Wait()
			assert.LessOrEqual(t, time.Since(base.start), 600*time.Millisecond)
			assert.Len(t, base.times, 601)
		})
	}
}

func TestReloadCostsNoCallItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := limited(steady.Limit{Rate: 100})
		tr, _ := newLimited(t, p)
		var wg sync.WaitGroup
		for i := range 1000 {
			wg.Go(func() { assert.NoError(t, limitGet(within(t, 5*time.Second), tr, "/")) })
			time.Sleep(6500 * time.Microsecond)
			if i%50 == 0 {
				require.NoError(t, tr.Configure(steady.Config{Default: p}))
			}
		}
		wg.Wait()
	})
}

func TestReloadDoesNotRestartMaxWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := limited(steady.Limit{Concurrent: 1, MaxWait: 15 * time.Second})
		tr, base := newLimited(t, p)
		first, err := limitOpen(t.Context(), tr, "/")
		require.NoError(t, err)
		defer first.Body.Close()
		time.AfterFunc(10*time.Second, func() { assert.NoError(t, tr.Configure(steady.Config{Default: p})) })
		require.ErrorIs(t, limitGet(t.Context(), tr, "/"), steady.ErrRateLimited)
		assert.Equal(t, 15*time.Second, time.Since(base.start))
	})
}

func TestReloadReachesAnOpenBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubStatuses(500, 200), textbook(1, 10*time.Minute))
		r.get()
		time.Sleep(2 * time.Second)
		require.ErrorIs(t, r.get().err, steady.ErrCircuitOpen)
		require.NoError(t, r.Configure(steady.Config{Default: textbook(1, time.Second)}))
		assert.Equal(t, reply{status: 200}, r.get())
	})
}

func TestOverrideStopsResendsUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubStatuses(500)
		r := newRig(t, base, steady.Policy{Retry: steady.Retry{Jitter: steady.NoJitter}})
		noKey := steady.Policy{Idempotency: steady.Idempotency{Mode: steady.NoKey}}
		time.AfterFunc(time.Millisecond, func() { assert.NoError(t, r.Configure(steady.Config{Override: noKey})) })
		assert.Equal(t, 500, r.post("charge").status)
		assert.Equal(t, 1, base.sent())
	})
}

func TestReloadEndsAPauseThatItTurnsOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &steady.Transport{Base: steadytest.Options{InMemory: true}.NewServer(t, quotaSpent(50), steadytest.Status(200)).Transport()}
		require.NoError(t, limitGet(t.Context(), r, "/"))
		start := time.Now()
		time.AfterFunc(time.Second, func() {
			assert.NoError(t, r.Configure(steady.Config{Override: limited(steady.Limit{Rate: steady.Off})}))
		})
		require.NoError(t, limitGet(t.Context(), r, "/"))
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestOverrideTurnsRetriesOffEverywhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubStatuses(503)
		r := newRig(t, base, steady.Policy{})
		ctx := steady.WithPolicy(t.Context(), steady.Policy{Retry: steady.Retry{Attempts: 9, BaseDelay: time.Second, Jitter: steady.NoJitter}})
		time.AfterFunc(time.Millisecond, func() { assert.NoError(t, r.Configure(steady.Config{Override: withAttempts(steady.Off)})) })
		assert.Equal(t, 503, r.getWith(ctx).status)
		assert.Equal(t, 1, base.sent(), "the call was in its backoff")
		assert.Equal(t, reply{status: 503}, r.getWith(ctx))
		assert.Equal(t, 2, base.sent())
	})
}
