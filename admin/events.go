package admin

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/steady/steady"
)

const maxErrorBytes = 200

// An event is a [steady.Event] with its repeats. It keeps no error, which may hold on to a request.
type event struct {
	Kind    steady.EventKind `json:"kind"`
	Reason  steady.Reason    `json:"reason,omitempty"`
	Status  int              `json:"status,omitempty"`
	Error   string           `json:"error,omitempty"` // of the last one, like Address and Wait
	Address string           `json:"address,omitempty"`
	Wait    seconds          `json:"wait,omitempty"`
	Count   int              `json:"count"`
	First   time.Time        `json:"first"`
	Last    time.Time        `json:"last"`
	Text    string           `json:"text"` // set when it is shown

	breaker steady.BreakerState
}

// notable leaves out what a healthy call does, and what another event says too.
func notable(e *steady.Event) bool {
	switch e.Kind {
	case steady.EventAttempt:
		return e.Reason != "" && e.Reason != steady.ReasonCanceled
	case steady.EventCall:
		return false
	}
	return true
}

func newEvent(e *steady.Event) event {
	now := time.Now().UTC()
	kept := event{Kind: e.Kind, Reason: e.Reason, Address: e.Address, Wait: seconds(e.Wait), Count: 1, First: now, Last: now, breaker: e.Breaker}
	switch e.Kind {
	case steady.EventRetry: // its cause is that of the attempt
		kept.Reason = ""
	case steady.EventStop:
	default:
		kept.Status, kept.Error = e.Status, errorText(e.Err)
	}
	return kept
}

// repeats ignores an error's text, which may differ in a port's number.
func (e *event) repeats(old event) bool {
	return e.Kind == old.Kind && e.Reason == old.Reason && e.Status == old.Status && e.breaker == old.breaker &&
		(e.Error == "") == (old.Error == "")
}

// errorText relies on the Transport, which takes queries and credentials out of its errors' text.
func errorText(err error) string {
	var errno syscall.Errno
	switch {
	case err == nil:
		return ""
	case errors.As(err, &errno):
		return errno.Error()
	}
	text := err.Error()
	if len(text) > maxErrorBytes {
		return strings.ToValidUTF8(text[:maxErrorBytes], "") + "…"
	}
	return text
}

// cause says how an attempt failed.
func (e *event) cause() string {
	switch {
	case e.Status != 0:
		return statusText(e.Status)
	case e.Reason == steady.ReasonTimeout:
		return "no answer in time"
	}
	return e.Error
}

func statusText(code int) string {
	return strings.TrimSpace(fmt.Sprint("HTTP ", code, " ", http.StatusText(code)))
}

func (e *event) describe() string {
	switch e.Kind {
	case steady.EventAttempt:
		if e.Reason == steady.ReasonRateLimit {
			return "The server asked for fewer requests: " + e.cause() + "."
		}
		return "An attempt failed: " + e.cause() + "."
	case steady.EventRetry:
		return fmt.Sprintf("A call was set to try again after %v.", e.Wait)
	case steady.EventWait:
		return fmt.Sprintf("A call waited %v for %s.", e.Wait, obstacle(e.Reason))
	case steady.EventStop:
		return "A call gave up: " + stopCause(e.Reason) + "."
	case steady.EventBreaker:
		return breakerMoves[e.breaker]
	case steady.EventSetAside:
		return fmt.Sprintf("The address %s failed, and was set aside for %v.", e.Address, e.Wait)
	case steady.EventHedge:
		return fmt.Sprintf("A slow request got an extra copy after %v.", e.Wait)
	case steady.EventResume:
		return "A download broke and was resumed: " + e.Error + "."
	case steady.EventThrottled:
		return "Calls began to wait for " + obstacle(e.Reason) + "."
	case steady.EventUnthrottled:
		return "Calls no longer wait for " + obstacle(e.Reason) + "."
	case steady.EventLimiter:
		if e.Error != "" {
			return "The fleet's limiter failed, so calls go on without it: " + e.Error + "."
		}
		return "The fleet's limiter is back."
	}
	return strings.TrimSpace(fmt.Sprint(e.Kind, " ", e.Reason))
}

var breakerMoves = map[steady.BreakerState]string{
	steady.BreakerOpen:     "The breaker opened: calls are held or refused.",
	steady.BreakerHalfOpen: "The breaker let one request through, to see if the host is back.",
	steady.BreakerClosed:   "The breaker closed: the host is back.",
}

var obstacles = map[steady.Reason]string{
	steady.ReasonCircuitOpen: "the open breaker",
	steady.ReasonPacing:      "the server's rate limit",
	steady.ReasonQuota:       "a quota that the server says is spent",
	steady.ReasonLimit:       "a limit that the policy sets",
}

func obstacle(r steady.Reason) string {
	if words, ok := obstacles[r]; ok {
		return words
	}
	return string(r)
}

var stopCauses = map[steady.Reason]string{
	steady.ReasonAttempts:   "it had used all its attempts",
	steady.ReasonBudget:     "too many retries at this host have been in vain",
	steady.ReasonDeadline:   "its deadline left no time for another attempt",
	steady.ReasonRetryAfter: "the server asked for a longer wait than the policy allows",
	steady.ReasonUnsafe:     "the request may have run, and has no key to resend it under",
	steady.ReasonBody:       "its body could not be sent again",
	steady.ReasonServer:     "the server said not to retry",
	steady.ReasonDelegated:  "another layer does the retrying",
	steady.ReasonCanceled:   "its caller stopped waiting",
	steady.ReasonPermanent:  "another attempt would not help",
}

func stopCause(r steady.Reason) string {
	if words, ok := stopCauses[r]; ok {
		return words
	}
	if words, ok := obstacles[r]; ok {
		return "it was stopped by " + words
	}
	return string(r)
}
