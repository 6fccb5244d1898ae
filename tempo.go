package steady

import "time"

const (
	slowAnswer   = 10 * time.Second
	tempoMemory  = 5 * time.Minute // an overload that slows every answer for this long is taken for nature
	tempoRefresh = 10 * time.Second
)

// tempo tells whether a host's answers are all slow by nature.
type tempo struct {
	quickAt time.Time // of the last answer that was seen to be quick
	slow    bool
}

// settled reports whether a quick answer is so recent that calls need not be timed.
func (t *tempo) settled(now time.Time) bool { return now.Sub(t.quickAt) < tempoRefresh }

func (t *tempo) observe(now time.Time, took time.Duration) {
	if took < slowAnswer {
		t.quickAt = now
	}
	t.slow = now.Sub(t.quickAt) >= tempoMemory
}
