package breaker

import (
	"time"

	"github.com/steady/steady/internal/mono"
)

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

// A Result is how an attempt went. Unless the user has set [Settings.Failures],
// three things change what its Outcome counts for:
//
//   - A timeout that came before twice the host's usual answer is the caller's impatience.
//   - A cancellation after a far longer silence is a timeout.
//   - A request that crashes its handler again says no more than it did the first time.
type Result struct {
	Outcome   Outcome
	Took      time.Duration
	Answered  bool   // there was a response
	Route     uint64 // needed only with a failure that was answered or abandoned
	Abandoned bool   // the caller's deadline or cancellation ended it
	Repeated  bool   // it is a retry, and got a 500
}

const (
	runMemory   = 16              // successes, over which the mean run is taken
	longSilence = 8 * time.Second // and four usual answers
)

// evidence is what the attempts so far say of the host.
type evidence struct {
	sent, lastSuccess, lastFailure uint64 // numbers of attempts
	runs                           runs
	meanRun                        float64 // of failures between two successes
	inARow                         int     // failures as they end, for a threshold that the user set

	usual                   time.Duration // near the quickest recent successes
	answeredAt, succeededAt mono.Time

	scope scope // of the failures since the last success
}

// Usual is about the least time in which the host answers, or zero if unknown.
func (e *evidence) Usual() time.Duration { return e.usual }

func (e *evidence) observe(now mono.Time, r *Result) {
	if r.Answered {
		e.answeredAt = now
	}
	if r.Outcome != Success {
		return
	}
	e.succeededAt = now
	// It falls quickly and rises slowly, so that an overload does not become usual.
	switch {
	case e.usual == 0:
		e.usual = max(r.Took, 1)
	case r.Took < e.usual:
		e.usual -= (e.usual - r.Took) / 4
	default:
		e.usual += e.usual/500 + 1
	}
}

// weigh applies the rules in the comment on Result.
func (e *evidence) weigh(r *Result, probe bool) Outcome {
	switch {
	case r.Outcome == Timeout && r.Took < 2*e.usual, r.Repeated && !probe:
		return Unknown
	case r.Outcome == Unknown && r.Abandoned && r.Took >= max(longSilence, 4*e.usual):
		return Timeout
	}
	return r.Outcome
}

// place notes where attempt n stands among the latest success and failure.
func (e *evidence) place(n uint64, o Outcome, r *Result) {
	switch {
	case n < e.lastSuccess:
	case o == Success:
		e.lastSuccess = n
		if n > e.lastFailure {
			e.scope = scope{routes: e.scope.routes[:0]}
		}
	case o.Failed():
		e.lastFailure = max(e.lastFailure, n)
		e.scope.add(o, r)
	}
}

// extend adds attempt n to the runs, and reports whether one is now too long.
func (e *evidence) extend(s *Settings, n uint64, o Outcome) bool {
	switch {
	case o == Success:
		e.inARow = 0
	case o.Failed():
		e.inARow++
	}
	run := 0
	switch {
	case n == 0 || n < e.lastSuccess:
	case o == Success:
		e.meanRun += (float64(e.runs.cut(n)) - e.meanRun) / runMemory
		if e.meanRun < 0.001 {
			e.meanRun = 0 // subnormal numbers are slow
		}
	case o.Failed():
		run = e.runs.add(n, 1)
	default:
		e.runs.add(n, 0)
	}
	if s.Failures > 0 {
		return o.Failed() && e.inARow >= s.Failures
	}
	return run >= int(5.9+10*e.meanRun)
}

// forget drops the runs that opened the breaker.
func (e *evidence) forget() { e.runs, e.inARow = nil, 0 }
