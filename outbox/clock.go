package outbox

import (
	"sync"
	"time"
)

// A clock is the wall clock, except that it never goes back: when the wall clock does, the
// difference joins skew. The schedule is kept in it, and it is saved with every commit, so a
// device that boots in 1970 does not wait decades for its next attempt.
type clock struct {
	mu         sync.Mutex
	last, skew int64 // microseconds
}

func (c *clock) read() (now, skew int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wall := time.Now().UnixMicro()
	c.skew = max(c.skew, c.last-wall)
	c.last = wall + c.skew
	return c.last, c.skew
}
