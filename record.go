package steady

import (
	"net/http"
	"time"
)

// routine ends a call whose first attempt simply succeeded, on a host whose
// successes are only tallied. Nothing else needs to be judged then.
func (c *call) routine(o *outcome) bool {
	r := &c.plan.Retry
	if !c.host.tally.open() || o.err != nil || c.attempts > 1 || c.ticket.probe() ||
		r.Statuses != nil || r.Classify != nil || c.ownBudget() ||
		!unremarkable(o.resp) || !c.host.count(c.local) {
		return false
	}
	if c.t.watched() {
		c.emit(Event{Kind: EventAttempt, Status: o.resp.StatusCode, Took: o.took})
	}
	c.resp = nil
	return true
}

// ownBudget reports whether the call earns at another rate than its host's tally.
func (c *call) ownBudget() bool { return c.override != nil && c.override.set.Retry.Budget != 0 }

// unremarkable reports whether resp is a success that spends no quota.
func unremarkable(resp *http.Response) bool {
	return resp.StatusCode < 400 && (len(resp.Header) == 0 || quotaReset(resp.Header) == 0)
}

// record tells the host, and whoever watches, how an attempt went.
func (c *call) record(o *outcome) {
	was, state := c.tellHost(o)
	c.admitted = false
	c.maybeSent = c.maybeSent || !o.unsent
	c.mayHaveRun = c.mayHaveRun || o.mayHaveRun()
	if c.t.watched() {
		c.emit(Event{Kind: EventAttempt, Status: o.status(), Err: o.err, Reason: o.cause, Took: o.took})
		if state != was {
			c.emit(Event{Kind: EventBreaker, Breaker: state})
		}
	}
}

// tellHost returns the breaker's state before and after.
func (c *call) tellHost(o *outcome) (was, state BreakerState) {
	h, p := c.host, c.local
	h.mu.Lock()
	defer h.unlock()
	now := time.Now()
	h.book(now)
	h.used = now
	h.counts.Attempts++

	var route routeKey
	switch {
	case o.health.failed():
		h.counts.Failures++
		if o.health == failing && o.resp != nil {
			route = routeOf(c.req)
		}
	case o.health == refusing:
		h.counts.Refusals++
		if p.Limit.Rate != Off && h.pacer.refuse(now, c.quotaKey(), !c.refused) && 2*c.attempts >= c.plan.Retry.Attempts {
			c.order = 0 // to the back of the line, or the oldest call would spend all its attempts as a probe
		}
		c.refused = true
	case o.health == healthy:
		if len(h.pacer.gates) > 0 {
			c.quotaKey()
		}
		h.pacer.accept(now, c.quota)
		if o.timed {
			h.breaker.tempo.observe(now, o.took)
		}
		if o.stop != "" && p.Retry.Budget != Off {
			h.budget.earn(now, p.Retry.Budget+c.owed)
			c.owed = 0
		}
	}
	if o.pause > 0 && o.pause <= c.plan.Retry.MaxRetryAfter && p.Limit.Rate != Off {
		h.pauses.add(c.quotaKey(), now.Add(o.pause))
	}
	was = h.breaker.state
	if p.Breaker.Failures != Off {
		h.breaker.record(now, &p.Breaker, c.ticket, o.health, route)
	}
	if o.health == healthy && h.isCalm() && h.breaker.run == 0 && h.breaker.tempo.settled(now) && !c.ownBudget() {
		h.tally.grant(p.Retry.Budget)
	}
	return was, h.breaker.state
}
