package delivery

import (
	"cmp"
	"container/heap"
	"time"
)

// An agenda orders lanes by when each is next worth a look. Ties go to the one that was added first.
type agenda struct {
	heap   visits
	byLane map[string]*visit
	added  uint64
}

type visit struct {
	lane  string
	at    time.Time
	order uint64
	index int
}

// add plans a visit, unless an earlier one is planned.
func (a *agenda) add(lane string, at time.Time) {
	if v := a.byLane[lane]; v != nil {
		if at.Before(v.at) {
			v.at = at
			heap.Fix(&a.heap, v.index)
		}
		return
	}
	if a.byLane == nil {
		a.byLane = map[string]*visit{}
	}
	a.added++
	a.byLane[lane] = &visit{lane: lane, at: at, order: a.added}
	heap.Push(&a.heap, a.byLane[lane])
}

func (a *agenda) empty() bool { return len(a.heap) == 0 }

func (a *agenda) due(now time.Time) bool { return !a.empty() && !a.heap[0].at.After(now) }

// until is the wait for the first visit, but no more than most.
func (a *agenda) until(now time.Time, most time.Duration) time.Duration {
	if a.empty() || a.due(now) {
		return most
	}
	return min(a.heap[0].at.Sub(now), most)
}

func (a *agenda) pop() *visit {
	v := heap.Pop(&a.heap).(*visit)
	delete(a.byLane, v.lane)
	return v
}

type visits []*visit

func (h visits) Len() int { return len(h) }

func (h visits) Less(i, j int) bool {
	return cmp.Or(h[i].at.Compare(h[j].at), cmp.Compare(h[i].order, h[j].order)) < 0
}

func (h visits) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *visits) Push(x any) {
	v := x.(*visit)
	v.index = len(*h)
	*h = append(*h, v)
}

func (h *visits) Pop() any {
	last := len(*h) - 1
	v := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return v
}
