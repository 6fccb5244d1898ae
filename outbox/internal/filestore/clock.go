package filestore

import (
	"context"
	"sync"
	"time"

	"go.etcd.io/bbolt"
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

// Now implements driver.Store.
func (s *Store) Now() time.Time {
	now, _ := s.clock.read()
	return time.UnixMicro(now)
}

// Watch implements driver.Store. It saves the clock while entries wait, or a device that has no clock
// of its own, and never shuts down cleanly, would begin each wait anew at each boot. The saves grow
// rarer, to spare flash memory: a boot counts for about half its length, or more.
func (s *Store) Watch(ctx context.Context) {
	for pause := time.Second; ; pause = min(2*pause, 10*time.Minute) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		var waiting bool
		_ = s.read(func(tx *bbolt.Tx) error {
			k, _ := tx.Bucket(dueBucket).Cursor().First()
			waiting = k != nil
			return nil
		})
		if waiting {
			_ = s.write(func(*txn) error { return nil }) // a fault of the file is met again by a write that matters
		}
	}
}
