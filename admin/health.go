package admin

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steady/steady"
)

// A state is the verdict on a row. The worst comes first.
type state int

const (
	down state = iota
	failing
	degraded // some of its addresses are set aside
	throttled
	slow
	unanswered // it may hang, or its first calls may have only just left
	healthy
	idle
)

func (s state) String() string {
	return [...]string{"down", "failing", "degraded", "throttled", "slow", "unanswered", "healthy", "idle"}[s]
}

func (s state) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

func (s state) Troubled() bool { return s < healthy }

const (
	troubleShare = 10 // a host is in trouble if one attempt or call in this many is

	// A slow host's calls take this many times as long as they used to, and long enough to notice.
	slowFactor = 3
	slowFloor  = seconds(250 * time.Millisecond)
)

// A reading is a row's numbers at one moment.
type reading struct {
	*steady.HostStats
	late  tally // the last minute
	state state
}

func (r *reading) judge() state {
	late := r.late
	often := func(n, of uint32) bool { return n > 0 && uint64(n)*troubleShare >= uint64(of) }
	switch {
	case r.Breaker != steady.BreakerClosed:
		return down
	case often(late.Failed, late.Attempts()), often(late.GaveUp-late.Limited, late.Calls) && late.Refused == 0:
		return failing
	case r.SetAside != "":
		return degraded
	case r.Pace > 0, r.Waiting > 0, often(late.Refused, late.Attempts()), often(late.Held+late.Limited, late.Calls):
		return throttled
	case late.Mean() >= slowFloor && r.usual() > 0 && late.Mean() >= slowFactor*r.usual():
		return slow
	case r.InFlight > 0 && late.Attempts() == 0:
		return unanswered
	case late.Calls > 0, r.InFlight > 0:
		return healthy
	}
	return idle
}

// usual is the time that a call took before the last minute, or zero if there was none.
func (r *reading) usual() seconds {
	earlier := r.Calls - int64(r.late.Calls)
	if earlier <= 0 {
		return 0
	}
	return (seconds(r.Took) - r.late.Took) / seconds(earlier)
}

// why explains a troubled state in a few sentences.
func (r *reading) why(events []event) string {
	if !r.state.Troubled() {
		return ""
	}
	var all []string
	say := func(format string, args ...any) { all = append(all, fmt.Sprintf(format, args...)) }
	late, attempts := r.late, plural(r.late.Attempts(), "attempt", "attempts")
	failure := latest(events, func(e event) bool { return e.Kind == steady.EventAttempt && e.Reason != steady.ReasonRateLimit })
	wait := latest(events, func(e event) bool { return e.Kind == steady.EventWait && isLimit(e.Reason) })
	stop := latest(events, func(e event) bool { return e.Kind == steady.EventStop })

	switch {
	case late.Failed > 0 && failure != nil:
		say("%s of %s failed in the last minute: %s.", number(late.Failed), attempts, failure.cause())
	case r.state == down && failure != nil:
		say("The last attempt failed %s: %s.", relative(failure.Last), failure.cause())
	}
	if r.state == down {
		say("The breaker is open, so calls are held or refused until one gets through.")
	}
	if aside := strings.Fields(r.SetAside); len(aside) > 0 {
		which := "such as " + aside[0]
		if len(aside) == 1 {
			which = aside[0]
		}
		say("%s set aside for failing, of %d: %s.", plural(len(aside), "address is", "addresses are"), len(strings.Fields(r.Addresses)), which)
	}
	if late.Refused > 0 {
		say("The server's rate limit refused %s of %s in the last minute.", number(late.Refused), attempts)
	}
	if r.Pace > 0 {
		say("Calls are paced at %s a second.", decimal(r.Pace))
	}
	if r.Pace == 0 && late.Held > 0 && wait != nil {
		say("Calls wait for %s.", obstacle(wait.Reason))
	}
	if r.Waiting > 0 {
		say("%s waiting.", plural(r.Waiting, "call is", "calls are"))
	}
	if r.state != down && late.GaveUp > 0 && stop != nil {
		say("%s gave up, the last because %s.", plural(late.GaveUp, "call", "calls"), stopCause(stop.Reason))
	}
	if r.state == slow {
		say("A call takes %v, and used to take %v.", late.Mean(), r.usual())
	}
	if r.InFlight > r.Waiting && r.state != down && late.Attempts() == 0 {
		say("%s in flight, and nothing has been answered in the last minute.", plural(r.InFlight, "call is", "calls are"))
	}
	return strings.Join(all, " ")
}

func latest(events []event, match func(event) bool) *event {
	if i := slices.IndexFunc(events, match); i >= 0 {
		return &events[i]
	}
	return nil
}
