package host

import (
	"time"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/httpx"
)

// A Result is how a request went.
type Result struct {
	Outcome breaker.Outcome
	Status  int           // 0 if there was no response
	Took    time.Duration // until the response headers
	Final   bool          // no retry will follow
	Hint    time.Duration // the wait that the server asked for
	Pause   time.Duration // until the quota that it spent resets
}

// Done ends a permit whose request was sent.
func (c *Call) Done(p *Permit, r Result) {
	c.lock()
	defer c.unlock()
	h, s := c.Host, c.Settings
	h.used = c.now
	c.counts.Attempts++

	var route uint64 // set if the fault may be that of one route alone
	switch {
	case r.Outcome.Failed():
		c.counts.Failures++
		if r.Outcome == breaker.Failure && r.Status != 0 {
			route = httpx.RouteHash(c.Caller.Request)
		}
	case r.Outcome == breaker.Throttled:
		c.counts.Refusals++
		c.throttled()
	case r.Outcome == breaker.Success:
		if h.pacer.Watching() {
			c.quotaKey()
		}
		h.pacer.Accept(c.now, c.quota)
		p.circuit.Observe(c.now, r.Took)
		if r.Final && s.Budget > 0 {
			h.budget.earn(c.now, s.Budget+c.owed)
			c.owed = 0
		}
	}
	if r.Pause > 0 && r.Pause <= s.MaxPause && s.Learn {
		h.pauses.Add(c.quotaKey(), c.now.Add(r.Pause))
	}
	b := p.circuit
	c.tellBreaker(p, r.Outcome, route)
	c.noteTrouble(b)
	if r.Outcome == breaker.Throttled {
		r.Pause = max(r.Pause, r.Hint)
	}
	c.sharePause(r.Pause)
}

func (c *Call) throttled() {
	if h := c.Host; c.Settings.Learn {
		shut := h.pacer.Refuse(c.now, c.quotaKey(), !c.refused)
		if shut && 2*c.Attempts >= c.Settings.MaxAttempts {
			c.sequence = 0 // to the back of the queue, or the oldest call would spend all its attempts on a shut window
		}
		if !h.pacer.Paces(c.quotaKey()) {
			h.paced[h.pacer.Route(c.quotaKey())].wakeHead()
		}
	}
	c.refused = true
}

func (c *Call) tellBreaker(p *Permit, o breaker.Outcome, route uint64) {
	b, was := p.circuit, p.circuit.State()
	p.circuit = nil
	b.Record(c.now, &c.Settings.Breaker, p.breaker, o, route)
	c.noteMove(b, was)
	b.held.wakeHead()
}

// Return ends a permit whose request was not sent, or whose fate is not known.
// It does nothing to one that has ended.
func (c *Call) Return(p *Permit) {
	if p.circuit == nil {
		return
	}
	c.lock()
	defer c.unlock()
	c.giveBack(p)
}

func (c *Call) giveBack(p *Permit) {
	p.Slot.release()
	if p.Probe() { // another call must probe in its place
		c.tellBreaker(p, breaker.Unknown, 0)
	}
	p.circuit = nil
}

// A Retry is what a host needs to know of an attempt that is to be repeated.
type Retry struct {
	After     breaker.Outcome
	Probe     bool // the attempt was one
	Elsewhere bool // another origin could take the call
}

// Reserve asks whether a retry has a chance, and pays for it from the budget.
func (c *Call) Reserve(r Retry) Denial {
	c.lock()
	defer c.unlock()
	s := c.Settings
	if blocked, holds := c.breakerOutlook(c.now, c.Target); blocked && !holds && !r.Elsewhere {
		return Denial{CircuitOpen, c.circuit().NextProbe(&s.Breaker)}
	}
	// Pacing bounds the retries of refusals, and the breaker bounds probes.
	if s.Budget == 0 || r.Probe || r.After == breaker.Throttled && s.Learn {
		return Denial{}
	}
	if !c.Host.budget.take(c.now) {
		return Denial{Reason: NoBudget}
	}
	c.owed++
	return Denial{}
}

// Retrying notes that another attempt follows after wait.
func (c *Call) Retrying(wait time.Duration) {
	c.lock()
	defer c.unlock()
	c.age()
	c.counts.Retries++
	c.counts.Waited += wait
}
