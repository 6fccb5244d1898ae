package outbox

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/httpx"
)

// How long a lane rests when nothing can be sent on it.
const (
	shortestRest = 50 * time.Millisecond
	longestRest  = time.Minute
)

const (
	reasonOffline = "offline"
	reasonExpired = "expired"
)

// noNetwork are the ways a kernel says that it has no route. The numbers are Winsock's.
var noNetwork = []syscall.Errno{syscall.ENETDOWN, syscall.ENETUNREACH, 10050, 10051}

// heldFor reports whether err means that the request could not leave, and how long to rest.
func heldFor(err error) (time.Duration, bool) {
	// The client may have a steady.Transport of its own, under a wrapper and so under ours.
	refusal := &steady.Error{Err: err}
	for errors.As(refusal.Err, &refusal) {
		if refusal.Attempts > 0 {
			continue
		}
		if !refusal.RetryAt.IsZero() {
			return min(max(time.Until(refusal.RetryAt), shortestRest), longestRest), true
		}
		if errors.Is(err, steady.ErrCircuitOpen) || errors.Is(err, steady.ErrRateLimited) || refusal.Timeout() {
			return time.Second, true
		}
	}
	// A cancellation that is not ours comes from the client: its token source, say, is shutting down.
	return time.Second, isOffline(err) || errors.Is(err, context.Canceled)
}

func isOffline(err error) bool {
	dns := new(net.DNSError)
	dialling, resolving := httpx.DialFailed(err), errors.As(err, &dns)
	for _, errno := range noNetwork {
		// A DNSError keeps only the text of its cause.
		if dialling && errors.Is(err, errno) || resolving && strings.HasSuffix(dns.Err, errno.Error()) {
			return true
		}
	}
	return false
}

func describeStatus(code int) string {
	reason := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", code, http.StatusText(code)))
	if code/100 == 3 {
		reason += " (redirect not followed)"
	}
	return reason
}

// describeError names the kind of err. It never uses the text of an error, which may quote
// a URL, a token or whatever a server sent.
func describeError(err error) string {
	var (
		errno   syscall.Errno
		timeout net.Error
	)
	switch {
	case errors.Is(err, errPanic):
		return "the client panicked"
	case errors.Is(err, steady.ErrCircuitOpen):
		return "the circuit breaker is open"
	case errors.Is(err, steady.ErrRateLimited):
		return "rate limited"
	case isOffline(err):
		return reasonOffline
	case errors.Is(err, context.Canceled):
		return "cancelled"
	case httpx.NoSuchHost(err):
		return "no such host"
	case errors.As(err, new(*net.DNSError)):
		return "the DNS lookup failed"
	case errors.Is(err, context.DeadlineExceeded), errors.As(err, &timeout) && timeout.Timeout():
		return "timed out"
	case errors.As(err, &errno):
		return errno.Error()
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "the server's certificate was refused"
	case errors.Is(err, http.ErrSchemeMismatch), errors.As(err, new(tls.RecordHeaderError)):
		return "the server does not speak TLS"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "the connection closed before an answer"
	case httpx.DialFailed(err):
		return "the connection could not be made"
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Sprintf("no response (%T)", err)
}
