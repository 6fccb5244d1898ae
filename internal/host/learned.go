package host

import (
	"time"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/pacer"
	"github.com/steady/steady/internal/payoff"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/secret"
	"github.com/steady/steady/internal/stat"
)

// learned is what a host's answers have taught.
type learned struct {
	budget         budget
	payoffs        payoff.Ledger
	working        int       // failures until the host no longer counts as serving others
	sent           stat.Sum  // requests a second
	firstSuccessAt mono.Time // when a first attempt last succeeded

	// These are empty while the host shows no limit.
	pacers pacer.Table
	quotas quota.Table
	queues map[uint64]*queue // by the key of a pacer or route, while calls wait there
}

// throttles reports whether anything is remembered of the server's limits.
func (h *Host) throttles() bool { return h.pacers.Any() || h.quotas.Any() }

// pace is the requests a second on all paced routes. It changes nothing.
func (h *Host) pace(now mono.Time) float64 { return h.pacers.Rate(now) }

// learns reports whether the host's limits matter to the call. Unless they do, its
// route and credentials are never hashed.
func (c *Call) learns() bool { return c.Settings.Learn && c.Host.throttles() }

// key is the call's route and path, as used with its credentials. Neither part is zero.
func (c *Call) key() quota.Key {
	if req := c.Caller.Request; c.hashes.Route == 0 {
		identity := 2 * secret.Identity(req)
		c.hashes = quota.Key{Route: httpx.RouteHash(req) + identity, Path: httpx.PathHash(req) + identity}
	}
	return c.hashes
}

// pacer returns the pacer of the call's route and the queue there. Either may be nil.
func (c *Call) pacer() (*pacer.Pacer, *queue) {
	h := c.Host
	p, key := h.pacers.Find(c.key().Route)
	return p, h.queues[key]
}

func (c *Call) load(q *queue) pacer.Load {
	return pacer.Load{Callers: c.Host.calls, Waiting: q.upTo(c.Settings.Priority)}
}

// arriveLearned shows a new call to the laws that watch the demand.
func (c *Call) arriveLearned() {
	h := c.Host
	h.pacers.Sweep(c.now)
	h.quotas.Sweep(c.now)
	if !c.learns() {
		return
	}
	p, q := c.pacer()
	h.quotas.Arrive(c.now, c.key(), c.Host.calls, q != nil)
	if p != nil {
		p.Arrive(c.now, c.load(q), c.patience())
	}
	q.wakeHead()
}

// passLearned waits for what the server has shown of its limits. A first attempt is
// never denied the server's own answer.
func (c *Call) passLearned(p *Permit) bool {
	since, limit := c.now, c.waitLimit()
	if deadline := c.Caller.Deadline(); !deadline.IsZero() { // a slow host needs time to answer
		limit = mono.Earliest(limit, deadline.Add(-2*p.circuit.Usual()))
	}
	inTime := true
	for again := true; again && inTime && c.valid(p); {
		// A path waits out its pause alone, so that it does not hold up its route.
		inTime = c.sleep(QuotaSpent, c.pause(limit)) && c.waitForRoom(p, limit)
		again = c.now.Before(c.pause(limit))
	}
	if c.stopped != Admitted || !inTime && c.Attempts > 0 {
		return false
	}
	if c.valid(p) {
		c.takeLearned(p, since)
	}
	return true
}

// pause is when the spent quota of the call's path resets, if that is worth waiting for.
func (c *Call) pause(limit mono.Time) mono.Time {
	p, _ := c.pacer()
	if len(c.Host.waiting) >= maxWaiting {
		return 0
	}
	return c.worthWaiting(c.Host.quotas.Paused(c.key(), p.Paces()), limit)
}

// worthWaiting is the time when a quota has room, or zero if that is too far away.
func (c *Call) worthWaiting(at, limit mono.Time) mono.Time {
	if at.Sub(c.now) > c.Settings.MaxPause || !limit.IsZero() && at.After(limit) {
		return 0
	}
	return at
}

// nextRoom is when the call's route has room, and what it waits for until then.
func (c *Call) nextRoom(limit mono.Time) (mono.Time, Reason) {
	p, _ := c.pacer()
	room := c.worthWaiting(c.Host.quotas.Next(c.key(), p.Paces()), limit)
	if slot := p.Next(c.refusals > 0); p.Aside() || p.Paces() && !room.After(slot) {
		return slot, Paced
	}
	return room, QuotaSpent
}

// waitForRoom waits in the route's queue, oldest call first.
func (c *Call) waitForRoom(permit *Permit, limit mono.Time) bool {
	h := c.Host
	p, key := h.pacers.Find(c.key().Route)
	at, why := c.nextRoom(limit)
	q := h.queues[key]
	if q == nil {
		if !c.now.Before(at) {
			return true
		}
		if h.queues == nil {
			h.queues = map[uint64]*queue{}
		}
		q = new(queue)
		h.queues[key] = q
	}
	defer func() {
		if q.len() == 0 && h.queues[key] == q {
			delete(h.queues, key)
		}
	}()
	rank := 1
	if c.refusals == 0 && p.PrefersNew() {
		rank = 0
	}
	return c.wait(q, ranked(rank, c.age()), why, limit, func() (bool, mono.Time) {
		at, _ := c.nextRoom(limit)
		if q.len() > q.upTo(c.Settings.Priority) { // leave the risk of a refusal to lower priorities
			at = max(at, c.worthWaiting(p.Spare(), limit))
		}
		return !c.now.Before(at) || !c.valid(permit) || c.now.Before(c.pause(limit)), at
	})
}

// takeLearned counts the request against the pace and the quotas.
func (c *Call) takeLearned(permit *Permit, since mono.Time) {
	h := c.Host
	if p, key := h.pacers.Find(c.key().Route); p != nil {
		permit.pace = p.Send(c.now, since, c.load(h.queues[key]), c.refusals > 0)
		if p.Paces() {
			permit.Slot = &Slot{host: h, handoff: handoff{pacer: p, key: key, permit: permit.pace}}
		}
	}
	permit.quota = h.quotas.Send(c.now, c.key())
}

// refundLearned undoes takeLearned for a request that was not sent.
func (c *Call) refundLearned(permit *Permit) {
	if permit.quota != (quota.Permit{}) {
		c.Host.quotas.Refund(c.key(), permit.quota)
		permit.quota = quota.Permit{}
	}
}

// slowed reports whether the call's route is paced, or short of quota.
func (c *Call) slowed() bool {
	if !c.learns() {
		return false
	}
	p, _ := c.pacer()
	quotas := &c.Host.quotas
	return p.Paces() || p.Aside() || c.now.Before(quotas.Paused(c.key(), false)) || c.now.Before(quotas.Next(c.key(), false))
}

const starvedAfter = 3 // attempts

// learn tells the pacer and the quotas how a request went.
func (c *Call) learn(permit *Permit, r *Result) {
	h, accepted := c.Host, r.Outcome == breaker.Success
	if accepted && c.Attempts == 1 {
		h.firstSuccessAt = c.now
	}
	if !c.Settings.Learn || !h.throttles() && r.Refusal == NotRefused && r.Quotas[0].Name == "" {
		return
	}
	left := h.quotas.Record(c.now, c.key(), permit.quota,
		quota.Response{Readings: r.Quotas, Took: r.Took, Accepted: accepted, Wait: r.Wait, MaxPause: c.Settings.MaxPause})
	p, q := c.pacer()
	switch {
	case r.Refusal != NotRefused && !permit.Probe():
		p = h.pacers.Watch(c.now, c.key().Route, c.Host.sent.Value(c.now, time.Second), c.Host.calls)
		refusal := pacer.Refusal{Certain: r.Refusal == Refused, Before: c.refusals}
		if r.Wait <= c.Settings.MaxPause { // a longer hint is not waited for
			refusal.Hint = r.Wait
		}
		p.Refuse(c.now, permit.pace, c.load(q), refusal)
		c.refusals++
	case accepted && p != nil:
		p.Accept(permit.pace, c.refusals > 0)
		permit.Slot.accept()
		p.Steer(permit.pace, left)
	}
	// A limit lets some first attempts through, or else it starves a call. A server
	// that fails each call once or twice does neither, and slowing down would not help.
	if c.now.Sub(h.firstSuccessAt) < time.Minute || c.Attempts > starvedAfter {
		p.Plausible()
	}
	q.wakeHead()
}
