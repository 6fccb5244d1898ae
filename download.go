package steady

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/steady/steady/internal/download"
	"github.com/steady/steady/internal/host"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/pool/conns"
	"github.com/steady/steady/internal/secret"
)

// makeResumable lets the body of a download go on after it breaks, if the rest
// can be proved to belong to it.
func (c *call) makeResumable(resp *http.Response) {
	if c.policy.Retry.Resumes == Off {
		return
	}
	if validator := download.Validator(c.req, resp); validator != "" {
		r := &resumer{t: c.t, sent: resp.Request, policy: c.policy, home: c.home, to: host.Target{Host: c.admission.Host, Settings: c.admission.Settings}}
		r.body.Wrap(c.req, resp, validator, r, c.policy.Retry.Resumes)
	}
}

// readAhead reads an answer of up to Retry.RefetchBytes before the caller gets it. If
// the body breaks, the attempt has failed, and is retried like any other.
func (c *call) readAhead(o *outcome) {
	r := &c.policy.Retry
	resumable := download.Validator(c.req, o.resp) != ""
	if resumable && r.Resumes != Off || c.onceOnly() || !c.body.Replayable() || c.body.Busy() ||
		o.resp.ContentLength > r.RefetchBytes || download.IsStream(o.resp) {
		return
	}
	if err := httpx.ReadAhead(o.resp, r.RefetchBytes, c.caller()); err != nil {
		c.dropResponse()
		*o = outcome{err: fmt.Errorf("reading the response body: %w", err), attempt: o.attempt, took: o.took}
		c.classify(o)
	}
}

// A resumer fetches the rest of a download, each time in a call of its own.
type resumer struct {
	body    download.Body
	t       *Transport
	sent    *http.Request // for the last part, with what BeforeAttempt added
	policy  *callPolicy
	home    *host.Host
	to      host.Target // where it began: another origin's validators mean nothing
	backoff backoff
	hint    time.Duration // from the response that ended the last try
}

func (r *resumer) Fetch(req *http.Request, try int, broke error) (resp *http.Response, transient bool, err error) {
	c := call{t: r.t, req: req, policy: r.policy, home: r.home, resuming: true}
	defer c.release()
	c.admission.Target, c.admission.Caller.Request = r.to, req

	now, wait := mono.Now(), r.hint
	if errors.Is(broke, httpx.ErrIdleTimeout) && try == 1 { // on HTTP/2 the rest would be asked of the same silent connection
		r.to.Host.Conns.Failed(now, nil, conns.Failure{SentAt: now, Timeout: true})
	}
	if try == 1 {
		r.backoff = backoff{}
	} else {
		wait += r.backoff.next(&r.policy.Retry)
	}
	if !c.caller().InTime(now.Add(wait)) {
		return nil, false, errors.New("the next try would come after the deadline")
	}
	c.emit(Event{Kind: EventResume, Err: secret.Redact(secret.Redact(broke, req), r.sent), Wait: wait})
	c.caller().Sleep(now.Add(wait), nil)

	c.begin(r.to)
	resp, err = c.run()
	if err == nil {
		r.sent = resp.Request
	}
	transient, r.hint = c.stopped == ReasonAttempts || c.stopped == ReasonBudget || c.stopped == ReasonCircuitOpen, 0
	if transient && resp != nil {
		o := outcome{resp: resp}
		o.classify(&r.policy.Retry, false)
		r.hint = o.hint
	}
	return resp, transient && r.hint <= r.policy.Retry.MaxRetryAfter, err
}
