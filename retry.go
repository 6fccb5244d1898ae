package steady

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/hint"
	"github.com/steady/steady/internal/host"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/pool"
	"github.com/steady/steady/internal/timeutil"
)

// decide returns the wait before the next attempt, or why there is none.
func (c *call) decide(o *outcome) (time.Duration, Reason) {
	c.err = o.err
	if o.stop == answered {
		return 0, answered
	}
	if c.misleads(o) {
		c.dropResponse()
	}
	r := &c.policy.Retry
	switch {
	case o.stop != "" && (!o.lost || len(c.fallbacks) == 0):
		return 0, o.stop
	case c.spent() >= float64(r.Attempts):
		return 0, ReasonAttempts
	case o.unauthorized && c.body.Replayable(): // BeforeAttempt may have new credentials at once
		c.reauthorized = true
		return 0, ""
	case !c.resuming && retriedAbove(c.req) || resentAbove(c.req.Context()):
		return 0, ReasonDelegated
	case o.mayHaveRun() && !c.repeatable():
		return 0, ReasonUnsafe
	case !c.body.Replayable():
		return 0, ReasonBody
	}
	now, backoff := mono.Now(), c.nextBackoff(o)
	wait, elsewhere, untried := c.failOver(o, backoff)
	switch {
	case !elsewhere && o.stop != "":
		return 0, o.stop
	case !elsewhere && o.hint > r.MaxRetryAfter:
		return 0, ReasonRetryAfter
	case !c.caller().InTime(now.Add(wait)):
		return 0, ReasonDeadline
	case untried: // that origin has wasted nothing
		return 0, ""
	}
	retry := host.Retry{Refusal: o.refusal, Status: o.status(), Probe: c.permit.Probe(), Local: c.local, Elsewhere: c.origins.OpenElsewhere(&c.admission)}
	return wait, c.deny(c.admission.Reserve(retry))
}

// spent is how many of its attempts the call has used. Probes and paced requests
// may count for less, unless the user set the number or another could do harm.
func (c *call) spent() float64 {
	if c.policy.given.Retry.Attempts != 0 || c.mayHaveRun && !c.readOnly() {
		return float64(c.admission.Attempts)
	}
	return c.admission.Spent()
}

func (c *call) readOnly() bool {
	return httpx.Safe(c.req.Method) || c.policy.Idempotency.Mode == ReadOnly
}

// nextBackoff is the wait after o, beyond the server's hint.
func (c *call) nextBackoff(o *outcome) time.Duration {
	given := c.policy.given.Retry.BaseDelay
	if given == 0 && c.policy.given.Retry.Multiplier == 0 {
		c.backoff.charge(c.spent())
	}
	wait := c.backoff.next(o.schedule(&c.policy.Retry, given))
	if deadline := c.caller().Deadline(); given == 0 && o.health == breaker.Throttled && !deadline.IsZero() {
		return min(wait, deadline.Sub(mono.Now())/4) // pacing spaces these retries, so they can be made in time
	}
	return wait
}

// refusedDelay is the default BaseDelay after a rate limit with no hint. Six
// attempts from the usual one would not span a window of 10 s.
const refusedDelay = time.Second

// schedule is the backoff that follows o. given is the BaseDelay that the user set, if any.
func (o *outcome) schedule(r *Retry, given time.Duration) *Retry {
	if given != 0 || o.health != breaker.Throttled || o.hint > 0 {
		return r
	}
	slower := *r
	slower.BaseDelay = refusedDelay
	return &slower
}

// misleads reports whether an earlier response would hide an error that the caller
// can mend, or say that a request did not run when o may have run it.
func (c *call) misleads(o *outcome) bool {
	if o.err == nil || c.resp == nil {
		return false
	}
	refused := notRun(c.resp.StatusCode) || c.resp.StatusCode == http.StatusUnauthorized
	return o.stop != "" && !o.lost || refused && o.mayHaveRun() && !httpx.Safe(c.req.Method)
}

// failOver returns the wait before the next attempt, and says whether that is for
// another origin, and for one that is still untried.
func (c *call) failOver(o *outcome, backoff time.Duration) (wait time.Duration, elsewhere, untried bool) {
	switch {
	case len(c.fallbacks) == 0:
	case !o.health.Failed() && !o.lost:
		c.allOrigins().Stay()
	default:
		out := o.lost || o.hint > c.policy.Retry.MaxRetryAfter
		return c.allOrigins().Leave(&c.admission, pool.Failure{Out: out, Hint: o.hint, Backoff: backoff})
	}
	return o.hint + backoff, false, false
}

// wait passes the time until the next attempt. Meanwhile the last response is
// drained, which frees its connection and keeps it for the caller.
func (c *call) wait(o *outcome, wait time.Duration) {
	now := mono.Now()
	c.admission.Retrying(wait)
	c.emit(Event{Kind: EventRetry, Status: o.status(), Err: o.err, Reason: o.cause, Wait: wait})
	c.keep()
	c.caller().Sleep(now.Add(wait), nil)
}

// backoff yields the waits of one call.
type backoff struct {
	retries int
	last    time.Duration
	spent   float64
}

// charge takes the attempts that the call has spent. One that cost nothing does not lengthen the wait.
func (b *backoff) charge(spent float64) {
	if spent == b.spent {
		b.retries = max(0, b.retries-1)
	}
	b.spent = spent
}

func (b *backoff) next(r *Retry) time.Duration {
	if r.BaseDelay < 0 {
		return 0
	}
	base, ceiling := float64(r.BaseDelay), float64(timeutil.Forever)
	if r.MaxDelay > 0 {
		ceiling = float64(r.MaxDelay)
	}
	d := min(ceiling, base*math.Pow(r.Multiplier, float64(b.retries)))
	switch r.Jitter {
	case FullJitter:
		d *= rand.Float64()
	case EqualJitter:
		d *= (1 + rand.Float64()) / 2
	case DecorrelatedJitter:
		d = min(ceiling, base+rand.Float64()*(3*max(base, float64(b.last))-base))
	}
	b.retries++
	b.last = timeutil.Duration(d)
	return b.last
}

// Next judges attempt n, counted from 1, for a caller that schedules its own
// attempts, such as a queue. It says whether the response or error is worth
// another, and the wait before it: the backoff plus the server's hint, however
// long. A 409 after the first attempt is taken for "still in progress". A
// server that forbids a retry only because it is overloaded is tried again.
//
// Unset fields take the built-in defaults. Attempts, MaxRetryAfter and the
// safety of sending again are left to the caller, who must still close resp.Body.
func (r Retry) Next(n int, resp *http.Response, err error) (wait time.Duration, again bool) {
	if resp == nil && err == nil || errors.Is(err, context.Canceled) {
		return 0, false
	}
	given := r.BaseDelay
	r = Policy{Retry: r}.withDefaults().Retry
	o := outcome{resp: resp, err: err}
	o.classify(&r, n > 1)
	if o.stop == ReasonServer && hint.Overloaded(resp.Header) {
		o.stop = ""
	}
	o.overrule(&r, nil)
	if o.stop != "" {
		return 0, false
	}
	// Decorrelated jitter depends on the waits before it; 64 are as good as all.
	b := backoff{retries: max(0, n-64)}
	for range min(max(n, 1), 64) {
		b.next(o.schedule(&r, given))
	}
	return max(o.hint, hintIn(err, time.Now())) + b.last, true
}
