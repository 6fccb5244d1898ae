package admin

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/steady/steady"
)

const (
	bucketWidth = 10 * time.Second
	plotBuckets = 30 // five minutes
	lateBuckets = 6  // the last minute, by which a host is judged

	maxEvents      = 12     // kinds of event, for each row
	generationSize = 10_000 // rows; as many as a Transport has hosts
)

// A rowKey names one entry of [steady.Transport.Stats].
type rowKey struct{ host, partition, route string }

func keyOf(s *steady.HostStats) rowKey { return rowKey{s.Host, s.Partition, s.Route} }

// A recorder keeps the last minutes of each row. When its current generation is full it drops
// the previous one, so the rows that were called last are kept, and nothing is ever scanned.
type recorder struct {
	start time.Time

	mu                sync.RWMutex
	current, previous map[rowKey]*history
}

func record(t *steady.Transport) *recorder {
	r, next := &recorder{start: time.Now(), current: map[rowKey]*history{}}, t.Observe
	t.Observe = func(ctx context.Context, e steady.Event) {
		if e.Host != "" {
			r.historyOf(rowKey{e.Host, e.Partition, e.Route}).add(r.tick(), &e)
		}
		if next != nil {
			next(ctx, e)
		}
	}
	return r
}

// tick numbers the bucket of the present.
func (r *recorder) tick() int64 { return int64(time.Since(r.start) / bucketWidth) }

func (r *recorder) historyOf(key rowKey) *history {
	r.mu.RLock()
	h := r.current[key]
	r.mu.RUnlock()
	if h != nil {
		return h
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if h = r.current[key]; h != nil {
		return h
	}
	if h = r.previous[key]; h == nil {
		h = new(history)
	}
	if len(r.current) == generationSize {
		r.previous, r.current = r.current, map[rowKey]*history{}
	}
	r.current[key] = h
	return h
}

// find returns a row's history, or an empty one, and changes nothing.
func (r *recorder) find(key rowKey) *history {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if h := r.current[key]; h != nil {
		return h
	}
	if h := r.previous[key]; h != nil {
		return h
	}
	return new(history)
}

// A tally counts what ended in a span of time.
type tally struct {
	// Attempts.
	Answered uint32 `json:"answered"`
	Refused  uint32 `json:"refused"` // by the server's rate limit
	Failed   uint32 `json:"failed"`

	// Calls.
	Calls   uint32  `json:"calls"`
	GaveUp  uint32  `json:"gave_up"`
	Limited uint32  `json:"limited"` // of those that gave up: because of a limit, set or learned
	Held    uint32  `json:"held"`    // waits for such a limit
	Took    seconds `json:"took"`
	Waited  seconds `json:"waited"`
}

func (t tally) Attempts() uint32 { return t.Answered + t.Refused + t.Failed }

// Mean is the time that a call took.
func (t tally) Mean() seconds { return t.Took / seconds(max(t.Calls, 1)) }

func (t *tally) add(u *tally) {
	t.Answered, t.Refused, t.Failed = t.Answered+u.Answered, t.Refused+u.Refused, t.Failed+u.Failed
	t.Calls, t.GaveUp, t.Limited, t.Held = t.Calls+u.Calls, t.GaveUp+u.GaveUp, t.Limited+u.Limited, t.Held+u.Held
	t.Took, t.Waited = t.Took+u.Took, t.Waited+u.Waited
}

func (t *tally) count(e *steady.Event) {
	switch e.Kind {
	case steady.EventAttempt:
		switch e.Reason {
		case "":
			t.Answered++
		case steady.ReasonRateLimit:
			t.Refused++
		case steady.ReasonCanceled: // says nothing of the host
		default:
			t.Failed++
		}
	case steady.EventRetry, steady.EventWait:
		t.Waited += seconds(e.Wait)
		if isLimit(e.Reason) {
			t.Held++
		}
	case steady.EventCall:
		t.Calls++
		t.Took += seconds(e.Took)
		if e.Reason != "" {
			t.GaveUp++
		}
		if isLimit(e.Reason) {
			t.Limited++
		}
	}
}

func isLimit(r steady.Reason) bool {
	return r == steady.ReasonPacing || r == steady.ReasonQuota || r == steady.ReasonLimit
}

// A history is the past of one row.
type history struct {
	mu      sync.Mutex
	newest  int64              // the last tick that has a bucket
	buckets [plotBuckets]tally // by tick, as a ring
	events  []event            // the latest first
}

func (h *history) add(tick int64, e *steady.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for t := max(h.newest, tick-plotBuckets) + 1; t <= tick; t++ {
		h.buckets[t%plotBuckets] = tally{}
	}
	h.newest = max(h.newest, tick)
	h.buckets[tick%plotBuckets].count(e)
	if notable(e) {
		h.remember(e)
	}
}

// remember counts repeats, so that a flood of one event does not push out the others.
func (h *history) remember(e *steady.Event) {
	latest := newEvent(e)
	if i := slices.IndexFunc(h.events, latest.repeats); i >= 0 {
		if old := h.events[i]; latest.Last.Sub(old.Last) < plotBuckets*bucketWidth {
			latest.First, latest.Count = old.First, old.Count+1
		}
		h.events = slices.Delete(h.events, i, i+1)
	}
	h.events = slices.Insert(h.events[:min(len(h.events), maxEvents-1)], 0, latest)
}

// read fills into with the buckets that end at tick, oldest first.
func (h *history) read(tick int64, into []tally) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range into {
		if t := tick - int64(len(into)-1-i); t >= 0 && t <= h.newest && t > h.newest-plotBuckets {
			into[i] = h.buckets[t%plotBuckets]
		}
	}
}

func (h *history) lastMinute(tick int64) (sum tally) {
	var buckets [lateBuckets]tally
	h.read(tick, buckets[:])
	for i := range buckets {
		sum.add(&buckets[i])
	}
	return sum
}

func (h *history) recentEvents() []event {
	h.mu.Lock()
	defer h.mu.Unlock()
	return append([]event{}, h.events...)
}
