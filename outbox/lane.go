package outbox

import (
	"container/heap"
	"time"

	"github.com/steady/steady/outbox/driver"
)

// A lane is what one dispatcher knows of a [driver.Lane].
type lane struct {
	driver.Lane
	host string // whose slots it uses

	due      bool // the store may have entries that are due
	wanted   bool // it is part of the next claim
	claiming bool // it is part of the claim under way
	reserved int  // slots that wait for a claim
	working  int  // entries that are being sent, stored or reported
	probing  bool // its last request timed out or was held, so it sends one at a time

	// A lane whose host answers quickly claims ahead, and stores results behind, so that a slot
	// never waits for the store. lead is by how many entries.
	lead    int
	ahead   []driver.Entry
	aheadAt time.Time

	queued bool      // see fairQueue
	at     time.Time // see schedule
	index  int       // in the schedule, from 1
}

func (l *lane) idle() bool {
	return !l.due && !l.wanted && !l.claiming && !l.queued && l.index == 0 && l.working == 0 && len(l.ahead) == 0
}

// A schedule is a heap of lanes, by when each is next worth a look.
type schedule []*lane

// add plans a look at l, unless an earlier one is planned.
func (s *schedule) add(l *lane, at time.Time) {
	switch {
	case l.index == 0:
		l.at = at
		heap.Push(s, l)
	case at.Before(l.at):
		l.at = at
		heap.Fix(s, l.index-1)
	}
}

// popDue returns nil if no lane is due.
func (s *schedule) popDue(now time.Time) *lane {
	if len(*s) == 0 || (*s)[0].at.After(now) {
		return nil
	}
	return heap.Pop(s).(*lane)
}

// until is the wait for the first lane, but no more than most.
func (s schedule) until(now time.Time, most time.Duration) time.Duration {
	if len(s) == 0 {
		return most
	}
	return min(s[0].at.Sub(now), most)
}

func (s schedule) Len() int           { return len(s) }
func (s schedule) Less(i, j int) bool { return s[i].at.Before(s[j].at) }

func (s schedule) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i+1, j+1
}

func (s *schedule) Push(x any) {
	l := x.(*lane)
	*s = append(*s, l)
	l.index = len(*s)
}

func (s *schedule) Pop() any {
	last := len(*s) - 1
	l := (*s)[last]
	(*s)[last], *s, l.index = nil, (*s)[:last], 0
	return l
}

// A fairQueue holds the lanes that want a slot. Hosts take turns, and so do the lanes of a host.
// Hosts in trouble wait apart and share every other turn, however many they are.
type fairQueue struct {
	hosts map[string]*hostQueue
	turns [2][]*hostQueue // the sound hosts, and those in trouble
	side  int             // of turns, that went last
}

type hostQueue struct {
	name    string
	lanes   []*lane
	inTurns bool
	blocked bool // it has all the slots that it may
}

func (q *fairQueue) empty() bool { return len(q.hosts) == 0 }

func (q *fairQueue) hostOf(l *lane) *hostQueue {
	if q.hosts[l.host] == nil {
		q.hosts[l.host] = &hostQueue{name: l.host}
	}
	return q.hosts[l.host]
}

func (q *fairQueue) push(l *lane) {
	if !l.queued {
		h := q.hostOf(l)
		h.lanes, l.queued = append(h.lanes, l), true
		q.giveTurn(h)
	}
}

func (q *fairQueue) giveTurn(h *hostQueue) {
	if h.inTurns || h.blocked {
		return
	}
	side := 0
	if h.lanes[0].probing {
		side = 1
	}
	q.turns[side], h.inTurns = append(q.turns[side], h), true
}

// serve calls f with the lane whose turn it is, and reports false if there is none. If f returns
// false, the lane keeps its place, and its host has no turn until unblock.
func (q *fairQueue) serve(f func(*lane) bool) bool {
	if len(q.turns[1-q.side]) > 0 {
		q.side = 1 - q.side
	}
	if len(q.turns[q.side]) == 0 {
		return false
	}
	h := q.turns[q.side][0]
	q.turns[q.side] = q.turns[q.side][1:]
	l := h.lanes[0]
	l.queued = false
	if f(l) { // which may push l again
		h.lanes = h.lanes[1:]
	} else {
		l.queued, h.blocked = true, true
	}
	if h.inTurns = false; len(h.lanes) == 0 {
		delete(q.hosts, h.name)
	} else {
		q.giveTurn(h)
	}
	return true
}

func (q *fairQueue) unblock(host string) {
	if h := q.hosts[host]; h != nil && h.blocked {
		h.blocked = false
		q.giveTurn(h)
	}
}
