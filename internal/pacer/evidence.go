package pacer

import (
	"time"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/stat"
)

const (
	poolOdds    = 0.25 // refusals for each success that are not worth pacing
	serviceOdds = 3    // the same for a service, which is left to the heavy evidence
	noiseMemory = 5 * time.Minute
	weight503   = 0.7 // of a 429

	retryOdds               = 2     // refused retries for each accepted one
	leastExcess, mostExcess = 4, 24 // of refused retries
	retryMemory             = 30 * time.Second
)

// evidence decides when refusals mean a limit.
//
// Light evidence is a cumulative sum of refusals over the odds that are tolerated.
// 503s count for less. A few workers make few requests, so one that is refused three times will do too.
//
// Heavy evidence is that over two retries in three are refused. Random refusals
// treat a retry like any other request. Under a limit, retries add to the load
// until most of them are refused, however slight the excess.
type evidence struct {
	excess  float64  // refusals over those that are tolerated
	calls   int      // that have been refused
	noise   stat.Sum // odds that pacing has given up on
	retries stat.Sum // refused ones, over those that are tolerated
	random  bool     // the noise was measured, so it holds for retries too
}

func (e *evidence) tolerated(now mono.Time) float64 {
	return max(poolOdds, e.noise.Value(now, noiseMemory))
}

func (e *evidence) toleratedRetries(now mono.Time) float64 {
	if e.random {
		return max(retryOdds, e.tolerated(now))
	}
	return retryOdds
}

func (e *evidence) tolerate(now mono.Time, odds float64, random bool) {
	e.random = random
	e.noise.Set(now, odds)
	e.retries.Set(now, max(0, e.retries.Value(now, retryMemory))) // those that were paced prove nothing
}

// send credits a request as accepted. Only those that may still be refused keep their credit.
func (e *evidence) send(now mono.Time, callers int, retry bool) {
	odds := e.tolerated(now)
	e.excess = max(e.excess-odds, -odds*float64(callers))
	if retry {
		e.retries.Add(now, retryMemory, -e.toleratedRetries(now))
	}
}

// refuse reports how good the evidence now is. Light evidence builds up only while
// watching. A route that sends more requests a second can wait for heavier evidence.
func (e *evidence) refuse(now mono.Time, r Refusal, rate float64, watching bool) (light, heavy bool) {
	if r.Before == 0 {
		e.calls++
	} else {
		e.retries.Add(now, retryMemory, 1+e.toleratedRetries(now))
	}
	odds, weight := e.tolerated(now), weight503
	if r.Certain {
		weight = 1
	}
	e.excess += weight * (1 + odds)
	light = e.excess >= 7+4*odds || r.Certain && r.Before >= 2 && e.calls > 1 && odds == poolOdds
	if light || !watching {
		e.excess = 0
	}
	return light, e.retries.Value(now, retryMemory) > min(leastExcess+rate, mostExcess)
}

const culpritTurns = 3

// culprits notices when refusals are meant for some requests, and not for the route:
// one that is too large for any quota, say, or a tenant that we cannot tell from the rest.
//
// Then new calls are accepted and retries are refused, turn and turn about. Under
// a limit, a retry is soon accepted too.
type culprits struct {
	turn   uint64 // counts refusals
	passed bool   // a new call was accepted, with no refusal while it was under way
	turns  int    // from that to a refused retry, since a retry was last accepted
	stuck  int    // refused retries, since then
	open   bool   // the last new call was accepted
}

func (c *culprits) suspected() bool { return c.turns > 0 }
func (c *culprits) found() bool     { return c.turns >= culpritTurns }

// spareNew reports whether new calls need not wait, for as long as they are accepted.
func (c *culprits) spareNew() bool { return c.open && c.stuck >= 2*culpritTurns }

// accept takes a request that was sent at that turn. One that any retry could have been clears them all.
func (c *culprits) accept(turn uint64, clears bool) {
	if clears {
		*c = culprits{turn: c.turn}
	} else if turn == c.turn {
		c.passed, c.open = true, true
	}
}

func (c *culprits) refuse(retry bool) {
	c.turn++
	if !retry {
		c.open = false
		return
	}
	c.stuck++
	if c.passed {
		c.passed = false
		c.turns++
	}
}
