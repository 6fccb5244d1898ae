// Package breaker is a circuit breaker. It opens on a run of failures that is long
// for its host, lets probes through at growing intervals, and closes when one succeeds.
package breaker

import (
	"math/rand/v2"
	"time"

	"github.com/steady/steady/internal/stat"
	"github.com/steady/steady/internal/timeutil"
)

// State is the position of a [Breaker].
type State int

// The states.
const (
	Closed State = iota
	Open
	HalfOpen
)

// Settings are the user's. They are passed on each use, since they may change.
type Settings struct {
	Disabled    bool
	Failures    int           // in a row, that open it; 0 adapts
	Cooldown    time.Duration // from a failure to the next probe; 0 adapts
	MaxCooldown time.Duration // 0 is no cap
	Hold        time.Duration // how long calls wait for a verdict; 0 is not at all
}

// An Outcome is what an attempt shows of its host.
type Outcome int

// The outcomes.
const (
	Unknown   Outcome = iota // nothing: it was cancelled, or the fault was the caller's
	Success                  // the host answered, whatever it said
	Throttled                // it answered with a rate limit
	Failure
	Timeout
)

// Failed reports whether o counts against the host.
func (o Outcome) Failed() bool { return o >= Failure }

const (
	firstCooldown = 100 * time.Millisecond
	earlyAfter    = 20              // calls that must meet an open breaker before one probes early
	probeSilence  = 2 * time.Second // after which a probe no longer stands in the way of another
	blindFor      = 4               // times a slow host's usual answer
)

// A Breaker's zero value is closed.
type Breaker struct {
	state      State
	generation uint64 // changes on opening and closing: older results say nothing of now
	baseline   baseline

	run     int     // failures in a row
	meanRun float64 // the usual run between two successes
	route   uint64  // the only route that has failed in this run, if there is one

	openedAt, failedAt, probeAt time.Time
	cooldown                    time.Duration
	silence                     time.Duration // allowed to the next probe
	met                         int           // calls that came since failedAt
	timedOut                    bool          // the last failure was a timeout
	slow                        bool          // the last failure took long to show
}

// A Permit is the breaker's leave for one attempt.
type Permit struct {
	generation uint64
	probeAt    time.Time // zero unless the attempt is a probe
}

// Probe reports whether the attempt tests an open breaker.
func (t Permit) Probe() bool { return !t.probeAt.IsZero() }

// Valid reports whether t, after a wait, is still leave to go: the breaker has
// not opened or closed since, and no other probe has failed.
func (b *Breaker) Valid(t Permit) bool {
	return t.generation == b.generation && (!t.Probe() || !b.failedAt.After(t.probeAt))
}

// Allow lets an attempt on route through, or not. A cornered one has no fallback.
func (b *Breaker) Allow(now time.Time, p *Settings, route uint64, cornered bool) (Permit, bool) {
	if p.Disabled {
		b.close()
	}
	switch {
	case b.state == Closed:
		return Permit{generation: b.generation}, true
	case b.spares(route):
		return Permit{b.generation, now}, true
	case now.Before(b.NextProbe(p)):
		if cornered && b.blind(now, p) {
			return Permit{b.generation, now}, true
		}
		return Permit{}, false
	}
	b.state, b.probeAt = HalfOpen, now.Add(b.silence)
	// Where failures were quick, silence means that the host is at work again.
	// If its calls take 30 s, callers should not wait that long for the proof.
	if !b.slow && p.Cooldown == 0 {
		b.silence /= 4
	}
	return Permit{b.generation, now}, true
}

// State is the breaker's position.
func (b *Breaker) State() State { return b.state }

// Arrive counts a call that has come for a permit. Traffic brings probes forward.
func (b *Breaker) Arrive() { b.met++ }

// Observe takes the latency of a success.
func (b *Breaker) Observe(now time.Time, took time.Duration) { b.baseline.observe(now, took) }

// Blocks reports whether an attempt on route would be refused now.
func (b *Breaker) Blocks(now time.Time, p *Settings, route uint64) bool {
	return !p.Disabled && b.state != Closed && !b.spares(route) && now.Before(b.NextProbe(p))
}

// spares reports whether another route opened the breaker, alone. That is no
// reason to refuse this one.
func (b *Breaker) spares(route uint64) bool { return b.route != 0 && b.route != route }

// blind reports whether a hang looks like the host's usual work, so that no probe
// could show its end in good time. Attempts then pass, and the open breaker only
// keeps retries from being planned. That is bounded, since what was taken for
// usual may have been an overload.
func (b *Breaker) blind(now time.Time, p *Settings) bool {
	return b.timedOut && p.adaptive() && now.Sub(b.openedAt) < blindFor*b.baseline.usual
}

func (p *Settings) adaptive() bool { return p.Failures == 0 && p.Cooldown == 0 }

// NextProbe comes early under traffic, where a probe is a small share of the
// load and each moment of delay fails many calls.
func (b *Breaker) NextProbe(p *Settings) time.Time {
	if b.state == Open && p.Cooldown == 0 && b.met >= earlyAfter && !b.timedOut {
		return timeutil.Earliest(b.probeAt, b.failedAt.Add(firstCooldown))
	}
	return b.probeAt
}

// HoldsUntil says how long a call that was not admitted, and can wait until
// limit, should wait for a verdict, if at all. Timeouts mean overload, and a
// released backlog would cause it again, so nothing is held after one.
func (b *Breaker) HoldsUntil(now time.Time, p *Settings, limit time.Time) (time.Time, bool) {
	until := timeutil.Earliest(limit, b.openedAt.Add(p.Hold))
	return until, p.Hold > 0 && !b.timedOut && now.Before(until) &&
		(b.state == HalfOpen || b.NextProbe(p).Before(until))
}

// Record takes the result of an attempt. A failure comes with its route if it
// may be the fault of that route alone.
func (b *Breaker) Record(now time.Time, p *Settings, t Permit, h Outcome, route uint64) {
	if p.Disabled || t.generation != b.generation {
		return
	}
	switch {
	case h.Failed():
		b.fail(now, p, t, h, route)
	case t.Probe() && h == Unknown:
		if b.state == HalfOpen {
			b.probeAt = now
		}
	case t.Probe():
		b.close()
	case h == Success:
		b.meanRun, b.run = stat.MeanRun(b.meanRun, b.run), 0
	}
}

func (b *Breaker) fail(now time.Time, p *Settings, t Permit, h Outcome, route uint64) {
	if b.run++; b.run > 1 && b.route != route || !p.adaptive() {
		route = 0
	}
	b.route = route
	switch {
	case t.Probe():
		b.cooldown = min(2*b.cooldown, timeutil.Forever)
	case b.run >= b.threshold(p):
		b.generation++
		b.openedAt, b.cooldown = now, firstCooldown
		if p.Cooldown > 0 {
			b.cooldown = min(p.Cooldown, timeutil.Forever)
		}
	default:
		return
	}
	if p.MaxCooldown > 0 {
		b.cooldown = min(b.cooldown, p.MaxCooldown)
	}
	wait := max(b.cooldown, p.Cooldown)
	if p.Cooldown == 0 {
		wait -= rand.N(wait/2 + 1) // so that clients do not probe in step
	}
	b.state, b.failedAt, b.probeAt = Open, now, now.Add(wait)
	b.met, b.silence, b.timedOut = 0, probeSilence, h == Timeout
	b.slow = b.timedOut || t.Probe() && now.Sub(t.probeAt) > probeSilence
}

func (b *Breaker) threshold(p *Settings) int {
	if p.Failures > 0 {
		return p.Failures
	}
	return stat.UnlikelyRun(b.meanRun)
}

func (b *Breaker) close() {
	if b.state != Closed {
		b.state, b.run = Closed, 0
		b.generation++
	}
}
