package steady

import (
	"math"
	"time"
)

// fading is a sum that decays exponentially, so it measures the recent past.
type fading struct {
	sum float64
	at  time.Time
}

// add adds x to a sum with time constant span, and returns the sum.
func (f *fading) add(now time.Time, span time.Duration, x float64) float64 {
	// Decaying in steps keeps math.Exp off most healthy calls.
	if elapsed := now.Sub(f.at); elapsed > span/256 {
		f.sum *= math.Exp(-float64(elapsed) / float64(span))
		f.at = now
	}
	f.sum += x
	return f.sum
}

const (
	budgetFloor = 20 // with budgetSpan, lets a quiet client waste 2 retries a second
	budgetSpan  = 10 * time.Second
)

// budget limits the retries that a host's callers waste. A call that succeeds
// pays back what it took, so retries that work are free. Fading sizes the
// balance to the traffic, and refills it after an outage.
type budget struct{ net fading }

func (b *budget) balance(now time.Time) float64 { return budgetFloor + b.net.add(now, budgetSpan, 0) }

func (b *budget) take(now time.Time) bool {
	if b.balance(now) < 1 {
		return false
	}
	b.net.add(now, budgetSpan, -1)
	return true
}

func (b *budget) earn(now time.Time, retries float64) { b.net.add(now, budgetSpan, retries) }
