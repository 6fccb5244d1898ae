package steady

import (
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/hint"
	"github.com/steady/steady/internal/host"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/secret"
)

// An outcome is the result of one attempt, and what it means.
type outcome struct {
	resp    *http.Response
	err     error
	attempt *attempt      // nil if the caller's own request was sent
	took    time.Duration // until the response headers

	health  breaker.Outcome
	refusal host.Refusal
	crashed bool          // it counts as a 500
	cause   Reason        // why it failed; "" if it did not
	stop    Reason        // why another attempt is of no use; "" if it is
	unsent  bool          // it cannot have reached the server
	limited bool          // the server calls it a rate limit, whatever its status
	lost    bool          // this origin cannot be used, though another might
	hint    time.Duration // the least wait that the server asks for
	quotas  quota.Readings

	unauthorized bool // a 401 that gets one more attempt
}

func (o *outcome) status() int {
	if o.resp == nil {
		return 0
	}
	return o.resp.StatusCode
}

// classify gives the outcome its meaning for this call.
func (c *call) classify(o *outcome) {
	if o.err == nil || !c.blame(o) {
		o.classify(&c.policy.Retry, c.inProgress(o))
		if o.status() == http.StatusUnauthorized && c.t.BeforeAttempt != nil && !c.reauthorized && !c.retriedBelow(o) {
			o.unauthorized, o.cause, o.stop = true, ReasonStatus, ""
		}
		o.overrule(&c.policy.Retry, c.caller())
		if o.stop == "" && c.retriedBelow(o) {
			o.stop = ReasonDelegated
		}
	}
	if o.err != nil {
		o.err = secret.Redact(o.err, c.req)
		if o.attempt != nil && c.t.BeforeAttempt != nil {
			o.err = secret.Redact(o.err, &o.attempt.req)
		}
	}
}

// classify judges by the response or the error alone. If resent, the same key
// may already be in progress at the server.
func (o *outcome) classify(r *Retry, resent bool) {
	if o.err != nil {
		o.classifyError()
		return
	}
	status, h := o.resp.StatusCode, o.resp.Header
	o.health, o.stop = breaker.Success, answered
	hint.Quotas(h, &o.quotas)
	if status < 400 && r.Statuses == nil {
		return
	}
	limit := o.readHints()
	o.limited = limit != hint.NoLimit
	switch {
	case o.limited:
		o.health, o.refusal, status = breaker.Throttled, host.Refused, http.StatusTooManyRequests
	case status == http.StatusServiceUnavailable:
		o.health, o.refusal = breaker.Failure, host.MaybeRefused
	case status == http.StatusRequestTimeout || status >= 500 && transient(status):
		o.health, o.crashed = breaker.Failure, status == http.StatusInternalServerError
	}
	retry := transient(status)
	if r.Statuses != nil {
		retry = slices.Contains(r.Statuses, status) || slices.Contains(r.Statuses, o.resp.StatusCode)
	}
	retry = retry || resent && status == http.StatusConflict
	switch said := hint.ServerVerdict(h); {
	case limit == hint.Lasting:
		o.cause = ReasonRateLimit
		o.giveUp()
	case retry && said == hint.Stop:
		o.cause, o.stop = o.statusCause(), ReasonServer
	case retry || said == hint.Retry && status >= 400:
		o.cause, o.stop = o.statusCause(), ""
	case o.health != breaker.Success:
		o.cause = o.statusCause()
	}
}

// giveUp ends the call. A refusal that no wait would mend says nothing of the pace.
func (o *outcome) giveUp() {
	o.stop, o.lost, o.refusal = ReasonPermanent, false, host.NotRefused
	if o.health == breaker.Throttled {
		o.quotas = quota.Readings{}
	}
}

func (o *outcome) statusCause() Reason {
	if o.health == breaker.Throttled {
		return ReasonRateLimit
	}
	return ReasonStatus
}

func transient(status int) bool {
	switch status {
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported, http.StatusNetworkAuthenticationRequired:
		return false
	}
	return status == http.StatusRequestTimeout || status == http.StatusTooEarly || status == http.StatusTooManyRequests ||
		status >= 500 && status <= 599
}

// overrule lets the user's Classify have the last word. caller may be nil.
func (o *outcome) overrule(r *Retry, caller *httpx.Caller) {
	if r.Classify == nil {
		return
	}
	switch o.ask(r.Classify, caller) {
	case VerdictStop:
		if o.stop != answered {
			o.giveUp()
		}
		return
	case VerdictRetry:
		inherit(&o.cause, ReasonStatus)
	case VerdictThrottled:
		o.health, o.refusal, o.crashed, o.cause = breaker.Throttled, host.Refused, false, ReasonRateLimit
	case VerdictFailed:
		o.health, o.refusal, o.crashed, o.cause = breaker.Failure, host.NotRefused, true, ReasonStatus
	default:
		return
	}
	if o.resp != nil && o.resp.StatusCode < 400 {
		o.readHints()
	}
	o.stop = ""
}
