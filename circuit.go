package steady

import (
	"math/rand/v2"
	"time"
)

// BreakerState is the position of a host's circuit breaker.
type BreakerState int

// The states.
const (
	BreakerClosed   BreakerState = iota // calls pass
	BreakerOpen                         // calls are held or refused
	BreakerHalfOpen                     // a probe is on its way
)

func (s BreakerState) String() string {
	switch s {
	case BreakerOpen:
		return "open"
	case BreakerHalfOpen:
		return "half-open"
	}
	return "closed"
}

// MarshalText gives the name, so that Stats read well as JSON.
func (s BreakerState) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

const (
	runMemory     = 16 // successes, over which meanRun is taken
	firstCooldown = 100 * time.Millisecond
	earlyAfter    = 20              // calls that must meet an open breaker before one probes early
	probeSilence  = 2 * time.Second // after which a probe no longer stands in the way of another
	blindFor      = 4               // times a slow host's usual answer
)

// breaker opens on a run of failures that is long for its host.
type breaker struct {
	state      BreakerState
	generation uint64 // changes on opening and closing: older results say nothing of now
	held       line
	tempo      tempo

	run     int      // failures in a row
	meanRun float64  // the usual run between two successes
	route   routeKey // the only route that has failed in this run, if there is one

	openedAt, failedAt, probeAt time.Time
	cooldown                    time.Duration
	silence                     time.Duration // allowed to the next probe
	met                         int           // calls that came since failedAt
	timedOut                    bool          // the last failure was a timeout
	slow                        bool          // the last failure took long to show
}

// A ticket is the breaker's leave for one attempt.
type ticket struct {
	generation uint64
	probeAt    time.Time // zero unless the attempt is a probe
}

func (t ticket) probe() bool { return !t.probeAt.IsZero() }

// honours reports whether t, after a wait, is still leave to go: the breaker has
// not opened or closed since, and no other probe has failed.
func (b *breaker) honours(t ticket) bool {
	return t.generation == b.generation && (!t.probe() || !b.failedAt.After(t.probeAt))
}

// admit lets an attempt on route through, or not. A cornered one has no fallback.
func (b *breaker) admit(now time.Time, p *Breaker, route routeKey, cornered bool) (ticket, bool) {
	switch {
	case b.state == BreakerClosed:
		return ticket{generation: b.generation}, true
	case b.spares(route):
		return ticket{b.generation, now}, true
	case now.Before(b.nextProbe(p)):
		if cornered && b.blind(now, p) {
			return ticket{b.generation, now}, true
		}
		return ticket{}, false
	}
	b.state, b.probeAt = BreakerHalfOpen, now.Add(b.silence)
	// Where failures were quick, silence means that the host is at work again.
	// If its calls take 30 s, callers should not wait that long for the proof.
	if !b.slow && p.Cooldown == 0 {
		b.silence /= 4
	}
	return ticket{b.generation, now}, true
}

// spares reports whether another route opened the breaker, alone. That is no
// reason to refuse this one.
func (b *breaker) spares(route routeKey) bool { return b.route != 0 && b.route != route }

// blind reports whether a hang looks like the host's usual work, so that no probe
// could show its end in good time. Attempts then pass, and the open breaker only
// keeps retries from being planned. That is bounded, since what was taken for
// usual may have been an overload.
func (b *breaker) blind(now time.Time, p *Breaker) bool {
	return b.timedOut && p.adaptive() && now.Sub(b.openedAt) < blindFor*b.tempo.usual
}

func (p *Breaker) adaptive() bool { return p.Failures == 0 && p.Cooldown == 0 }

// nextProbe comes early under traffic, where a probe is a small share of the
// load and each moment of delay fails many calls.
func (b *breaker) nextProbe(p *Breaker) time.Time {
	if b.state == BreakerOpen && p.Cooldown == 0 && b.met >= earlyAfter && !b.timedOut {
		return earliest(b.probeAt, b.failedAt.Add(firstCooldown))
	}
	return b.probeAt
}

// holdsUntil says how long a call that was not admitted, and can wait until
// limit, should wait for a verdict, if at all. Timeouts mean overload, and a
// released backlog would cause it again, so nothing is held after one.
func (b *breaker) holdsUntil(now time.Time, p *Breaker, limit time.Time) (time.Time, bool) {
	until := earliest(limit, b.openedAt.Add(p.Hold))
	return until, p.Hold != Off && !b.timedOut && now.Before(until) &&
		(b.state == BreakerHalfOpen || b.nextProbe(p).Before(until))
}

// record takes the result of an attempt. A failure comes with its route if it
// may be the fault of that route alone.
func (b *breaker) record(now time.Time, p *Breaker, t ticket, h health, route routeKey) {
	if t.generation != b.generation {
		return
	}
	switch {
	case h.failed():
		b.fail(now, p, t, h, route)
	case t.probe() && h == unknown:
		if b.state == BreakerHalfOpen {
			b.probeAt = now
			b.held.wake()
		}
	case t.probe():
		b.close()
	case h == healthy:
		b.meanRun, b.run = meanAfter(b.meanRun, b.run), 0
	}
}

func (b *breaker) fail(now time.Time, p *Breaker, t ticket, h health, route routeKey) {
	if b.run++; b.run > 1 && b.route != route || !p.adaptive() {
		route = 0
	}
	b.route = route
	switch {
	case t.probe():
		b.cooldown = min(2*b.cooldown, forever)
	case b.run >= b.threshold(p):
		b.generation++
		b.openedAt, b.cooldown = now, firstCooldown
		if p.Cooldown > 0 {
			b.cooldown = min(p.Cooldown, forever)
		}
	default:
		return
	}
	if p.MaxCooldown != Off {
		b.cooldown = min(b.cooldown, p.MaxCooldown)
	}
	wait := max(b.cooldown, p.Cooldown)
	if p.Cooldown == 0 {
		wait -= rand.N(wait/2 + 1) // so that clients do not probe in step
	}
	b.state, b.failedAt, b.probeAt = BreakerOpen, now, now.Add(wait)
	b.met, b.silence, b.timedOut = 0, probeSilence, h == timedOut
	b.slow = b.timedOut || t.probe() && now.Sub(t.probeAt) > probeSilence
	b.held.wake()
}

func (b *breaker) threshold(p *Breaker) int {
	if p.Failures > 0 {
		return p.Failures
	}
	return unlikelyRun(b.meanRun)
}

// meanAfter is the mean run once a success has ended run.
func meanAfter(mean float64, run int) float64 {
	if mean += (float64(run) - mean) / runMemory; mean < 0.001 {
		return 0 // subnormal numbers are slow
	}
	return mean
}

// unlikelyRun is a run that chance would hardly give: 5 on a healthy host, about
// 15 where half the attempts fail, and about 95 where nine in ten do.
func unlikelyRun(mean float64) int { return int(5.9 + 10*mean) }

func (b *breaker) close() {
	if b.state != BreakerClosed {
		b.state, b.run = BreakerClosed, 0
		b.generation++
		b.held.wake()
	}
}
