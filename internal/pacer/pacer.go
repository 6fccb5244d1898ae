// Package pacer learns a server's limit from its refusals, and spaces requests to fit it.
//
// A [Pacer] looks after one route from its first refusal on. It is in one of three modes:
//
//   - Watching. Requests pass freely, since pacing on every stray refusal would delay
//     everyone for nothing. Enough evidence of a limit starts the pacing (evidence.go).
//   - Pacing. Requests go one gap apart. A refusal widens the gap and a request narrows
//     it, so it settles at the limit, for any number of clients (pace.go). If the limit
//     is on concurrency, a request that ends hands its slot to the next (slots.go).
//     If slowing down does not get more accepted, the refusals are noise, and the
//     pacer goes back to watching (descent.go).
//   - Aside. A service that stays over its limit gains nothing from a queue, which only
//     grows. Its requests pass freely, and refusals are not retried, until they stop.
//
// A pool of workers is paced on light evidence, since waiting costs it nothing. A
// service is paced only on heavy evidence. Which of the two the callers are shows
// only once they wait, so pacing starts on light evidence, and ends if [stat.Demand]
// then finds a service.
//
// Refusals come sooner than answers, so a request counts as accepted from the
// moment that it is sent, until it is refused.
package pacer

import (
	"time"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/stat"
)

type mode int

const (
	watching mode = iota
	pacing
	aside
)

const (
	serviceAfter = 2 * time.Second  // of growing demand, before light evidence stops counting
	asideAfter   = 6 * time.Second  // of growing demand: a shorter surge is queued
	longestQueue = 15 * time.Second // that is worth a service's while
	quietSpell   = 10 * time.Second // with no refusal, after which the limit may be gone
	quietStreak  = 16               // accepted in a row, for a route with little traffic
)

// A Pacer paces one route. Get one from a [Table].
type Pacer struct {
	mode      mode
	evidence  evidence
	heavy     bool // the evidence has been heavy since pacing began
	demand    stat.Demand
	serviceAt mono.Time // when pacing last ended because the callers were one
	pace      pace
	descent   descent
	slots     slots
	culprits  culprits

	sent, accepted    stat.Sum // requests a second
	sentAt, refusedAt mono.Time
	served            bool // some request has been accepted
	told, plausible   bool // see Paces
}

// Load is the traffic around a call.
type Load struct {
	Callers int // of the host, in flight and waiting
	Waiting int // for this pacer, and not behind the call
}

// A Permit says how a request was sent. The zero value is a request that no pacer saw.
type Permit struct {
	paced, handoff bool
	gap            float64
	turn           uint64 // see culprits
}

// Paces reports whether requests are being spaced. Unless a 429 has told of a limit, the
// route must be serving something, and be [Pacer.Plausible]. p may be nil.
func (p *Pacer) Paces() bool {
	return p != nil && p.mode == pacing && (p.told || p.served && p.plausible)
}

// Plausible notes that the route's 503s could be those of a rate limit. p may be nil.
func (p *Pacer) Plausible() {
	if p != nil {
		p.plausible = true
	}
}

// Aside reports whether refusals should go straight back to their callers. p may be nil.
func (p *Pacer) Aside() bool { return p != nil && p.mode == aside }

// Explores reports whether a refusal of t's request was the price of finding
// the limit, and so says nothing of that request's chances. p may be nil.
func (p *Pacer) Explores(t Permit) bool {
	return p != nil && t.paced && p.served && !p.culprits.found()
}

// PrefersNew reports whether calls that have not been refused should go first:
// only they can show whether the refusals are meant for everyone. p may be nil.
func (p *Pacer) PrefersNew() bool { return p.Paces() && (p.pace.shut() || p.culprits.suspected()) }

// Next is the earliest time for the next request. A retry follows a refusal. p may be nil.
func (p *Pacer) Next(retry bool) mono.Time {
	if !p.Paces() || p.slots.free > 0 || !retry && p.culprits.spareNew() {
		return 0
	}
	if retry && !p.served { // other clients may have all of the limit: do not spend the attempts at once
		return p.pace.next(starvedWait)
	}
	return p.pace.next(shutWait)
}

// Arrive notes a new call, which has that long until its deadline.
func (p *Pacer) Arrive(now mono.Time, load Load, patience time.Duration) {
	p.demand.Arrive(now, load.Callers)
	queue := seconds(float64(load.Waiting) * p.pace.gap)
	switch {
	case p.mode == aside && !p.demand.Shedding(): // a pool after all
		p.mode = pacing
	case !p.Paces():
	case !p.heavy:
		if load.Waiting > 0 && p.demand.Growing(serviceAfter) {
			p.mode, p.serviceAt = watching, now
			p.evidence.tolerate(now, serviceOdds, false)
		}
	case p.demand.Growing(asideAfter) && (queue > min(patience/2, longestQueue) || p.culprits.found()):
		p.mode = aside
		p.demand.Shed(now)
	}
}

// Send notes a request whose call has waited since then. A retry follows a refusal.
func (p *Pacer) Send(now, since mono.Time, load Load, retry bool) Permit {
	p.sentAt = now
	p.sent.Add(now, time.Second, 1)
	p.accepted.Add(now, time.Second, 1)
	p.evidence.send(now, load.Callers, retry)
	if load.Waiting == 0 && p.needless(now) {
		p.mode = watching
	}
	t := Permit{paced: p.Paces(), gap: p.pace.gap, turn: p.culprits.turn}
	if !t.paced {
		return t
	}
	t.handoff = p.slots.take()
	switch {
	case !t.handoff:
		p.pace.send(now, since, p.culprits.found())
		p.descent.send(now, p.pace.gap)
	case p.slots.trusted():
		p.pace.handOver(now)
	}
	return t
}

// needless reports whether the refusals have stopped, and not because of the pace.
func (p *Pacer) needless(now mono.Time) bool {
	if now.Sub(p.refusedAt) <= quietSpell {
		return false
	}
	if p.mode == aside {
		return p.pace.streak >= quietStreak
	}
	return p.pace.gap*p.sent.Value(now, time.Second) < 0.5 && !p.slots.trusted()
}

// Accept notes that t's request was accepted.
func (p *Pacer) Accept(t Permit, retry bool) {
	p.served = true
	p.pace.accept()
	p.culprits.accept(t.turn, retry || t.handoff && p.slots.trusted())
}

// Finish notes that the response to an accepted request has ended, while that many calls wait.
func (p *Pacer) Finish(t Permit, waiting int) {
	if p.mode == pacing {
		p.slots.release(t.handoff, waiting)
	}
}

// A Refusal is a server's answer that it has no room for a request.
type Refusal struct {
	Certain bool          // a 429; a 503 may be a fault as well as a limit
	Before  int           // times that this call was refused before
	Hint    time.Duration // the wait that the server asked for
}

// Refuse notes that t's request was refused.
func (p *Pacer) Refuse(now mono.Time, t Permit, load Load, r Refusal) {
	p.refusedAt, p.told = now, p.told || r.Certain
	p.accepted.Add(now, time.Second, -1)
	p.culprits.refuse(r.Before > 0)
	p.pace.refuse(now, r, p.culprits.found())
	light, heavy := p.evidence.refuse(now, r, p.sent.Value(now, time.Second), p.mode == watching)
	p.heavy = heavy || p.heavy && p.mode != watching

	switch {
	case p.mode == watching && (light || heavy):
		p.mode, p.slots.free = pacing, 0
		p.pace.start(now, p.accepted.Value(now, time.Second))
		p.descent.restart(p.pace.gap)
		if now.Sub(p.serviceAt) > longestQueue { // or else its backlog is there already, and its watch goes on
			p.demand.Watch(now, load.Callers)
		}
	case p.mode != pacing || p.culprits.found():
	case !t.paced: // it was taken for accepted when the pace was set
		p.pace.atMost(p.accepted.Value(now, time.Second))
		p.descent.restart(p.pace.gap)
	case t.handoff:
		p.slots.refuse()
	default:
		p.slowDown(now, load)
	}
}

// slowDown answers the refusal of a paced request.
func (p *Pacer) slowDown(now mono.Time, load Load) {
	before := p.pace.gap
	if load.Waiting == 0 {
		p.pace.catchUp(p.sent.Value(now, time.Second))
	}
	p.pace.widen()
	if odds, ineffective := p.descent.refuse(before, p.pace.gap, p.pace.run); ineffective && !p.slots.trusted() {
		p.mode = watching
		p.evidence.tolerate(now, 2*odds+0.2, true) // well clear of what chance gives
	}
}

// Steer takes the share of a quota that t's request has left. A quota that
// runs low slows the pace before any request is refused. p may be nil.
func (p *Pacer) Steer(t Permit, left float64) {
	if p.Paces() && p.pace.steer(left, t.gap) {
		p.descent.restart(p.pace.gap)
	}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
