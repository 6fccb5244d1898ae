package outbox

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/steady/steady/outbox/driver"
)

// Send stores the request, and makes its first attempt at once, under the request's context.
// If the response is final, Send returns it, whatever its status, and nothing stays stored.
// The caller must close its body.
//
// Otherwise the error matches [ErrQueued], and wraps the attempt's error if it had one. The entry
// is then left to Run or Drain; it is Failed if no other attempt could help, as with a bad
// certificate. Send queues without an attempt if the context has ended, the entry is not due or
// not the first of its group, its key is already stored, its server has asked for a pause, or
// Config.Online is false. Any other error means that the request was refused, or could not be stored.
//
// Send does not wait for, or count against, Config.Concurrency.
func (o *Outbox) Send(req *http.Request, opts Options) (resp *http.Response, _ Entry, err error) {
	n, err := o.capture(req, opts)
	if err != nil {
		return nil, Entry{}, err
	}
	ctx, cancel, done, err := o.begin(req.Context())
	if err != nil {
		return nil, Entry{}, err
	}
	defer done()
	defer func() {
		if resp == nil {
			cancel()
		}
	}()

	storeCtx := context.WithoutCancel(ctx) // a caller who runs out of time still wants the request kept
	n.Claim = ctx.Err() == nil && o.online(ctx) && !o.paused(n.Lane)
	e, added, err := o.add(storeCtx, n)
	if err != nil {
		return nil, Entry{}, err
	}
	if !added || e.Status != driver.Processing {
		entry := o.describe(storeCtx, e)
		return nil, entry, queued(entry, ctx.Err())
	}

	var a *attempt
	defer func() {
		if a == nil { // a callback has panicked, and a server may outlive that
			e.Unanswered = true
			_ = o.store.Settle(storeCtx, []*driver.Result{{Entry: e, Action: driver.Reschedule}})
		}
	}()
	a = o.attempt(ctx, e)
	o.noteHold(e.Lane, a)
	// A result that cannot be stored is not the caller's loss: the entry stays, and goes again under its key.
	if resp = a.takeFinalResponse(); resp != nil {
		_ = o.finish(ctx, a)
		if resp.Body == http.NoBody {
			cancel()
		} else {
			resp.Body = cancelOnClose{resp.Body, cancel}
		}
		return resp, a.outcome().Entry, nil
	}
	defer a.close()
	o.readAnswer(a)
	_ = o.finish(ctx, a)
	entry := a.outcome().Entry
	return nil, entry, queued(entry, a.err)
}

func queued(e Entry, cause error) error {
	switch {
	case cause != nil:
		return fmt.Errorf("%w: %w", ErrQueued, cause)
	case e.Reason != "":
		return fmt.Errorf("%w: %s", ErrQueued, e.Reason)
	}
	return ErrQueued
}

// takeFinalResponse returns a response that no other attempt will follow, and has the entry removed.
// Its body is then bound only by the caller's context.
func (a *attempt) takeFinalResponse() *http.Response {
	resp := a.resp
	if resp == nil || a.Action != driver.Remove && a.Action != driver.Fail {
		return nil
	}
	a.timer.Stop()
	a.resp, a.Action = nil, driver.Remove
	return resp
}

type cancelOnClose struct {
	io.ReadCloser
	cancel func()
}

func (b cancelOnClose) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
