package steady

import (
	"context"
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
	if h.seen++; h.seen%hedgeEvery == 0 {
		sorted := h.latencies
		n := min(h.seen, hedgeSamples)
		slices.Sort(sorted[:n])
		h.delay = sorted[int(hedgeQuantile*float64(n))]
	}
}

func (h *hedger) earn()         { h.spent = max(0, h.spent-hedgeEarning) }
func (h *hedger) affords() bool { return h.spent+1 <= hedgeReserve }

// hedges reports whether the next attempt may run in several copies.
func (c *call) hedges() bool {
	return c.plan.Hedge.Max > 0 && idempotent(c.req.Method) && !c.ticket.probe() && first(c.req.Header, "Upgrade") == ""
}

// A race is the copies of one attempt.
type race struct {
	running []entrant
	results chan result
	over    chan struct{}
}

type entrant struct {
	flight *flight
	start  time.Time
}

type result struct {
	outcome
	panicked any
}

// race is send, classify and record for an attempt with hedges. It gives the
// first good answer; failing that, the last response; failing that, the last error.
func (c *call) race(best *outcome) {
	r := race{results: make(chan result), over: make(chan struct{})}
	defer r.cancel()
	start, delay := time.Now(), c.hedgeDelay()
	c.launch(&r)
	var due <-chan time.Time
	if delay > 0 {
		due = time.After(delay)
	}
	for copies := 0; len(r.running) > 0; {
		select {
		case <-due:
			if !c.admitHedge() {
				continue
			}
			c.launch(&r)
			c.emit(Event{Kind: EventHedge, Wait: time.Since(start)})
			if copies++; copies < c.plan.Hedge.Max {
				due = time.After(delay)
			}
		case res := <-r.results:
			if res.panicked != nil {
				panic(res.panicked) // on the caller's goroutine, as without hedging
			}
			r.running = slices.DeleteFunc(r.running, func(e entrant) bool { return e.flight == res.flight })
			due = nil // a host that has just failed needs no more load
			if c.settle(best, &res.outcome) {
				c.won(&r, time.Since(start))
				return
			}
		}
	}
}

// settle weighs one copy's outcome against the best so far, and reports whether
// it is a good answer.
func (c *call) settle(best, o *outcome) bool {
	if o.resp != nil {
		c.dropResponse()
		c.resp = o.resp
	}
	c.classify(o)
	c.record(o)
	// What the server told any copy about a retry holds for the whole attempt.
	hint, forbidden := max(best.hint, o.hint), best.stop == ReasonServer || o.stop == ReasonServer
	if o.resp != nil || best.resp == nil || o.stop == ReasonCanceled {
		*best = *o
	}
	if best.hint = hint; forbidden && best.stop == "" {
		best.stop = ReasonServer
	}
	return o.stop == answered && o.health == healthy
}

func (c *call) won(r *race, latency time.Duration) {
	c.host.mu.Lock()
	c.host.hedger.observe(latency)
	c.host.mu.Unlock()
	for _, e := range r.running {
		c.record(&outcome{err: context.Canceled, cause: ReasonCanceled, took: time.Since(e.start)})
	}
}

func (c *call) launch(r *race) {
	f, base, results, over := c.newFlight(true), c.t.base(), r.results, r.over
	target := *f.req.URL // a loser may still read it when the caller has the request back
	f.req.URL = &target
	start := time.Now()
	r.running = append(r.running, entrant{f, start})
	go func() {
		res := result{outcome: outcome{sent: &f.outgoing, flight: f, timed: true}}
		defer func() {
			res.panicked, res.took = recover(), time.Since(start)
			select {
			case results <- res:
			case <-over:
				if res.resp != nil {
					res.resp.Body.Close()
				}
			}
		}()
		res.resp, res.err = f.send(base)
	}()
}

func (r *race) cancel() {
	close(r.over)
	for _, e := range r.running {
		e.flight.abort(context.Canceled)
	}
}

// hedgeDelay earns the attempt's share of a hedge, and returns the time before
// one is due, or zero if that is not known yet.
func (c *call) hedgeDelay() time.Duration {
	h := c.host
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.hedger == nil {
		h.hedger = new(hedger)
	}
	h.hedger.earn()
	if d := c.plan.Hedge.Delay; d > 0 {
		return d
	}
	return h.hedger.delay
}

// admitHedge never waits: a host that is in trouble, or at a limit, gets no copy.
func (c *call) admitHedge() bool {
	if c.ended() != nil || c.body.busy() || !c.body.replayable() || c.body.rewind(c.ctx, c.req) != nil {
		return false
	}
	h, p, now := c.host, &c.local.Limit, time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	key := c.quotaKey()
	if c.outdated() || !h.hedger.affords() || h.pacer.paces(key) || now.Before(h.pauses.until[key]) || len(h.limiter.line) > 0 {
		return false
	}
	if took, _ := h.limiter.take(now, now, p); !took {
		return false
	}
	c.seated = p.Concurrent > 0
	h.hedger.spent++
	h.counts.Hedges++
	return true
}
