package steady_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

// These simulations run in virtual time. Jitter is not seeded, so their bounds
// are looser than the figures that bench/ measures: they catch a broken law.

// simServer is a base whose handler says how an attempt ends, and after how long.
type simServer struct {
	start  time.Time
	mu     sync.Mutex
	luck   *rand.Rand
	handle func(s *simServer, at time.Duration, r *http.Request) (status int, took time.Duration)
	counts map[int]int // of each status
}

const simLatency = 10 * time.Millisecond

func newSimServer(handle func(*simServer, time.Duration, *http.Request) (int, time.Duration)) *simServer {
	return &simServer{start: time.Now(), luck: rand.New(rand.NewPCG(1, 2)), handle: handle, counts: map[int]int{}}
}

func (s *simServer) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	status, took := s.handle(s, time.Since(s.start), r)
	s.counts[status]++
	s.mu.Unlock()
	select {
	case <-r.Context().Done():
		return nil, context.Cause(r.Context())
	case <-time.After(took):
	}
	resp := &http.Response{StatusCode: status, Body: http.NoBody, Request: r}
	if status == http.StatusTooManyRequests {
		resp.Header = http.Header{"Retry-After": {"1"}}
	}
	return resp, nil
}

func (s *simServer) client(t *testing.T, p steady.Policy) *steady.Transport {
	tr := &steady.Transport{Base: s}
	require.NoError(t, tr.Configure(steady.Config{Default: p}))
	return tr
}

// simDown answers 503 from one time to another.
func simDown(from, to time.Duration) *simServer {
	return newSimServer(func(_ *simServer, at time.Duration, _ *http.Request) (int, time.Duration) {
		if at >= from && at < to {
			return http.StatusServiceUnavailable, simLatency
		}
		return http.StatusOK, simLatency
	})
}

type simBucket struct {
	rate, burst, tokens float64
	last                time.Duration
}

func (b *simBucket) answer(at time.Duration) (int, time.Duration) {
	if b.tokens, b.last = min(b.burst, b.tokens+(at-b.last).Seconds()*b.rate), at; b.tokens < 1 {
		return http.StatusTooManyRequests, simLatency
	}
	b.tokens--
	return http.StatusOK, simLatency
}

// simLimit is a full token bucket with one second of burst.
func simLimit(rate float64) func(at time.Duration) (int, time.Duration) {
	return (&simBucket{rate: rate, burst: rate, tokens: rate}).answer
}

type simCall struct {
	at, took time.Duration
	ok       bool
}

type simCalls []simCall

func simGet(ctx context.Context, rt http.RoundTripper, path, credential string) bool {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.test"+path, nil)
	req.Header.Set("Authorization", credential)
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// simLoad starts calls at random at the given rate, whatever becomes of earlier ones.
func simLoad(rate float64, length, deadline time.Duration, do func(ctx context.Context, id int) bool) simCalls {
	luck, start := rand.New(rand.NewPCG(3, 4)), time.Now()
	calls := make(simCalls, int(rate*length.Seconds()))
	var wg sync.WaitGroup
	for id := range calls {
		time.Sleep(time.Duration(luck.ExpFloat64() / rate * float64(time.Second)))
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), deadline)
			defer cancel()
			at := time.Since(start)
			ok := do(ctx, id)
			calls[id] = simCall{at, time.Since(start) - at, ok}
		})
	}
	wg.Wait()
	return calls
}

func simSteadyLoad(rt http.RoundTripper, length time.Duration) simCalls {
	return simLoad(200, length, 10*time.Second, func(ctx context.Context, _ int) bool { return simGet(ctx, rt, "/ok", "") })
}

// simJobs has workers do jobs one after another, and returns how many failed.
func simJobs(workers, jobs int, do func(id int) bool) int {
	var taken, failed atomic.Int64
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for id := int(taken.Add(1)); id <= jobs; id = int(taken.Add(1)) {
				if !do(id) {
					failed.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return int(failed.Load())
}

func (cs simCalls) from(at time.Duration) simCalls {
	return slices.DeleteFunc(slices.Clone(cs), func(c simCall) bool { return c.at < at })
}

func (cs simCalls) successes() simCalls {
	return slices.DeleteFunc(slices.Clone(cs), func(c simCall) bool { return !c.ok })
}

func (cs simCalls) failed() int      { return len(cs) - len(cs.successes()) }
func (cs simCalls) success() float64 { return float64(len(cs.successes())) / float64(len(cs)) }

// latency is a quantile over the calls that succeeded.
func (cs simCalls) latency(q float64) time.Duration {
	var took []time.Duration
	for _, c := range cs.successes() {
		took = append(took, c.took)
	}
	slices.Sort(took)
	return took[int(q*float64(len(took)))]
}

func simulate(t *testing.T, f func(*testing.T)) {
	t.Parallel()
	synctest.Test(t, f)
}

func TestSimFlakyHost(t *testing.T) {
	for share, want := range map[float64]float64{0.2: 0.998, 0.5: 0.95} {
		t.Run(fmt.Sprint(share), func(t *testing.T) {
			simulate(t, func(t *testing.T) {
				srv := newSimServer(func(s *simServer, _ time.Duration, _ *http.Request) (int, time.Duration) {
					if s.luck.Float64() < share {
						return http.StatusServiceUnavailable, simLatency
					}
					return http.StatusOK, simLatency
				})
				assert.GreaterOrEqual(t, simSteadyLoad(srv.client(t, steady.Policy{}), 25*time.Second).success(), want)
			})
		})
	}
}

func TestSimBlipFailsNoCall(t *testing.T) {
	simulate(t, func(t *testing.T) {
		srv := simDown(2*time.Second, 5*time.Second)
		calls := simSteadyLoad(srv.client(t, steady.Policy{}), 8*time.Second)
		assert.Zero(t, calls.failed())
		assert.Less(t, srv.counts[http.StatusServiceUnavailable], 60)
	})
}

func TestSimOutageSparesTheHostAndEndsAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T) {
		srv := simDown(2*time.Second, 22*time.Second)
		calls := simSteadyLoad(srv.client(t, steady.Policy{}), 26*time.Second)
		assert.LessOrEqual(t, float64(srv.counts[http.StatusServiceUnavailable])/(200*20), 0.06)
		assert.Zero(t, calls.from(22500*time.Millisecond).failed())
	})
}

func TestSimOverloadRecovers(t *testing.T) {
	simulate(t, func(t *testing.T) {
		var free time.Duration // one worker, who also finishes what callers have left
		srv := newSimServer(func(_ *simServer, at time.Duration, _ *http.Request) (int, time.Duration) {
			work := 4 * time.Millisecond
			if free = max(free, at); free >= 2*time.Second && free < 12*time.Second {
				work = 13 * time.Millisecond
			}
			free += work
			return http.StatusOK, free - at
		})
		var clients [20]*steady.Transport
		for i := range clients {
			clients[i] = srv.client(t, steady.Policy{Timeout: steady.Timeout{Attempt: time.Second}})
		}
		calls := simLoad(200, 25*time.Second, 10*time.Second, func(ctx context.Context, id int) bool {
			return simGet(ctx, clients[id%len(clients)], "/ok", "")
		})
		assert.Zero(t, calls.from(18*time.Second).failed())
	})
}

func TestSimSlowHostIsSoonServedAfterAnOutage(t *testing.T) {
	simulate(t, func(t *testing.T) {
		srv := newSimServer(func(_ *simServer, at time.Duration, _ *http.Request) (int, time.Duration) {
			if at >= 40*time.Second && at < 60*time.Second {
				return http.StatusServiceUnavailable, simLatency
			}
			return http.StatusOK, 30 * time.Second
		})
		tr := srv.client(t, steady.Policy{})
		calls := simLoad(10, 100*time.Second, time.Minute, func(ctx context.Context, _ int) bool { return simGet(ctx, tr, "/ok", "") })
		assert.Zero(t, calls.from(65*time.Second).failed())
	})
}

func TestSimHangIsJudgedByTheHostsUsualTime(t *testing.T) {
	const from, to, rate = 7 * time.Minute, 9 * time.Minute, 5
	for name, k := range map[string]struct {
		policy     steady.Policy
		quickUntil time.Duration
		refused    bool    // calls fail after the hang
		load       float64 // the most requests a call during it
	}{
		"always slow":         {load: 1.1},
		"hedged":              {policy: steady.Policy{Hedge: steady.Hedge{Max: 1}}, load: 1.15},
		"quick only at first": {quickUntil: time.Minute, load: 1.1},
		"slow only of late":   {quickUntil: from - 4*time.Minute, refused: true, load: 0.5},
		"with a fallback":     {policy: steady.Policy{Fallbacks: []string{"http://spare.test"}}, load: 0.5},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T) {
				hung := 0
				tr := &steady.Transport{Base: newSimServer(func(_ *simServer, at time.Duration, r *http.Request) (int, time.Duration) {
					switch {
					case at < k.quickUntil:
						return http.StatusOK, simLatency
					case at >= from && at < to && r.URL.Host == "api.test":
						hung++
						return http.StatusOK, time.Hour
					}
					return http.StatusOK, 30 * time.Second
				})}
				k.policy.Timeout.Attempt = 40 * time.Second
				require.NoError(t, tr.Configure(steady.Config{Hosts: map[string]steady.Policy{"api.test": k.policy}}))
				calls := simLoad(rate, to+time.Minute, 2*time.Minute, func(ctx context.Context, _ int) bool { return simGet(ctx, tr, "/ok", "") })
				assert.Equal(t, k.refused, calls.from(to).failed() > 0)
				assert.Less(t, float64(hung), k.load*rate*(to-from).Seconds())
			})
		})
	}
}

func TestSimFailingRouteSparesTheOthers(t *testing.T) {
	simulate(t, func(t *testing.T) {
		srv := newSimServer(func(_ *simServer, _ time.Duration, r *http.Request) (int, time.Duration) {
			if r.URL.Path == "/ok" {
				return http.StatusOK, simLatency
			}
			return http.StatusInternalServerError, simLatency
		})
		tr := srv.client(t, steady.Policy{})
		var failed atomic.Int64
		simLoad(100, 20*time.Second, 10*time.Second, func(ctx context.Context, id int) bool {
			if id%100 != 0 {
				return simGet(ctx, tr, fmt.Sprint("/items/", id), "")
			}
			if start := time.Now(); !simGet(ctx, tr, "/ok", "") || time.Since(start) > simLatency {
				failed.Add(1)
			}
			return true
		})
		assert.Zero(t, failed.Load())
	})
}

func TestSimWorkersFindTheLimit(t *testing.T) {
	for name, path := range map[string]func(id int) string{
		"one route":   func(id int) string { return fmt.Sprint("/items/", id) },
		"many routes": func(id int) string { return fmt.Sprintf("/%c%c", 'a'+id%26, 'a'+id/26%26) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T) {
				limit := simLimit(50)
				srv := newSimServer(func(_ *simServer, at time.Duration, _ *http.Request) (int, time.Duration) { return limit(at) })
				tr := srv.client(t, steady.Policy{})
				failed := simJobs(200, 2000, func(id int) bool { return simGet(t.Context(), tr, path(id), "") })
				assert.LessOrEqual(t, failed, 10)
				assert.Less(t, srv.counts[http.StatusTooManyRequests], 600)
				assert.Less(t, time.Since(srv.start), 44*time.Second)
				assert.Positive(t, tr.Stats()[0].Pace)

				time.Sleep(11 * time.Second)
				assert.Zero(t, tr.Stats()[0].Pace, "pacing ends by itself")
				start := time.Now()
				assert.Zero(t, simJobs(40, 40, func(id int) bool { return simGet(t.Context(), tr, path(id), "") }))
				assert.Equal(t, simLatency, time.Since(start))
			})
		})
	}
}

func TestSimSmallPoolFindsALowLimit(t *testing.T) {
	simulate(t, func(t *testing.T) {
		limit := simLimit(2)
		srv := newSimServer(func(_ *simServer, at time.Duration, _ *http.Request) (int, time.Duration) { return limit(at) })
		tr := &steady.Transport{Base: baseFunc(func(r *http.Request) (*http.Response, error) {
			resp, err := srv.RoundTrip(r)
			resp.Header = nil // no hint
			return resp, err
		})}
		assert.LessOrEqual(t, simJobs(4, 200, func(int) bool { return simGet(t.Context(), tr, "/ok", "") }), 10)
		assert.Less(t, srv.counts[http.StatusTooManyRequests], 320)
	})
}

func TestSimCallersSlowDownAsAGroup(t *testing.T) {
	simulate(t, func(t *testing.T) {
		limit := simLimit(20)
		srv := newSimServer(func(_ *simServer, at time.Duration, _ *http.Request) (int, time.Duration) { return limit(at) })
		tr := srv.client(t, steady.Policy{})
		calls := simLoad(40, 15*time.Second, time.Hour, func(ctx context.Context, _ int) bool { return simGet(ctx, tr, "/ok", "") })
		assert.Zero(t, calls.failed())
		assert.Less(t, srv.counts[http.StatusTooManyRequests], len(calls)/3)
	})
}

func TestSimPacingLeavesOthersAlone(t *testing.T) {
	simulate(t, func(t *testing.T) {
		limit := simLimit(20)
		srv := newSimServer(func(_ *simServer, at time.Duration, r *http.Request) (int, time.Duration) {
			if r.URL.Path == "/search" && r.Header.Get("Authorization") == "busy" {
				return limit(at)
			}
			return http.StatusOK, simLatency
		})
		tr := srv.client(t, steady.Policy{})
		var job sync.WaitGroup
		job.Go(func() {
			time.Sleep(2 * time.Second)
			assert.LessOrEqual(t, simJobs(50, 300, func(int) bool { return simGet(t.Context(), tr, "/search", "busy") }), 5)
		})
		others := simLoad(200, 15*time.Second, 10*time.Second, func(ctx context.Context, id int) bool {
			return simGet(ctx, tr, []string{"/search", "/items"}[id%2], []string{"quiet", "busy"}[id%2])
		})
		job.Wait()
		assert.Zero(t, others.failed())
		assert.Equal(t, simLatency, others.latency(0.9999))
		assert.Less(t, srv.counts[http.StatusTooManyRequests], 200, "the limited job is paced, though most traffic is healthy")
	})
}

func TestSimOneRefusedRequestHoldsNoOneUp(t *testing.T) {
	simulate(t, func(t *testing.T) {
		srv := newSimServer(func(_ *simServer, _ time.Duration, r *http.Request) (int, time.Duration) {
			if r.URL.Path == "/items/13" {
				return http.StatusTooManyRequests, simLatency
			}
			return http.StatusOK, simLatency
		})
		tr := srv.client(t, steady.Policy{})
		calls := simLoad(50, 10*time.Second, 10*time.Second, func(ctx context.Context, id int) bool {
			return simGet(ctx, tr, fmt.Sprint("/items/", id), "")
		})
		assert.Equal(t, 1, calls.failed())
		assert.Equal(t, simLatency, calls.latency(0.9999))
	})
}

func TestSimHedgingCutsTheTail(t *testing.T) {
	simulate(t, func(t *testing.T) {
		srv := newSimServer(func(s *simServer, _ time.Duration, _ *http.Request) (int, time.Duration) {
			if s.luck.Float64() < 0.02 {
				return http.StatusOK, time.Second
			}
			return http.StatusOK, 8*time.Millisecond + time.Duration(s.luck.Int64N(int64(4*time.Millisecond)))
		})
		calls := simSteadyLoad(srv.client(t, steady.Policy{Hedge: steady.Hedge{Max: 1}}), 20*time.Second)
		assert.LessOrEqual(t, calls.latency(0.99), 25*time.Millisecond)
		assert.LessOrEqual(t, float64(srv.counts[http.StatusOK]), 1.053*float64(len(calls)))
	})
}

func TestSimRandomRefusalsAreNotPacedForLong(t *testing.T) {
	simulate(t, func(t *testing.T) {
		srv := newSimServer(func(s *simServer, _ time.Duration, _ *http.Request) (int, time.Duration) {
			if s.luck.Float64() < 0.4 {
				return http.StatusTooManyRequests, simLatency
			}
			return http.StatusOK, simLatency
		})
		calls := simSteadyLoad(srv.client(t, steady.Policy{}), 30*time.Second)
		assert.Equal(t, simLatency, calls.from(20*time.Second).latency(0.5))
		assert.Greater(t, calls.success(), 0.98)
	})
}

func TestSimPacingOutlastsAFallInTheAcceptedRate(t *testing.T) {
	const workers, fall, end = 16, 10 * time.Second, 30 * time.Second
	for name, k := range map[string]struct {
		before, after float64
		lull          time.Duration // in which one worker makes 9 calls a second
	}{
		"a lowered limit": {300, 60, 0},
		"a lull":          {200, 200, 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T) {
				limit := simBucket{rate: k.before, burst: 5}
				srv := newSimServer(func(_ *simServer, at time.Duration, _ *http.Request) (int, time.Duration) {
					if at >= fall {
						limit.rate = k.after
					}
					return limit.answer(at)
				})
				tr := srv.client(t, steady.Policy{})
				simJobs(workers, workers, func(id int) bool {
					for time.Since(srv.start) < end {
						if at := time.Since(srv.start); at >= fall && at < fall+k.lull {
							if time.Sleep(100 * time.Millisecond); id > 1 {
								continue
							}
						}
						simGet(t.Context(), tr, "/ok", "")
					}
					return true
				})
				assert.Positive(t, tr.Stats()[0].Pace)
			})
		})
	}
}

func TestSimBurstAfterAnIdleSpellIsPacedLikeTheFirst(t *testing.T) {
	simulate(t, func(t *testing.T) {
		limit := simLimit(64)
		srv := newSimServer(func(_ *simServer, at time.Duration, _ *http.Request) (int, time.Duration) { return limit(at) })
		tr := srv.client(t, steady.Policy{})
		get := func(int) bool { return simGet(t.Context(), tr, "/ok", "") }
		require.Zero(t, simJobs(64, 64, get))
		time.Sleep(time.Minute)

		require.Zero(t, simJobs(64, 64, get))
		var refused sync.WaitGroup
		refused.Go(func() { simJobs(100, 100, get) })
		time.Sleep(2 * simLatency)
		assert.Greater(t, tr.Stats()[0].Pace, 60.0)
		refused.Wait()
	})
}
