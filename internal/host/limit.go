package host

import (
	"slices"
	"time"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/timeutil"
)

// A limiter enforces one Limit. Its token bucket is one time: when the bucket
// will be full again.
type limiter struct {
	queue           queue
	fullAt, takenAt mono.Time
	rate            float64 // at takenAt
	inFlight        int
	share           share
}

func (l *limiter) busy() bool {
	return l.inFlight > 0 || l.queue.len() > 0 || !l.share.askedAt.IsZero()
}

// tokenAt is when the request that has ahead others before it may go under b.Rate.
func (l *limiter) tokenAt(now mono.Time, b *Bounds, ahead int) mono.Time {
	if b.Rate <= 0 {
		return now
	}
	from, intervals := max(l.full(b), now.Add(-timeutil.Slack)), ahead+1-b.Burst
	if intervals < 0 {
		return from.Add(-b.intervals(-intervals))
	}
	return from.Add(b.intervals(intervals))
}

// full is fullAt under b. A bucket is at worst empty, whatever slower rate drew on it before.
func (l *limiter) full(b *Bounds) mono.Time {
	if refilled := l.takenAt.Add(b.intervals(b.Burst)); b.Rate != l.rate && refilled.Before(l.fullAt) {
		return refilled
	}
	return l.fullAt
}

func (b *Bounds) intervals(n int) time.Duration {
	return timeutil.Duration(float64(n) * float64(time.Second) / b.Rate)
}

// ready reports whether a request may go now. If not, it says when to ask again:
// zero means when a request ends.
func (l *limiter) ready(now mono.Time, b *Bounds) (bool, mono.Time) {
	if b.Concurrent > 0 && l.inFlight >= b.Concurrent {
		return false, 0
	}
	at := l.tokenAt(now, b, 0)
	return !now.Before(at), at
}

// takeToken is for a request that is ready, and has waited since then.
func (l *limiter) takeToken(now, since mono.Time, b *Bounds) {
	if b.Rate > 0 {
		l.fullAt, l.takenAt = max(l.full(b), timeutil.SlotTime(now, since)).Add(b.intervals(1)), now
		l.rate = b.Rate
	}
}

// limiter is the state of the call's limit i. It is looked up after each wait,
// since one that is not busy may have been forgotten.
func (c *Call) limiter(i int) (*limiter, *Bounds) {
	limit := &c.Settings.Limits[i]
	return c.Host.limiters.get(limit.Scope, (*limiter).busy), &limit.Bounds
}

// passLimits waits until all the user's limits have room at once, and then takes
// from each. It takes nothing if p stops being valid.
//
// The call waits in the queue of the narrowest limit that is in its way, and keeps
// its place in narrower ones. So a slow route never holds up the host's queue.
func (c *Call) passLimits(p *Permit) Denial {
	n := len(c.Settings.Limits)
	if n == 0 {
		return Denial{}
	}
	var places [MaxLimits]*waiter
	leaveFrom := func(i int) {
		for ; i < n; i++ {
			l, _ := c.limiter(i)
			l.queue.leave(places[i])
			places[i] = nil
		}
	}
	defer leaveFrom(0)

	since, limit := c.now, c.waitLimit()
	// A retry goes to the front of the queue, and a reload costs no call its place.
	denied := !limit.IsZero() && c.nextToken(c.Attempts == 0 && !c.requeued).After(limit)
	var again mono.Time
	for !denied && c.valid(p) {
		var i int
		if i, again = c.firstInTheWay(limit); i == n {
			c.takeLimits(p, since)
			break
		}
		leaveFrom(i + 1)
		if places[i] == nil {
			l, _ := c.limiter(i)
			places[i] = c.join(&l.queue, c.age())
		}
		denied = places[i] == nil || passed(limit, c.now) || !limit.IsZero() && again.After(limit) ||
			!c.waitOnce(OverLimit, mono.Earliest(limit, again)) ||
			slices.ContainsFunc(places[:], func(w *waiter) bool { return w != nil && w.shed })
	}
	if denied {
		leaveFrom(0)
		return Denial{OverLimit, max(again, c.nextToken(true))}
	}
	return Denial{}
}

// firstInTheWay returns the index of the first limit that the call has to wait
// for, or their number, and when to ask again. The fleet is asked last, so that
// its tokens are booked only for a call that could use them.
func (c *Call) firstInTheWay(last mono.Time) (int, mono.Time) {
	for i := range c.Settings.Limits {
		l, bounds := c.limiter(i)
		if !l.queue.leads(c.Settings.Priority, c.age()) {
			return i, 0
		}
		if ready, again := l.ready(c.now, bounds); !ready {
			return i, again
		}
	}
	for i := range c.Settings.Limits {
		if ready, again := c.fleetReady(i, last); !ready {
			return i, again
		}
	}
	return len(c.Settings.Limits), 0
}

// nextToken is when every rate would have a token for the call, at the front of
// its queue or behind those that wait. It is zero if no rate is set.
func (c *Call) nextToken(behind bool) (at mono.Time) {
	for i := range c.Settings.Limits {
		l, bounds := c.limiter(i)
		ahead := 0
		if behind {
			ahead = l.queue.upTo(c.Settings.Priority)
		}
		if bounds.Rate > 0 {
			at = max(at, c.now, l.tokenAt(c.now, bounds, ahead))
		}
	}
	return at
}

// takeSpareLimits takes from the limits only if all have room, and no call waits.
// A fleet's limit has none to spare.
func (c *Call) takeSpareLimits(p *Permit) bool {
	for i := range c.Settings.Limits {
		l, bounds := c.limiter(i)
		if ready, _ := l.ready(c.now, bounds); !ready || l.queue.len() > 0 || c.shared(bounds) {
			return false
		}
	}
	c.takeLimits(p, c.now)
	return true
}

func (c *Call) takeLimits(p *Permit, since mono.Time) {
	for i := range c.Settings.Limits {
		l, bounds := c.limiter(i)
		l.takeToken(c.now, since, bounds)
		if c.shared(bounds) {
			l.share.tokens = max(0, l.share.tokens-1)
		}
		if bounds.Concurrent > 0 {
			if p.Slot == nil {
				p.Slot = &Slot{host: c.Host}
			}
			p.Slot.limiters[i] = l
			l.inFlight++
		}
	}
}

// A Slot is one request's place under the limits on concurrency, set or learned.
type Slot struct {
	host     *Host
	limiters [MaxLimits]*limiter
	handoff  handoff

	// It is free once both hold, so that the next call knows how this request went.
	ended, recorded bool
}

// Release frees the place. It may be called again, from any goroutine, and on nil.
func (s *Slot) Release() {
	if s == nil {
		return
	}
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	s.ended = true
	if s.recorded {
		s.release()
	}
}

// record notes that the request's permit has ended. It runs under the host's lock.
func (s *Slot) record() {
	if s == nil {
		return
	}
	s.recorded = true
	if s.ended {
		s.release()
	}
}

// release frees the place at once, under the host's lock.
func (s *Slot) release() {
	if s == nil {
		return
	}
	for i, l := range s.limiters {
		if l != nil {
			l.inFlight--
			l.queue.wakeHead()
			s.limiters[i] = nil
		}
	}
	s.handOff()
}
