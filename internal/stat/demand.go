package stat

import (
	"time"

	"github.com/steady/steady/internal/mono"
)

// A trend is that many new peaks, and an eighth more callers: a pool may have a few other callers beside it.
const leastPeaks = 4

// Demand tells a service from a pool of workers, once their calls are made to wait.
//
// A service's calls keep coming, so the number of callers keeps making new peaks,
// a queue only grows, and it is kinder to turn calls away. A pool's calls stop
// coming, and each one that is turned away costs it a job. A pool that was taken
// for a service gives itself away then: quick failures bring its next calls sooner.
type Demand struct {
	since      mono.Time
	base, peak int
	peaks      [leastPeaks]time.Duration // when the latest were made, from since, oldest first
	arrivals   Sum
	shedRate   float64 // of arrivals, when calls were first turned away; 0 before
}

// Watch starts afresh, with that many callers in flight or waiting.
func (d *Demand) Watch(now mono.Time, callers int) {
	*d = Demand{since: now, base: callers, peak: callers, arrivals: d.arrivals}
}

// Arrive notes a new call, which is one of that many callers.
func (d *Demand) Arrive(now mono.Time, callers int) {
	d.arrivals.Add(now, time.Second, 1)
	switch {
	case d.Shedding() && d.arrivals.Value(now, time.Second) > 3*d.shedRate+10:
		d.Watch(now, callers)
	case callers > d.peak:
		copy(d.peaks[:], d.peaks[1:])
		d.peak, d.peaks[leastPeaks-1] = callers, now.Sub(d.since)
	}
}

// Rose reports whether the number of callers has made a new peak since Watch.
func (d *Demand) Rose() bool { return d.peak > d.base }

// Growing reports whether it was still making them that long after Watch.
func (d *Demand) Growing(after time.Duration) bool {
	return d.peaks[0] >= after/2 && d.peaks[leastPeaks-1] >= after && 8*d.peak >= 9*d.base
}

// Shed notes that calls are turned away from now on. If they then come much
// faster, the callers were a pool, and the watch starts afresh.
func (d *Demand) Shed(now mono.Time) {
	if !d.Shedding() {
		d.shedRate = max(d.arrivals.Value(now, time.Second), 1)
	}
}

// Shedding reports whether Shed has been called during this watch.
func (d *Demand) Shedding() bool { return d.shedRate > 0 }
