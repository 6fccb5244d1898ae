package steady

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/host"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/pool/conns"
	"github.com/steady/steady/internal/replay"
	"github.com/steady/steady/internal/secret"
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
	resend   *resend // nil for a call's first request

	// Both are nil unless it is traced.
	trace *httpx.Trace
	use   *conns.Use

	// What an untraced request with a key shows of net/http's own resends.
	usage   replay.Usage
	replays atomic.Int32

	cancelsToDecline bool // only for that does it have a context of its own, which the caller must not see end
}

// attempt sends the request under the call's permit, and judges the result.
func (c *call) attempt(o *outcome) {
	c.admission.Attempts++
	if c.hedges() {
		c.race(o)
		return
	}
	for again := true; again; again = o.err != nil && c.resends(o) {
		if purpose, traced := c.purpose(), c.traces(); traced || c.needsCopy() {
			if o.attempt, o.err = c.newAttempt(purpose, traced); o.err != nil {
				o.stop = ReasonPermanent
				return
			}
			o.resp, o.err = o.attempt.send(c.t.base())
		} else {
			c.sent++
			c.body.Take()
			o.resp, o.err = httpx.RoundTrip(c.t.base(), c.req)
		}
	}
	o.took = mono.Now().Sub(c.permit.At)
	c.settle(o, &c.permit)
}

// traces reports whether the next request follows its connection. A healthy
// call does not, since a trace allocates.
func (c *call) traces() bool {
	return c.sent > 0 || c.unsent != nil || c.onceOnly() || c.body.Streams() && c.noTransportRetry() ||
		c.admission.Host.Conns.Watching(c.permit.At)
}

func (c *call) purpose() conns.Purpose {
	switch {
	case c.permit.Probe():
		return conns.Probe
	case c.sent > 0:
		return conns.Retry
	}
	return conns.First
}

// needsCopy is false if the caller's request can go as it is, which allocates nothing.
func (c *call) needsCopy() bool {
	t := &c.policy.Timeout
	return c.key.value != "" || c.body.Streams() || c.permit.Slot != nil || c.admission.Host != c.home ||
		t.Attempt > 0 || t.Idle > 0 || !c.caller().Total.IsZero() || c.t.BeforeAttempt != nil
}

// newAttempt builds the request for the call's permit. The copy is shallow, because
// a deep one would miss the trailers that are set while the body is sent.
func (c *call) newAttempt(purpose conns.Purpose, traced bool) (*attempt, error) {
	a, hedged := &attempt{req: *c.req}, purpose == conns.Hedge || c.hedges()
	if last := c.unsent; last != nil {
		a.req.URL, a.req.Host, a.req.Header, c.unsent = last.req.URL, last.req.Host, last.req.Header, nil
	} else if err := c.compose(a, hedged); err != nil {
		return nil, err
	}
	ctx := c.req.Context()
	if traced {
		ctx = c.follow(ctx, a, purpose)
	}
	c.equip(ctx, a, hedged)
	return a, nil
}

// compose gives a its URL and its headers.
func (c *call) compose(a *attempt, hedged bool) error {
	if hedged || c.t.BeforeAttempt != nil { // a losing hedge may still read these when the caller has the request back
		target := *c.req.URL
		a.req.URL, a.req.Header = &target, c.req.Header.Clone()
	}
	a.addKey(c.key)
	if h := c.admission.Host; h != c.home {
		h.Origin.Retarget(&a.req)
	}
	if c.t.BeforeAttempt == nil {
		return nil
	}
	return c.runHook(a)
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
	err := cmp.Or(c.t.BeforeAttempt(req, Attempt{Number: c.sent + 1, LastStatus: c.lastStatus}), c.caller().Err())
	if err == nil && !c.caller().InTime(mono.Now()) { // a request with no time left would count against the host
		err = context.DeadlineExceeded
	}
	if err != nil {
		return fmt.Errorf("BeforeAttempt: %w", secret.Redact(secret.Redact(err, c.req), req))
	}
	a.req.Header, a.req.URL.RawQuery, a.req.Host = req.Header, req.URL.RawQuery, req.Host // signers tidy Host
	c.permit.At = mono.Now()                                                              // the host is not timed for it
	return nil
}

// follow gives a its trace, and its say in which connection it gets.
func (c *call) follow(ctx context.Context, a *attempt, purpose conns.Purpose) context.Context {
	set, once := &c.admission.Host.Conns, c.onceOnly()
	ctx, a.use = set.Begin(ctx, c.permit.At, conns.Wish{Purpose: purpose, After: c.lastUse, Repeatable: !once})
	c.lastUse = a.use
	a.trace = &httpx.Trace{
		Chooser: a.use,
		// Copies that run together cannot each rewind one stream.
		Rewinds: c.resent < maxResends && c.body.Replayable() && (purpose != conns.Hedge || !c.body.Streams()),
		Once:    once, Repeatable: c.repeatable(), HideGetBody: c.noTransportRetry() || once && set.HidesGetBody.Load(),
	}
	return ctx
}

// equip gives a its body, and the context that times it.
func (c *call) equip(ctx context.Context, a *attempt, hedged bool) {
	countReplays := c.key.value != "" && a.trace == nil
	inMemory := httpx.HasBody(c.req) && !c.body.Streams()
	if countReplays && !inMemory {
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
	cancels := hedged || e.Expiry != "" || e.Idle > 0 || a.trace != nil && a.trace.Once
	a.cancelsToDecline = !cancels && a.trace != nil && (a.use.MayDecline() || a.trace.HideGetBody && c.body.Streams())
	if cancels || a.cancelsToDecline {
		ctx, e.Cancel = context.WithCancelCause(ctx)
	}
	if slot := c.permit.Slot; slot != nil {
		e.Held = slot
	}

	a.req = *a.req.WithContext(ctx)
	if httpx.HasBody(c.req) {
		a.req.Body, a.upload = c.body.Take()
	}
	if a.upload != nil {
		e.Upload = a.upload
		if a.req.GetBody != nil {
			a.req.GetBody = a.upload.Checked(a.req.GetBody)
		}
	}
	if c.key.value != "" && inMemory {
		a.usage.Watch(&a.req)
		if a.trace == nil && c.noTransportRetry() {
			httpx.StopReplays(&a.req, c.admission.Host.Conns.Multiplexed.Load())
		}
	}
	if a.trace != nil {
		a.trace.Cancel = e.Cancel
	}
}

// attemptTimeout is the time that an attempt has until its response headers, and
// the error after it, if there is a limit.
func (c *call) attemptTimeout() (time.Duration, httpx.TimeoutError) {
	limit := c.policy.Timeout.Attempt
	if total := c.caller().Total; !total.IsZero() {
		if left := total.Sub(mono.Now()); limit <= 0 || left <= limit {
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
	if a.trace == nil {
		return a.exchange.Send(base, &a.req)
	}
	untraced := a.req.Context()
	retire := func(ctx context.Context) func(httpx.ConnID) bool {
		return func(id httpx.ConnID) bool { return httpx.Retire(base, a.req.WithContext(ctx), id) }
	}
	defer a.use.Finish(retire(context.WithoutCancel(untraced))) // declining cancels it
	a.trace.Start(&a.req)
	defer a.trace.Stop()
	return a.exchange.Send(httpx.BaseFunc(func(req *http.Request) (*http.Response, error) {
		a.use.Prepare(untraced, retire(untraced)) // here, so that the attempt's timeout covers it
		return base.RoundTrip(req)
	}), &a.req)
}

// settle takes a request's result: the call keeps its response, classifies it,
// and tells the host and whoever watches.
func (c *call) settle(o *outcome, permit *host.Permit) {
	if o.resp != nil {
		c.dropResponse()
		c.resp = o.resp
		if c.noTransportRetry() {
			o.resp.Request.GetBody = c.req.GetBody
		}
		if a := o.attempt; a != nil && a.cancelsToDecline {
			o.resp.Request = httpx.WithLifetime(c.req.Context(), o.resp.Request)
		}
	}
	c.classify(o)
	if o.stop == answered && c.policy.Retry.RefetchBytes > 0 {
		c.readAhead(o)
	}
	c.lastStatus = o.status()
	c.record(o, permit)
}

func (c *call) record(o *outcome, permit *host.Permit) {
	var use *conns.Use
	if o.attempt != nil {
		use = o.attempt.use
	}
	verdict := c.tellConns(o, use, permit.At)
	result := host.Result{
		Result:  breaker.Result{Outcome: o.health, Took: o.took, Answered: o.resp != nil, Abandoned: o.stop == ReasonCanceled},
		Refusal: o.refusal, Wait: o.hint, Quotas: &o.quotas, Crashed: o.crashed, Final: o.stop != "",
	}
	// A breaker whose Failures were set counts every one, and a probe speaks for the host.
	c.local = verdict.Local && c.policy.Breaker.Failures == 0 && !permit.Probe()
	if c.local {
		result.Outcome = breaker.Unknown
		// The pacer still hears of a 503, which may be a rate limit. But a bad pod
		// fails every stream of a new connection at once, which would pass for one.
		if verdict.Unproven {
			result.Refusal = host.NotRefused
		}
	}
	if o.resp == nil {
		permit.Slot.Release()
	}
	c.admission.Done(permit, &result)
	c.maybeSent = c.maybeSent || !o.unsent
	c.mayHaveRun = c.mayHaveRun || o.mayHaveRun()
	c.noteFailure(o)
	c.address = use.Address()
	if c.t.watched() {
		c.emit(Event{Kind: EventAttempt, Status: o.status(), Err: o.err, Reason: o.cause, Took: o.took})
	}
	if verdict.SetAside > 0 {
		c.emit(Event{Kind: EventSetAside, Wait: verdict.SetAside})
	}
	c.report()
}

// tellConns credits or blames the connection and the address that o came from.
func (c *call) tellConns(o *outcome, use *conns.Use, sentAt mono.Time) conns.Verdict {
	switch set, now := &c.admission.Host.Conns, sentAt.Add(o.took); {
	case o.health.Failed():
		return set.Failed(now, use, conns.Failure{SentAt: sentAt, Timeout: o.health == breaker.Timeout, Answered: o.resp != nil})
	case o.resp != nil:
		set.Succeeded(now, use)
	default:
		use.Ended(now)
	}
	return conns.Verdict{}
}

// takeBody makes the request body ready to be sent more than once.
func (c *call) takeBody() {
	if r := &c.policy.Retry; httpx.HasBody(c.req) {
		c.body = replay.New(c.req, replay.Limits{
			Memory: r.BufferBytes, Spool: r.SpoolBytes, Once: r.Attempts == 1 || retriedAbove(c.req), Budget: &c.t.memory,
		})
	}
}

// keep drains the response of an attempt that will be repeated, in case it is the last.
// One that is too long or too slow for that loses its body: a call that waits holds no connection.
func (c *call) keep() {
	if c.resp != nil && !httpx.Drain(c.resp, c.caller()) {
		httpx.Discard(c.resp)
	}
}

// rewind readies the request body for the next attempt, and reports false if it
// cannot be sent again. A response that has lost its body goes now.
func (c *call) rewind() bool {
	if c.sent == 0 {
		return true
	}
	if err := c.body.Rewind(); err != nil {
		c.err = after(err, c.err)
		return false
	}
	if c.resp != nil && httpx.Discarded(c.resp) {
		c.dropResponse()
	}
	return true
}

// ask calls the user's Classify, and then puts back what it read of the body.
func (o *outcome) ask(classify func(*http.Response, error) Verdict, caller *httpx.Caller) Verdict {
	defer httpx.Lend(o.resp, caller)()
	return classify(o.resp, o.err)
}
