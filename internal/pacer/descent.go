package pacer

import (
	"math"

	"github.com/steady/steady/internal/mono"
)

const (
	leastShare    = 0.35 // accepted, for two doublings to be enough to judge by
	noisyRun      = 8    // the most refusals in a row that chance gives at such a share
	leastAccepted = 4    // in the first half of four doublings
)

// descent watches the gap double, to see whether that helps. Under a limit, half
// the pace doubles the share that is accepted. Under random refusals it does
// nothing, and the gap would widen for ever.
type descent struct {
	from      float64 // the gap where it began
	doublings [4]tally
	run       int // the longest
	last      mono.Time
}

type tally struct{ sent, refused, seconds float64 }

func (t tally) accepted() float64 { return max(0, t.sent-t.refused) }
func (t tally) share() float64    { return t.accepted() / max(t.sent, 1) }

func (t tally) plus(u tally) tally {
	return tally{t.sent + u.sent, t.refused + u.refused, t.seconds + u.seconds}
}

func (d *descent) restart(gap float64) { *d = descent{from: gap, last: d.last} }

func (d *descent) at(gap float64) *tally {
	return &d.doublings[min(max(math.Ilogb(gap/d.from), 0), len(d.doublings)-1)]
}

func (d *descent) send(now mono.Time, gap float64) {
	if gap < d.from {
		d.restart(gap)
	}
	t := d.at(gap)
	t.sent++
	if !d.last.IsZero() {
		t.seconds += min(now.Sub(d.last), quietSpell+seconds(gap)).Seconds()
	}
	d.last = now
}

// refuse takes a refusal that moved the gap from before to after, and made that
// run. It reports whether the descent has been in vain, and the odds of a refusal during it.
func (d *descent) refuse(before, after float64, run int) (odds float64, ineffective bool) {
	d.at(before).refused++
	d.run = max(d.run, run)
	first, second := d.doublings[0], d.doublings[1]
	switch {
	case run > longRun: // a spent window
		d.restart(after)
	case after > 16*d.from:
		first, second = first.plus(second), d.doublings[2].plus(d.doublings[3])
		ineffective = first.accepted() >= leastAccepted && second.share() > first.share()/2 && unhelpful(first, second)
		d.restart(after)
	case d.run > noisyRun || first.share() < leastShare:
	case after > 8*d.from: // no limit that accepted so many needs this
		second = second.plus(d.doublings[2])
		ineffective = slower(first, second) && second.share() >= leastShare
	case after > 4*d.from && before <= 4*d.from:
		ineffective = second.share() >= leastShare && unhelpful(first, second)
	}
	all := first.plus(second)
	if after >= longestGap && all.accepted() >= leastAccepted && all.share() >= leastShare { // it can go no further
		ineffective = true
	}
	return all.refused / max(all.accepted(), 1), ineffective
}

// slower reports whether fewer requests were sent a second. Callers that are mostly
// in backoff may not have felt the wider gap.
func slower(first, second tally) bool {
	return second.sent*first.seconds < 0.7*first.sent*second.seconds
}

func unhelpful(first, second tally) bool {
	return slower(first, second) && second.share() < 1.4*first.share()
}
