package host

import (
	"slices"
	"time"
)

const (
	hedgeSamples = 512
	hedgeEvery   = 32 // samples between two estimates of the delay
	hedgeEarning = 0.05
	hedgeReserve = 10

	// A little above 1-hedgeEarning, so that chance seldom empties the budget.
	hedgeQuantile = 0.96
)

// hedger has a host's recent latencies and its budget for hedges.
type hedger struct {
	latencies [hedgeSamples]time.Duration
	seen      int
	delay     time.Duration // zero until it is known
	spent     float64
}

func (h *hedger) observe(latency time.Duration) {
	h.latencies[h.seen%hedgeSamples] = latency
	h.seen++
	if h.seen%hedgeEvery == 0 {
		sorted := h.latencies
		n := min(h.seen, hedgeSamples)
		slices.Sort(sorted[:n])
		h.delay = sorted[int(hedgeQuantile*float64(n))]
	}
}

func (h *hedger) earn()         { h.spent = max(0, h.spent-hedgeEarning) }
func (h *hedger) affords() bool { return h.spent+1 <= hedgeReserve }

// BeginHedged earns an attempt's share of a hedge. It returns the latency after
// which the host's answers count as slow, or zero if that is not known yet.
func (c *Call) BeginHedged() time.Duration {
	c.lock()
	defer c.unlock()
	h := c.Host
	if h.hedger == nil {
		h.hedger = new(hedger)
	}
	h.hedger.earn()
	return h.hedger.delay
}

// EndHedged takes the time from BeginHedged to a good answer.
func (c *Call) EndHedged(latency time.Duration) {
	c.lock()
	defer c.unlock()
	c.Host.hedger.observe(latency)
}
