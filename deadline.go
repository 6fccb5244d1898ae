package steady

import (
	"context"
	"net/http"
	"time"
)

// ended says why the caller no longer wants the call, or nil. The error of a
// cancelled request varies, and Client.Timeout races req.Cancel against the
// context, so this asks both and the clock.
func (c *call) ended() error {
	if c.ctx.Err() != nil {
		return contextError(c.ctx)
	}
	if !legacyCancelled(c.req) {
		return nil
	}
	if deadline, ok := c.ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return context.Canceled
}

func legacyCancel(req *http.Request) <-chan struct{} {
	return req.Cancel //nolint:staticcheck // Client.Timeout still cancels through it
}

func legacyCancelled(req *http.Request) bool {
	if cancel := legacyCancel(req); cancel != nil {
		select {
		case <-cancel:
			return true
		default:
		}
	}
	return false
}

// deadline is the earlier of the caller's and Timeout.Total's, or zero.
func (c *call) deadline() time.Time {
	deadline, _ := c.ctx.Deadline()
	return earliest(deadline, c.total)
}

// lastStart is the latest time that is worth waiting until, or zero if there is
// no deadline. It leaves a tenth of the remaining time for the attempt.
func (c *call) lastStart(now time.Time) time.Time {
	deadline := c.deadline()
	if deadline.IsZero() {
		return deadline
	}
	return deadline.Add(-min(deadline.Sub(now)/10, time.Second))
}

// inTime reports whether an attempt could start at the given time.
func (c *call) inTime(now, at time.Time) bool {
	deadline := c.deadline()
	return deadline.IsZero() || latest(now, at).Before(deadline)
}

// sleep waits until the given time (zero is for ever) or until woken. It
// reports false if the caller gave up.
func (c *call) sleep(until time.Time, wake <-chan struct{}) bool {
	var due <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(time.Until(until))
		defer timer.Stop()
		due = timer.C
	}
	select {
	case <-due:
	case <-wake:
	case <-c.ctx.Done():
	case <-legacyCancel(c.req):
	}
	return c.ended() == nil
}
