package steady

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// outgoing is our copy of the caller's request. It is all that a healthy POST
// needs, so it is kept small.
type outgoing struct {
	req     http.Request
	key     [1]string    // backs the idempotency header
	repeats atomic.Int32 // times that the base sent a keyed request again
	sealed  bool         // net/http cannot resend it
}

// A flight is one attempt that needs more than the caller's own request: a
// header, a body, a timer or a trace. It lasts until its response body ends.
type flight struct {
	outgoing
	cancel context.CancelCauseFunc // nil if nothing but the caller can end it
	timer  *time.Timer             // for Timeout.Attempt or Total, and then for Idle
	wire   *wire                   // nil if the request may be repeated
	lease  *lease
	resend *resend              // nil for a call's first request
	seat   atomic.Pointer[host] // where it has a place under Limit.Concurrent

	total bool // timer is for Timeout.Total

	// For flightBody.
	stalled bool
	closed  atomic.Bool
	body    io.ReadCloser
	idle    time.Duration
}

// send makes one attempt.
func (c *call) send(o *outcome) {
	if s := c.headStart; s != nil {
		c.headStart, c.sent, c.resp = nil, 1, s.resp
		c.body.handOver()
		o.sent, o.flight, o.resp, o.err = s.sent, s.flight, s.resp, s.err
		return
	}
	var start time.Time
	if o.timed = c.t.watched() || !c.host.tally.open(); o.timed {
		start = time.Now()
	}
	if c.plain() {
		c.sent++
		c.body.handOver()
		o.resp, o.err = roundTrip(c.t.base(), c.req)
	} else {
		o.flight = c.newFlight(false)
		o.sent = &o.flight.outgoing
		o.resp, o.err = o.flight.send(c.t.base())
	}
	c.resp = firstOf(o.resp, c.resp)
	if o.timed {
		o.took = time.Since(start)
	}
}

// plain reports whether the caller's request can go as it is, at no cost.
func (c *call) plain() bool {
	t := &c.plan.Timeout
	return c.sent == 0 && idempotent(c.req.Method) && c.body.source == nil && !c.seated && !c.rerouted &&
		t.Attempt <= 0 && t.Total <= 0 && t.Idle <= 0 && !c.onceOnly()
}

// newFlight builds the next request. The copy is shallow, because a deep one
// would miss the trailers that are set while the body is sent.
func (c *call) newFlight(racing bool) *flight {
	f, ctx := &flight{idle: c.plan.Timeout.Idle}, c.ctx
	f.sealed = sealable(c.t.base(), c.req)
	once := c.onceOnly()
	mayRepeat := c.key.value != "" && !f.sealed && !once
	if mayRepeat && !c.body.inMemory {
		ctx = f.countConnections(ctx)
	}
	if c.sent > 0 {
		f.resend = &resend{before: c.sent}
		ctx = context.WithValue(ctx, resendsKey{}, f.resend)
	}
	c.sent++
	limit, timed := c.attemptLimit(f)
	if racing || once || timed || f.idle > 0 {
		ctx = f.cancellable(ctx)
	}
	if once {
		f.wire = &wire{cancel: f.cancel}
		ctx = f.wire.watch(ctx)
	}

	f.req = *c.req.WithContext(ctx)
	f.req.Body, f.lease = c.body.take(c.req)
	if racing {
		f.req.Header = c.req.Header.Clone()
	}
	f.addKey(c.key, c.plan.Idempotency.Header)
	switch {
	case f.sealed:
		f.req.GetBody = nil
	case f.lease != nil && f.req.GetBody != nil:
		f.req.GetBody = f.lease.checked(f.req.GetBody)
	case mayRepeat && c.body.inMemory:
		f.countRewinds()
	}
	if c.rerouted {
		redirect(&f.req, c.host.origin)
	}
	if c.seated {
		c.seated = false
		f.seat.Store(c.host)
	}
	if timed {
		f.expireIn(limit)
	}
	return f
}

// sealable reports whether req should go without GetBody. net/http then resends
// no body by itself, and its error says why it wanted to. Any other base may
// need GetBody, to sign for example.
func sealable(base http.RoundTripper, req *http.Request) bool {
	_, direct := base.(*http.Transport)
	return direct && hasBody(req) && !idempotent(req.Method)
}

// attemptLimit is the time that f has until its response headers.
func (c *call) attemptLimit(f *flight) (limit time.Duration, timed bool) {
	limit = c.plan.Timeout.Attempt
	if !c.total.IsZero() {
		if left := time.Until(c.total); limit <= 0 || left <= limit {
			f.total = true
			return left, true
		}
	}
	return limit, limit > 0
}

func (f *flight) expiry() error {
	if f.total {
		return errTotalTimeout
	}
	return errAttemptTimeout
}

func (f *flight) cancellable(ctx context.Context) context.Context {
	ctx, f.cancel = context.WithCancelCause(ctx)
	return ctx
}

func (f *flight) expireIn(limit time.Duration) {
	f.timer = time.AfterFunc(limit, func() { f.abort(f.expiry()) })
}

// abort ends the flight early. HTTP/1 would wait for a blocked request body.
func (f *flight) abort(cause error) {
	f.cancel(cause)
	if f.lease != nil {
		f.lease.Close()
	}
}

func (f *flight) send(base http.RoundTripper) (resp *http.Response, err error) {
	returned, handedOver := false, false
	defer func() {
		if !returned && f.lease != nil { // the base panicked
			f.lease.Close()
		}
		if !handedOver {
			f.end()
		}
	}()
	if f.lease != nil && f.req.Context().Done() != nil {
		// HTTP/1 would wait for a blocked request body, past any deadline.
		defer context.AfterFunc(f.req.Context(), func() { f.lease.Close() })()
	}
	resp, err = roundTrip(base, &f.req)
	if f.resend != nil {
		f.resend.over.Store(true)
	}
	returned = true
	if f.timer != nil && !f.timer.Stop() {
		if err == nil {
			resp.Body.Close() // it came too late to be read
		}
		return nil, f.expiry()
	}
	if err != nil {
		return nil, err
	}
	// The body of a 101 is a connection, and NoBody is compared by identity.
	if resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols &&
		(f.cancel != nil || f.seat.Load() != nil) {
		f.body, f.timer = resp.Body, nil
		resp.Body, handedOver = flightBody{f}, true
	}
	return resp, nil
}

// end releases the flight's context and its place. It may be called again.
func (f *flight) end() {
	if f.cancel != nil {
		f.cancel(nil)
	}
	f.vacate()
}

func (f *flight) vacate() {
	if f.seat.Load() != nil {
		if h := f.seat.Swap(nil); h != nil {
			h.vacate()
		}
	}
}

// roundTrip returns a whole response or an error, whatever base does.
func roundTrip(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := base.RoundTrip(req)
	switch {
	case err != nil:
		if resp != nil && resp.Body != nil {
			resp.Body.Close()
		}
		return nil, err
	case resp == nil:
		return nil, Permanent(errors.New("the base transport returned neither a response nor an error"))
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	if resp.Request == nil {
		resp.Request = req
	}
	return resp, nil
}

func firstOf(a, b *http.Response) *http.Response {
	if a != nil {
		return a
	}
	return b
}
