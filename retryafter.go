package steady

import (
	"errors"
	"net/http"
	"time"

	"github.com/steady/steady/internal/hint"
	"github.com/steady/steady/internal/timeutil"
)

// readHints finds the wait that the server asks for, and reports whether the
// response is a rate limit. A hint is a floor: the backoff is added to it, which
// keeps the callers that got it from returning as one.
func (o *outcome) readHints() bool {
	wait, told := hint.RetryAfter(o.resp.Header)
	o.hint = o.pause
	if wait > 0 { // it outranks a reset, which may be that of a full refill
		o.hint = wait
		if o.pause > 0 {
			o.pause = wait
		}
	}
	switch status := o.resp.StatusCode; {
	case status != http.StatusForbidden:
		return status == http.StatusTooManyRequests
	case told || o.pause > 0:
		return true
	case hint.SecondaryLimit(o.resp):
		o.hint = hint.SecondaryLimitWait
		return true
	}
	return false
}

// hintIn is the wait that an error asks for, by a RetryAfter method or as an
// [*Error] with RetryAt set.
func hintIn(err error, now time.Time) (wait time.Duration) {
	var (
		told interface{ RetryAfter() time.Duration }
		ours *Error
	)
	if errors.As(err, &told) {
		wait = told.RetryAfter()
	} else if errors.As(err, &ours) && !ours.RetryAt.IsZero() {
		wait = ours.RetryAt.Sub(now)
	}
	return min(max(wait, 0), timeutil.Forever)
}
