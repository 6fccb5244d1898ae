package breaker

import (
	"time"

	"github.com/steady/steady/internal/mono"
)

const (
	// LongestHold is the most that one call waits for an outage to end.
	LongestHold = time.Minute

	serviceHold = 5 * time.Second // of growing demand, after which calls fail fast
	lately      = 5 * time.Minute // before the breaker opened
)

// Arrive notes a new call, which is one of that many callers.
func (b *Breaker) Arrive(now mono.Time, callers int) {
	if b.state == Closed {
		return
	}
	b.demand.Arrive(now, callers)
	if b.demand.Growing(serviceHold) || b.timedOut && b.demand.Rose() {
		b.demand.Shed(now)
	}
}

// HoldsUntil says how long a call that was not allowed should wait for a verdict, if
// at all. It first met the open breaker at since, and can wait until limit, or zero.
func (b *Breaker) HoldsUntil(now mono.Time, s *Settings, since, limit mono.Time) (until mono.Time, holds bool) {
	// A host that refuses some requests at once and keeps others may be slow to answer them.
	if s.HoldAdapts && (b.recent(b.answeredAt) || b.inFlight > 0 && !b.timedOut) {
		until, holds = since.Add(LongestHold), !b.demand.Shedding()
	} else {
		until, holds = b.openedAt.Add(s.Hold), s.Hold > 0 && !b.timedOut
	}
	until = mono.Earliest(until, limit)
	return until, holds && now.Before(until) && (b.state == HalfOpen || b.NextProbe(s).Before(until))
}

// Outage reports whether the host was working shortly before its last failure,
// so that it can be expected back, and calls are held until then.
func (b *Breaker) Outage(s *Settings) bool {
	return s.HoldAdapts && b.state != Closed && !b.succeededAt.IsZero() && b.failedAt.Sub(b.succeededAt) < lately
}

func (b *Breaker) recent(t mono.Time) bool { return !t.IsZero() && b.openedAt.Sub(t) < lately }
