package steady_test

import (
	"context"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady"
)

// This file has the workloads and servers that the tests of the control laws share.
// All of it runs in virtual time.

const quickAnswer = 10 * time.Millisecond

// A sim is a base whose handler runs under a lock, and says how long its answer takes.
type sim struct {
	handle func(req *http.Request, at time.Duration) (*http.Response, time.Duration)
	start  time.Time

	mu             sync.Mutex
	sent, rejected int // rejected ones got a status from 400 up
}

func newSim(handle func(*http.Request, time.Duration) (*http.Response, time.Duration)) *sim {
	return &sim{handle: handle, start: time.Now()}
}

// quickSim answers with the status that the function gives.
func quickSim(status func(*http.Request, time.Duration) int) *sim {
	return newSim(func(req *http.Request, at time.Duration) (*http.Response, time.Duration) {
		return newResponse(status(req, at)), quickAnswer
	})
}

// RoundTrip gives a reset connection for a nil response.
func (s *sim) RoundTrip(req *http.Request) (*http.Response, error) {
	s.mu.Lock()
	resp, took := s.handle(req, time.Since(s.start))
	s.sent++
	if resp != nil && resp.StatusCode >= 400 {
		s.rejected++
	}
	s.mu.Unlock()
	select {
	case <-req.Context().Done():
		return nil, req.Context().Err()
	case <-time.After(took):
	}
	if resp == nil {
		return nil, io.ErrUnexpectedEOF
	}
	return resp, nil
}

// responseOf has the body, and the header lines.
func responseOf(status int, body string, lines ...string) *http.Response {
	resp := newResponse(status)
	resp.Body, resp.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		resp.Header.Add(name, value)
	}
	return resp
}

// A tokenBucket starts full.
type tokenBucket struct {
	rate, size, used float64
	at               time.Duration
}

func (b *tokenBucket) take(at time.Duration, cost float64) bool {
	b.used, b.at = max(0, b.used-(at-b.at).Seconds()*b.rate), at
	if b.used+cost > b.size {
		return false
	}
	b.used += cost
	return true
}

// limitedSim refuses with status what is over rate.
func limitedSim(status int, rate, burst float64) *sim {
	b := tokenBucket{rate: rate, size: burst}
	return quickSim(func(_ *http.Request, at time.Duration) int {
		if b.take(at, 1) {
			return http.StatusOK
		}
		return status
	})
}

// A fixedWindow gives its quota in GitHub's headers.
type fixedWindow struct {
	size, used int
	length     time.Duration
	number     int
}

func (w *fixedWindow) answer(at time.Duration) *http.Response {
	if n := int(at / w.length); n != w.number {
		w.number, w.used = n, 0
	}
	status := http.StatusTooManyRequests
	if w.used < w.size {
		status = http.StatusOK
		w.used++
	}
	reset := math.Ceil((w.length - at%w.length).Seconds())
	return responseOf(status, "", "X-RateLimit-Remaining: "+strconv.Itoa(w.size-w.used), "X-RateLimit-Reset: "+strconv.Itoa(int(reset)))
}

// A tally is what became of some calls.
type tally struct {
	mu      sync.Mutex
	failed  int
	longest time.Duration // of those that succeeded
	took    time.Duration // all of them
}

func (c *tally) add(got reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if got.status != http.StatusOK {
		c.failed++
	} else {
		c.longest = max(c.longest, got.took)
	}
}

// runPool has workers share the jobs, which are numbered from 0.
func runPool(workers, jobs int, call func(job int) reply) *tally {
	var next atomic.Int64
	var wg sync.WaitGroup
	all, start := new(tally), time.Now()
	for range workers {
		wg.Go(func() {
			for job := int(next.Add(1)); job <= jobs; job = int(next.Add(1)) {
				all.add(call(job - 1))
			}
		})
	}
	wg.Wait()
	all.took = time.Since(start)
	return all
}

// runService starts calls at an even rate, whatever becomes of earlier ones.
func runService(rate, calls int, call func(n int) reply) *tally {
	var wg sync.WaitGroup
	all, start := new(tally), time.Now()
	for n := range calls {
		wg.Go(func() { all.add(call(n)) })
		time.Sleep(time.Second / time.Duration(rate))
	}
	wg.Wait()
	all.took = time.Since(start)
	return all
}

func (r *rig) getPath(ctx context.Context, path string) reply {
	return r.do(newRequest(r.t, http.MethodGet, "http://api.example.com"+path, nil).WithContext(ctx))
}

// getItem asks for a path with an id in it.
func (r *rig) getItem(id int) reply { return r.getPath(r.t.Context(), "/items/"+strconv.Itoa(id)) }

func itemOf(req *http.Request) int {
	id, _ := strconv.Atoi(strings.TrimPrefix(req.URL.Path, "/items/"))
	return id
}

func defaultRig(t *testing.T, base http.RoundTripper) *rig { return newRig(t, base, steady.Policy{}) }
