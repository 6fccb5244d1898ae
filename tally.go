package steady

import (
	"math"
	"sync/atomic"
	"time"
)

const (
	maxTally = 63
	busyGap  = 100 * time.Microsecond // between successes, on a host that is worth a tally
)

// tally counts a busy, healthy host's successes without its lock or the clock.
// They are booked in batches, and before anything else is recorded.
type tally struct {
	left    atomic.Int32 // successes that may still be counted here
	granted int32
	earning float64 // Retry.Budget, for each of them
}

func (t *tally) open() bool { return t.left.Load() > 0 }

// add counts a success, or reports that it has to be recorded in full.
func (t *tally) add() bool { return t.left.Add(-1) >= 0 }

// book moves the tally into h's state, and returns how much it held. It needs h's lock.
func (h *host) book(now time.Time) int32 {
	t := &h.tally
	n := t.granted - max(0, t.left.Swap(0))
	if t.granted = 0; n > 0 {
		// Their times are unknown. If a refusal ends the tally, they are likely to be its cause.
		h.counts.Attempts += int64(n)
		h.budget.earn(now, t.earning*float64(n))
		h.pacer.accepted.add(now, paceSpan, float64(n))
		if h.breaker.meanRun > 0 {
			h.breaker.meanRun *= math.Pow(1-1.0/runMemory, float64(n))
		}
	}
	return n
}

// grant follows a success that came gap after the last record, with booked
// others between. It doubles the batch for as long as the host stays busy.
func (h *host) grant(booked int32, gap time.Duration, earning float64) {
	if t := &h.tally; gap < time.Duration(booked+1)*busyGap && h.isCalm() && h.breaker.run == 0 {
		t.granted, t.earning = min(2*booked+1, maxTally), max(earning, 0)
		t.left.Store(t.granted)
	}
}
