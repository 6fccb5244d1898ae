package bench

import (
	"net/http"
	"time"
)

const sec = time.Second

var (
	unavailable = reply{status: http.StatusServiceUnavailable}
	serverError = reply{status: http.StatusInternalServerError}
	tooMany     = reply{status: http.StatusTooManyRequests, retryAfter: "1"}

	tooManyNoHint = reply{status: http.StatusTooManyRequests}
)

// flaky gives the bad reply to a share of the attempts, each by its own chance.
func flaky(share float64, bad reply) *server {
	return newServer(func(a attempt) reply {
		if a.chance(share) {
			return bad
		}
		return reply{}
	})
}

// down answers 503 in [from, to) and counts the attempts it turns away.
func down(from, to time.Duration, hits *int) *server {
	return newServer(func(a attempt) reply {
		if a.at >= from && a.at < to {
			*hits++
			return unavailable
		}
		return reply{}
	})
}

// limited gives the refusal to what is not admitted, and counts it.
func limited(limit limiter, refusal reply, refused *int) *server {
	return newServer(func(a attempt) reply {
		if limit.admits(a.at) {
			return reply{}
		}
		*refused++
		return refusal
	})
}

const capacity = 250.0 // requests a second, of a healthy fifo

// fifo is one worker and an unbounded queue. An attempt's place is booked on
// arrival and is not given back when the client leaves.
type fifo struct{ free, worst time.Duration }

func (q *fifo) serve(a attempt, rate float64) reply {
	q.free = max(q.free, a.at) + time.Duration(float64(sec)/rate)
	q.worst = max(q.worst, q.free-a.at)
	return reply{after: q.free - a.at}
}

// degrading serves at the healthy rate, but for work that starts in [from, to).
func (q *fifo) degrading(healthy, degraded float64, from, to time.Duration) handler {
	return func(a attempt) reply {
		if start := max(q.free, a.at); start >= from && start < to {
			return q.serve(a, degraded)
		}
		return q.serve(a, healthy)
	}
}
