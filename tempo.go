package steady

import "time"

const (
	slowAnswer   = 10 * time.Second
	slowAnswers  = 8
	tempoMemory  = 5 * time.Minute // of slow answers, before a host that was quick counts as slow
	tempoRefresh = 10 * time.Second
)

// tempo tells whether a host's answers are slow by nature.
type tempo struct {
	quickAt, slowSince time.Time
	slow               int           // answers since the last quick one
	least              time.Duration // of those
	usual              time.Duration // least, once it is taken for the host's nature
}

// settled reports whether a quick answer is so recent that calls need not be timed.
func (t *tempo) settled(now time.Time) bool { return now.Sub(t.quickAt) < tempoRefresh }

func (t *tempo) observe(now time.Time, took time.Duration) {
	if took < slowAnswer {
		*t = tempo{quickAt: now}
		return
	}
	if t.slow++; t.slow == 1 {
		t.slowSince, t.least = now, took
	}
	t.least = min(t.least, took)
	if t.slow >= slowAnswers && (t.quickAt.IsZero() || now.Sub(t.slowSince) >= tempoMemory) {
		t.usual = t.least
	}
}
