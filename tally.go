package steady

import (
	"math"
	"sync/atomic"
	"time"
)

// tallySize bounds the error in a host's rates, since a tally keeps no times.
const tallySize = 16

// tally counts a healthy host's successes without its lock or the clock. They
// are booked when it is full, and before anything else is recorded.
type tally struct {
	left    atomic.Int32 // successes that may still be counted here
	granted int32
	earning float64 // Retry.Budget, for each of them
}

func (t *tally) open() bool { return t.left.Load() > 0 }

// count tallies a success under p, or reports that it has to be recorded in full.
func (h *host) count(p *plan) bool {
	left := h.tally.left.Add(-1)
	if left == 0 {
		h.renewTally(p.Retry.Budget)
	}
	return left >= 0
}

func (h *host) renewTally(earning float64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tally.granted > 0 { // or else it was closed meanwhile, perhaps by a failure
		now := time.Now()
		h.book(now)
		if h.used = now; h.breaker.tempo.settled(now) { // or else the next calls are timed
			h.tally.grant(earning)
		}
	}
}

// grant opens the tally. Like book, it needs the host's lock.
func (t *tally) grant(earning float64) {
	t.granted, t.earning = tallySize, max(earning, 0)
	t.left.Store(tallySize)
}

// book closes the tally and moves it into h's state. Its successes count as
// new: if a refusal follows them, they are likely to be its cause.
func (h *host) book(now time.Time) {
	t := &h.tally
	n := t.granted - max(0, t.left.Swap(0))
	if t.granted = 0; n > 0 {
		h.used = now.Add(-now.Sub(h.used) / time.Duration(n+1)) // when the last of them is likely to have come
		h.counts.Attempts += int64(n)
		h.budget.earn(now, t.earning*float64(n))
		h.pacer.accepted.add(now, paceSpan, float64(n))
		if h.breaker.meanRun > 0 {
			h.breaker.meanRun *= math.Pow(1-1.0/runMemory, float64(n))
		}
	}
}
