// Package timeutil has arithmetic on deadlines and waits that cannot overflow.
package timeutil

import "time"

// Forever bounds every wait, so that the sum of two cannot overflow.
const Forever = 100 * 365 * 24 * time.Hour

// Duration converts nanoseconds, up to [Forever].
func Duration(nanoseconds float64) time.Duration {
	return time.Duration(min(nanoseconds, float64(Forever)))
}

// Earliest is the earlier of two times, where zero is never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Latest is the later of two times.
func Latest(a, b time.Time) time.Time {
	if a.Before(b) {
		return b
	}
	return a
}

// Slack is how late a timer may fire without a queue losing slots to it.
const Slack = 10 * time.Millisecond

// SlotTime is the time to book for a slot that is taken now, by a call that has
// waited since then. It is up to [Slack] in the past.
func SlotTime(now, since time.Time) time.Time { return Latest(since, now.Add(-Slack)) }
