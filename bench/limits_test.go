package bench

import (
	"math"
	"time"
)

// A limiter is a server's rate limit. It charges cost for a request that it admits.
type limiter func(at time.Duration, cost float64) decision

type decision struct {
	admitted  bool
	remaining float64
	retryIn   time.Duration // until a refused request would be admitted
	fullIn    time.Duration // until the whole quota is back
}

func (l limiter) admits(at time.Duration) bool { return l(at, 1).admitted }

// bucketOf starts full, and refills at rate tokens a second.
func bucketOf(size, rate float64) limiter {
	var debt float64
	var last time.Duration
	return func(at time.Duration, cost float64) decision {
		debt = max(0, debt-rate*(at-last).Seconds())
		last = at
		if lack := debt + cost - size; lack > 0 {
			return decision{remaining: size - debt, retryIn: seconds(lack / rate), fullIn: seconds(debt / rate)}
		}
		debt += cost
		return decision{admitted: true, remaining: size - debt, fullIn: seconds(debt / rate)}
	}
}

// windowOf admits size in each period. The first period began elapsed ago.
func windowOf(size float64, period, elapsed time.Duration) limiter {
	remaining, end := size, period-elapsed
	return func(at time.Duration, cost float64) decision {
		for at >= end {
			remaining, end = size, end+period
		}
		if cost > remaining {
			return decision{remaining: remaining, retryIn: end - at, fullIn: end - at}
		}
		remaining -= cost
		return decision{admitted: true, remaining: remaining, fullIn: end - at}
	}
}

func tokenBucket(rate float64) limiter { return bucketOf(rate, rate) }
func fixedWindow(rate float64) limiter { return windowOf(rate, sec, 0) }

func seconds(s float64) time.Duration { return time.Duration(math.Round(s * float64(sec))) }
