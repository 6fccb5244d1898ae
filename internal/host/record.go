package host

import (
	"cmp"
	"time"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/quota"
)

// A Refusal says whether a response asks the client to slow down.
type Refusal int

// The kinds of refusal.
const (
	NotRefused   Refusal = iota
	MaybeRefused         // a 503, which is a rate limit at nginx and a fault elsewhere
	Refused
)

// A Result is how a request went.
type Result struct {
	breaker.Result // Done fills in its Route and Repeated

	Refusal Refusal
	Wait    time.Duration // that the server asks for
	Quotas  *quota.Readings
	Crashed bool // a 500, which may be the fault of this one request
	Final   bool // no retry will follow
}

// Done ends a permit whose request was sent.
func (c *Call) Done(p *Permit, r *Result) {
	c.lock()
	defer c.unlock()
	c.Host.used = c.now
	c.counts.Attempts++
	r.Repeated = r.Crashed && c.crashed
	if r.Outcome.Failed() || r.Abandoned {
		r.Route = httpx.RouteHash(c.Caller.Request)
	}
	switch {
	case r.Outcome.Failed():
		c.counts.Failures++
	case r.Outcome == breaker.Throttled:
		c.counts.Refusals++
	}
	c.discount += c.discounted(p, r)
	c.learn(p, r)
	c.settleRetry(p, r)
	b := p.circuit
	c.tellBreaker(p, &r.Result)
	p.Slot.record()
	c.crashed = r.Crashed
	c.noteTrouble(b)
	if pause, spent := r.Quotas.Spent(); spent || r.Refusal == Refused {
		c.sharePause(cmp.Or(r.Wait, pause))
	}
}

func (c *Call) tellBreaker(p *Permit, r *breaker.Result) {
	b, was := p.circuit, p.circuit.State()
	p.circuit = nil
	b.Record(c.now, &c.Settings.Breaker, &p.breaker, r, c.Host.calls)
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
	c.refundLearned(p)
	c.tellBreaker(p, &breaker.Result{})
}
