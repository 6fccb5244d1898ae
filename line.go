package steady

import (
	"container/heap"
	"time"
)

// maxWaiting bounds each queue of a host.
const maxWaiting = 10_000

// A line holds waiting calls, lowest order first, under the host's lock. Only
// its head watches the clock and the host, and wakes the next when it leaves,
// so a call costs the same in a long line as in a short one.
type line []*waiter

type waiter struct {
	order uint64
	index int
	wake  chan struct{}
}

func (l *line) join(order uint64) *waiter {
	w := &waiter{order: order, wake: make(chan struct{}, 1)}
	heap.Push(l, w)
	return w
}

func (l *line) leave(w *waiter) {
	wasHead := w.index == 0
	heap.Remove(l, w.index)
	if wasHead {
		l.wake()
	}
}

// wake tells the head that something has changed.
func (l *line) wake() {
	if len(*l) > 0 {
		select {
		case (*l)[0].wake <- struct{}{}:
		default:
		}
	}
}

func (l *line) Len() int           { return len(*l) }
func (l *line) Less(i, j int) bool { return (*l)[i].order < (*l)[j].order }

func (l *line) Swap(i, j int) {
	s := *l
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (l *line) Push(x any) {
	w := x.(*waiter)
	w.index = len(*l)
	*l = append(*l, w)
}

func (l *line) Pop() any {
	s := *l
	w := s[len(s)-1]
	s[len(s)-1], *l = nil, s[:len(s)-1]
	return w
}

// A turn is tried whenever its call is at the head of a line. It says that the
// wait is over, or when to try again: a zero time means when woken.
type turn func(now time.Time) (over bool, again time.Time)

// queue waits in l until try says that the wait is over. It reports false if
// the line is full, limit passes (zero is none) or the caller gives up.
// The host's lock is held on entry and on return.
func (c *call) queue(l *line, order uint64, why Reason, limit time.Time, try turn) bool {
	now := time.Now()
	if len(*l) == 0 {
		if over, _ := try(now); over {
			return true
		}
	}
	if len(*l) >= maxWaiting {
		return false
	}
	w := l.join(order)
	defer l.leave(w)
	for ; ; now = time.Now() {
		until := limit
		if w.index == 0 {
			over, again := try(now)
			if over {
				return true
			}
			until = earliest(until, again)
		}
		if !limit.IsZero() && !now.Before(limit) || !c.park(why, until, w.wake) {
			return false
		}
	}
}

// park is sleep for a call that holds the host's lock.
func (c *call) park(why Reason, until time.Time, wake <-chan struct{}) bool {
	h, start := c.host, time.Now()
	h.counts.Waiting++
	h.unlock()
	ok := c.sleep(until, wake)
	h.mu.Lock()
	h.counts.Waiting--
	c.waited(why, time.Since(start))
	return ok
}

// earliest is the earlier of two times, where zero is never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if a.Before(b) {
		return b
	}
	return a
}

// slack is how late a timer may fire without the line losing slots to it.
const slack = 10 * time.Millisecond

// slotTime is the time at which a call that has waited since then takes a slot.
func slotTime(now, since time.Time) time.Time { return latest(since, now.Add(-slack)) }
