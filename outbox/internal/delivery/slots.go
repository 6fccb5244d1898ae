package delivery

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Slots limits the requests in flight, on each lane and in all. Half of the total is kept
// for lanes with nothing in flight, so that hosts that hang leave room for the rest.
type Slots struct {
	perLane, total int

	mu      sync.Mutex
	used    int
	lanes   map[string]int
	waiters map[string][]chan struct{}
	freed   chan struct{} // nil until someone asks
}

func newSlots(perLane int) *Slots {
	return &Slots{perLane: perLane, total: 8 * perLane, lanes: map[string]int{}, waiters: map[string][]chan struct{}{}}
}

// Total is the most requests in flight on all lanes together.
func (s *Slots) Total() int { return s.total }

// take takes all the slots that lane may have now, and reports whether any lane could have more.
func (s *Slots) take(lane string) (n int, room bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.takeUpTo(lane, s.perLane), s.used < s.total
}

func (s *Slots) takeUpTo(lane string, most int) int {
	n := max(0, min(most, s.perLane-s.lanes[lane], s.total/2-s.used))
	if n == 0 && s.lanes[lane] == 0 && s.used < s.total {
		n = 1
	}
	if n > 0 {
		s.lanes[lane] += n
		s.used += n
	}
	return n
}

// Await takes one slot, and waits no longer than patience for it.
func (s *Slots) Await(ctx context.Context, lane string, patience time.Duration) bool {
	s.mu.Lock()
	if s.takeUpTo(lane, 1) == 1 {
		s.mu.Unlock()
		return true
	}
	handed := make(chan struct{})
	s.waiters[lane] = append(s.waiters[lane], handed)
	s.mu.Unlock()

	select {
	case <-handed:
		return true
	case <-ctx.Done():
	case <-time.After(patience):
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.waiters[lane], handed)
	if i >= 0 {
		s.dropWaiter(lane, i)
	}
	return i < 0
}

func (s *Slots) dropWaiter(lane string, i int) {
	if s.waiters[lane] = slices.Delete(s.waiters[lane], i, i+1); len(s.waiters[lane]) == 0 {
		delete(s.waiters, lane)
	}
}

// Release gives back n slots of lane.
func (s *Slots) Release(lane string, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; n > 0 && len(s.waiters[lane]) > 0; n-- {
		close(s.waiters[lane][0])
		s.dropWaiter(lane, 0)
	}
	if n == 0 {
		return
	}
	s.used -= n
	if s.lanes[lane] -= n; s.lanes[lane] == 0 {
		delete(s.lanes, lane)
	}
	if s.freed != nil {
		close(s.freed)
		s.freed = nil
	}
}

// whenFreed returns a channel that is closed when a slot next comes free.
func (s *Slots) whenFreed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.freed == nil {
		s.freed = make(chan struct{})
	}
	return s.freed
}
