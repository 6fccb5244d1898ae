package steady

import (
	"math"
	"time"
)

const (
	gateLife    = 10 * time.Second // after the last refusal
	repaceEvery = 250 * time.Millisecond
	maxPaceWait = time.Minute
	shutRun     = 16 // refusals in a row that mean that nothing gets through
	leastPeak   = 5  // below it, chance alone moves a rate threefold too often
	trialSpan   = 2 * paceSpan
)

// A gate watches one route and credential from its first refusal on. Once
// armed, it lets calls through a little faster than the server accepts them.
type gate struct {
	traffic
	armed                    bool
	streak                   streak
	since, refusedAt, slotAt time.Time
	armedAt                  time.Time
	tentative                bool // only a streak has armed it
	line                     line

	// For overflow: the first and the last of a series.
	fullSince, fullAt time.Time
	strayAt           time.Time // when a series last ended the pacing

	// For judge.
	sent, served fading  // slots, and the successes since the first
	peak         float64 // of served, since most requests were last refused
	trial        *trial
	futile       bool // pacing was seen not to help
}

func (g *gate) over(now time.Time) bool { return len(g.line) == 0 && now.Sub(g.refusedAt) >= gateLife }

// pace is in requests a second. It doubles for each second without a refusal
// after the first, so that a limit that was raised is soon found.
func (g *gate) pace(now time.Time) float64 {
	if g.trial != nil && now.Before(g.trial.end) {
		return g.trial.pace
	}
	quiet := min(now.Sub(g.refusedAt), gateLife).Seconds()
	return (1.1*g.accepted.add(now, paceSpan, 0) + 0.5) * math.Exp2(max(0, quiet-1))
}

// wait is the likely wait of a call that has ahead others before it.
func (g *gate) wait(now time.Time, ahead int) time.Duration {
	return duration(float64(ahead) * float64(time.Second) / g.pace(now))
}

// hopeless reports whether a new call would get no slot within patience. The
// pace may be about to rise, so it is trusted only once a call has waited in vain.
func (g *gate) hopeless(now time.Time, patience time.Duration) bool {
	return now.Sub(g.fullAt) < gateLife && g.wait(now, len(g.line)) > patience
}

// take gives a slot to a call that has waited since then, or says when to try again.
func (g *gate) take(now, since time.Time) (bool, time.Time) {
	if !g.armed {
		return true, time.Time{}
	}
	next := g.slotAt.Add(g.wait(now, 1))
	if now.Before(next) {
		return false, earliest(next, now.Add(repaceEvery))
	}
	if g.needless(now, since.Sub(latest(next, g.armedAt))) {
		g.disarm()
		return true, time.Time{}
	}
	g.sent.add(now, paceSpan, 1)
	g.slotAt = latest(next, slotTime(now, since))
	return true, time.Time{}
}

// needless reports whether pacing should stop, at a slot that went unused for a time.
func (g *gate) needless(now time.Time, unused time.Duration) bool {
	// A small pool was sitting out a hint. The accepted rate has faded for want
	// of calls, and pacing by it would only waste the limit.
	if unused > paceSpan*3/4 && g.copes(now) {
		return true
	}
	// Chance makes streaks too, and random refusals then slow a route to a crawl.
	// A real limit soon makes another.
	return g.tentative && now.Sub(g.armedAt) > gateLife && g.accepted.add(now, paceSpan, 0) < leastPeak
}

// judge begins a trial if the accepted rate falls to a third while 40% of
// requests get through. Random refusals do that to a paced route.
func (g *gate) judge(now time.Time) {
	if g.trial != nil {
		g.endTrial(now)
		return
	}
	served := g.served.add(now, paceSpan, 0)
	if g.peak = max(g.peak, served); g.streak.run > shutRun || served < 0.4*g.sent.add(now, paceSpan, 0) {
		g.peak = served
	}
	if g.peak >= leastPeak && served < g.peak/3 {
		g.trial = &trial{end: now.Add(trialSpan), pace: 2 * g.peak, before: g.accepted.add(now, paceSpan, 0)}
		g.peak = 0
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
func (g *gate) endTrial(now time.Time) {
	late := now.Sub(g.trial.end)
	if late < 0 {
		return
	}
	rose := g.accepted.add(now, paceSpan, 0) > 1.05*g.trial.before+2 // by more than chance
	g.trial = nil
	if g.futile = late < paceSpan && (rose || now.Sub(g.strayAt) < gateLife); g.futile {
		g.disarm()
	}
}

func (g *gate) arm(now time.Time, tentative bool) {
	g.armed, g.armedAt, g.tentative = true, now, tentative
}

func (g *gate) disarm() {
	g.armed, g.trial = false, nil
	g.line.wake()
}

// overflow notes a call that got no slot in time. If that goes on while few are
// refused, stray refusals have starved a gate that was armed by mistake.
func (g *gate) overflow(now time.Time) {
	if now.Sub(g.fullAt) > paceSpan {
		g.fullSince = now
	}
	g.fullAt = now
	if now.Sub(g.fullSince) >= 2*paceSpan && g.excess(now) < -fewRefusals {
		g.strayAt = now
		g.disarm()
	}
}
