package steady

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/host"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/pool/conns"
)

// hedges reports whether the next attempt may run in several copies.
func (c *call) hedges() bool {
	return c.policy.Hedge.Max > 0 && c.idempotent() && !c.permit.Probe() && httpx.First(c.req.Header, "Upgrade") == ""
}

// A race is the copies of one attempt.
type race struct {
	running []*entrant
	results chan result
	over    chan struct{}
}

type entrant struct {
	attempt *attempt
	permit  host.Permit
	purpose conns.Purpose
}

type result struct {
	outcome
	panicked any
}

// race makes an attempt with hedges. It gives the first good answer; failing that,
// the last response; failing that, the last error.
func (c *call) race(best *outcome) {
	r := race{results: make(chan result), over: make(chan struct{})}
	defer c.endRace(&r)
	start, delay := mono.Now(), cmp.Or(c.policy.Hedge.Delay, c.admission.BeginHedged())
	if !c.launch(&r, c.purpose(), best) {
		return
	}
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
			if !c.launch(&r, conns.Hedge, best) {
				return
			}
			c.emit(Event{Kind: EventHedge, Wait: mono.Now().Sub(start)})
			copies++
			if copies < c.policy.Hedge.Max {
				due = time.After(delay)
			}
		case res := <-r.results:
			if res.panicked != nil {
				panic(res.panicked) // on the caller's goroutine, as without hedging
			}
			i := slices.IndexFunc(r.running, func(e *entrant) bool { return e.attempt == res.attempt })
			if e := r.running[i]; res.err != nil && (len(r.running) == 1 || !c.body.Streams()) && c.resends(&res.outcome) {
				r.running, c.permit = slices.Delete(r.running, i, i+1), e.permit
				if !c.launch(&r, e.purpose, best) {
					return
				}
				continue
			}
			due = nil // a host that has just failed needs no more load
			c.settle(&res.outcome, &r.running[i].permit)
			r.running = slices.Delete(r.running, i, i+1)
			best.weigh(&res.outcome)
			if res.stop == answered && res.health == breaker.Success {
				c.admission.EndHedged(mono.Now().Sub(start))
				c.recordLosers(&r)
				c.address = res.attempt.use.Address()
				return
			}
		}
	}
}

// weigh makes o the better of itself and a later copy's outcome. What the server
// told either about a retry holds for both.
func (o *outcome) weigh(later *outcome) {
	hint, forbidden := max(o.hint, later.hint), o.stop == ReasonServer || later.stop == ReasonServer
	if later.resp != nil || o.resp == nil || later.stop == ReasonCanceled {
		*o = *later
	}
	o.hint = hint
	if forbidden && o.stop == "" {
		o.stop = ReasonServer
	}
}

// admitHedge gets the call a permit for one more copy, if it needs no wait.
func (c *call) admitHedge() bool {
	return !c.body.Busy() && c.body.Replayable() && c.body.Rewind() == nil &&
		c.admission.Admit(host.Hedge, &c.permit).Reason == host.Admitted
}

// launch sends a copy, which takes over the call's permit. If BeforeAttempt
// refuses, launch reports false, with the error in failed.
func (c *call) launch(r *race, purpose conns.Purpose, failed *outcome) bool {
	a, err := c.newAttempt(purpose, true)
	if err != nil {
		*failed = outcome{err: err, stop: ReasonPermanent}
		c.recordLosers(r)
		return false
	}
	base, results, over, start := c.t.base(), r.results, r.over, c.permit.At
	r.running = append(r.running, &entrant{a, c.permit, purpose})
	c.permit = host.Permit{}
	go func() {
		res := result{outcome: outcome{attempt: a}}
		defer func() {
			res.panicked, res.took = recover(), mono.Now().Sub(start)
			select {
			case results <- res:
			case <-over:
				if res.resp != nil {
					res.resp.Body.Close()
				}
			}
		}()
		res.resp, res.err = a.send(base)
	}()
	return true
}

// recordLosers counts the copies that are still running as cancelled.
func (c *call) recordLosers(r *race) {
	for _, loser := range r.running {
		lost := outcome{err: context.Canceled, attempt: loser.attempt, cause: ReasonCanceled, took: mono.Now().Sub(loser.permit.At)}
		c.record(&lost, &loser.permit)
	}
}

// endRace cancels the copies that are still running.
func (c *call) endRace(r *race) {
	close(r.over)
	for _, e := range r.running {
		e.attempt.exchange.Abort(context.Canceled)
		c.admission.Return(&e.permit)
	}
}
