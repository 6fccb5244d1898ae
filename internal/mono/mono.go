// Package mono tells the time by the monotonic clock alone. A [time.Time] takes two
// clocks to read and three words to keep, and its arithmetic is not inlined, which
// together is a large part of a healthy call. So it is used only where a time comes
// from the user, or goes to them.
package mono

import (
	"math"
	"time"
)

// A Time is an instant in this process. Its methods are those of [time.Time], and
// min and max work too. The zero value is over a century before [Now].
type Time int64

// atStart is the Time of start. It leaves room for the longest wait, and for the clock
// of testing/synctest, which begins in 2000.
const atStart = Time(150 * 365 * 24 * time.Hour)

var start = time.Now()

// Now reads the clock.
func Now() Time { return atStart.Add(time.Since(start)) }

// From converts t, and keeps zero as zero. It measures from the present, because t
// may be by the wall clock, which drifts from the monotonic one.
func From(t time.Time) Time {
	if t.IsZero() {
		return 0
	}
	now := time.Now()
	return max(1, atStart.Add(now.Sub(start)).Add(t.Sub(now)))
}

// Wall is the inverse of [From].
func (t Time) Wall() time.Time {
	if t.IsZero() {
		return time.Time{}
	}
	now := time.Now()
	return now.Add(t.Sub(atStart.Add(now.Sub(start))))
}

// Add returns t+d. It stops at zero and at the top of the range, so that Sub cannot overflow.
func (t Time) Add(d time.Duration) Time { return t + max(-t, min(Time(d), math.MaxInt64-t)) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Before reports whether t is before u.
func (t Time) Before(u Time) bool { return t < u }

// After reports whether t is after u.
func (t Time) After(u Time) bool { return t > u }

// IsZero reports whether t is unset.
func (t Time) IsZero() bool { return t == 0 }

// Earliest is the earlier of two times, where zero is never.
func Earliest(a, b Time) Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
