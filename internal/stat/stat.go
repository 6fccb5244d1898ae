// Package stat has the running statistics that the control laws share.
package stat

import (
	"math"
	"time"
)

// A Sum decays exponentially, so it measures the recent past. The zero value is
// empty. Each Sum must always be given the same time constant.
type Sum struct {
	sum float64
	at  time.Time
}

// Value returns the sum at now, and changes nothing.
func (s *Sum) Value(now time.Time, span time.Duration) float64 {
	v := *s
	v.Add(now, span, 0)
	return v.sum
}

// Add adds x at now.
func (s *Sum) Add(now time.Time, span time.Duration, x float64) {
	// Decaying in steps keeps math.Exp off most healthy calls.
	if elapsed := now.Sub(s.at); elapsed > span/256 {
		s.sum *= math.Exp(-float64(elapsed) / float64(span))
		s.at = now
	}
	s.sum += x
}

const runMemory = 16 // successes, over which the mean run is taken

// MeanRun updates the mean run of failures, once a success has ended run.
func MeanRun(mean float64, run int) float64 {
	if mean += (float64(run) - mean) / runMemory; mean < 0.001 {
		return 0 // subnormal numbers are slow
	}
	return mean
}

// UnlikelyRun is a run of failures that chance would hardly give: 5 on a healthy
// host, about 15 where half the attempts fail, and about 95 where nine in ten do.
func UnlikelyRun(mean float64) int { return int(5.9 + 10*mean) }
