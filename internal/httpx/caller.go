package httpx

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/steady/steady/internal/memory"
	"github.com/steady/steady/internal/mono"
)

// A Caller tells how long the maker of a request will wait for it.
type Caller struct {
	Request *http.Request
	Total   mono.Time // a deadline beside the context's; zero is none

	Memory *memory.Budget // pays for what is read ahead on its behalf
}

// Err says why the caller no longer wants the request, or nil. The error of a
// cancelled request varies, and Client.Timeout races Request.Cancel against the
// context, so this asks both and the clock.
func (c *Caller) Err() error {
	ctx := c.Request.Context()
	if ctx.Err() != nil {
		return ContextError(ctx)
	}
	select {
	case <-c.legacyCancel():
	default:
		return nil
	}
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return context.Canceled
}

func (c *Caller) legacyCancel() <-chan struct{} {
	return c.Request.Cancel //nolint:staticcheck // Client.Timeout still cancels through it
}

// ContextError says why ctx ended. It matches both ctx.Err and the caller's cause.
func ContextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// Deadline is the earlier of the context's and Total, or zero.
func (c *Caller) Deadline() mono.Time {
	deadline, _ := c.Request.Context().Deadline()
	return mono.Earliest(mono.From(deadline), c.Total)
}

// LastStart is the latest time that is worth waiting until, or zero if there is
// no deadline. It leaves a tenth of the remaining time, up to 1 s, for the attempt.
func (c *Caller) LastStart(now mono.Time) mono.Time {
	deadline := c.Deadline()
	if deadline.IsZero() {
		return deadline
	}
	return deadline.Add(-min(deadline.Sub(now)/10, time.Second))
}

// InTime reports whether an attempt could start at the given time.
func (c *Caller) InTime(at mono.Time) bool {
	deadline := c.Deadline()
	return deadline.IsZero() || at.Before(deadline)
}

// Sleep waits until the given time (zero is for ever) or until woken. It
// reports false if the caller gave up.
func (c *Caller) Sleep(until mono.Time, wake <-chan struct{}) bool {
	var due <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(until.Sub(mono.Now()))
		defer timer.Stop()
		due = timer.C
	}
	select {
	case <-due:
	case <-wake:
	case <-c.Request.Context().Done():
	case <-c.legacyCancel():
	}
	return c.Err() == nil
}
