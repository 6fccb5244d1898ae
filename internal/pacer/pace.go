package pacer

import (
	"math"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/timeutil"
)

const (
	settledOdds = 0.12 // refusals for each success, once the pace has settled
	longestGap  = 60   // seconds
	shutRun     = 3    // refusals in a row that suggest a spent window
	shutWait    = 1    // seconds
	starvedWait = 8    // seconds, until a first request is accepted
	longRun     = 16   // refusals in a row, past which more say nothing of the pace
	raisedAfter = 4    // steps' worth of requests with no refusal: 40 at low rates
	lowQuota    = 0.25 // of its size
	steerUpTo   = 2    // seconds of gap: other clients may keep a quota low whatever we do
)

// pace is the gap between two requests, and the law that moves it.
//
// A refusal widens the gap by a step, and each request narrows it by settledOdds
// of a step. No clock is involved, so the law is the same at any rate. In slow
// start a request narrows it by a whole step. That is how pacing begins, and how
// it finds a limit that was raised.
//
// A run of refusals is a window that is spent. The wait then doubles with each,
// up to 1 s or to the end of the server's hint, and one success ends that.
type pace struct {
	gap           float64 // seconds
	slowStart     bool
	run, streak   int // refused in a row, and accepted in a row
	last, hintEnd mono.Time
}

// step is 10%, and less above 15 requests a second, where many are under way
// before the first refusal comes back.
func (p *pace) step() float64 { return min(0.1, 1.5*p.gap) }

// move widens the gap by that many steps.
func (p *pace) move(steps float64) { p.gap = min(p.gap*math.Exp(steps*p.step()), longestGap) }

func (p *pace) shut() bool { return p.run >= shutRun }

// start begins at the rate that is being accepted.
func (p *pace) start(now mono.Time, accepted float64) {
	p.gap, p.slowStart, p.last = 0, true, now
	p.atMost(accepted)
}

func (p *pace) atMost(rate float64) { p.gap = max(p.gap, 1/max(rate, 1)) }

// next is the time of the next slot. During a run, the wait doubles up to most seconds.
func (p *pace) next(most float64) mono.Time {
	doubled := math.Ldexp(p.gap, min(p.run, 64)-shutRun)
	return p.last.Add(seconds(max(p.gap, min(doubled, max(most, p.hintEnd.Sub(p.last).Seconds())))))
}

// send takes a slot for a call that has waited since then. With hurry, it is as in slow start.
func (p *pace) send(now, since mono.Time, hurry bool) {
	binding := now.Sub(p.last) < seconds(2*p.gap) || p.shut()
	p.last = mono.Earliest(now, max(p.next(shutWait), timeutil.SlotTime(now, since)))
	switch {
	case hurry, binding && (p.slowStart || float64(p.streak)*p.step() >= raisedAfter):
		p.move(-1)
	case binding: // or else the request says nothing of a faster pace
		p.move(-settledOdds)
	}
}

// handOver notes a request that took the place of one that ended.
func (p *pace) handOver(now mono.Time) {
	p.last, p.streak = now, 0
	p.move(-settledOdds)
}

func (p *pace) accept() {
	p.slowStart = p.slowStart || p.run > longRun
	p.run = 0
	p.streak++
}

// refuse counts a refusal. One that was for its request alone is not part of a run.
func (p *pace) refuse(now mono.Time, r Refusal, alone bool) {
	p.streak = 0
	if alone {
		p.run = 0
		return
	}
	p.run++
	if r.Certain {
		p.hintEnd = now.Add(min(r.Hint, seconds(longestGap)))
	}
}

// widen answers a refusal, and takes back what its request narrowed.
func (p *pace) widen() {
	p.slowStart = false
	if p.run > longRun {
		p.move(settledOdds)
	} else {
		p.move(1 + settledOdds)
	}
}

// catchUp widens a gap that is too narrow to hold back the rate at which requests are sent.
func (p *pace) catchUp(sent float64) {
	p.gap = max(p.gap, min(1/(1.5*max(sent, 1)), 2*p.gap))
}

// steer widens the gap if the share of a quota that is left is low, and reports whether it did.
// The news is as old as the answer was slow, so it moves the gap only a tenth past what that was then.
func (p *pace) steer(left, then float64) bool {
	if left >= lowQuota || p.gap > min(1.1*then, steerUpTo) {
		return false
	}
	p.slowStart, p.streak = false, 0
	p.move(0.4 - 0.2*left/lowQuota)
	return true
}
