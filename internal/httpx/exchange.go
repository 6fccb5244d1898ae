package httpx

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// A BaseFunc is a function that is an [http.RoundTripper].
type BaseFunc func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f BaseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// RoundTrip returns a whole response or an error, whatever base does.
func RoundTrip(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := base.RoundTrip(req)
	switch {
	case err != nil:
		if resp != nil && resp.Body != nil {
			resp.Body.Close()
		}
		return nil, err
	case resp == nil:
		return nil, PermanentError{errors.New("the base transport returned neither a response nor an error")}
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	if resp.Request == nil {
		resp.Request = req
	}
	return resp, nil
}

// An Exchange is one request and its response, from the send to the end of the
// response body. It enforces their timeouts, and releases what they hold on every
// path. Set its fields before Send.
type Exchange struct {
	// Cancel ends the request's context. Timeouts and Abort need it.
	Cancel context.CancelCauseFunc

	Timeout time.Duration // until the response headers
	Expiry  TimeoutError  // the error after Timeout; "" if there is no timeout
	Idle    time.Duration // for one Read of the response body, and between two of the request body

	Upload io.Closer              // a request body that may block; it can be closed more than once
	Held   interface{ Release() } // released at the end of a response, perhaps more than once

	body      io.ReadCloser // of the response
	idleTimer *time.Timer
	stalled   bool
	closed    atomic.Bool
	unwatch   func() bool // stops a cancellation from releasing Held
}

// Send sends req, which must be a copy of ours, with the context that Cancel ends.
// If it fails, Held is not released, since the request may go again.
func (e *Exchange) Send(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	returned := false
	defer func() {
		if !returned { // the base panicked
			e.closeUpload()
		}
		if e.body == nil && e.Cancel != nil {
			e.Cancel(nil)
		}
	}()
	if e.Upload != nil && req.Context().Done() != nil {
		// HTTP/1 would wait for a blocked request body, past any deadline.
		defer context.AfterFunc(req.Context(), e.closeUpload)()
	}
	var timer *time.Timer
	if e.Expiry != "" {
		timer = time.AfterFunc(e.Timeout, func() { e.Abort(e.Expiry) })
	}
	var progress *uploadWatch
	if e.Idle > 0 && HasBody(req) {
		progress = watchUpload(req, e.Idle, func() { e.Abort(ErrIdleTimeout) })
	}
	resp, err := RoundTrip(base, req)
	returned = true
	var late TimeoutError
	if progress != nil && !progress.stop() {
		late = ErrIdleTimeout
	}
	if timer != nil && !timer.Stop() {
		late = e.Expiry
	}
	if late != "" {
		if err == nil {
			resp.Body.Close() // it came too late to be read
		}
		return nil, late
	}
	if err != nil {
		return nil, err
	}
	// The body of a 101 is a connection, and NoBody is compared by identity.
	wrap := resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols
	if wrap && (e.Cancel != nil || e.Held != nil) {
		e.body, resp.Body = resp.Body, exchangeBody{e}
	}
	// net/http frees the connection of an empty or a cancelled response, closed or not.
	switch {
	case e.Held == nil:
	case !wrap || empty(req, resp):
		e.Held.Release()
	case req.Context().Done() != nil:
		e.unwatch = context.AfterFunc(req.Context(), e.Held.Release)
	}
	return resp, nil
}

// empty reports whether resp has no content. On HTTP/2 its body is not NoBody even so.
func empty(req *http.Request, resp *http.Response) bool {
	return req.Method == http.MethodHead || resp.StatusCode == http.StatusNoContent || resp.StatusCode == http.StatusNotModified ||
		resp.ContentLength == 0 && resp.ProtoMajor == 2
}

// Abort ends the exchange early, from any goroutine.
func (e *Exchange) Abort(cause error) {
	e.Cancel(cause)
	e.closeUpload()
}

func (e *Exchange) closeUpload() {
	if e.Upload != nil {
		e.Upload.Close()
	}
}

func (e *Exchange) end() {
	if e.unwatch != nil {
		e.unwatch()
	}
	if e.Cancel != nil {
		e.Cancel(nil)
	}
	if e.Held != nil {
		e.Held.Release()
	}
}

// exchangeBody is a response body that ends its exchange at EOF or Close.
type exchangeBody struct{ e *Exchange }

func (b exchangeBody) Read(p []byte) (int, error) {
	e := b.e
	switch {
	case e.stalled:
		return 0, ErrIdleTimeout
	case e.idleTimer != nil:
		e.idleTimer.Reset(e.Idle)
	case e.Idle > 0:
		e.idleTimer = time.AfterFunc(e.Idle, b.stall)
	}
	n, err := e.body.Read(p)
	if e.idleTimer != nil && !e.idleTimer.Stop() && err != io.EOF {
		e.stalled, err = true, ErrIdleTimeout
	}
	if err != nil {
		e.end()
	}
	return n, err
}

func (b exchangeBody) stall() {
	b.e.Abort(ErrIdleTimeout)
	b.Close()
}

func (b exchangeBody) Close() error {
	if b.e.closed.Swap(true) {
		return nil
	}
	defer b.e.end()
	return b.e.body.Close()
}
