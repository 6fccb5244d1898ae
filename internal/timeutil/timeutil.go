// Package timeutil has arithmetic on waits that cannot overflow.
package timeutil

import (
	"time"

	"github.com/steady/steady/internal/mono"
)

// Forever bounds every wait, so that the sum of two cannot overflow.
const Forever = 100 * 365 * 24 * time.Hour

// Duration converts nanoseconds, up to [Forever].
func Duration(nanoseconds float64) time.Duration {
	return time.Duration(min(nanoseconds, float64(Forever)))
}

// Slack is how late a timer may fire without a queue losing slots to it.
const Slack = 10 * time.Millisecond

// SlotTime is the time to book for a slot that is taken now, by a call that has
// waited since then. It is up to [Slack] in the past.
func SlotTime(now, since mono.Time) mono.Time { return max(since, now.Add(-Slack)) }
