package steady_test

import (
	"context"
	"log/slog"
	"maps"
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

// memoryLimiter is a Limiter in virtual time, 1 ms away. Module redislimit tests a real one.
type memoryLimiter struct {
	hung  atomic.Bool
	trips atomic.Int64

	mu             sync.Mutex
	fullAt, paused map[string]time.Time
}

func (m *memoryLimiter) trip(ctx context.Context, do func(now time.Time)) error {
	m.trips.Add(1)
	if m.hung.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	time.Sleep(time.Millisecond)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.fullAt == nil {
		m.fullAt, m.paused = map[string]time.Time{}, map[string]time.Time{}
	}
	do(time.Now())
	return nil
}

func (m *memoryLimiter) Reserve(ctx context.Context, key string, rate float64, burst, n int) (wait time.Duration, err error) {
	err = m.trip(ctx, func(now time.Time) {
		tokens := func(n int) time.Duration { return time.Duration(float64(n) / rate * float64(time.Second)) }
		pause := max(0, m.paused[key].Sub(now))
		untilFull := max(pause, m.fullAt[key].Sub(now)) + tokens(n)
		m.fullAt[key], wait = now.Add(untilFull), max(pause, untilFull-tokens(burst))
	})
	return wait, err
}

func (m *memoryLimiter) Pause(ctx context.Context, key string, d time.Duration) error {
	return m.trip(ctx, func(now time.Time) { m.paused[key] = now.Add(d) })
}

func newReplica(t *testing.T, base http.RoundTripper, limiter steady.Limiter, rate float64) *rig {
	r := newRig(t, base, limited(steady.Limit{FleetRate: rate}))
	r.Limiter = limiter
	return r
}

func TestFleetSharesOneLimitFairly(t *testing.T) {
	for _, k := range []struct {
		replicas int
		rate     float64
	}{{1, 2000}, {20, 200}, {200, 200}} {
		synctest.Test(t, func(t *testing.T) {
			const seconds = 10
			server, limiter := &vendor{rate: k.rate, burst: k.rate / 10}, new(memoryLimiter)
			var wg sync.WaitGroup
			var replicas []*rig
			for i := range k.replicas {
				replicas = append(replicas, newReplica(t, server, limiter, k.rate))
				keepBusy(t.Context(), &wg, replicas[i].Transport, 2+100/(i+1), "/", seconds*time.Second)
			}
			wg.Wait()
			assert.Zero(t, server.refused, "%+v", k)
			assert.InEpsilon(t, seconds*k.rate, server.served, 0.02, "%+v", k)
			assert.LessOrEqual(t, int(limiter.trips.Load()), server.served+k.replicas, "%+v", k)
			for _, r := range replicas {
				require.GreaterOrEqual(t, float64(r.host().Attempts), 0.7*float64(server.served/k.replicas), "%+v", k)
			}
		})
	}
}

func TestFleetSharesAPause(t *testing.T) {
	for hint, want := range map[time.Duration]time.Duration{time.Second: 0, 30 * time.Second: 30 * time.Second, time.Hour: 0} {
		synctest.Test(t, func(t *testing.T) {
			srv := steadytest.Options{InMemory: true}.NewServer(t, steadytest.RetryAfter(429, hint), steadytest.Status(200))
			limiter := new(memoryLimiter)
			told, other := newReplica(t, srv.Transport(), limiter, 1000), newReplica(t, srv.Transport(), limiter, 1000)
			require.Equal(t, 429, told.getWith(steady.WithPolicy(t.Context(), withAttempts(1))).status)
			if want > 0 {
				err := other.getWith(within(t, time.Second)).err
				require.ErrorIs(t, err, steady.ErrRateLimited)
				assert.WithinDuration(t, time.Now().Add(want), steadyError(t, err).RetryAt, 10*time.Millisecond)
			}
			got := other.get()
			assert.Equal(t, 200, got.status)
			assert.InDelta(t, want, got.took, float64(10*time.Millisecond), "a hint of %v", hint)
		})
	}
}

func TestCallsGoOnWhileTheLimiterIsAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		limiter := new(memoryLimiter)
		r := newReplica(t, stubStatuses(200), limiter, 1)
		r.Logger = slog.New(slog.NewTextHandler(&log, nil))
		limiter.hung.Store(true)
		var wg sync.WaitGroup
		for range 500 {
			wg.Go(func() {
				got := r.get()
				assert.Equal(t, 200, got.status)
				assert.LessOrEqual(t, got.took, 250*time.Millisecond)
			})
			time.Sleep(20 * time.Millisecond)
		}
		wg.Wait()
		assert.LessOrEqual(t, limiter.trips.Load(), int64(10))

		limiter.hung.Store(false)
		time.Sleep(time.Second)
		r.get()
		assert.InDelta(t, time.Second, r.get().took, float64(10*time.Millisecond))
		assert.Regexp(t, `^\S+ level=WARN msg="steady: limiter" .* error=.*\n\S+ level=INFO msg="steady: limiter" \S+\n$`, log.String())
	})
}

func TestFleetKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := new(memoryLimiter)
		tr := &steady.Transport{Base: stubStatuses(200), Limiter: limiter}
		require.NoError(t, tr.Configure(steady.Config{
			Hosts:     policies{"shared.test": limited(steady.Limit{FleetRate: 10})},
			Routes:    policies{"/search": limited(steady.Limit{FleetRate: 1})},
			Partition: func(req *http.Request) string { return req.URL.Query().Get("key") },
		}))
		client := &http.Client{Transport: tr}
		for _, url := range []string{"http://other.test", "http://me:SECRET@shared.test/a?key=SECRET", "http://shared.test/search"} {
			_, err := client.Get(url)
			require.NoError(t, err)
		}
		assert.ElementsMatch(t, []string{"http://shared.test #0917b13a9091915d", "http://shared.test /search", "http://shared.test"},
			slices.Collect(maps.Keys(limiter.fullAt)))
		assert.EqualValues(t, 3, limiter.trips.Load())
	})
}
