package steady_test

import (
	"context"
	"fmt"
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

// memoryLimiter is a Limiter in virtual time, 1 ms away or more. Module redislimit tests a real one.
type memoryLimiter struct {
	slowBy time.Duration
	hung   atomic.Bool
	trips  atomic.Int64

	mu             sync.Mutex
	fullAt, paused map[string]time.Time
}

func (m *memoryLimiter) trip(ctx context.Context, do func(now time.Time)) error {
	m.trips.Add(1)
	if m.hung.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	time.Sleep(time.Millisecond + m.slowBy)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.fullAt == nil {
		m.fullAt, m.paused = map[string]time.Time{}, map[string]time.Time{}
	}
	do(time.Now())
	return nil
}

func (m *memoryLimiter) Reserve(ctx context.Context, key string, rate float64, burst, n int, maxWait time.Duration) (wait time.Duration, err error) {
	err = m.trip(ctx, func(now time.Time) {
		tokens := func(n int) time.Duration { return time.Duration(float64(n) / rate * float64(time.Second)) }
		pause := max(0, m.paused[key].Sub(now))
		untilFull := max(pause, m.fullAt[key].Sub(now)) + tokens(n)
		if wait = max(pause, untilFull-tokens(burst)); wait <= maxWait {
			m.fullAt[key] = now.Add(untilFull)
		}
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
		r.get() // finds the Limiter back
		time.Sleep(time.Millisecond + 1)
		r.get()
		assert.InDelta(t, time.Second, r.get().took, float64(10*time.Millisecond))
		assert.Regexp(t, `^\S+ level=WARN msg="steady: limiter" .* error=.*\n\S+ level=INFO msg="steady: limiter" \S+\n$`, log.String())
	})
}

// offer starts calls with a deadline at a rate, spread over the replicas, and counts those that succeed.
func offer(t *testing.T, replicas []*rig, rate, seconds int, deadline time.Duration) int {
	var wg sync.WaitGroup
	var ok atomic.Int64
	for i := range rate * seconds {
		wg.Go(func() {
			if replicas[i%len(replicas)].getWith(within(t, deadline)).status == http.StatusOK {
				ok.Add(1)
			}
		})
		time.Sleep(time.Second / time.Duration(rate))
	}
	wg.Wait()
	return int(ok.Load())
}

func TestOverloadedFleetStillUsesItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, replicas := new(memoryLimiter), make([]*rig, 200)
		for i := range replicas {
			replicas[i] = newReplica(t, stubStatuses(200), limiter, 20)
		}
		assert.InDelta(t, 20*31, offer(t, replicas, 40, 30, 2*time.Second), 20)
	})
}

func TestSlowLimiterFailsNoCall(t *testing.T) {
	for _, slowBy := range []time.Duration{30 * time.Millisecond, 100 * time.Millisecond, 240 * time.Millisecond, time.Hour} {
		for _, deadline := range []time.Duration{200 * time.Millisecond, 5 * time.Second} {
			inBubble(t, fmt.Sprint(slowBy, " within ", deadline), func(t *testing.T) {
				limiter := &memoryLimiter{slowBy: slowBy}
				limiter.hung.Store(slowBy == time.Hour)
				r := newReplica(t, &vendor{rate: 200, burst: 200}, limiter, 200)
				assert.Equal(t, 1000, offer(t, []*rig{r}, 100, 10, deadline))
				assert.Zero(t, r.host().Failures)
				time.Sleep(time.Second) // for the last booking
			})
		}
	}
}

func TestWaitForTheFleetHoldsNoOtherLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, _ := newLimited(t, steady.Policy{})
		tr.Limiter = new(memoryLimiter)
		require.NoError(t, tr.Configure(steady.Config{
			Default: limited(steady.Limit{Concurrent: 2}), Routes: policies{"/batch": limited(steady.Limit{FleetRate: 0.2})},
		}))
		var wg sync.WaitGroup
		keepBusy(t.Context(), &wg, tr, 20, "/batch", time.Minute)
		for range 50 {
			time.Sleep(time.Second)
			require.NoError(t, limitGet(within(t, time.Millisecond), tr, "/other"))
		}
		wg.Wait()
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
