// Package stat has the running statistics that the control laws share.
package stat

import (
	"math"
	"time"

	"github.com/steady/steady/internal/mono"
)

// A Sum decays exponentially, so it measures the recent past. The zero value is
// empty. Each Sum must always be given the same time constant. With one of a
// second, a sum of ones is a rate.
type Sum struct {
	sum float64
	at  mono.Time
}

// Value returns the sum at now, and changes nothing.
func (s *Sum) Value(now mono.Time, span time.Duration) float64 {
	v := *s
	v.Add(now, span, 0)
	return v.sum
}

// Add adds x at now.
func (s *Sum) Add(now mono.Time, span time.Duration, x float64) {
	// Decaying in steps keeps math.Exp off most healthy calls.
	if elapsed := now.Sub(s.at); elapsed > span/256 {
		s.sum *= math.Exp(-float64(elapsed) / float64(span))
		s.at = now
	}
	s.sum += x
}

// Set replaces the sum at now.
func (s *Sum) Set(now mono.Time, x float64) { s.sum, s.at = x, now }
