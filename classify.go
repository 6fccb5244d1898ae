package steady

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/internal/secret"
)

// health is what an attempt shows of its host.
type health int

const (
	unknown health = iota
	healthy
	refusing // a rate limit
	failing
	timedOut
)

func (h health) failed() bool { return h >= failing }

// An outcome is the result of one attempt, and what it means.
type outcome struct {
	resp   *http.Response
	err    error
	sent   *outgoing // nil if the caller's own request was sent
	flight *flight   // nil if the attempt needed none
	took   time.Duration
	timed  bool // took was measured

	health health
	cause  Reason        // why it failed; "" if it did not
	stop   Reason        // why another attempt is of no use; "" if it is
	unsent bool          // it cannot have reached the server
	lost   bool          // this origin cannot be used, though another might
	hint   time.Duration // the least wait that the server asks for
	pause  time.Duration // until its spent quota resets
}

func (o *outcome) status() int {
	if o.resp == nil {
		return 0
	}
	return o.resp.StatusCode
}

// mayHaveRun reports whether the server may have acted on the request.
func (o *outcome) mayHaveRun() bool { return o.repeated() || !o.unsent && !notRun(o.status()) }

// repeated reports whether the base sent a keyed request more than once.
func (o *outcome) repeated() bool { return o.sent != nil && o.sent.repeats.Load() > 0 }

// classify gives the outcome its meaning for this call.
func (c *call) classify(o *outcome) {
	if o.err == nil || !c.blame(o) {
		o.classify(&c.plan.Retry, c.inProgress(o))
		o.overrule(&c.plan.Retry)
		if o.stop == "" && c.retriedBelow(o) {
			o.stop = ReasonDelegated
		}
	}
	if o.err != nil {
		o.err = secret.Redact(o.err, c.req)
	}
}

// blame finds the true cause of an error, and reports whether it lies with the
// caller: no verdict can then make another attempt worthwhile.
func (c *call) blame(o *outcome) bool {
	f := o.flight
	if f != nil && f.wire != nil {
		o.unsent = f.wire.neverConnected()
		if f.wire.stoppedReplay() {
			o.err = errReplayStopped
		}
	}
	if o.sent != nil && o.sent.sealed { // so the error is that of its only try
		o.unsent = o.unsent || unconnected(o.err) || unprocessed(o.err)
	}
	if err := c.ended(); err != nil {
		o.err, o.cause, o.stop = err, ReasonCanceled, ReasonCanceled
		if c.ctx.Err() == context.DeadlineExceeded || err == context.DeadlineExceeded { //nolint:errorlint // a cause of the caller's own may wrap it
			o.health, o.cause = timedOut, ReasonTimeout
		}
		return true
	}
	sent := c.req
	if o.sent != nil {
		sent = &o.sent.req
	}
	if err := c.body.fault(c.req, f); err != nil && !errors.As(o.err, new(timeoutError)) {
		o.err = err
	} else if malformed(sent, o.err) {
		o.unsent = true
	} else {
		return false
	}
	o.cause, o.stop = ReasonPermanent, ReasonPermanent
	return true
}

// classify judges by the response or the error alone. If resent, the same key
// may already be in progress at the server.
func (o *outcome) classify(r *Retry, resent bool) {
	if o.err != nil {
		o.classifyError()
		return
	}
	status, h := o.resp.StatusCode, o.resp.Header
	o.health, o.stop = healthy, answered
	if len(h) > 0 {
		o.pause = quotaReset(h)
	}
	if status < 400 && r.Statuses == nil {
		return
	}
	limited := o.readHints()
	switch {
	case limited:
		o.health, status = refusing, http.StatusTooManyRequests
	case status == http.StatusRequestTimeout || status >= 500 && transient(status):
		o.health = failing
	}
	retry := transient(status)
	if r.Statuses != nil {
		retry = slices.Contains(r.Statuses, status) || slices.Contains(r.Statuses, o.resp.StatusCode)
	}
	retry = retry || resent && status == http.StatusConflict
	switch said := serverVerdict(h); {
	case retry && said == VerdictStop:
		o.cause, o.stop = o.statusCause(), ReasonServer
	case retry || said == VerdictRetry && status >= 400:
		o.cause, o.stop = o.statusCause(), ""
	case o.health != healthy:
		o.cause = o.statusCause()
	}
}

func (o *outcome) statusCause() Reason {
	if o.health == refusing {
		return ReasonRateLimit
	}
	return ReasonStatus
}

// readHints finds the wait that the server asks for, and reports whether the
// response is a rate limit.
func (o *outcome) readHints() bool {
	wait, told := retryAfter(o.resp.Header)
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
	case secondaryLimit(o.resp):
		o.hint = secondaryLimitWait
		return true
	}
	return false
}

func transient(status int) bool {
	switch status {
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported, http.StatusNetworkAuthenticationRequired:
		return false
	}
	return notRun(status) || status >= 500 && status <= 599
}

// classifyError takes an error for a passing network fault unless it is known
// not to be one: those of HTTP/2, and of other bases, have no exported types.
func (o *outcome) classifyError() {
	var below *Error
	switch {
	case errors.As(o.err, new(permanentError)) || unencodable(o.err):
		o.cause, o.stop = ReasonPermanent, ReasonPermanent
	case unusable(o.err):
		o.cause, o.stop, o.lost = ReasonPermanent, ReasonPermanent, true
	case errors.As(o.err, &below) && below.Attempts == 0:
		o.cause = ReasonNetwork
	case isTimeout(o.err):
		o.health, o.cause = timedOut, ReasonTimeout
	default:
		o.health, o.cause = failing, ReasonNetwork
	}
}

// unusable reports whether err is in the origin's name or its TLS setup.
func unusable(err error) bool {
	var (
		dns *net.DNSError
		op  *net.OpError
	)
	if errors.As(err, &dns) {
		return dns.IsNotFound
	}
	if errors.As(err, &op) && op.Op == "remote error" { // a TLS alert, whose own type is not exported
		return slices.ContainsFunc(setupAlerts, func(a tls.AlertError) bool { return a.Error() == op.Err.Error() })
	}
	return errors.As(err, new(*tls.CertificateVerificationError)) ||
		errors.As(err, new(x509.UnknownAuthorityError)) ||
		errors.As(err, new(x509.HostnameError)) ||
		errors.As(err, new(x509.CertificateInvalidError)) ||
		errors.As(err, new(tls.RecordHeaderError)) ||
		errors.As(err, new(*net.AddrError))
}

// setupAlerts refuse our certificate, version, ciphers, name or protocol (RFC 8446 §6).
var setupAlerts = []tls.AlertError{40, 42, 43, 44, 45, 46, 48, 49, 70, 71, 112, 116, 120}

// overrule lets the user's Classify have the last word.
func (o *outcome) overrule(r *Retry) {
	if r.Classify == nil {
		return
	}
	switch ask(r.Classify, o.resp, o.err) {
	case VerdictRetry:
		if o.stop == answered && o.resp.StatusCode < 400 {
			o.readHints()
		}
		o.stop = ""
		inherit(&o.cause, ReasonStatus)
	case VerdictStop:
		if o.stop != answered {
			o.stop, o.lost = ReasonPermanent, false
		}
	}
}
