package host

import (
	"time"

	"github.com/steady/steady/internal/pacer"
	"github.com/steady/steady/internal/timeutil"
)

// learned is what a host's answers have taught.
type learned struct {
	budget budget
	pacer  pacer.Pacer
	pauses pacer.Pauses
	paced  map[*pacer.Route]*queue // only while calls wait
}

// pace is the requests a second on all paced routes. It changes nothing.
func (h *Host) pace(now time.Time) float64 { return h.pacer.Total(now) }

const maxPaceWait = time.Minute

// passLearned waits for what the server has shown of its limits: a spent quota,
// and then the pace. A first attempt is never denied the server's own answer.
func (c *Call) passLearned(p *Permit) bool {
	h := c.Host
	h.pacer.Sweep(c.now)
	h.pauses.Sweep(c.now)
	if !c.Settings.Learn || !h.throttles() {
		return true
	}
	limit := c.waitLimit()
	reset := h.pauses.Until(c.quotaKey())
	if wait := reset.Sub(c.now); wait > 0 && wait <= c.Settings.MaxPause &&
		timeutil.Earliest(reset, limit).Equal(reset) && len(h.parked) < maxWaiting && !c.sleep(QuotaSpent, reset) {
		return false
	}
	route := h.pacer.Route(c.quotaKey())
	if !h.pacer.Paces(c.quotaKey()) {
		return true
	}
	since, patience := c.now, maxPaceWait
	if deadline := c.Caller.Deadline(); !deadline.IsZero() {
		patience = min(patience, deadline.Sub(since)/2)
	}
	ok := c.Attempts > 0 || !route.WouldTimeOut(since, patience) // a retry goes to the front
	if ok {
		q := h.joinPace(route)
		defer h.leavePace(route)
		ok = c.wait(q, c.age(), Paced, timeutil.Earliest(since.Add(patience), limit), func() (bool, time.Time) {
			if !c.valid(p) {
				return true, time.Time{}
			}
			return route.Take(c.now, since)
		})
	}
	if !ok && c.stopped == Admitted {
		route.Overflow(c.now)
		h.paced[route].wakeHead()
		return c.Attempts == 0
	}
	return ok
}

func (h *Host) joinPace(route *pacer.Route) *queue {
	if h.paced == nil {
		h.paced = map[*pacer.Route]*queue{}
	}
	if route.Waiting == 0 {
		h.paced[route] = new(queue)
	}
	route.Waiting++
	return h.paced[route]
}

func (h *Host) leavePace(route *pacer.Route) {
	route.Waiting--
	if route.Waiting == 0 {
		delete(h.paced, route)
	}
}

// slowed reports whether the call's route is paced or paused.
func (c *Call) slowed() bool {
	return c.Host.pacer.Paces(c.quotaKey()) || c.now.Before(c.Host.pauses.Until(c.quotaKey()))
}

// throttles reports whether anything is remembered of the server's limits.
func (h *Host) throttles() bool { return h.pauses.Any() || h.pacer.Watching() }

// slowdowns reports whether any route is paused or paced now. Each change is
// logged, so it should not flap.
func (h *Host) slowdowns(now time.Time) (paused, paced bool) {
	if !h.throttles() {
		return false, false
	}
	h.pauses.Sweep(now)
	return h.pauses.Any(), h.pacer.Total(now) > 0
}
