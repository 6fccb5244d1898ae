package host

import (
	"time"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/httpx"
)

// Spent is how many of its attempts the call has used, if the user has not set their
// number. A request that only tested the host for everyone, and was turned away,
// counts for less: nothing for the probe of an outage, and half for a paced refusal.
func (c *Call) Spent() float64 { return float64(c.Attempts) - c.discount }

// discounted is what Spent leaves out for a request.
func (c *Call) discounted(permit *Permit, r *Result) float64 {
	switch {
	case r.Outcome == breaker.Timeout || r.Crashed:
	case permit.Probe():
		if r.Outcome == breaker.Failure && permit.circuit.Outage(&c.Settings.Breaker) && c.now.Sub(c.heldSince) < breaker.LongestHold {
			return 1
		}
	case r.Refusal != NotRefused && c.learns():
		if p, _ := c.pacer(); p.Explores(permit.pace) {
			return 0.5
		}
	}
	return 0
}

// A Retry is what a host needs to know of an attempt that is to be repeated.
type Retry struct {
	Refusal   Refusal
	Status    int  // 0 if there was no response
	Probe     bool // the attempt was one
	Local     bool // its failure may be that of one connection or address, which the retry leaves
	Elsewhere bool // another origin could take the call
}

// Reserve asks whether a retry has a chance, and pays for it from the budget.
func (c *Call) Reserve(r Retry) Denial {
	c.lock()
	defer c.unlock()
	h, s, b := c.Host, c.Settings, c.circuit()
	if blocked, holds := c.breakerOutlook(c.now, c.Target); blocked && !holds && !r.Elsewhere {
		return Denial{CircuitOpen, b.NextProbe(&s.Breaker)}
	}
	// Pacing bounds the retries of refusals, and the breaker bounds those that it holds.
	if r.Refusal != NotRefused && c.learns() && !r.Elsewhere {
		switch p, _ := c.pacer(); {
		case p.Aside() && s.AttemptsAdapt && s.Budget > 0:
			return Denial{Reason: Paced}
		case p.Paces() && (s.BudgetAdapts || r.Refusal == Refused):
			return Denial{}
		}
	}
	if s.Budget == 0 || r.Probe || r.Local || r.Refusal == Refused && s.Learn || b.State() != breaker.Closed && s.Breaker.HoldAdapts && s.BudgetAdapts && !r.Elsewhere {
		return Denial{}
	}
	if s.AttemptsAdapt && !r.Elsewhere {
		var pays bool
		kind := httpx.RouteHash(c.Caller.Request) + 2*uint64(r.Status)
		if c.stake, pays = h.payoffs.Retry(c.now, kind, max(1, int(c.Spent()))); !pays {
			return Denial{Reason: NoBudget}
		}
	}
	advance := 0.0
	if s.BudgetAdapts { // failures overtake slow successes
		advance = s.Budget * float64(h.calls-1)
	}
	if !h.budget.take(c.now, advance) {
		c.stake.Void(c.now)
		return Denial{Reason: NoBudget}
	}
	c.owed++
	return Denial{}
}

// servesOthers is the most failures since a success at which a host still counts as working.
const servesOthers = 16

// settleRetry tells the budget and the payoffs how a request went.
func (c *Call) settleRetry(permit *Permit, r *Result) {
	h := c.Host
	switch {
	case r.Outcome == breaker.Success:
		h.working = servesOthers
		c.stake.Won(c.now)
		if budget := c.Settings.Budget; r.Final && budget > 0 {
			h.budget.earn(c.now, budget+c.owed)
			c.owed = 0
		}
	case r.Outcome.Failed() && h.working > 0 && permit.circuit.State() == breaker.Closed:
		h.working--
		c.stake.Lost(c.now)
	default:
		c.stake.Void(c.now)
	}
}

// Retrying notes that another attempt follows after wait.
func (c *Call) Retrying(wait time.Duration) {
	c.lock()
	defer c.unlock()
	c.age()
	c.counts.Retries++
	c.counts.Waited += wait
}
