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
