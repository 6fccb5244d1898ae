package bench

import (
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/bench/internal/report"
	"github.com/stretchr/testify/require"
)

const waitingCalls = 30_000 // in each run of TestCostWaiting

// TestCostWaiting takes the real time that a simulation needs for each call, with
// few calls waiting and with many. The waits themselves are virtual and free.
func TestCostWaiting(t *testing.T) {
	needSteady(t)
	const rounds = 5
	row := &report.Row{Subject: ours.Name, Setting: defaults.name}
	for _, k := range []struct {
		name  string
		limit steady.Limit
		run   func(*crowd)
	}{
		{"held", steady.Limit{}, (*crowd).throughBlips},
		{"paced", steady.Limit{}, (*crowd).throughRefusals},
		{"rate", steady.Limit{Rate: 500}, (*crowd).work},
		{"concurrent", steady.Limit{Concurrent: 1}, (*crowd).work},
	} {
		ns := map[int][]float64{}
		for range rounds {
			for _, size := range []int{100, 10_000} {
				runtime.GC()
				start, c := time.Now(), &crowd{size: size}
				synctest.Test(t, func(t *testing.T) { c.gather(t, k.limit, k.run) })
				ns[size] = append(ns[size], float64(time.Since(start))/float64(c.calls.Load()))
				require.Greater(t, c.peak, size*3/4, "%s: too few calls were waiting for the figure to mean much", k.name)
			}
		}
		few, many := median(ns[100]), median(ns[10_000])
		row.Put(k.name+"/100_ns", few)
		row.Put(k.name+"/10000_ns", many)
		row.Put(k.name+"/x_100", many/few)
	}
	publish(t, "waiting", []*report.Row{row})
}

// A crowd is callers of one host, which takes 1 ms to answer.
type crowd struct {
	size  int
	call  func()
	calls atomic.Int64
	peak  int // most calls seen waiting

	mu     sync.Mutex
	status func() int
}

func (c *crowd) gather(t *testing.T, limit steady.Limit, run func(*crowd)) {
	c.answerWith(func() int { return http.StatusOK })
	rt := &steady.Transport{Base: roundTripFunc(func(r *http.Request) (*http.Response, error) {
		time.Sleep(time.Millisecond)
		c.mu.Lock()
		defer c.mu.Unlock()
		return answer(r, c.status()), nil
	})}
	require.NoError(t, rt.Configure(steady.Config{Default: steady.Policy{Limit: limit}}))
	req := newCall(t.Context(), 0, http.MethodGet, simURL, nil)
	c.call = func() {
		c.calls.Add(1)
		again(rt, req)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		run(c)
	}()
	for tick := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-done:
			return
		case <-tick:
			for _, s := range rt.Stats() {
				c.peak = max(c.peak, s.Waiting)
			}
		}
	}
}

func (c *crowd) answerWith(status func() int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status = status
}

// work keeps the crowd calling. Callers join one by one, ten to the millisecond.
func (c *crowd) work() {
	var wg sync.WaitGroup
	for range c.size {
		wg.Go(c.keepCalling)
		time.Sleep(100 * time.Microsecond)
	}
	wg.Wait()
}

func (c *crowd) keepCalling() {
	for c.calls.Load() < waitingCalls {
		c.call()
	}
}

// throughRefusals has a few callers find a limit of 500 a second, and then
// adds the rest of the crowd.
func (c *crowd) throughRefusals() {
	const first = 100
	start, limit := time.Now(), tokenBucket(500)
	c.answerWith(func() int {
		if limit.admits(time.Since(start)) {
			return http.StatusOK
		}
		return http.StatusTooManyRequests
	})
	var wg sync.WaitGroup
	for i := range c.size {
		if i == first {
			time.Sleep(5 * sec)
		}
		wg.Go(c.keepCalling)
	}
	wg.Wait()
}

// throughBlips opens the breaker, has the whole crowd call, and lets the host
// recover, over and over.
func (c *crowd) throughBlips() {
	for c.calls.Load() < waitingCalls {
		c.answerWith(func() int { return http.StatusServiceUnavailable })
		var wg sync.WaitGroup
		for i := range c.size {
			if i == 10 {
				time.Sleep(2 * time.Millisecond) // the first ones fail
			}
			wg.Go(c.call)
		}
		time.Sleep(300 * time.Millisecond)
		c.answerWith(func() int { return http.StatusOK })
		wg.Wait()
	}
}
