package steady

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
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

// redact takes the request's URL and credentials out of the text of a base's
// error. It still unwraps to the original.
func redact(err error, req *http.Request) error {
	secrets := []string{req.URL.String(), req.URL.Redacted()}
	if u := (*url.Error)(nil); errors.As(err, &u) {
		secrets = append(secrets, u.URL)
	}
	text := err.Error()
	for _, s := range secrets {
		if s != "" {
			text = strings.ReplaceAll(text, s, hideSecrets(s))
		}
	}
	if q := req.URL.RawQuery; strings.Contains(q, "=") {
		text = strings.ReplaceAll(text, q, hidden)
	}
	hide := func(s string) {
		if len(s) >= 8 { // a shorter one would match ordinary words
			text = strings.ReplaceAll(text, s, hidden)
		}
	}
	for s := range credentials(req) {
		hide(s)
		hide(s[strings.IndexAny(s, " =")+1:]) // without "Bearer" or a cookie's name
	}
	for _, values := range req.URL.Query() {
		for _, v := range values {
			hide(v)
		}
	}
	if text == err.Error() {
		return err
	}
	return &redactedError{text, err}
}

const hidden = "[hidden]"

// hideSecrets cuts the query and the user from something that may be a URL.
func hideSecrets(s string) string {
	if before, _, ok := strings.Cut(s, "?"); ok {
		s = before + "?" + hidden
	}
	if at := strings.LastIndex(s, "@"); at >= 0 {
		start := 0
		if i := strings.Index(s[:at], "://"); i >= 0 {
			start = i + len("://")
		}
		s = s[:start] + hidden + s[at:]
	}
	return s
}

type redactedError struct {
	text string
	err  error
}

func (e *redactedError) Error() string { return e.text }
func (e *redactedError) Unwrap() error { return e.err }
