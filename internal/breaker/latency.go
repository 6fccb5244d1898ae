package breaker

import "time"

const (
	slowAnswer     = 10 * time.Second
	slowAnswers    = 8
	baselineMemory = 5 * time.Minute // of slow answers, before a host that was quick counts as slow
)

// baseline tells whether a host's answers are slow by nature.
type baseline struct {
	quickAt, slowSince time.Time
	slow               int           // answers since the last quick one
	least              time.Duration // of those
	usual              time.Duration // least, once it is taken for the host's nature
}

func (t *baseline) observe(now time.Time, took time.Duration) {
	if took < slowAnswer {
		*t = baseline{quickAt: now}
		return
	}
	if t.slow++; t.slow == 1 {
		t.slowSince, t.least = now, took
	}
	t.least = min(t.least, took)
	if t.slow >= slowAnswers && (t.quickAt.IsZero() || now.Sub(t.slowSince) >= baselineMemory) {
		t.usual = t.least
	}
}
