package outbox

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/outbox/driver"
)

const (
	maxHistory = 10
	maxHint    = 24 * time.Hour   // of one entry's wait: a longer hint is likely a mistake, such as a Unix time
	maxPause   = 15 * time.Minute // of a whole lane's, after which one request asks again
)

// retry is c.Retry with the outbox's defaults.
func (c Config) retry() steady.Retry {
	r := c.Retry
	if c.RetryFor > 0 {
		r.Attempts = cmp.Or(r.Attempts, math.MaxInt32)
	}
	r.Attempts = cmp.Or(r.Attempts, 6)
	r.MaxDelay = cmp.Or(r.MaxDelay, max(5*time.Minute, c.RetryFor/72, r.BaseDelay))
	if r.BaseDelay == 0 {
		r.BaseDelay = 2 * time.Second
		if r.MaxDelay > 0 {
			r.BaseDelay = min(r.BaseDelay, r.MaxDelay)
		}
	}
	r.Classify = func(resp *http.Response, err error) steady.Verdict {
		if c.Retry.Classify != nil {
			if v := c.Retry.Classify(resp, err); v != steady.VerdictDefault {
				return v
			}
		}
		// This ends a call, but is worth a later attempt here: some resolvers say it of
		// every name while the network is away.
		if httpx.NoSuchHost(err) {
			return steady.VerdictRetry
		}
		return steady.VerdictDefault
	}
	return r
}

// hintIn is the wait that a server asks for, without any backoff.
func hintIn(resp *http.Response, err error) time.Duration {
	always := func(*http.Response, error) steady.Verdict { return steady.VerdictRetry }
	hint, _ := steady.Retry{BaseDelay: steady.Off, Classify: always}.Next(1, resp, err)
	return hint
}

// judge decides what becomes of an entry whose request has just ended.
func (o *Outbox) judge(ctx context.Context, a *attempt) {
	e := &a.Entry
	if a.resp != nil {
		a.statusCode = a.resp.StatusCode
	}
	switch rest, held := heldFor(a.err); {
	case a.statusCode/100 == 2:
		e.Attempts, e.Reason = e.Attempts+1, ""
		a.Action, a.delivered, a.news = driver.Remove, true, true
	case a.err != nil && ctx.Err() != nil:
		a.leftUnanswered()
	case held && !a.redirected: // after a redirect a request has gone out, and the trouble is not this lane's
		a.hold(describeError(a.err), rest)
	case a.err != nil && !o.online(ctx):
		a.leftUnanswered()
		a.hold(reasonOffline, time.Second)
	default:
		o.judgeFailure(a)
	}
}

// judgeFailure is for a request that went out, or tried to, and was not a success.
func (o *Outbox) judgeFailure(a *attempt) {
	e, now := &a.Entry, o.store.Now()
	if e.Reason = describeStatus(a.statusCode); a.err != nil {
		e.Reason = describeError(a.err)
	}
	a.record()
	if o.cfg.Pause != nil {
		if d := o.cfg.Pause(a.resp, a.err); d > 0 {
			e.Unanswered = e.Unanswered || a.err != nil
			a.Action, a.rest = driver.Reschedule, rest{length: d, reason: "paused after " + e.Reason}
			return
		}
	}

	e.Attempts++
	n := e.Attempts
	if e.Unanswered && a.statusCode == http.StatusConflict {
		n = max(n, 2) // the server may still be running the request that was not counted
	}
	e.Unanswered, e.FirstAttempt = a.err != nil, cmp.Or(e.FirstAttempt, now)
	a.Action = driver.Fail
	wait, again := o.retry.Next(n, a.resp, a.err)
	if !again {
		return
	}

	hint := hintIn(a.resp, a.err)
	backoff := max(wait-hint, 0)
	if hint = min(hint, maxHint); hint >= shortestRest && a.resp != nil {
		a.rest = rest{length: min(hint, maxPause), reason: "the server has asked for a pause", asked: true}
	} else if httpx.NoSuchHost(a.err) && !a.redirected {
		a.rest = rest{length: time.Second, reason: e.Reason} // no breaker counts it
	}
	left := time.Duration(math.MaxInt64)
	if o.cfg.RetryFor > 0 {
		left = o.cfg.RetryFor - now.Sub(e.FirstAttempt)
	}
	if (e.Attempts < o.retry.Attempts || o.overQuota(a, now)) && left > 0 {
		// The millisecond puts it after the Drain that made this attempt.
		a.Action, a.Wait = driver.Reschedule, max(min(hint+backoff, left), hint, time.Millisecond)
	}
}

// overQuota reports whether an entry was only unlucky in a backlog: its server asks for a pause, and
// takes others in between. The default number of attempts does not fail such an entry.
func (o *Outbox) overQuota(a *attempt, now time.Time) bool {
	first := a.Entry.FirstAttempt
	return o.cfg.Retry.Attempts == 0 && a.rest.asked && now.Sub(first) < maxHint && o.deliveredSince(a.Entry.Lane, first)
}

// record adds the attempt to its entry's history, and drops the second line once that is full:
// the first says how the trouble began.
func (a *attempt) record() {
	e := &a.Entry
	e.History = append(slices.Clip(e.History), driver.Attempt{At: a.start, Duration: a.took, StatusCode: a.statusCode, Reason: e.Reason})
	if extra := len(e.History) - maxHistory; extra > 0 {
		e.History = slices.Delete(e.History, 1, 1+extra)
	}
	a.recorded, a.news = true, true
}

// leftUnanswered notes that the server may be running the request.
func (a *attempt) leftUnanswered() {
	if !a.Entry.Unanswered {
		a.Action, a.Entry.Unanswered = driver.Reschedule, true
	}
}

// hold is for an entry that could not leave. It spends no attempt, and is written only if its reason is new.
func (a *attempt) hold(reason string, length time.Duration) {
	a.rest = rest{length: length, reason: reason}
	if a.Entry.Reason != reason {
		a.Action, a.Entry.Reason, a.news = driver.Reschedule, reason, true
	}
}

func (a *attempt) fail(err error, reason string) {
	a.Action, a.Entry.Reason, a.err, a.news = driver.Fail, reason, err, true
}

// unreadable is for an entry whose request could not be had from the store.
func (a *attempt) unreadable(err error) {
	switch a.err = err; {
	case errors.Is(err, driver.ErrDamaged):
		a.fail(err, driver.ErrDamaged.Error())
	case errors.Is(err, ErrSealed): // another process, or this one after a restart, may have the key
		a.hold(ErrSealed.Error(), longestRest)
	case !errors.Is(err, ErrNotFound):
		a.storeErr, a.rest = err, rest{length: time.Second, reason: "the store could not be read"}
	}
}
