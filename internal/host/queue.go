package host

import (
	"container/heap"

	"github.com/steady/steady/internal/mono"
)

// maxWaiting bounds each queue of a host.
const maxWaiting = 10_000

// A queue holds waiting calls, by priority and then by sequence number. Only its
// head watches the clock and the host, and wakes the next when it leaves, so a
// call costs the same in a long queue as in a short one.
type queue [Low + 1]waiters

type waiter struct {
	priority Priority
	sequence uint64
	wake     chan struct{}
	index    int  // in its heap
	shed     bool // it has lost its place to a higher priority
}

// len counts all the calls. q may be nil.
func (q *queue) len() int {
	if q == nil {
		return 0
	}
	return len(q[High]) + len(q[Normal]) + len(q[Low])
}

// upTo counts the calls of priority p and higher. q may be nil.
func (q *queue) upTo(p Priority) (n int) {
	if q == nil {
		return 0
	}
	for _, level := range q[:p+1] {
		n += len(level)
	}
	return n
}

func (q *queue) head() *waiter {
	for _, level := range q {
		if len(level) > 0 {
			return level[0]
		}
	}
	return nil
}

// leads reports whether no call in q comes before the given one.
func (q *queue) leads(p Priority, sequence uint64) bool {
	head := q.head()
	return head == nil || p < head.priority || p == head.priority && sequence <= head.sequence
}

// join adds w. A full queue sheds a call of its lowest priority, and join reports
// false if that is w.
func (q *queue) join(w *waiter) bool {
	for p := Low; q.len() >= maxWaiting; p-- {
		if p == w.priority {
			return false
		}
		if n := len(q[p]); n > 0 {
			last := heap.Remove(&q[p], n-1).(*waiter)
			last.shed = true
			signal(last.wake)
		}
	}
	heap.Push(&q[w.priority], w)
	return true
}

// leave removes w, unless it is nil or has been shed.
func (q *queue) leave(w *waiter) {
	if w == nil || w.shed {
		return
	}
	wasHead := q.head() == w
	heap.Remove(&q[w.priority], w.index)
	if wasHead {
		q.wakeHead()
	}
}

// wakeHead tells the head that something has changed. q may be nil.
func (q *queue) wakeHead() {
	if q.len() > 0 {
		signal(q.head().wake)
	}
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// waiters is a heap, with the lowest sequence number first.
type waiters []*waiter

func (s waiters) Len() int           { return len(s) }
func (s waiters) Less(i, j int) bool { return s[i].sequence < s[j].sequence }

func (s waiters) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (s *waiters) Push(x any) {
	w := x.(*waiter)
	w.index = len(*s)
	*s = append(*s, w)
}

func (s *waiters) Pop() any {
	last := len(*s) - 1
	w := (*s)[last]
	(*s)[last], *s = nil, (*s)[:last]
	return w
}

// join puts the call in q, or returns nil if q is full.
func (c *Call) join(q *queue, sequence uint64) *waiter {
	w := &waiter{priority: c.Settings.Priority, sequence: sequence, wake: c.waker()}
	if !q.join(w) {
		return nil
	}
	return w
}

func (c *Call) waker() chan struct{} {
	if c.wake == nil {
		c.wake = make(chan struct{}, 1)
	}
	return c.wake
}

// wait keeps the call in q until try says that the wait is over. try runs whenever
// the call is at the head, and may say when to try again; zero means when woken.
// wait reports false if there is no room in q, limit passes (zero is none) or
// the call is stopped.
func (c *Call) wait(q *queue, sequence uint64, why Reason, limit mono.Time, try func() (over bool, again mono.Time)) bool {
	var w *waiter
	defer func() { q.leave(w) }()
	for {
		var again mono.Time
		if q.leads(c.Settings.Priority, sequence) {
			var over bool
			if over, again = try(); over {
				return true
			}
		}
		if w == nil {
			w = c.join(q, sequence)
		}
		if w == nil || passed(limit, c.now) || !c.waitOnce(why, mono.Earliest(limit, again)) || w.shed {
			return false
		}
	}
}

func passed(limit, now mono.Time) bool { return !limit.IsZero() && !now.Before(limit) }

// waitOnce releases the host's lock, and sleeps until the given time (zero is for
// ever) or until woken. It reports false, and sets c.stopped, if the caller has
// given up or the settings are stale.
func (c *Call) waitOnce(why Reason, until mono.Time) bool {
	h, start, wake := c.Host, c.now, c.waker()
	if h.waiting == nil {
		h.waiting = map[chan struct{}]struct{}{}
	}
	h.waiting[wake] = struct{}{}
	c.counts.Waiting++
	c.unlock()
	wanted := c.Settings.Stale.Load() || c.Caller.Sleep(until, wake)
	c.lock()
	c.counts.Waiting--
	delete(h.waiting, wake)

	waited := c.now.Sub(start)
	c.counts.Waited += waited
	c.Report.Waits[why] += waited
	c.Report.Pending = true
	switch {
	case !wanted:
		c.stopped = Canceled
	case c.Settings.Stale.Load():
		c.stopped = Stale
	}
	return c.stopped == Admitted
}

// sleep waits until the given time, in no queue.
func (c *Call) sleep(why Reason, until mono.Time) bool {
	for c.now.Before(until) {
		if !c.waitOnce(why, until) {
			return false
		}
	}
	return true
}
