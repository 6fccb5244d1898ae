package host

import (
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/payoff"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/timeutil"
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
	Fleet    Fleet
	Attempts int    // made so far, hedges aside
	Report   Report // the call empties it as it tells its observers
	Troubled bool   // the host was down, paused or paced at the last Admit or Done

	start    mono.Time
	at       *Host   // where it is counted as in flight
	counts   *Counts // of its route there
	now      mono.Time
	wake     chan struct{}
	stopped  Reason    // what cut the last wait short
	sequence uint64    // see age
	hashes   quota.Key // see key
	arrived  *Host     // where the laws have seen it as a new call

	heldSince   mono.Time // when it met the open breaker; zero if that has closed since
	limitsSince mono.Time // when this attempt began to wait for limits
	requeued    bool      // a reload has cut that wait short
	refusals    int
	crashed     bool    // the last attempt got a 500
	discount    float64 // see Spent
	stake       payoff.Stake
}

// lock reads the clock, takes the host's lock, and counts the call as in flight there.
func (c *Call) lock() {
	h := c.Host
	if c.at != h && c.at != nil {
		c.at.mu.Lock()
		c.leave()
		c.at.mu.Unlock()
	}
	c.now = mono.Now()
	if c.at == nil {
		c.start = c.now
	}
	h.mu.Lock()
	if c.at == h {
		return
	}
	c.at, c.counts = h, h.counts.get(c.Settings.Route, (*Counts).busy)
	c.counts.InFlight++
	h.calls++
}

func (c *Call) unlock() { c.Host.mu.Unlock() }

func (c *Call) leave() {
	c.stake.Void(c.now)
	c.counts.InFlight--
	c.at.calls--
}

// Took is the time from the call's first step at a host to its last.
func (c *Call) Took() time.Duration { return c.now.Sub(c.start) }

// End counts the call as over.
func (c *Call) End() {
	if c.at == nil {
		return
	}
	c.at.mu.Lock()
	c.leave()
	c.counts.Calls++
	c.counts.Took += c.Took()
	c.at.mu.Unlock()
}

// circuit is the breaker that applies at t. It needs the host's lock.
func (t *Target) circuit() *circuit {
	return t.Host.circuits.get(t.Settings.BreakerScope, (*circuit).busy)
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

// ranked orders a queue by rank, and then by sequence number.
func ranked(rank int, sequence uint64) uint64 { return uint64(min(rank, 255))<<56 | sequence }

// patience is the time until the call's deadline.
func (c *Call) patience() time.Duration {
	if deadline := c.Caller.Deadline(); !deadline.IsZero() {
		return deadline.Sub(c.now)
	}
	return timeutil.Forever
}
