// Package quota holds back the requests that a server has said it has no room for.
//
// Many servers say on each response what is left of a quota, in requests or in
// tokens. A meter keeps that count between responses, and takes from it what a
// request has lately cost (meter.go). Requests go at full speed while something is
// left. Then they wait: for the reset of a window, or for one request's worth of
// a quota that refills all the time.
//
// A quota may belong to a route, as GitHub's does, or to each id in its path, as
// Discord's does for channels. So one that is spent pauses its own path, and the
// route's meters hold back other paths only while the counts on different paths
// follow on from each other.
//
// A service that stays over its quota would only queue up, so after 10 s of growing
// demand the meters let it through, until the quota is half full again.
package quota

import (
	"maps"
	"time"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/stat"
)

// MaxReadings is how many quotas of one response are followed.
const MaxReadings = 4

// A Reading is what one response says of one quota.
type Reading struct {
	Name    string        // tells a response's quotas apart; "" is no reading
	Left    float64       // requests or tokens
	Size    float64       // 0 if it was not given
	Reset   time.Duration // until all of it is back; 0 if it was not given
	Refills bool          // it comes back bit by bit, and not all at the reset
}

// Wait is the time until there is room again. It is zero for a quota that refills
// at a known rate, since its reset is that of a full refill.
func (r *Reading) Wait() time.Duration {
	if r.Left >= 1 || r.Refills && r.Size > 0 {
		return 0
	}
	return r.Reset
}

// Readings are those of one response. The ones in use come first.
type Readings [MaxReadings]Reading

// Spent reports whether some quota has nothing left, and the longest Wait.
func (all *Readings) Spent() (wait time.Duration, spent bool) {
	for i := 0; i < len(all) && all[i].Name != ""; i++ {
		wait, spent = max(wait, all[i].Wait()), spent || all[i].Left < 1
	}
	return wait, spent
}

// A Key says what a request draws on. Both parts are hashes, with its credentials.
type Key struct{ Route, Path uint64 }

// A Permit places a request among its route's. The zero value is before all that were counted.
type Permit struct {
	number uint64
	at     mono.Time
}

const (
	maxEntries    = 1024 // routes, and paths that are spent; others get the server's answer
	sharedFrom    = 2    // readings that follow on
	mostAgreement = 8
	overrunAfter  = 10 * time.Second
	routeLife     = time.Minute // past its last reset
)

// A Table has the quotas of one host. The zero value is empty.
type Table struct {
	routes map[uint64]*route
	pauses map[uint64]pause // by path
	swept  mono.Time

	pausedUntil mono.Time // see Pausing
}

type pause struct {
	until  mono.Time
	coarse bool
}

type route struct {
	meters    [MaxReadings]meter
	sent      uint64 // the last permit's number
	read      uint64 // that of the newest request with a reading
	path      uint64 // of that request
	mixed     bool   // more than one path has been seen
	agreement int    // that they draw on the same quotas
	demand    stat.Demand
	overrun   bool
	expires   mono.Time
}

// Any reports whether some quota is known.
func (t *Table) Any() bool { return len(t.routes)+len(t.pauses) > 0 }

// Pausing reports whether some path is in a pause of over a second.
func (t *Table) Pausing(now mono.Time) bool { return now.Before(t.pausedUntil) }

// Arrive notes a new call, which is one of that many callers. With queued, others
// are waiting on its route.
func (t *Table) Arrive(now mono.Time, k Key, callers int, queued bool) {
	r := t.routes[k.Route]
	if r == nil {
		return
	}
	r.mixed = r.mixed || k.Path != r.path
	if !queued {
		r.demand.Watch(now, callers)
		return
	}
	r.demand.Arrive(now, callers)
	r.overrun = r.overrun || r.demand.Growing(overrunAfter)
}

// Paused is when the quota that k's path has spent resets, or zero. A route
// that is paced does better without a coarse reset.
func (t *Table) Paused(k Key, paced bool) mono.Time {
	if p := t.pauses[k.Path]; !p.coarse || !paced {
		return p.until
	}
	return 0
}

// Next is when k's route should have room for another request, or zero.
func (t *Table) Next(k Key, paced bool) (at mono.Time) {
	r := t.routes[k.Route]
	if r == nil || r.overrun || r.mixed && r.agreement < sharedFrom {
		return at
	}
	for i := range r.meters {
		at = max(at, r.meters[i].next(paced))
	}
	return at
}

// Send takes a request's cost from its route's quotas.
func (t *Table) Send(now mono.Time, k Key) Permit {
	r := t.routes[k.Route]
	if r == nil {
		return Permit{}
	}
	r.sent++
	for i := range r.meters {
		r.meters[i].take(now)
	}
	return Permit{r.sent, now}
}

// Refund gives back the cost of a request that brought no reading.
func (t *Table) Refund(k Key, permit Permit) {
	if r := t.routes[k.Route]; r != nil && permit.number > r.read {
		for i := range r.meters {
			r.meters[i].refund()
		}
	}
}

// A Response is what the table needs to know of one.
type Response struct {
	Readings *Readings
	Took     time.Duration
	Accepted bool
	Wait     time.Duration // that it asks for; this outranks the reset of a spent quota
	MaxPause time.Duration // the longest that the caller would wait
}

// Record takes the response to a request. It returns the least share that is left
// of a quota whose reset is too coarse to wait for, or 1.
func (t *Table) Record(now mono.Time, k Key, permit Permit, resp Response) (left float64) {
	left = 1
	if resp.Readings[0].Name == "" {
		if r := t.routes[k.Route]; r != nil && resp.Accepted && permit.number > r.read {
			delete(t.routes, k.Route) // the server no longer counts
		}
		t.Refund(k, permit)
		return left
	}
	if permit.at.IsZero() {
		permit.at = now.Add(-resp.Took)
	}
	r := t.route(k)
	followsOn := true
	for i, reading := range resp.Readings {
		if reading.Name == "" {
			break
		}
		spent := reading.Left < 1 && !reading.Refills
		if resp.Wait > 0 && (spent || reading.Wait() > 0) {
			reading.Reset = resp.Wait
		}
		m := &r.meters[i]
		if permit.number >= r.read {
			followsOn = m.follows(permit.at, reading) && followsOn
			m.read(now, permit, r.sent-min(permit.number, r.sent), reading, resp.Accepted)
		}
		if spent && reading.Reset <= resp.MaxPause {
			from := now
			if m.coarse() && resp.Accepted { // rounding it up has added enough
				from = permit.at
			}
			t.pause(from, k.Path, reading.Reset, m.coarse())
		}
		if m.coarse() && m.period > 0 {
			left = min(left, reading.Left/m.size)
		}
		r.expires = max(r.expires, now.Add(reading.Reset+routeLife))
	}
	if permit.number >= r.read {
		r.advance(k.Path, permit.number, followsOn)
	}
	return left
}

// route returns k's, adding it if need be. Past maxEntries it is not kept.
func (t *Table) route(k Key) *route {
	r := t.routes[k.Route]
	if r != nil {
		return r
	}
	if t.routes == nil {
		t.routes = map[uint64]*route{}
	}
	r = &route{path: k.Path}
	if len(t.routes) < maxEntries {
		t.routes[k.Route] = r
	}
	return r
}

// advance makes a request on path the newest with a reading.
func (r *route) advance(path, number uint64, followsOn bool) {
	switch {
	case path == r.path:
	case followsOn:
		r.agreement = min(r.agreement+1, mostAgreement)
	default:
		r.agreement = max(r.agreement-2, 0)
	}
	r.mixed = r.mixed || path != r.path
	r.path, r.read = path, number
	if r.overrun {
		r.overrun = false
		for i := range r.meters {
			r.overrun = r.overrun || r.meters[i].low()
		}
	}
}

func (t *Table) pause(from mono.Time, path uint64, length time.Duration, coarse bool) {
	if t.pauses == nil {
		t.pauses = map[uint64]pause{}
	}
	until := from.Add(length)
	if old, known := t.pauses[path]; !known && len(t.pauses) >= maxEntries || !until.After(old.until) {
		return
	}
	t.pauses[path] = pause{until, coarse}
	if length > time.Second {
		t.pausedUntil = max(t.pausedUntil, until)
	}
}

// Sweep forgets the quotas that have reset.
func (t *Table) Sweep(now mono.Time) {
	if t.Any() && now.Sub(t.swept) >= time.Second {
		t.swept = now
		maps.DeleteFunc(t.pauses, func(_ uint64, p pause) bool { return !now.Before(p.until) })
		maps.DeleteFunc(t.routes, func(_ uint64, r *route) bool { return now.After(r.expires) })
	}
}
