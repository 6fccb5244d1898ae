package host

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/timeutil"
)

const (
	fleetTimeout = 250 * time.Millisecond // for one answer of the Limiter
	fleetRest    = time.Second            // after its failure, before it is asked again
	tokenLife    = time.Second            // the least time for which a booked token is good

	// A shorter hint is the usual answer to one request too many. To stop a whole
	// fleet for each would waste most of the limit.
	leastSharedPause = 2 * time.Second
)

// Limiter is steady.Limiter.
type Limiter interface {
	Reserve(ctx context.Context, key string, rate float64, burst, n int, maxWait time.Duration) (time.Duration, error)
	Pause(ctx context.Context, key string, d time.Duration) error
}

// A Fleet is the limiter that a Transport shares with other processes.
type Fleet struct {
	Limiter Limiter // nil if there is none
	Health  *FleetHealth
}

// FleetHealth makes one report of a Limiter's outage, however many limits meet it.
type FleetHealth struct {
	mu             sync.Mutex
	err            error // nil while it answers
	reportedAsAway bool
}

func (f *FleetHealth) set(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.err = err
}

// report puts a change that no call has reported yet into r.
func (f *FleetHealth) report(r *Report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if away := f.err != nil; away != f.reportedAsAway {
		r.Pending, r.FleetLost, r.FleetFound, f.reportedAsAway = true, f.err, !away, away
	}
}

// A share is this process's part of one FleetRate. It books one batch of tokens at
// a time, and gives each to whichever call is then first in the limit's queue. So
// busy processes take turns, whatever their number of callers, and priorities hold.
type share struct {
	rate   float64 // that tokens and due are for
	tokens int
	due    mono.Time // when tokens may be used; with none, the soonest that one could be had

	askedAt     mono.Time     // zero unless a booking is under way
	roundTrip   time.Duration // of the last one
	retryAt     mono.Time     // zero unless the last one failed
	pausedUntil mono.Time     // as last told to the fleet
}

func (s *share) away() bool { return !s.retryAt.IsZero() }

// margin is the time that a booking takes, with room for chance.
func (s *share) margin() time.Duration { return max(timeutil.Slack, 2*s.roundTrip) }

// note takes the result of a request to the Limiter. Each limit judges for itself,
// since in a cluster only some keys may be out of reach.
func (s *share) note(now mono.Time, err error, health *FleetHealth) {
	if err != nil || s.away() {
		health.set(err)
	}
	s.retryAt = 0
	if err != nil {
		s.retryAt = now.Add(fleetRest)
	}
}

// shared reports whether b is enforced through the Limiter.
func (c *Call) shared(b *Bounds) bool { return b.FleetRate > 0 && c.Fleet.Limiter != nil }

// fleetReady reports whether the call may pass limit i's FleetRate now, and books
// tokens if there are none. If it may not, again is when to ask once more, and is
// after last if no token will come in time.
func (c *Call) fleetReady(i int, last mono.Time) (ready bool, again mono.Time) {
	l, bounds := c.limiter(i)
	if !c.shared(bounds) {
		return true, 0
	}
	c.Fleet.Health.report(&c.Report)
	s := &l.share
	life := max(tokenLife, timeutil.Duration(float64(time.Second)/bounds.FleetRate))
	if s.rate != bounds.FleetRate || c.now.Sub(s.due) > life {
		s.tokens, s.due = 0, 0
	}
	if s.tokens > 0 {
		return !c.now.Before(s.due), s.due
	}
	// A token that no call can use in time would be lost to the whole fleet.
	maxWait := timeutil.Forever
	if !last.IsZero() {
		maxWait = max(0, last.Sub(c.now)-s.margin())
	}
	if s.askedAt.IsZero() && !c.now.Before(s.retryAt) {
		if s.due.Sub(c.now) > maxWait {
			return false, max(s.due, last.Add(1))
		}
		c.book(l, &c.Settings.Limits[i], maxWait)
	}
	if s.away() {
		return true, 0
	}
	// The call goes without a token before a slow Limiter makes it late.
	if last.IsZero() {
		return false, 0
	}
	halfway := c.limitsSince.Add(last.Sub(c.limitsSince) / 2)
	giveUp := mono.Earliest(last, max(halfway, s.askedAt.Add(2*s.margin())))
	return !c.now.Before(giveUp), giveUp
}

// book asks the Limiter for enough tokens to last until its next answer. It does so
// on a goroutine, since the answer serves whichever calls still wait when it comes.
func (c *Call) book(l *limiter, limit *Limit, maxWait time.Duration) {
	h, s, fleet, key, bounds := c.Host, &l.share, c.Fleet, c.fleetKey(limit), limit.Bounds
	n := int(max(1, min(float64(l.queue.len()), bounds.FleetRate*s.margin().Seconds())))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Caller.Request.Context()), fleetTimeout)
	s.askedAt = c.now
	go func() {
		defer cancel()
		wait, err := fleet.Limiter.Reserve(ctx, key, bounds.FleetRate, max(bounds.Burst, n), n, maxWait)
		h.mu.Lock()
		defer h.mu.Unlock()
		now := mono.Now()
		if err == nil {
			s.rate, s.roundTrip, s.due = bounds.FleetRate, now.Sub(s.askedAt), now.Add(min(max(wait, 0), timeutil.Forever))
			if wait <= maxWait {
				s.tokens = n
			}
		}
		s.askedAt = 0
		s.note(now, err, fleet.Health)
		l.queue.wakeHead()
	}()
}

// sharePause tells the fleet of a pause that the server asked for, under the
// call's narrowest FleetRate. It releases the host's lock meanwhile.
func (c *Call) sharePause(pause time.Duration) {
	i := slices.IndexFunc(c.Settings.Limits, func(l Limit) bool { return c.shared(&l.Bounds) })
	if i < 0 || pause < leastSharedPause || pause > c.Settings.MaxPause {
		return
	}
	l, _ := c.limiter(i)
	s, until, ctx := &l.share, c.now.Add(pause), c.Caller.Request.Context()
	if s.away() || until.Sub(s.pausedUntil) < time.Second { // the requests that were in flight all bring the same news
		return
	}
	s.pausedUntil, s.tokens = until, 0
	err := func() error {
		c.unlock()
		defer c.lock()
		ctx, cancel := context.WithTimeout(ctx, fleetTimeout)
		defer cancel()
		return c.Fleet.Limiter.Pause(ctx, c.fleetKey(&c.Settings.Limits[i]), pause)
	}()
	if ctx.Err() == nil {
		s.note(c.now, err, c.Fleet.Health)
		c.Fleet.Health.report(&c.Report)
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
