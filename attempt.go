package steady

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/host"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/replay"
	"github.com/steady/steady/internal/secret"
	"github.com/steady/steady/internal/timeutil"
)

// Attempt tells [Transport.BeforeAttempt] which request it has.
type Attempt struct {
	Number     int // from 1; hedges count too, and a resumed download starts again
	LastStatus int // 0 if the last attempt got no response
}

// An attempt is our copy of the caller's request, for one that needs a header, a
// body, a timer or a trace. It lasts until its response body ends.
type attempt struct {
	req      http.Request
	exchange httpx.Exchange
	key      [1]string // backs the idempotency header
	upload   *replay.Reader
	slot     *host.Slot
	trace    *httpx.Trace // nil if net/http may repeat the request
	resend   *resend      // nil for a call's first request

	replays          atomic.Int32 // times that the base sent a keyed request again
	noTransportRetry bool         // net/http cannot send it again
}

// attempt sends the request under the call's permit, and judges the result.
func (c *call) attempt(o *outcome) {
	c.admission.Attempts++
	if c.hedges() {
		c.race(o)
		return
	}
	if c.needsCopy() {
		if o.attempt, o.err = c.newAttempt(false); o.err != nil {
			o.stop = ReasonPermanent
			return
		}
		o.resp, o.err = o.attempt.send(c.t.base())
	} else {
		c.sent++
		c.body.Take()
		o.resp, o.err = httpx.RoundTrip(c.t.base(), c.req)
	}
	o.took = time.Since(c.permit.At)
	c.settle(o, &c.permit)
}

// needsCopy is false if the caller's request can go as it is, which allocates nothing.
func (c *call) needsCopy() bool {
	t := &c.policy.Timeout
	return c.sent > 0 || c.key.value != "" || c.body.Streams() || c.permit.Slot != nil || c.admission.Host != c.home ||
		t.Attempt > 0 || t.Idle > 0 || !c.caller().Total.IsZero() || c.onceOnly() || c.t.BeforeAttempt != nil
}

// newAttempt builds the request for the call's permit. The copy is shallow, because
// a deep one would miss the trailers that are set while the body is sent.
func (c *call) newAttempt(hedged bool) (*attempt, error) {
	a := &attempt{req: *c.req, slot: c.permit.Slot}
	if hedged || c.t.BeforeAttempt != nil { // a losing hedge may still read these when the caller has the request back
		target := *c.req.URL
		a.req.URL, a.req.Header = &target, c.req.Header.Clone()
	}
	a.addKey(c.key)
	if h := c.admission.Host; h != c.home {
		h.Origin.Retarget(&a.req)
	}
	if c.t.BeforeAttempt != nil {
		if err := c.runHook(a); err != nil {
			return nil, err
		}
	}
	c.equip(a, hedged)
	return a, nil
}

// runHook lets BeforeAttempt change a's headers and query. Its context has the
// time that the attempt will have, and none of the attempt's traces.
func (c *call) runHook(a *attempt) error {
	ctx := c.req.Context()
	if limit, expiry := c.attemptTimeout(); expiry != "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, expiry)
		defer cancel()
	}
	req, target := a.req.WithContext(ctx), *a.req.URL
	req.URL = &target
	if req.Header == nil {
		req.Header = http.Header{}
	}
	if err := c.t.BeforeAttempt(req, Attempt{Number: c.sent + 1, LastStatus: c.lastStatus}); err != nil {
		return fmt.Errorf("BeforeAttempt: %w", secret.Redact(secret.Redact(err, c.req), req))
	}
	a.req.Header, a.req.URL.RawQuery, a.req.Host = req.Header, req.URL.RawQuery, req.Host // signers tidy Host
	c.permit.At = time.Now()                                                              // the host is not timed for it
	return nil
}

// equip gives a its body, and the context that times and traces it.
func (c *call) equip(a *attempt, hedged bool) {
	ctx := c.req.Context()
	a.noTransportRetry = canStopReplays(c.t.base(), c.req)
	once := c.onceOnly()
	mayReplay := c.key.value != "" && !a.noTransportRetry && !once
	inMemory := httpx.HasBody(c.req) && !c.body.Streams()
	if mayReplay && !inMemory {
		ctx = httpx.CountReplays(ctx, &a.replays)
	}
	if c.sent > 0 {
		a.resend = &resend{before: c.sent}
		ctx = context.WithValue(ctx, resendsKey{}, a.resend)
	}
	c.sent++

	e := &a.exchange
	e.Timeout, e.Expiry = c.attemptTimeout()
	e.Idle = c.policy.Timeout.Idle
	if hedged || once || e.Expiry != "" || e.Idle > 0 {
		ctx, e.Cancel = context.WithCancelCause(ctx)
	}
	if once {
		ctx, a.trace = httpx.WithTrace(ctx, e.Cancel)
	}
	if a.slot != nil {
		e.Held = a.slot
	}

	a.req = *a.req.WithContext(ctx)
	if httpx.HasBody(c.req) {
		a.req.Body, a.upload = c.body.Take()
	}
	if a.upload != nil {
		e.Upload = a.upload
	}
	switch {
	case a.noTransportRetry:
		a.req.GetBody = nil
	case a.upload != nil && a.req.GetBody != nil:
		a.req.GetBody = a.upload.Checked(a.req.GetBody)
	case mayReplay && inMemory:
		replay.CountRewinds(&a.req, &a.replays)
	}
}

// canStopReplays reports whether req should go without GetBody. net/http then
// resends no body by itself, and its error says why it wanted to. Any other base
// may need GetBody, to sign for example.
func canStopReplays(base http.RoundTripper, req *http.Request) bool {
	_, direct := base.(*http.Transport)
	return direct && httpx.HasBody(req) && !httpx.Idempotent(req.Method)
}

// attemptTimeout is the time that an attempt has until its response headers, and
// the error after it, if there is a limit.
func (c *call) attemptTimeout() (time.Duration, httpx.TimeoutError) {
	limit := c.policy.Timeout.Attempt
	if total := c.caller().Total; !total.IsZero() {
		if left := time.Until(total); limit <= 0 || left <= limit {
			return left, httpx.ErrTotalTimeout
		}
	}
	if limit <= 0 {
		return 0, ""
	}
	return limit, httpx.ErrAttemptTimeout
}

func (a *attempt) send(base http.RoundTripper) (*http.Response, error) {
	if a.resend != nil {
		defer a.resend.over.Store(true)
	}
	return a.exchange.Send(base, &a.req)
}

// settle takes a request's result: the call keeps its response, classifies it,
// and tells the host and whoever watches.
func (c *call) settle(o *outcome, permit *host.Permit) {
	if o.resp != nil {
		c.dropResponse()
		c.resp = o.resp
	}
	c.lastStatus = o.status()
	c.classify(o)
	c.record(o, permit)
}

func (c *call) record(o *outcome, permit *host.Permit) {
	c.admission.Done(permit, o.result())
	c.maybeSent = c.maybeSent || !o.unsent
	c.mayHaveRun = c.mayHaveRun || o.mayHaveRun()
	c.emit(Event{Kind: EventAttempt, Status: o.status(), Err: o.err, Reason: o.cause, Took: o.took})
	c.report()
}

// takeBody makes the request body ready to be sent more than once.
func (c *call) takeBody() {
	if r := &c.policy.Retry; httpx.HasBody(c.req) {
		c.body = replay.New(c.req, replay.Limits{Memory: r.BufferBytes, Spool: r.SpoolBytes, Once: r.Attempts == 1 || retriedAbove(c.req)})
	}
}

// keep drains the response of an attempt that will be repeated, for a short time.
func (c *call) keep(o *outcome) {
	if o.resp != nil {
		if kept := httpx.Keep(o.resp); kept != nil {
			now := time.Now()
			c.caller().Sleep(timeutil.Earliest(now.Add(httpx.DrainWait), c.caller().LastStart(now)), kept.Done())
		}
	}
	if o.attempt != nil {
		o.attempt.slot.Release() // or the call could wait for its own slot
	}
}

// rewind readies the request body for the next attempt, and reports false if it
// cannot be sent again. A response that is not yet whole has to go now.
func (c *call) rewind() bool {
	if c.sent == 0 {
		return true
	}
	if err := c.body.Rewind(); err != nil {
		c.err = after(err, c.err)
		return false
	}
	if c.resp != nil && !httpx.Drained(c.resp) {
		c.dropResponse()
	}
	return true
}

// ask calls the user's Classify, and then puts back what it read of the body.
func (o *outcome) ask(classify func(*http.Response, error) Verdict, _ *httpx.Caller) Verdict {
	defer httpx.Lend(o.resp)()
	return classify(o.resp, o.err)
}
