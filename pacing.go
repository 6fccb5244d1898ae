package steady

import (
	"maps"
	"math"
	"time"
)

const (
	paceSpan   = time.Second // of the fading sums, which makes them rates
	maxGates   = 16          // beyond that, one limit is likely to span the routes
	sharedGate = routeKey(0)

	fewRefusals   = 4
	manyRefusals  = 32
	mostlyRefused = 1.2 // refusals for each success
)

// traffic is the recent rate of successes, and of refused first attempts.
type traffic struct{ accepted, refused fading }

// excess is the evidence for pacing: the refusals beyond one for every two
// successes. Fewer are left to retries, since pacing on stray 429s would delay
// everyone for nothing.
func (t *traffic) excess(now time.Time) float64 {
	return t.refused.add(now, paceSpan, 0) - t.accepted.add(now, paceSpan, 0)/2
}

// copes reports whether so few calls are refused that retries alone will do.
func (t *traffic) copes(now time.Time) bool {
	return 5*(t.refused.add(now, paceSpan, 0)+2) < t.accepted.add(now, paceSpan, 0)
}

// A streak follows a route's refusals in a row. A small pool makes too few first
// attempts for excess to show its limit, but its retries make long streaks.
type streak struct {
	run, calls int     // refusals, and the first attempts among them
	mean       float64 // the usual run between two successes
}

func (s *streak) add(first bool) {
	if s.run++; first {
		s.calls++
	}
}

func (s *streak) end() { *s = streak{mean: meanAfter(s.mean, s.run)} }

// long reports whether the run is beyond chance, and not the work of one call.
func (s *streak) long() bool { return s.calls > 1 && s.run >= unlikelyRun(s.mean) }

// pacer learns a host's rate limits from its refusals.
type pacer struct {
	traffic
	gates map[routeKey]*gate
	swept time.Time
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
			if g.streak.end(); !g.slotAt.IsZero() {
				g.served.add(now, paceSpan, 1)
			}
		}
	}
}

// refuse counts a refusal. The evidence must come from several calls, or one
// that is always refused would slow the others. It reports whether the server
// now refuses everything, as at the end of a window.
func (p *pacer) refuse(now time.Time, key routeKey, first bool) (shut bool) {
	g := p.watch(now, key)
	if now.Sub(g.refusedAt) > paceSpan { // if the rate fell meanwhile, it was for want of calls
		g.peak = 0
	}
	g.refusedAt = now
	g.streak.add(first)
	if first {
		p.refused.add(now, paceSpan, 1)
		g.refused.add(now, paceSpan, 1)
	}
	// A gate's own traffic shows a limit amid healthy routes. But a young gate has
	// missed the successes before its first refusal: it needs stronger evidence,
	// and starts from the host's rate.
	young := now.Sub(g.since) < paceSpan
	own := first && !young && g.excess(now) >= fewRefusals
	strong := own || first && (p.excess(now) >= fewRefusals || g.excess(now) >= manyRefusals)
	switch {
	case g.armed:
		g.tentative = g.tentative && !strong
		g.judge(now)
	case g.futile && g.refused.add(now, paceSpan, 0) < 1.5*g.accepted.add(now, paceSpan, 0):
	case strong:
		if g.arm(now, false); !own {
			g.accepted = p.accepted
		}
	case (g.streak.long() || first && g.streak.mean > mostlyRefused) && !g.copes(now):
		if g.arm(now, true); young {
			g.accepted = p.accepted
		}
	}
	return g.armed && g.streak.run > shutRun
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
