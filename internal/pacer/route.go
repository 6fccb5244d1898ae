package pacer

import (
	"math"
	"time"

	"github.com/steady/steady/internal/stat"
	"github.com/steady/steady/internal/timeutil"
)

const (
	routeLife   = 10 * time.Second // after the last refusal
	repaceEvery = 250 * time.Millisecond
	shutRun     = 16 // refusals in a row that mean that nothing gets through
	leastPeak   = 5  // below it, chance alone moves a rate threefold too often
	trialSpan   = 2 * paceSpan
)

// A Route watches one route and credential from its first refusal on. Once
// active, it lets calls through a little faster than the server accepts them.
type Route struct {
	traffic
	active                   bool
	streak                   streak
	since, refusedAt, slotAt time.Time
	activeAt                 time.Time
	tentative                bool // only a streak has active it

	// Waiting is the number of calls that wait for a slot. The host keeps it.
	Waiting int

	// For overflow: the first and the last of a series.
	fullSince, fullAt time.Time
	strayAt           time.Time // when a series last ended the pacing

	// For judge.
	sent, served stat.Sum // slots, and the successes since the first
	peak         float64  // of served, since most requests were last refused
	trial        *trial
	ineffective  bool // pacing was seen not to help
}

func (r *Route) over(now time.Time) bool { return r.Waiting == 0 && now.Sub(r.refusedAt) >= routeLife }

// pace is in requests a second. It doubles for each second without a refusal
// after the first, so that a limit that was raised is soon found.
func (r *Route) pace(now time.Time) float64 {
	if r.trial != nil && now.Before(r.trial.end) {
		return r.trial.pace
	}
	quiet := min(now.Sub(r.refusedAt), routeLife).Seconds()
	return (1.1*r.accepted.Value(now, paceSpan) + 0.5) * math.Exp2(max(0, quiet-1))
}

// wait is the likely wait of a call that has ahead others before it.
func (r *Route) wait(now time.Time, ahead int) time.Duration {
	return timeutil.Duration(float64(ahead) * float64(time.Second) / r.pace(now))
}

// WouldTimeOut reports whether a new call would get no slot within patience. The
// pace may be about to rise, so it is trusted only once a call has waited in vain.
func (r *Route) WouldTimeOut(now time.Time, patience time.Duration) bool {
	return now.Sub(r.fullAt) < routeLife && r.wait(now, r.Waiting) > patience
}

// Take gives a slot to a call that has waited since then, or says when to try again.
func (r *Route) Take(now, since time.Time) (bool, time.Time) {
	if !r.active {
		return true, time.Time{}
	}
	next := r.slotAt.Add(r.wait(now, 1))
	if now.Before(next) {
		return false, timeutil.Earliest(next, now.Add(repaceEvery))
	}
	if r.needless(now, since.Sub(timeutil.Latest(next, r.activeAt))) {
		r.deactivate()
		return true, time.Time{}
	}
	r.sent.Add(now, paceSpan, 1)
	r.slotAt = timeutil.Latest(next, timeutil.SlotTime(now, since))
	return true, time.Time{}
}

// needless reports whether pacing should stop, at a slot that went unused for a time.
func (r *Route) needless(now time.Time, unused time.Duration) bool {
	// A small pool was sitting out a hint. The accepted rate has faded for want
	// of calls, and pacing by it would only waste the limit.
	if unused > paceSpan*3/4 && r.copes(now) {
		return true
	}
	// Chance makes streaks too, and random refusals then slow a route to a crawl.
	// A real limit soon makes another.
	return r.tentative && now.Sub(r.activeAt) > routeLife && r.accepted.Value(now, paceSpan) < leastPeak
}

// judge begins a trial if the accepted rate falls to a third while 40% of
// requests get through. Random refusals do that to a paced route.
func (r *Route) judge(now time.Time) {
	if r.trial != nil {
		r.endTrial(now)
		return
	}
	served := r.served.Value(now, paceSpan)
	if r.peak = max(r.peak, served); r.streak.run > shutRun || served < 0.4*r.sent.Value(now, paceSpan) {
		r.peak = served
	}
	if r.peak >= leastPeak && served < r.peak/3 {
		r.trial = &trial{end: now.Add(trialSpan), pace: 2 * r.peak, before: r.accepted.Value(now, paceSpan)}
		r.peak = 0
	}
}

// A trial is a short spell at a high pace. It tells random refusals from a limit
// that was lowered: only with the first is more accepted once more is sent.
type trial struct {
	end    time.Time
	pace   float64
	before float64 // the accepted rate
}

// endTrial gives the verdict when it is due. After an overflow the accepted rate
// tells little, since it holds the backlog, but the overflow gave a verdict too.
func (r *Route) endTrial(now time.Time) {
	late := now.Sub(r.trial.end)
	if late < 0 {
		return
	}
	rose := r.accepted.Value(now, paceSpan) > 1.05*r.trial.before+2 // by more than chance
	r.trial = nil
	if r.ineffective = late < paceSpan && (rose || now.Sub(r.strayAt) < routeLife); r.ineffective {
		r.deactivate()
	}
}

func (r *Route) activate(now time.Time, tentative bool) {
	r.active, r.activeAt, r.tentative = true, now, tentative
}

func (r *Route) deactivate() {
	r.active, r.trial = false, nil
}

// Overflow notes a call that got no slot in time. If that goes on while few are
// refused, stray refusals have starved a route that was active by mistake.
func (r *Route) Overflow(now time.Time) {
	if now.Sub(r.fullAt) > paceSpan {
		r.fullSince = now
	}
	r.fullAt = now
	if now.Sub(r.fullSince) >= 2*paceSpan && r.excess(now) < -fewRefusals {
		r.strayAt = now
		r.deactivate()
	}
}
