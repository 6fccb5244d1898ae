// Package breaker is a circuit breaker that needs no tuning.
//
// Closed, it counts runs of failures in the order in which the attempts were sent,
// since quick failures overtake slow successes. It opens on a run that chance would
// hardly give on this host: 5 on a healthy one, about 15 where half the attempts
// fail. What says more of a request than of the host is left out; see [Result].
//
// Open, it lets one probe through after 100 ms, and after twice as long each time
// that one fails, up to 1 s. Once 20 calls have met it, 100 ms is enough. A probe
// that is silent for 2 s no longer stands in the way of another. A call that is
// unlike all that failed may probe at once (scope.go). Any answer to a probe closes
// the breaker.
//
// Meanwhile calls are held for the verdict. A pool of workers is held for as long
// as the outage lasts, each call for up to a minute. A service is held for about
// 5 s, and not at all after a timeout, since its backlog would bring back the
// overload. [stat.Demand] tells the two apart. A host that has not answered lately
// may never do so, and holds calls only for [Settings.Hold].
//
// Each of the user's [Settings] replaces one of these rules with the textbook's.
package breaker

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"

	"github.com/steady/steady/internal/mono"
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
	Failures    int           // in a row as they end, that open it; 0 adapts
	Cooldown    time.Duration // from a failure to the next probe; 0 adapts
	MaxCooldown time.Duration // 0 is no cap
	Hold        time.Duration // from opening, for which calls wait for a verdict; 0 is not at all
	HoldAdapts  bool          // Hold applies only to a host that has not answered lately
}

func (s *Settings) adaptive() bool { return s.Failures == 0 && s.Cooldown == 0 }

const (
	firstCooldown = 100 * time.Millisecond
	earlyAfter    = 20              // calls that must meet an open breaker before one probes early
	probeSilence  = 2 * time.Second // after which a probe no longer stands in the way of another
)

// A Breaker guards one host. The zero value is closed.
type Breaker struct {
	state      State
	generation uint64 // changes on opening and closing
	inFlight   int
	evidence

	openedAt, failedAt mono.Time
	probeAt            mono.Time // of the next probe, while one is under way
	failedProbes       int
	jitter             float64       // of the cooldown, so that clients do not probe in step
	silence            time.Duration // allowed to the next probe
	met                int           // calls that came since failedAt
	timedOut           bool          // the last failure was a timeout
	demand             stat.Demand   // since openedAt
}

// A Permit is the breaker's leave for one attempt.
type Permit struct {
	generation uint64
	number     uint64 // in the order of sending; 0 until it is sent
	probe      int    // 1 + the probes that had failed before it; 0 unless it is one
}

// Probe reports whether the attempt tests an open breaker.
func (p *Permit) Probe() bool { return p.probe > 0 }

// State is the breaker's position.
func (b *Breaker) State() State { return b.state }

// Meet counts an attempt that has come for a permit. Traffic brings probes forward.
func (b *Breaker) Meet() { b.met++ }

// Allow lets an attempt through, or not.
func (b *Breaker) Allow(now mono.Time, s *Settings, a Attempt) (Permit, bool) {
	// Failures that no call has cared to check for so long are no reason to turn one away.
	if s.Disabled || b.state == Open && s.adaptive() && now.Sub(b.NextProbe(s)) > LongestHold {
		b.close()
	}
	switch {
	case b.state == Closed:
		return Permit{generation: b.generation}, true
	case b.Blocks(now, s, a):
		return Permit{}, false
	}
	b.state, b.probeAt = HalfOpen, now.Add(b.silence)
	// Where failures were quick, silence means that the host is at work again.
	// If its calls take 30 s, callers should not wait that long for the proof.
	if !b.timedOut && s.Cooldown == 0 {
		b.silence /= 4
	}
	return Permit{generation: b.generation, probe: 1 + b.failedProbes}, true
}

// Blocks reports whether Allow would refuse an attempt now.
func (b *Breaker) Blocks(now mono.Time, s *Settings, a Attempt) bool {
	return !s.Disabled && b.state != Closed && now.Before(b.NextProbe(s)) && (!s.adaptive() || b.scope.covers(a))
}

// NextProbe comes early under traffic, where a probe is a small share of the
// load and each moment of delay fails many calls.
func (b *Breaker) NextProbe(s *Settings) mono.Time {
	if b.state != Open {
		return b.probeAt
	}
	cooldown := timeutil.Duration(math.Ldexp(float64(cmp.Or(s.Cooldown, firstCooldown)), b.failedProbes))
	cooldown = min(cooldown, cmp.Or(s.MaxCooldown, timeutil.Forever))
	if s.Cooldown > 0 {
		return b.failedAt.Add(max(cooldown, min(s.Cooldown, timeutil.Forever)))
	}
	cooldown -= time.Duration(b.jitter * float64(cooldown))
	if b.met >= earlyAfter && !b.timedOut {
		cooldown = min(cooldown, firstCooldown)
	}
	return b.failedAt.Add(cooldown)
}

// Valid reports whether p, after a wait, is still leave to go: the breaker has
// not opened or closed since, and no other probe has failed.
func (b *Breaker) Valid(p *Permit) bool {
	return p.generation == b.generation && (!p.Probe() || p.probe > b.failedProbes)
}

// Send numbers the attempt, as it leaves.
func (b *Breaker) Send(p *Permit) {
	b.sent++
	b.inFlight++
	p.number = b.sent
}

// Record ends a permit, sent or not. callers are the host's, in flight and waiting.
func (b *Breaker) Record(now mono.Time, s *Settings, p *Permit, r *Result, callers int) {
	if p.number > 0 {
		b.inFlight--
	}
	b.observe(now, r)
	outcome := r.Outcome
	if s.Failures == 0 {
		outcome = b.weigh(r, p.Probe())
	}
	b.place(p.number, outcome, r)
	switch {
	case s.Disabled:
	case p.generation != b.generation:
		if outcome == Success && p.number > b.lastFailure && s.adaptive() {
			b.close() // it was sent before the breaker opened, but after all that failed
		}
	case !p.Probe():
		if b.extend(s, p.number, outcome) {
			b.generation++
			b.openedAt, b.failedProbes = now, 0
			b.demand.Watch(now, callers)
			b.open(now, outcome)
		}
	case outcome.Failed():
		b.failedProbes++
		b.open(now, outcome)
	case outcome != Unknown:
		b.close()
	case b.state == HalfOpen:
		b.probeAt = now // another call must probe in its place
	}
}

// open starts a cooldown.
func (b *Breaker) open(now mono.Time, cause Outcome) {
	b.state, b.failedAt, b.jitter = Open, now, rand.Float64()/2
	b.met, b.silence, b.timedOut = 0, probeSilence, cause == Timeout
}

func (b *Breaker) close() {
	if b.state != Closed {
		b.state = Closed
		b.generation++
		b.forget()
	}
}
