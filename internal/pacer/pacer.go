// Package pacer learns a host's rate limits from its refusals, and spaces requests
// to stay under them. A key is the hash of a route and the credentials used on it.
package pacer

import (
	"maps"
	"math"
	"time"

	"github.com/steady/steady/internal/stat"
)

const (
	paceSpan    = time.Second // of the fading sums, which makes them rates
	maxRoutes   = 16          // beyond that, one limit is likely to span the routes
	sharedRoute = uint64(0)

	fewRefusals   = 4
	manyRefusals  = 32
	mostlyRefused = 1.2 // refusals for each success
)

// traffic is the recent rate of successes, and of refused first attempts.
type traffic struct{ accepted, refused stat.Sum }

// excess is the evidence for pacing: the refusals beyond one for every two
// successes. Fewer are left to retries, since pacing on stray 429s would delay
// everyone for nothing.
func (t *traffic) excess(now time.Time) float64 {
	return t.refused.Value(now, paceSpan) - t.accepted.Value(now, paceSpan)/2
}

// copes reports whether so few calls are refused that retries alone will do.
func (t *traffic) copes(now time.Time) bool {
	return 5*(t.refused.Value(now, paceSpan)+2) < t.accepted.Value(now, paceSpan)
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

func (s *streak) end() { *s = streak{mean: stat.MeanRun(s.mean, s.run)} }

// long reports whether the run is beyond chance, and not the work of one call.
func (s *streak) long() bool { return s.calls > 1 && s.run >= stat.UnlikelyRun(s.mean) }

// A Pacer learns a host's rate limits from its refusals.
type Pacer struct {
	traffic
	routes map[uint64]*Route
	swept  time.Time
}

// Watching reports whether any route has been refused lately.
func (p *Pacer) Watching() bool { return len(p.routes) > 0 }

// Route returns the state for key, or nil.
func (p *Pacer) Route(key uint64) *Route {
	if r, ok := p.routes[key]; ok {
		return r
	}
	return p.routes[sharedRoute]
}

// Paces reports whether requests with this key are paced.
func (p *Pacer) Paces(key uint64) bool {
	r := p.Route(key)
	return r != nil && r.active
}

// Accept counts a success. Its key matters only while there are routes.
func (p *Pacer) Accept(now time.Time, key uint64) {
	p.accepted.Add(now, paceSpan, 1)
	if len(p.routes) > 0 {
		if r := p.Route(key); r != nil {
			r.accepted.Add(now, paceSpan, 1)
			if r.streak.end(); !r.slotAt.IsZero() {
				r.served.Add(now, paceSpan, 1)
			}
		}
	}
}

// Refuse counts a refusal. The evidence must come from several calls, or one
// that is always refused would slow the others. It reports whether the server
// now refuses everything, as at the end of a window.
func (p *Pacer) Refuse(now time.Time, key uint64, first bool) (shut bool) {
	r := p.watch(now, key)
	if now.Sub(r.refusedAt) > paceSpan { // if the rate fell meanwhile, it was for want of calls
		r.peak = 0
	}
	r.refusedAt = now
	r.streak.add(first)
	if first {
		p.refused.Add(now, paceSpan, 1)
		r.refused.Add(now, paceSpan, 1)
	}
	// A route's own traffic shows a limit amid healthy routes. But a young route has
	// missed the successes before its first refusal: it needs stronger evidence,
	// and starts from the host's rate.
	young := now.Sub(r.since) < paceSpan
	own := first && !young && r.excess(now) >= fewRefusals
	strong := own || first && (p.excess(now) >= fewRefusals || r.excess(now) >= manyRefusals)
	switch {
	case r.active:
		r.tentative = r.tentative && !strong
		r.judge(now)
	case r.ineffective && r.refused.Value(now, paceSpan) < 1.5*r.accepted.Value(now, paceSpan):
	case strong:
		if r.activate(now, false); !own {
			r.accepted = p.accepted
		}
	case (r.streak.long() || first && r.streak.mean > mostlyRefused) && !r.copes(now):
		if r.activate(now, true); young {
			r.accepted = p.accepted
		}
	}
	return r.active && r.streak.run > shutRun
}

// watch returns the route for key, in place of the quietest inactive one if there
// is no room. When all are active, the remaining keys share one.
func (p *Pacer) watch(now time.Time, key uint64) *Route {
	if r := p.Route(key); r != nil {
		return r
	}
	if len(p.routes) >= maxRoutes {
		quietest, least := sharedRoute, math.Inf(1)
		for k, r := range p.routes {
			if rate := r.refused.Value(now, paceSpan); !r.active && rate < least {
				quietest, least = k, rate
			}
		}
		if quietest == sharedRoute {
			key = sharedRoute
		}
		delete(p.routes, quietest)
	}
	if p.routes == nil {
		p.routes = map[uint64]*Route{}
	}
	p.routes[key] = &Route{since: now}
	return p.routes[key]
}

// Sweep ends the pacing that is no longer needed.
func (p *Pacer) Sweep(now time.Time) {
	if len(p.routes) > 0 && now.Sub(p.swept) >= time.Second {
		p.swept = now
		maps.DeleteFunc(p.routes, func(_ uint64, r *Route) bool { return r.over(now) })
	}
}

// Total is the requests a second on all paced routes.
func (p *Pacer) Total(now time.Time) (pace float64) {
	for _, r := range p.routes {
		if r.active && !r.over(now) {
			pace += r.pace(now)
		}
	}
	return pace
}
