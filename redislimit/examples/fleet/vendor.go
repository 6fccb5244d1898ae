package main

import (
	"errors"
	"net/http"
	"sync"
	"time"
)

const burst = rate / 5

// A vendor is an API with a token bucket. It answers 410 once all jobs are done.
type vendor struct {
	milestones map[int]func() error // run when that many jobs are done
	started    sync.WaitGroup

	mu              sync.Mutex
	tokens          float64
	first, last     time.Time
	served, refused int
	err             error
}

func newVendor() *vendor {
	v := &vendor{tokens: burst}
	v.started.Add(processes)
	return v
}

func (v *vendor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/start" { // all begin together
		v.started.Done()
		v.started.Wait()
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.served == jobs {
		w.WriteHeader(http.StatusGone)
		return
	}
	now := time.Now()
	if v.first.IsZero() {
		v.first, v.last = now, now
	}
	v.tokens, v.last = min(burst, v.tokens+now.Sub(v.last).Seconds()*rate), now
	if v.tokens < 1 {
		v.refused++
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	v.tokens--
	v.served++
	if reached := v.milestones[v.served]; reached != nil {
		v.err = errors.Join(v.err, reached())
	}
}

// shares are of the requests that were refused, and of the limit that was used.
func (v *vendor) shares() (refused, used float64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return float64(v.refused) / float64(v.refused+v.served), min(1, float64(v.served)/(v.last.Sub(v.first).Seconds()*rate))
}
