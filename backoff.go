package steady

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"time"
)

// forever bounds every wait, so that the sum of two cannot overflow.
const forever = 100 * 365 * 24 * time.Hour

func duration(nanoseconds float64) time.Duration {
	return time.Duration(min(nanoseconds, float64(forever)))
}

// backoff yields the waits of one call.
type backoff struct {
	retries int
	last    time.Duration
}

func (b *backoff) next(r *Retry) time.Duration {
	if r.BaseDelay < 0 {
		return 0
	}
	base, ceiling := float64(r.BaseDelay), float64(forever)
	if r.MaxDelay > 0 {
		ceiling = float64(r.MaxDelay)
	}
	d := min(ceiling, base*math.Pow(r.Multiplier, float64(b.retries)))
	switch r.Jitter {
	case FullJitter:
		d *= rand.Float64()
	case EqualJitter:
		d *= (1 + rand.Float64()) / 2
	case DecorrelatedJitter:
		d = min(ceiling, base+rand.Float64()*(3*max(base, float64(b.last))-base))
	}
	b.retries++
	b.last = duration(d)
	return b.last
}

// Next judges attempt n, counted from 1, for a caller that schedules its own
// attempts, such as a queue. It says whether the response or error is worth
// another, and the wait before it: the backoff plus the server's hint, however
// long. A 409 after the first attempt is taken for "still in progress".
//
// Unset fields take the built-in defaults. Attempts, MaxRetryAfter and the
// safety of sending again are left to the caller, who must still close resp.Body.
func (r Retry) Next(n int, resp *http.Response, err error) (wait time.Duration, again bool) {
	if resp == nil && err == nil || errors.Is(err, context.Canceled) {
		return 0, false
	}
	r = Policy{Retry: r}.withDefaults().Retry
	o := outcome{resp: resp, err: err}
	o.classify(&r, n > 1)
	o.overrule(&r)
	if o.stop != "" {
		return 0, false
	}
	// Decorrelated jitter depends on the waits before it; 64 are as good as all.
	b := backoff{retries: max(0, n-64)}
	for range min(max(n, 1), 64) {
		b.next(&r)
	}
	return max(o.hint, hintIn(err, time.Now())) + b.last, true
}
