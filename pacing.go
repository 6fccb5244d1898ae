package steady

import (
	"maps"
	"math"
	"time"
)

const (
	paceSpan    = time.Second // of the fading sums, which makes them rates
	maxGates    = 16          // beyond that, one limit is likely to span the routes
	sharedGate  = routeKey(0)
	gateLife    = 10 * time.Second // after the last refusal
	repaceEvery = 250 * time.Millisecond
	maxPaceWait = time.Minute

	fewRefusals  = 4
	manyRefusals = 32
	shutRun      = 16 // refusals in a row that mean that nothing gets through
)

// traffic is the recent rate of successes, and of refused first attempts.
type traffic struct{ accepted, refused fading }

// excess is the evidence for pacing: the refusals beyond one for every two
// successes. Fewer are left to retries, since pacing on stray 429s would delay
// everyone for nothing.
func (t *traffic) excess(now time.Time) float64 {
	return t.refused.add(now, paceSpan, 0) - t.accepted.add(now, paceSpan, 0)/2
}

// pacer learns a host's rate limits from its refusals.
type pacer struct {
	traffic
	gates map[routeKey]*gate
	swept time.Time
}

// A gate watches one route and credential from its first refusal on. Once
// armed, it lets calls through a little faster than the server accepts them.
type gate struct {
	traffic
	armed                    bool
	run                      int // refusals in a row
	since, refusedAt, slotAt time.Time
	fullSince, fullAt        time.Time // the first and last of a series of overflows
	line                     line
}

func (p *pacer) gate(key routeKey) *gate {
	if g, ok := p.gates[key]; ok {
		return g
	}
	return p.gates[sharedGate]
}

func (p *pacer) paces(key routeKey) bool {
	g := p.gate(key)
	return g != nil && g.armed
}

// accept counts a success. Its key matters only while there are gates.
func (p *pacer) accept(now time.Time, key routeKey) {
	p.accepted.add(now, paceSpan, 1)
	if len(p.gates) > 0 {
		if g := p.gate(key); g != nil {
			g.accepted.add(now, paceSpan, 1)
			g.run = 0
		}
	}
}

// refuse counts a refusal. Only a call's first is evidence, or one call that
// is always refused would slow the others. It reports whether the server now
// refuses everything, as at the end of a window.
func (p *pacer) refuse(now time.Time, key routeKey, first bool) (shut bool) {
	g := p.watch(now, key)
	g.refusedAt = now
	g.run++
	if first {
		p.refused.add(now, paceSpan, 1)
		g.refused.add(now, paceSpan, 1)
	}
	// A gate's own traffic shows a limit amid healthy routes. But a new gate has
	// missed the successes before its first refusal: it needs stronger evidence,
	// and starts from the host's rate.
	switch {
	case g.armed || !first:
	case now.Sub(g.since) >= paceSpan && g.excess(now) >= fewRefusals:
		g.armed = true
	case p.excess(now) >= fewRefusals || g.excess(now) >= manyRefusals:
		g.armed, g.accepted = true, p.accepted
	}
	return g.armed && g.run > shutRun
}

// watch returns the gate for key, in place of the quietest unarmed one if there
// is no room. When all are armed, the remaining keys share one.
func (p *pacer) watch(now time.Time, key routeKey) *gate {
	if g := p.gate(key); g != nil {
		return g
	}
	if len(p.gates) >= maxGates {
		quietest, least := sharedGate, math.Inf(1)
		for k, g := range p.gates {
			if r := g.refused.add(now, paceSpan, 0); !g.armed && r < least {
				quietest, least = k, r
			}
		}
		if quietest == sharedGate {
			key = sharedGate
		}
		delete(p.gates, quietest)
	}
	if p.gates == nil {
		p.gates = map[routeKey]*gate{}
	}
	p.gates[key] = &gate{since: now}
	return p.gates[key]
}

// sweep ends the pacing that is no longer needed.
func (p *pacer) sweep(now time.Time) {
	if len(p.gates) > 0 && now.Sub(p.swept) >= time.Second {
		p.swept = now
		maps.DeleteFunc(p.gates, func(_ routeKey, g *gate) bool { return g.over(now) })
	}
}

func (p *pacer) total(now time.Time) (pace float64) {
	for _, g := range p.gates {
		if g.armed && !g.over(now) {
			pace += g.pace(now)
		}
	}
	return pace
}

func (g *gate) over(now time.Time) bool { return len(g.line) == 0 && now.Sub(g.refusedAt) >= gateLife }

// pace is in requests a second. It doubles for each second without a refusal
// after the first, so that a limit that was raised is soon found.
func (g *gate) pace(now time.Time) float64 {
	quiet := min(now.Sub(g.refusedAt), gateLife).Seconds()
	return (1.1*g.accepted.add(now, paceSpan, 0) + 0.5) * math.Exp2(max(0, quiet-1))
}

// wait is the likely wait of a call that has ahead others before it.
func (g *gate) wait(now time.Time, ahead int) time.Duration {
	return duration(float64(ahead) * float64(time.Second) / g.pace(now))
}

// hopeless reports whether a new call would get no slot within patience. The
// pace may be about to rise, so it is trusted only once a call has waited in vain.
func (g *gate) hopeless(now time.Time, patience time.Duration) bool {
	return now.Sub(g.fullAt) < gateLife && g.wait(now, len(g.line)) > patience
}

// take gives a slot to a call that has waited since then, or says when to try again.
func (g *gate) take(now, since time.Time) (bool, time.Time) {
	if !g.armed {
		return true, time.Time{}
	}
	next := g.slotAt.Add(g.wait(now, 1))
	if now.Before(next) {
		return false, earliest(next, now.Add(repaceEvery))
	}
	g.slotAt = latest(next, slotTime(now, since))
	return true, time.Time{}
}

// overflow notes a call that got no slot in time. If that goes on while few are
// refused, stray refusals have starved a gate that was armed by mistake.
func (g *gate) overflow(now time.Time) {
	if now.Sub(g.fullAt) > paceSpan {
		g.fullSince = now
	}
	g.fullAt = now
	if now.Sub(g.fullSince) >= 2*paceSpan && g.excess(now) < -fewRefusals {
		g.armed = false
		g.line.wake()
	}
}
