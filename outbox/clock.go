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
	c.advance(time.Now().UnixMicro())
	return c.last, c.skew
}

// maxLeap is the most that a clock with skew moves at once. The rest of a leap comes out of the
// skew, or decades gained at every boot would overflow it.
const maxLeap = int64(30 * 24 * time.Hour / time.Microsecond)

func (c *clock) advance(wall int64) {
	c.last = max(c.last, wall, min(wall+c.skew, c.last+maxLeap))
	c.skew = c.last - wall
}
