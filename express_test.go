package steady_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

// A healthy host's GETs take a shorter way, which must change nothing.
func TestExpressGETsAreTreatedLikeAnyOther(t *testing.T) {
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
		require.NoError(t, limitGet(t.Context(), tr, "/"))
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
