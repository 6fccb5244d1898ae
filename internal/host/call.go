package host

import (
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/secret"
)

// A Target is a host, and the terms on which one call uses it.
type Target struct {
	Host     *Host
	Settings *Settings
	owed     float64 // retries that the call has taken from this host's budget
}

// A Call is one call's dealings with the hosts that it tries. Only the call's
// goroutine uses it, and no host keeps a pointer to it. It must end with End.
type Call struct {
	Target   // where the next attempt goes; it may change between attempts
	Caller   httpx.Caller
	Attempts int    // made so far, hedges aside
	Report   Report // the call empties it as it tells its observers

	start    time.Time
	at       *Host   // where it is counted as in flight
	counts   *Counts // of its route there
	now      time.Time
	wake     chan struct{}
	stopped  Reason // what cut the last wait short
	sequence uint64 // see age
	quota    uint64 // see quotaKey
	refused  bool   // an attempt has met a rate limit
}

// A Report is what happened under a host's lock, to be told once it is released.
type Report struct {
	Pending bool
	Waits   [OverLimit + 1]time.Duration // by Reason
	Moved   bool                         // the breaker, to State
	State   breaker.State
}

// lock takes the host's lock, reads the clock, and counts the call as in flight there.
func (c *Call) lock() {
	h := c.Host
	if c.at != h && c.at != nil {
		c.at.mu.Lock()
		c.leave()
		c.at.mu.Unlock()
	}
	h.mu.Lock()
	if c.at == nil {
		c.start = time.Now()
		c.now = c.start
	} else {
		c.now = c.start.Add(time.Since(c.start)) // one clock to read, where time.Now reads two
	}
	if c.at == h {
		return
	}
	c.at, c.counts = h, h.counts.get(c.Settings.Route, (*Counts).busy)
	c.counts.InFlight++
	h.calls++
}

func (c *Call) unlock() { c.Host.mu.Unlock() }

func (c *Call) leave() {
	c.counts.InFlight--
	c.at.calls--
}

// End counts the call as over, and returns the time from its first step here to its last.
func (c *Call) End() time.Duration {
	if c.at == nil {
		return 0
	}
	took := c.now.Sub(c.start)
	c.at.mu.Lock()
	defer c.at.mu.Unlock()
	c.leave()
	c.counts.Calls++
	c.counts.Took += took
	return took
}

// circuit is the breaker that applies to the call.
func (c *Call) circuit() *circuit {
	return c.Host.circuits.get(c.Settings.BreakerScope, (*circuit).busy)
}

// noteMove reports the breaker's state, if it has changed from was.
func (c *Call) noteMove(b *circuit, was breaker.State) {
	if state := b.State(); state != was {
		c.Report.Pending, c.Report.Moved, c.Report.State = true, true, state
	}
}

var sequence atomic.Uint64

// age is the call's place in a queue. It is taken when the call first meets
// trouble, so that retries go before newer calls.
func (c *Call) age() uint64 {
	if c.sequence == 0 {
		c.sequence = sequence.Add(1)
	}
	return c.sequence
}

// quotaKey is the call's route, as used with its credentials. It is never zero.
func (c *Call) quotaKey() uint64 {
	if c.quota == 0 {
		c.quota = httpx.RouteHash(c.Caller.Request) + 2*secret.Identity(c.Caller.Request)
	}
	return c.quota
}
