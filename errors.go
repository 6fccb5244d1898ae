package steady

import (
	"context"
	"errors"
	"fmt"
	"time"
)

var (
	// ErrCircuitOpen is the cause of a call that a host's breaker stopped.
	ErrCircuitOpen = errors.New("circuit breaker is open")

	// ErrRateLimited is the cause of a call that a [Limit] could not admit in time.
	ErrRateLimited = errors.New("the client's limit for this host cannot admit the call in time")
)

// Error is the failure of a call that has no response to show.
type Error struct {
	Attempts  int
	MaybeSent bool      // false only if no attempt can have reached the server
	RetryAt   time.Time // zero if unknown
	Err       error

	final bool // a retry loop above should not begin again
}

func (e *Error) Error() string {
	if e.Attempts > 1 {
		return fmt.Sprintf("steady: after %d attempts: %v", e.Attempts, e.Err)
	}
	return fmt.Sprintf("steady: %v", e.Err)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// Timeout reports whether the cause is a timeout, as [net.Error] asks.
func (e *Error) Timeout() bool { return isTimeout(e.Err) }

// Temporary completes [net.Error]. It is the same as Timeout.
func (e *Error) Temporary() bool { return e.Timeout() }

// As lets the AWS and Azure SDKs find, through [errors.As], the methods that
// stop their own retries, once steady has retried or refused the call.
func (e *Error) As(target any) bool { return e.final && errors.As(noMoreRetries{}, target) }

func isTimeout(err error) bool {
	var t interface{ Timeout() bool }
	return errors.Is(err, context.DeadlineExceeded) || errors.As(err, &t) && t.Timeout()
}

// A timeoutError names the field of Timeout that ran out.
type timeoutError string

const (
	errAttemptTimeout timeoutError = "Timeout.Attempt"
	errTotalTimeout   timeoutError = "Timeout.Total"
	errIdleTimeout    timeoutError = "Timeout.Idle"
)

func (e timeoutError) Error() string      { return string(e) + " exceeded" }
func (timeoutError) Timeout() bool        { return true }
func (timeoutError) Temporary() bool      { return true }
func (timeoutError) Is(target error) bool { return target == context.DeadlineExceeded }

// Permanent marks err as not worth another attempt, for [Do] and for a
// [Transport] whose Base returns it. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// contextError says why ctx ended. It matches both ctx.Err and the caller's cause.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// after is err, with the failure that came before it if there was one.
func after(err, last error) error {
	if last == nil || errors.Is(err, last) {
		return err
	}
	if errors.Is(err, context.Canceled) && isTimeout(last) { // or it would pass for a timeout
		last = errors.New(last.Error())
	}
	return fmt.Errorf("%w (last failure: %w)", err, last)
}
