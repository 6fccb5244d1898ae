package host

import (
	"time"

	"github.com/steady/steady/internal/breaker"
)

// A Report is what happened under a host's lock, to be told once it is released.
type Report struct {
	Pending bool

	Waits        [OverLimit + 1]time.Duration // by Reason
	Began, Ended [OverLimit + 1]bool          // QuotaSpent and Paced, for the whole host

	Moved    bool // the breaker
	From, To breaker.State

	FleetLost  error // why the Limiter is out of reach, when that is news
	FleetFound bool  // it is back
}

// noteMove reports the breaker's state, if it has changed from was.
func (c *Call) noteMove(b *circuit, was breaker.State) {
	if r := &c.Report; b.State() != was {
		r.Pending, r.Moved, r.From, r.To = true, true, was, b.State()
	}
}

// noteTrouble reports a pause or pacing that has begun or ended on any route, and
// sets c.Troubled. Each change is logged, so it should not flap.
func (c *Call) noteTrouble(b *circuit) {
	h, paused, paced := c.Host, false, false
	if h.throttles() {
		paused, paced = h.quotas.Pausing(c.now), h.pacers.Pacing()
	}
	c.noteChange(QuotaSpent, &h.wasPaused, paused)
	c.noteChange(Paced, &h.wasPaced, paced)
	c.Troubled = paused || paced || b.State() != breaker.Closed
}

func (c *Call) noteChange(why Reason, was *bool, is bool) {
	if r := &c.Report; is != *was {
		r.Pending, r.Began[why], r.Ended[why], *was = true, is, !is, is
	}
}
