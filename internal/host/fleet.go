package host

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/steady/steady/internal/timeutil"
)

const (
	fleetTimeout = 250 * time.Millisecond // for one answer of the Limiter
	fleetRest    = time.Second            // after its failure, before it is asked again
	fleetBatch   = 10 * time.Millisecond  // of the rate, the most that one request books
	tokenLife    = 100 * time.Millisecond // the least time for which a booked token is good

	// A shorter hint is the usual answer to one request too many. To stop a whole
	// fleet for each would waste most of the limit.
	leastSharedPause = 2 * time.Second
)

// Limiter is steady.Limiter.
type Limiter interface {
	Reserve(ctx context.Context, key string, rate float64, burst, n int) (time.Duration, error)
	Pause(ctx context.Context, key string, d time.Duration) error
}

// A Fleet is the limiter that a Transport shares with other processes.
type Fleet struct {
	Limiter Limiter // nil if there is none
	Health  *FleetHealth
}

// FleetHealth knows whether a Limiter answers. The zero value says that it does.
type FleetHealth struct {
	mu      sync.Mutex
	retryAt time.Time // zero while it answers
}

// usable reports whether to ask the Limiter now. While it is away, one call in
// each fleetRest does.
func (f *FleetHealth) usable(now time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.retryAt.IsZero() {
		return true
	}
	if now.Before(f.retryAt) {
		return false
	}
	f.retryAt = now.Add(fleetRest)
	return true
}

// note takes the result of a request to the Limiter, and reports a change in r.
func (f *FleetHealth) note(err error, r *Report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if wasAway := !f.retryAt.IsZero(); wasAway != (err != nil) {
		r.Pending, r.FleetLost, r.FleetFound = true, err, err == nil
	}
	f.retryAt = time.Time{}
	if err != nil {
		f.retryAt = time.Now().Add(fleetRest)
	}
}

// A share is this process's part of one FleetRate. It books one batch of tokens at
// a time, and gives each to whichever call is then first in its queue. So busy
// processes take turns, whatever their number of callers, and priorities hold.
type share struct {
	queue        queue
	booking      bool // a call is asking the Limiter
	tokens       int
	rate         float64 // that they were booked at
	due, expires time.Time
	pausedUntil  time.Time // as last told to the fleet
}

func (s *share) busy() bool { return s.booking || s.queue.len() > 0 }

// passFleet waits for a token of each FleetRate. It lets the call through while
// the Limiter is away.
func (c *Call) passFleet(p *Permit) Denial {
	for i := range c.Settings.Limits {
		if limit := &c.Settings.Limits[i]; limit.FleetRate > 0 && c.Fleet.Limiter != nil {
			if denied := c.passShare(p, limit); denied.Reason != Admitted {
				return denied
			}
		}
	}
	return Denial{}
}

func (c *Call) passShare(p *Permit, limit *Limit) Denial {
	s, last := c.Host.shares.get(limit.Scope, (*share).busy), c.waitLimit()
	late := false
	ok := c.wait(&s.queue, c.age(), OverLimit, last, func() (bool, time.Time) {
		for c.valid(p) && (s.tokens == 0 || c.now.After(s.expires) || s.rate != limit.FleetRate) {
			if s.booking {
				return false, time.Time{}
			}
			if !c.book(s, limit) {
				return true, time.Time{}
			}
		}
		late = !last.IsZero() && s.due.After(last)
		switch {
		case late || !c.valid(p):
			return true, time.Time{}
		case c.now.Before(s.due):
			return false, s.due
		}
		s.tokens--
		return true, time.Time{}
	})
	if !ok || late {
		return Denial{OverLimit, timeutil.Latest(c.now, s.due)}
	}
	return Denial{}
}

// book asks the Limiter for tokens, outside the host's lock. It reports false if there was no answer.
func (c *Call) book(s *share, limit *Limit) bool {
	if !c.Fleet.Health.usable(c.now) {
		return false
	}
	n := int(max(1, min(float64(s.queue.len()), limit.FleetRate*fleetBatch.Seconds())))
	var wait time.Duration
	s.booking = true
	defer func() {
		s.booking = false
		s.queue.wakeHead()
	}()
	err := c.askLimiter(func(ctx context.Context) (err error) {
		wait, err = c.Fleet.Limiter.Reserve(ctx, c.fleetKey(limit), limit.FleetRate, max(limit.Burst, n), n)
		return err
	})
	if err != nil {
		return false
	}
	s.tokens, s.rate, s.due = n, limit.FleetRate, c.now.Add(min(max(wait, 0), timeutil.Forever))
	s.expires = s.due.Add(max(tokenLife, timeutil.Duration(float64(time.Second)/limit.FleetRate)))
	return true
}

// askLimiter runs request outside the host's lock. The answer serves other calls
// too, so the caller's cancellation does not cut it short.
func (c *Call) askLimiter(request func(context.Context) error) error {
	c.unlock()
	defer c.lock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Caller.Request.Context()), fleetTimeout)
	defer cancel()
	err := request(ctx)
	c.Fleet.Health.note(err, &c.Report)
	return err
}

// sharePause tells the fleet of a pause that the server asked for, under the
// call's narrowest FleetRate.
func (c *Call) sharePause(pause time.Duration) {
	if pause < leastSharedPause || pause > c.Settings.MaxPause || c.Fleet.Limiter == nil {
		return
	}
	i := slices.IndexFunc(c.Settings.Limits, func(l Limit) bool { return l.FleetRate > 0 })
	if i < 0 {
		return
	}
	limit, until := &c.Settings.Limits[i], c.now.Add(pause)
	s := c.Host.shares.get(limit.Scope, (*share).busy)
	if until.Sub(s.pausedUntil) < time.Second { // the requests that were in flight all bring the same news
		return
	}
	if c.Fleet.Health.usable(c.now) {
		s.pausedUntil, s.tokens = until, 0
		_ = c.askLimiter(func(ctx context.Context) error { return c.Fleet.Limiter.Pause(ctx, c.fleetKey(limit), pause) }) // reported
	}
}

// fleetKey names a limit alike in every process. A partition may be a credential,
// so only its digest is used.
func (c *Call) fleetKey(limit *Limit) string {
	key := c.Host.Name
	if limit.Scope.Route != "" {
		key += " " + limit.Scope.Route
	}
	if rate := limit.Scope.Call.FleetRate; rate > 0 {
		key += fmt.Sprintf(" @%g", rate)
	}
	if c.Host.Partition != "" {
		digest := sha256.Sum256([]byte(c.Host.Partition))
		key += fmt.Sprintf(" #%x", digest[:8])
	}
	return key
}
