package steady

import "time"

// admit waits until an attempt may be sent, or says why it may not. It leaves
// the call with an origin, a ticket and, under Limit.Concurrent, a place.
func (c *call) admit() Reason {
	if c.headStart != nil {
		c.ticket = c.headStart.ticket
		return ""
	}
	if c.ended() != nil {
		return ReasonCanceled
	}
	if calm := c.host.calm.Load(); calm != 0 && c.detour == nil && !c.local.Limit.set() {
		c.ticket, c.admitted = ticket{generation: calm - 1}, true
		return ""
	}
	for {
		c.chooseOrigin()
		why, current := c.passGates()
		c.report()
		switch {
		case c.ended() != nil:
			return ReasonCanceled
		case why != "" || current:
			return why
		}
		c.admitted = false // the breaker moved while the call waited: ask it again
	}
}

func (c *call) passGates() (why Reason, current bool) {
	h := c.host
	h.mu.Lock()
	defer h.unlock()
	now := time.Now()
	h.pacer.sweep(now)
	h.pauses.sweep(now)
	switch {
	case !c.admitted && !c.tryBreaker(now) && !c.hold(now):
		why, c.retryAt = ReasonCircuitOpen, h.breaker.nextProbe(&c.local.Breaker)
	case !c.pace() && c.attempts > 0: // a first attempt is never denied the server's own answer
		why = ReasonPacing
	case !c.limit():
		why = ReasonLimit
	}
	if why != "" && c.ended() == nil {
		h.counts.Rejected++
	}
	return why, c.seated || !c.outdated()
}

// outdated reports whether the breaker has moved since the call got its ticket.
// The rest of this file, too, runs under the host's lock.
func (c *call) outdated() bool {
	return c.local.Breaker.Failures != Off && !c.host.breaker.honours(c.ticket)
}

// tryBreaker asks for a ticket for a call that has just come.
func (c *call) tryBreaker(now time.Time) bool {
	c.host.breaker.met++
	return c.takeTicket(now)
}

func (c *call) takeTicket(now time.Time) bool {
	b, p := &c.host.breaker, &c.local.Breaker
	if b.state == BreakerClosed || p.Failures == Off {
		c.ticket, c.admitted = ticket{generation: b.generation}, true
		return true
	}
	was := b.state
	c.ticket, c.admitted = b.admit(now, p, routeOf(c.req), len(c.fallbacks) == 0)
	c.news.probing = c.news.probing || b.state != was
	return c.admitted
}

// hold waits through a blip for a probe's verdict, or to be the probe.
func (c *call) hold(now time.Time) bool {
	b, p := &c.host.breaker, &c.local.Breaker
	limit, ok := b.holdsUntil(now, p, c.lastStart(now))
	if !ok {
		return false
	}
	// By arrival, not by age: the oldest call would spend all its attempts on probes.
	c.queue(&b.held, c.t.order.Add(1), ReasonCircuitOpen, limit, func(now time.Time) (bool, time.Time) {
		if c.takeTicket(now) {
			return true, time.Time{}
		}
		_, ok := b.holdsUntil(now, p, limit)
		return !ok, b.nextProbe(p)
	})
	return c.admitted
}

// pace waits for what the server has shown of its limits: a spent quota, and
// then a gate. It reports false if the gate had no slot in time.
func (c *call) pace() bool {
	h := c.host
	if c.local.Limit.Rate == Off || len(h.pauses.until)+len(h.pacer.gates) == 0 {
		return true
	}
	now := time.Now()
	reset := h.pauses.until[c.quotaKey()]
	if wait := reset.Sub(now); wait > 0 && wait <= c.plan.Retry.MaxRetryAfter &&
		earliest(reset, c.lastStart(now)).Equal(reset) && h.counts.Waiting < maxWaiting {
		c.park(ReasonQuota, reset, nil)
		now = time.Now()
	}
	g := h.pacer.gate(c.quotaKey())
	if g == nil || !g.armed {
		return true
	}
	patience := maxPaceWait
	if deadline := c.deadline(); !deadline.IsZero() {
		patience = min(patience, deadline.Sub(now)/2)
	}
	since := now
	ok := (c.attempts > 0 || !g.hopeless(now, patience)) && // a retry goes to the front
		c.queue(&g.line, c.age(), ReasonPacing, now.Add(patience), func(now time.Time) (bool, time.Time) {
			if c.outdated() {
				return true, time.Time{}
			}
			return g.take(now, since)
		})
	if !ok && c.ended() == nil {
		g.overflow(time.Now())
	}
	return ok
}

// limit waits for the Limit that the user set.
func (c *call) limit() bool {
	l, p := &c.host.limiter, &c.local.Limit
	if !p.set() {
		return true
	}
	since, ahead := time.Now(), len(l.line)
	if c.attempts > 0 {
		ahead = 0 // a retry goes to the front
	}
	last := c.lastStart(since)
	ok := (last.IsZero() || !l.slot(since, p, ahead).After(last)) && c.ended() == nil &&
		c.queue(&l.line, c.age(), ReasonLimit, last, func(now time.Time) (bool, time.Time) {
			if c.outdated() {
				return true, time.Time{}
			}
			took, again := l.take(now, since, p)
			c.seated = took && p.Concurrent > 0
			return took, again
		})
	if now := time.Now(); !ok && p.Rate > 0 {
		c.retryAt = latest(now, l.slot(now, p, len(l.line)))
	}
	return ok
}

// news is what happened under the host's lock, to be told once it is released.
type news struct {
	probing bool
	waits   [len(waitReasons)]time.Duration
}

var waitReasons = [...]Reason{ReasonCircuitOpen, ReasonQuota, ReasonPacing, ReasonLimit}

func (c *call) waited(why Reason, d time.Duration) {
	c.host.counts.Waited += d
	for i, r := range waitReasons {
		if r == why {
			c.news.waits[i] += d
		}
	}
}

func (c *call) report() {
	news := c.news
	c.news.probing, c.news.waits = false, [len(waitReasons)]time.Duration{}
	for i, d := range news.waits {
		if d > 0 {
			c.emit(Event{Kind: EventWait, Reason: waitReasons[i], Wait: d})
		}
	}
	if news.probing {
		c.emit(Event{Kind: EventBreaker, Breaker: BreakerHalfOpen})
	}
}
