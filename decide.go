package steady

import (
	"crypto/tls"
	"errors"
	"net/http"
	"time"
)

// decide returns the wait before the next attempt, or why there is none.
func (c *call) decide(o *outcome) (time.Duration, Reason) {
	if c.err = o.err; o.stop == answered {
		return 0, answered
	}
	// An earlier response must not hide an error that the caller can mend, nor
	// say that a request did not run when this attempt may have run it.
	if o.err != nil && c.resp != nil &&
		(o.stop != "" && !o.lost || notRun(c.resp.StatusCode) && o.mayHaveRun() && !readOnly(c.req.Method)) {
		c.dropResponse()
	}
	r := &c.plan.Retry
	switch {
	case o.stop != "" && (!o.lost || len(c.fallbacks) == 0):
		return 0, o.stop
	case c.attempts >= r.Attempts:
		return 0, ReasonAttempts
	case !c.resuming && retriedAbove(c.req) || resentAbove(c.ctx):
		return 0, ReasonDelegated
	case o.mayHaveRun() && !c.repeatable():
		return 0, ReasonUnsafe
	case !c.body.replayable():
		return 0, ReasonBody
	}
	// Adding the backoff to a hint keeps the callers that got it from returning as one.
	now, wait := time.Now(), o.hint+c.backoff.next(r)
	c.age()
	if c.inTime(now, now) && c.failOver(o, now, wait) {
		return 0, ""
	}
	switch wait = c.soonest(o, now, wait); {
	case o.stop != "":
		return 0, o.stop
	case o.hint > r.MaxRetryAfter:
		return 0, ReasonRetryAfter
	case !c.inTime(now, now.Add(wait)):
		return 0, ReasonDeadline
	}
	return wait, c.reserve(o, now)
}

// reserve asks the host whether a retry has a chance, and pays for it.
func (c *call) reserve(o *outcome, now time.Time) Reason {
	elsewhere := c.openElsewhere(now)
	h, p := c.host, &c.local.Breaker
	h.mu.Lock()
	defer h.mu.Unlock()
	if b := &h.breaker; !elsewhere && c.blocked(h, c.local, now) {
		if _, ok := b.holdsUntil(now, p, c.lastStart(now)); !ok {
			c.retryAt = b.nextProbe(p)
			return ReasonCircuitOpen
		}
	}
	// Pacing bounds the retries of refusals: either they are few, or a gate has them.
	// The breaker bounds probes, and a call should not fail for having been one.
	if c.local.Retry.Budget == Off || c.ticket.probe() || o.health == refusing && c.local.Limit.Rate != Off {
		return ""
	}
	if !h.budget.take(now) {
		return ReasonBudget
	}
	c.owed++
	return ""
}

// blocked reports whether h's breaker would stop the call now. It needs h's lock.
func (c *call) blocked(h *host, p *plan, now time.Time) bool {
	b := &h.breaker
	return p.Breaker.Failures != Off && b.state != BreakerClosed &&
		!b.spares(routeOf(c.req)) && now.Before(b.nextProbe(&p.Breaker))
}

// wait passes the time until the next attempt. Meanwhile the last response is
// drained, which frees its connection and keeps it for the caller.
func (c *call) wait(o *outcome, wait time.Duration) {
	now := time.Now()
	var kept *keptBody
	if o.resp != nil {
		kept = keep(o.resp)
	}
	c.host.mu.Lock()
	c.host.counts.Retries++
	c.host.counts.Waited += wait
	c.host.mu.Unlock()
	c.emit(Event{Kind: EventRetry, Status: o.status(), Err: o.err, Reason: o.cause, Wait: wait})

	if kept != nil {
		c.sleep(earliest(now.Add(moment), c.lastStart(now)), kept.done)
	}
	if o.flight != nil {
		o.flight.vacate() // or the call could wait for its own place
	}
	c.sleep(now.Add(wait), nil)
}

// rewind readies the request body for the next attempt, and reports false if it
// cannot be sent again. A response that is not yet whole has to go now.
func (c *call) rewind() bool {
	if c.attempts == 0 {
		return true
	}
	if err := c.body.rewind(c.ctx, c.req); err != nil {
		c.err = after(err, c.err)
		return false
	}
	if c.resp != nil && !drained(c.resp) {
		c.dropResponse()
	}
	return true
}

func (c *call) dropResponse() {
	if c.resp != nil {
		c.resp.Body.Close()
		c.resp = nil
	}
}

// finish gives the caller the last response, or else an error.
func (c *call) finish(why Reason) (*http.Response, error) {
	if why == ReasonBody && c.ended() != nil { // that cuts a rewind short
		why = ReasonCanceled
	}
	if c.stopped = why; why == ReasonCanceled {
		c.dropResponse()
	}
	if resp := c.resp; resp != nil {
		if (resp.StatusCode >= 400 || why != answered) && c.final(why) {
			markFinal(resp, c.req)
		}
		if why != answered {
			c.emit(Event{Kind: EventStop, Status: resp.StatusCode, Err: c.err, Reason: why})
		}
		c.resp = nil
		return resp, nil
	}

	e := &Error{Attempts: c.sent, MaybeSent: c.maybeSent, RetryAt: c.retryAt, Err: c.err, final: c.final(why)}
	if below := (*Error)(nil); e.RetryAt.IsZero() && errors.As(c.err, &below) {
		e.RetryAt = below.RetryAt
	}
	switch why {
	case ReasonCanceled:
		if e.Err = c.ended(); c.err != nil && c.err.Error() != e.Err.Error() {
			e.Err = after(e.Err, c.err)
		}
	case ReasonCircuitOpen:
		e.Err = after(ErrCircuitOpen, c.err)
	case ReasonLimit:
		e.Err = after(ErrRateLimited, c.err)
	}
	c.body.abandon()
	c.emit(Event{Kind: EventStop, Err: e.Err, Reason: why})
	if _, ok := e.Err.(tls.RecordHeaderError); ok { //nolint:errorlint // http.Client asserts the type, to report ErrSchemeMismatch
		return nil, e.Err
	}
	return nil, e
}
