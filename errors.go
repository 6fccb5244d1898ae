package steady

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/replay"
)

// ErrRateLimited is the cause of a call that a [Limit] could not admit in time.
var ErrRateLimited = errors.New("the client's limit for this host cannot admit the call in time")

// Error is the failure of a call that has no response to show.
type Error struct {
	Attempts  int
	MaybeSent bool      // false only if no attempt can have reached the server
	RetryAt   time.Time // the next probe of the breaker, or token of the limit, that stopped it; zero if unknown
	Err       error

	final bool // a retry loop above should not begin again
	why   Reason
}

// noRetry explains the reasons to stop that the cause does not show.
var noRetry = map[Reason]string{
	ReasonBody:     "the request body cannot be sent again",
	ReasonUnsafe:   "the request may have run, and has no idempotency key",
	ReasonBudget:   "the host's retry budget is used up",
	ReasonDeadline: "the next attempt would start after the deadline",
}

func (e *Error) Error() string {
	text := fmt.Sprint(e.Err)
	if e.Attempts > 1 {
		text = fmt.Sprintf("after %d attempts: %s", e.Attempts, text)
	}
	if why := noRetry[e.why]; why != "" {
		text += "; not retried: " + why
	}
	return "steady: " + text
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// Timeout reports whether the cause is a timeout, as [net.Error] asks.
func (e *Error) Timeout() bool { return httpx.IsTimeout(e.Err) }

// Temporary completes [net.Error]. It is the same as Timeout.
func (e *Error) Temporary() bool { return e.Timeout() }

// As lets the AWS and Azure SDKs find, through [errors.As], the methods that
// stop their own retries, once steady has retried or refused the call.
func (e *Error) As(target any) bool { return e.final && errors.As(noMoreRetries{}, target) }

// Permanent marks err as not worth another attempt, for [Do] and for a
// [Transport] whose Base returns it. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return httpx.PermanentError{Err: err}
}

// blame finds the true cause of an attempt's error, and reports whether it lies
// with the caller: no verdict can then make another attempt worthwhile.
func (c *call) blame(o *outcome) bool {
	sent, upload, fate := c.req, (*replay.Reader)(nil), httpx.Fate{}
	if a := o.attempt; a != nil {
		sent, upload = &a.req, a.upload
		fate = a.fate(o.err)
		// Untraced, a failure to connect is proof only if no request went before it.
		o.unsent = fate.Unsent || a.trace == nil && httpx.Unconnected(o.err) &&
			(a.usage.Untouched() || a.replays.Load() < 0) && c.admission.Host.Conns.Traceable()
		if fate.Stopped {
			o.err = httpx.ErrReplayStopped
		}
	}
	if err := c.caller().Err(); err != nil {
		o.err, o.cause, o.stop = err, ReasonCanceled, ReasonCanceled
		if c.req.Context().Err() == context.DeadlineExceeded || err == context.DeadlineExceeded { //nolint:errorlint // a cause of the caller's own may wrap it
			o.health, o.cause = breaker.Timeout, ReasonTimeout
		}
		return true
	}
	switch fault := c.body.Fault(upload); {
	case fault != nil && !errors.As(o.err, new(httpx.TimeoutError)):
		o.err = fault
	case httpx.Malformed(sent, o.err):
		o.unsent = true
	case fate.Untrusted:
		o.err = httpx.UntrustedError{Err: o.err}
		return false
	case httpx.NoSuchHost(o.err) && c.admission.Host.Conns.AnsweredLately(mono.Now()):
		o.err = httpx.VanishedError{Err: o.err}
		return false
	default:
		return false
	}
	o.cause, o.stop = ReasonPermanent, ReasonPermanent
	return true
}

// classifyError takes an error for a passing network fault unless it is known
// not to be one: those of HTTP/2, and of other bases, have no exported types.
func (o *outcome) classifyError() {
	var below *Error
	switch {
	case httpx.IsPermanent(o.err) || httpx.Unencodable(o.err):
		o.cause, o.stop = ReasonPermanent, ReasonPermanent
	case httpx.Unusable(o.err):
		o.cause, o.stop, o.lost = ReasonPermanent, ReasonPermanent, true
	case errors.As(o.err, &below) && below.Attempts == 0:
		o.cause = ReasonNetwork
	case httpx.IsTimeout(o.err):
		o.health, o.cause = breaker.Timeout, ReasonTimeout
	default:
		o.health, o.cause = breaker.Failure, ReasonNetwork
	}
}

// A failure is how an attempt failed by itself, and not because the call's time was up.
type failure struct {
	cause  error
	status int
}

func (f failure) err() error {
	if f.status != 0 {
		return fmt.Errorf("status %d", f.status)
	}
	return f.cause
}

func (c *call) noteFailure(o *outcome) {
	if o.cause != "" && o.cause != ReasonCanceled && o.stop != ReasonCanceled && !errors.Is(o.err, httpx.ErrTotalTimeout) {
		c.failure = failure{o.err, o.status()}
	}
}

// fail makes the error of a call that stops with no response, and leaves its cause in c.err.
func (c *call) fail(why Reason) error {
	if c.err == nil { // the last attempt had a response, which was not kept
		c.err = c.failure.err()
	}
	e := &Error{Attempts: c.sent, MaybeSent: c.maybeSent, RetryAt: c.retryAt.Wall(), Err: c.err, final: c.final(why), why: why}
	if below := (*Error)(nil); e.RetryAt.IsZero() && errors.As(c.err, &below) {
		e.RetryAt = below.RetryAt
	}
	switch why {
	case ReasonCanceled:
		e.Err = c.caller().Err()
		if c.err != nil && c.err.Error() != e.Err.Error() {
			e.Err = after(e.Err, c.err)
		} else {
			e.Err = after(e.Err, c.failure.err())
		}
	case ReasonCircuitOpen:
		e.Err = after(ErrCircuitOpen, c.err)
	case ReasonLimit, ReasonPacing, ReasonQuota:
		e.Err = after(ErrRateLimited, c.err)
	default:
		if errors.Is(c.err, httpx.ErrTotalTimeout) {
			e.Err = after(c.err, c.failure.err())
		}
	}
	c.err = e.Err
	if _, ok := e.Err.(tls.RecordHeaderError); ok { //nolint:errorlint // http.Client asserts the type, to report ErrSchemeMismatch
		return e.Err
	}
	return e
}

// after is err, with the failure that came before it if there was one.
func after(err, last error) error {
	if last == nil || errors.Is(err, last) {
		return err
	}
	if errors.Is(err, context.Canceled) && httpx.IsTimeout(last) { // or it would pass for a timeout
		last = errors.New(last.Error())
	}
	return fmt.Errorf("%w (last failure: %w)", err, last)
}
