package delivery

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox/internal/record"
)

const (
	maxRedirects = 10
	drainBytes   = 64 << 10
	drainTime    = 250 * time.Millisecond
)

// oneRequest returns the context of an attempt. The transport may wait up to timeout for a rate
// limit, and the request then has all of timeout for itself, or the wait would cost it an attempt.
func oneRequest(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx = steady.WithPolicy(ctx, steady.Policy{
		Retry:       steady.Retry{Attempts: 1, Resumes: steady.Off},
		Timeout:     steady.Timeout{Attempt: timeout},
		Breaker:     steady.Breaker{Hold: steady.Off},
		Hedge:       steady.Hedge{Max: steady.Off},
		Idempotency: steady.Idempotency{Mode: steady.CallerKey},
	})
	leaveBy := time.Now().Add(timeout)
	ctx, cancel := context.WithDeadline(ctx, leaveBy.Add(timeout))
	return earlyDeadline{ctx, leaveBy}, cancel
}

// An earlyDeadline states a deadline before its real one. The transport ends its waits by it.
type earlyDeadline struct {
	context.Context
	at time.Time
}

func (c earlyDeadline) Deadline() (time.Time, bool) { return c.at, true }

// A Task is an entry that a store has set aside for one attempt.
type Task struct {
	record.Record
	Attempts int
	// Unanswered is set if a request may have gone out and not been answered, as in a crash.
	Unanswered bool
	// Err is why the store could not read the entry, if it could not.
	Err error
	// Settle stores the result, gives the entry back, and tells the program.
	Settle func(context.Context, Result) error
}

// A Verdict says what becomes of an entry.
type Verdict int

// The last two spend no attempt and leave the entry due.
const (
	Delivered   Verdict = iota
	Retry               // due again after Result.Wait
	Failed              // kept until it is replayed or deleted
	Held                // it could not leave
	Interrupted         // nothing to tell the program
)

// A Result is the end of a Task.
type Result struct {
	Verdict    Verdict
	Attempts   int // spent so far, this one included
	Unanswered bool
	Wait       time.Duration
	Rest       time.Duration // how long its whole lane should be left alone
	StatusCode int
	Reason     string // safe to store in the clear
	Err        error
}

// Unsent is the result of a task that is given back untried.
func (t Task) Unsent() Result {
	return Result{Verdict: Interrupted, Attempts: t.Attempts, Unanswered: t.Unanswered}
}

// Attempt sends t once and judges what came of it.
func (c *Courier) Attempt(ctx context.Context, t Task) Result {
	res := t.Unsent()
	if ctx.Err() != nil {
		return res
	}
	sendCtx, cancel := oneRequest(ctx, c.timeout)
	defer cancel()
	req, err := c.Codec.Request(sendCtx, t.Record)
	if t.Err != nil {
		err = t.Err
	}
	if err != nil {
		res.Verdict, res.Reason, res.Err = Failed, err.Error(), err
		if !errors.Is(err, record.ErrDamaged) { // another key or release can send it
			res.Verdict, res.Rest = Held, longestRest
		}
		return res
	}

	resp, redirected, err := c.send(req)
	if err == nil {
		defer discard(resp.Body, cancel)
		res.StatusCode, res.Reason = resp.StatusCode, describeStatus(resp.StatusCode)
	} else {
		res.Err, res.Reason = err, describe(err)
		// After a redirect a request has gone out, and the trouble is not this lane's.
		if rest, ok := heldFor(err); ok && !redirected && ctx.Err() == nil {
			res.Verdict, res.Rest = Held, rest
			return res
		}
	}
	res.Unanswered = err != nil
	switch {
	case err == nil && resp.StatusCode/100 == 2:
		res.Verdict, res.Reason = Delivered, ""
		res.Attempts++
	case err != nil && ctx.Err() != nil:
		res.Verdict = Interrupted
	case err != nil && !c.Online(ctx):
		res.Verdict, res.Rest, res.Reason = Held, time.Second, "offline"
	default:
		res.Attempts++
		res.Verdict, res.Wait = c.judge(t, resp, err)
		if isUnknownHost(err) && !redirected {
			res.Rest = time.Second
		}
	}
	return res
}

// judge decides the fate of an entry whose attempt has just failed.
func (c *Courier) judge(t Task, resp *http.Response, err error) (Verdict, time.Duration) {
	n := t.Attempts + 1
	if n >= c.retry.Attempts {
		return Failed, 0
	}
	if t.Unanswered && resp != nil && resp.StatusCode == http.StatusConflict {
		n = max(n, 2) // the server may still be running the request that was not counted
	}
	wait, again := c.retry.Next(n, resp, err)
	if !again {
		return Failed, 0
	}
	return Retry, max(wait, time.Millisecond) // later than the Drain that made this attempt
}

// send follows only the redirects that keep the request whole.
func (c *Courier) send(req *http.Request) (resp *http.Response, redirected bool, err error) {
	client := c.client
	client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		if next.Method != req.Method || next.ContentLength != req.ContentLength || len(via) >= maxRedirects {
			return http.ErrUseLastResponse
		}
		redirected = true
		if c.client.CheckRedirect != nil {
			return c.client.CheckRedirect(next, via)
		}
		return nil
	}
	resp, err = client.Do(req)
	if err == nil {
		return resp, redirected, nil
	}
	if wrapper := new(url.Error); errors.As(err, &wrapper) {
		err = wrapper.Err // the wrapper quotes the URL
	}
	return nil, redirected, err
}

// discard reads a little of the body, so that the connection can be used again.
func discard(body io.ReadCloser, cancel context.CancelFunc) {
	defer body.Close()
	if _, upgraded := body.(io.Writer); upgraded || body == http.NoBody {
		return
	}
	defer time.AfterFunc(drainTime, cancel).Stop()
	_, _ = io.CopyN(io.Discard, body, drainBytes)
}
