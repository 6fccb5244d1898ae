package steady

import "time"

// limiter enforces a Limit. Its token bucket is one time: when the bucket
// will be full again.
type limiter struct {
	line            line
	fullAt, takenAt time.Time
	inFlight        int
}

func (p *Limit) set() bool { return p.Rate > 0 || p.Concurrent > 0 }

// slot is when the request that has ahead others before it may go under p.Rate.
func (l *limiter) slot(now time.Time, p *Limit, ahead int) time.Time {
	if p.Rate <= 0 {
		return now
	}
	from, intervals := latest(l.full(p), now.Add(-slack)), ahead+1-p.Burst
	if intervals < 0 {
		return from.Add(-p.intervals(-intervals))
	}
	return from.Add(p.intervals(intervals))
}

// full is fullAt under p. A bucket is at worst empty, whatever slower Limit drew on it before.
func (l *limiter) full(p *Limit) time.Time {
	if refilled := l.takenAt.Add(p.intervals(p.Burst)); refilled.Before(l.fullAt) {
		return refilled
	}
	return l.fullAt
}

func (p *Limit) intervals(n int) time.Duration {
	return duration(float64(n) * float64(time.Second) / p.Rate)
}

// take admits a request that has waited since then. If it cannot, it says when
// to try again: a zero time means when a request ends.
func (l *limiter) take(now, since time.Time, p *Limit) (bool, time.Time) {
	if p.Concurrent > 0 && l.inFlight >= p.Concurrent {
		return false, time.Time{}
	}
	if at := l.slot(now, p, 0); now.Before(at) {
		return false, at
	}
	if p.Rate > 0 {
		l.fullAt, l.takenAt = latest(l.full(p), slotTime(now, since)).Add(p.intervals(1)), now
	}
	if p.Concurrent > 0 {
		l.inFlight++
	}
	return true, time.Time{}
}

// vacate gives back a place under Limit.Concurrent.
func (h *host) vacate() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.limiter.inFlight--
	h.limiter.line.wake()
}
