package host

import (
	"time"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/pacer"
	"github.com/steady/steady/internal/quota"
)

// A circuit is a breaker, and the calls that wait for its verdict.
type circuit struct {
	breaker.Breaker
	held queue
}

func (c *circuit) busy() bool { return c.held.len() > 0 }

// A Mode says what Admit may wait for.
type Mode int

// The modes.
const (
	Wait   Mode = iota // everything
	NoHold             // everything but the breaker, since another origin may take the call
	Hedge              // nothing: a host that is in trouble, or at a limit, gets no extra copy
)

// A Reason says why a call waited, or was denied.
type Reason int

// The reasons.
const (
	Admitted Reason = iota
	CircuitOpen
	QuotaSpent
	Paced
	OverLimit
	NoBudget
	Canceled
	Stale // the settings were replaced during a wait: ask again with the new ones
)

// A Denial says why an attempt may not be sent. The zero value is no denial.
type Denial struct {
	Reason  Reason
	RetryAt mono.Time // zero if unknown
}

// A Permit is leave to send one request. End it with [Call.Done] or [Call.Return].
type Permit struct {
	At mono.Time // when it was given

	// Slot is its place under a limit on concurrency, or nil. It outlasts the
	// permit, until the response body ends: whoever sends the request releases it.
	Slot *Slot

	circuit *circuit // nil once it has ended
	breaker breaker.Permit
	pace    pacer.Permit
	quota   quota.Permit
}

// Probe reports whether the request tests an open breaker.
func (p *Permit) Probe() bool { return p.breaker.Probe() }

// Admit waits until an attempt may be sent to the call's Target, or says why it may not.
func (c *Call) Admit(mode Mode, p *Permit) Denial {
	c.lock()
	defer c.unlock()
	if c.Caller.Err() != nil {
		return Denial{Reason: Canceled}
	}
	c.requeued = c.stopped == Stale
	if !c.requeued {
		c.limitsSince = 0
	}
	*p, c.stopped = Permit{circuit: c.circuit()}, Admitted
	c.arrive(p.circuit)
	denied := c.pass(mode, p)
	c.noteTrouble(p.circuit)
	if denied.Reason == Admitted {
		p.At = c.now
		p.circuit.Send(&p.breaker)
		c.Host.sent.Add(c.now, time.Second, 1)
		return denied
	}
	c.giveBack(p)
	switch {
	case c.stopped != Admitted:
		return Denial{Reason: c.stopped}
	case mode == Wait || mode == NoHold && denied.Reason != CircuitOpen:
		c.counts.Rejected++
	}
	return denied
}

// arrive shows a new call to the laws that watch the demand. Like the rest of this
// file, it runs under the host's lock, which a wait releases.
func (c *Call) arrive(b *circuit) {
	if c.arrived == c.Host {
		return
	}
	c.arrived = c.Host
	b.Arrive(c.now, c.Host.calls)
	b.held.wakeHead()
	if c.Host.throttles() {
		c.arriveLearned()
	}
}

// pass takes the call through each check.
func (c *Call) pass(mode Mode, p *Permit) Denial {
	if mode == Hedge {
		return c.passHedge(p)
	}
	for {
		if !c.passBreaker(mode, p) {
			return Denial{CircuitOpen, p.circuit.NextProbe(&c.Settings.Breaker)}
		}
		if c.limitsSince.IsZero() {
			c.limitsSince = c.now
		}
		if c.learns() && !p.Probe() && !c.passLearned(p) {
			return Denial{Reason: Paced}
		}
		if denied := c.passLimits(p); denied.Reason != Admitted || c.valid(p) {
			return denied
		}
		// The breaker moved while the call waited, so it has to ask again.
		c.refundLearned(p)
	}
}

// valid reports whether the breaker still stands by p.
func (c *Call) valid(p *Permit) bool {
	return c.Settings.Breaker.Disabled || p.circuit.Valid(&p.breaker)
}

// passBreaker asks the breaker. Through an outage it waits for a probe's verdict, or to be the probe.
func (c *Call) passBreaker(mode Mode, p *Permit) (allowed bool) {
	b, s := p.circuit, &c.Settings.Breaker
	b.Meet()
	if b.State() == breaker.Closed {
		c.heldSince = 0
	} else if c.heldSince.IsZero() {
		c.heldSince = c.now
	}
	if c.askBreaker(p) {
		return true
	}
	limit, holds := b.HoldsUntil(c.now, s, c.heldSince, c.Caller.LastStart(c.now))
	if !holds || mode != Wait {
		return false
	}
	// Calls that have failed least probe first: the others may be why the breaker is open.
	c.wait(&b.held, ranked(c.Attempts, sequence.Add(1)), CircuitOpen, limit, func() (bool, mono.Time) {
		allowed = c.askBreaker(p)
		_, holds := b.HoldsUntil(c.now, s, c.heldSince, limit)
		return allowed || !holds, b.NextProbe(s)
	})
	return allowed
}

func (c *Call) askBreaker(p *Permit) (allowed bool) {
	b, was := p.circuit, p.circuit.State()
	var a breaker.Attempt
	if was != breaker.Closed {
		a = c.attempt()
	}
	p.breaker, allowed = b.Allow(c.now, &c.Settings.Breaker, a)
	c.noteMove(b, was)
	return allowed
}

func (c *Call) attempt() breaker.Attempt {
	return breaker.Attempt{Route: httpx.RouteHash(c.Caller.Request), Patience: c.patience()}
}

// waitLimit is when the attempt's wait for limits must end, or zero.
func (c *Call) waitLimit() mono.Time {
	limit := c.Caller.LastStart(c.now)
	if wait := c.Settings.MaxWait; wait > 0 {
		limit = mono.Earliest(limit, c.limitsSince.Add(wait))
	}
	return limit
}

// passHedge admits a copy only to a host that has room for it now.
func (c *Call) passHedge(p *Permit) Denial {
	h := c.Host
	switch {
	case p.circuit.State() != breaker.Closed || !c.askBreaker(p):
		return Denial{Reason: CircuitOpen}
	case !h.hedger.affords():
		return Denial{Reason: NoBudget}
	case c.slowed():
		return Denial{Reason: Paced}
	case !c.takeSpareLimits(p):
		return Denial{Reason: OverLimit}
	}
	if c.learns() { // its route is not paced, so this takes no slot
		c.takeLearned(p, c.now)
	}
	h.hedger.spent++
	c.counts.Hedges++
	return Denial{}
}

// Blocked reports whether t's breaker would refuse the call now.
func (c *Call) Blocked(t Target) bool {
	blocked, _ := c.peek(t)
	return blocked
}

// ShutOut reports whether t's breaker would neither admit nor hold the call.
func (c *Call) ShutOut(t Target) bool {
	blocked, holds := c.peek(t)
	return blocked && !holds
}

func (c *Call) peek(t Target) (blocked, holds bool) {
	t.Host.mu.Lock()
	defer t.Host.mu.Unlock()
	return c.breakerOutlook(mono.Now(), t)
}

func (c *Call) breakerOutlook(now mono.Time, t Target) (blocked, holds bool) {
	b, s := t.circuit(), &t.Settings.Breaker
	_, holds = b.HoldsUntil(now, s, mono.Earliest(c.heldSince, now), c.Caller.LastStart(now))
	return b.Blocks(now, s, c.attempt()), holds
}
