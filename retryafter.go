package steady

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/steady/steady/internal/hint"
	"github.com/steady/steady/internal/timeutil"
)

// readHints finds the wait that the server asks for, and says whether the response
// is a rate limit. A hint is a floor: the backoff is added to it, which keeps the
// callers that got it from returning as one.
func (o *outcome) readHints() hint.Limit {
	wait, told := hint.RetryAfter(o.resp.Header)
	reset, spent := o.quotas.Spent()
	limit, inBody := hint.ErrorLimit(o.resp)
	// A wait header outranks a reset, which may be that of a full refill.
	o.hint = cmp.Or(wait, reset, inBody)
	if status := o.resp.StatusCode; status == http.StatusTooManyRequests || status == http.StatusForbidden && (told || spent) {
		return max(limit, hint.Passing)
	}
	return limit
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
