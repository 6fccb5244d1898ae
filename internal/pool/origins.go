// Package pool chooses where a call's next attempt goes.
package pool

import (
	"slices"
	"time"

	"github.com/steady/steady/internal/host"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/timeutil"
)

// Origins is one call's way through its own origin and its fallbacks. It moves
// the call by changing its Target.
type Origins struct {
	list []origin
	at   int // where the call is
	from int // where it looks first for its next attempt
}

type origin struct {
	host.Target
	notBefore mono.Time // zero until it has failed this call
	out       bool      // the call cannot use it again
}

// NewOrigins takes the targets in order of preference. The call is at the first.
func NewOrigins(targets []host.Target) *Origins {
	o := new(Origins)
	for _, t := range targets {
		if !slices.ContainsFunc(o.list, func(known origin) bool { return known.Host == t.Host }) {
			o.list = append(o.list, origin{Target: t})
		}
	}
	return o
}

// Admit admits c at the first origin whose breaker lets it through. If none does,
// c waits at the first that will hold it.
func (o *Origins) Admit(c *host.Call, permit *host.Permit) host.Denial {
	now, waitAt, held := mono.Now(), -1, false
	for n := range o.list {
		i := (o.from + n) % len(o.list)
		if o.list[i].out || now.Before(o.list[i].notBefore) {
			continue
		}
		o.move(c, i)
		if denied := c.Admit(host.NoHold, permit); denied.Reason != host.CircuitOpen {
			return denied
		}
		if holds := !c.ShutOut(c.Target); waitAt < 0 || holds && !held {
			waitAt, held = i, holds
		}
	}
	o.move(c, max(waitAt, 0))
	return c.Admit(host.Wait, permit)
}

func (o *Origins) move(c *host.Call, to int) {
	o.list[o.at].Target = c.Target
	o.at, c.Target = to, o.list[to].Target
}

// A Failure is what an origin's failed attempt means for the call.
type Failure struct {
	Out           bool          // the origin cannot be used again
	Hint, Backoff time.Duration // what it asked for, and what the call adds
}

// Stay keeps the call where it is, as after a rate limit, which is not to be dodged.
func (o *Origins) Stay() { o.from = o.at }

// Leave notes that c's origin has failed. It reports whether another origin is
// the better one for the next attempt, and the wait for that: none if it is untried.
// One origin's hint, or its being out, does not bind the others.
func (o *Origins) Leave(c *host.Call, f Failure) (wait time.Duration, elsewhere, untried bool) {
	now, here := mono.Now(), &o.list[o.at]
	here.notBefore, here.out, o.from = now, f.Out, o.at+1
	wait = f.Hint + f.Backoff
	if f.Hint > 0 {
		here.notBefore = now.Add(wait)
	}
	if slices.ContainsFunc(o.list, func(next origin) bool { return next.notBefore.IsZero() && !c.Blocked(next.Target) }) {
		return 0, true, true
	}
	soonest := wait
	if f.Out || c.ShutOut(c.Target) {
		soonest = 2 * timeutil.Forever
	}
	for i, next := range o.list {
		rest := max(f.Backoff, next.notBefore.Sub(now))
		if i != o.at && !next.out && rest < soonest && (f.Out || !c.Blocked(next.Target)) {
			wait, soonest, elsewhere = rest, rest, true
		}
	}
	return wait, elsewhere, false
}

// OpenElsewhere reports whether another origin could take c's next attempt. o may be nil.
func (o *Origins) OpenElsewhere(c *host.Call) bool {
	return o != nil && slices.ContainsFunc(o.list, func(other origin) bool {
		return other.Host != c.Host && !other.out && !c.Blocked(other.Target)
	})
}

// Update gives each origin new settings.
func (o *Origins) Update(settings func(*host.Host) *host.Settings) {
	for i := range o.list {
		o.list[i].Settings = settings(o.list[i].Host)
	}
}
