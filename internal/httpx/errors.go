package httpx

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
)

// PermanentError marks an error as not worth another attempt.
type PermanentError struct{ Err error }

func (e PermanentError) Error() string { return e.Err.Error() }
func (e PermanentError) Unwrap() error { return e.Err }

// IsPermanent reports whether err has a [PermanentError].
func IsPermanent(err error) bool { return errors.As(err, new(PermanentError)) }

// An UntrustedError is the refusal of a server by a callback of the user's tls.Config.
type UntrustedError struct{ Err error }

func (e UntrustedError) Error() string { return e.Err.Error() }
func (e UntrustedError) Unwrap() error { return e.Err }

// A VanishedError is "no such host" for a name that worked a moment ago. That is
// more likely a gap in DNS, as while a service is redeployed, than a wrong name.
type VanishedError struct{ Err error }

func (e VanishedError) Error() string { return e.Err.Error() }
func (e VanishedError) Unwrap() error { return e.Err }

// A TimeoutError names the setting that ran out.
type TimeoutError string

// The timeouts of a policy.
const (
	ErrAttemptTimeout TimeoutError = "Timeout.Attempt"
	ErrTotalTimeout   TimeoutError = "Timeout.Total"
	ErrIdleTimeout    TimeoutError = "Timeout.Idle"
)

func (e TimeoutError) Error() string { return string(e) + " exceeded" }

// Timeout is true, as [net.Error] asks.
func (TimeoutError) Timeout() bool { return true }

// Temporary completes [net.Error].
func (TimeoutError) Temporary() bool { return true }

// Is matches [context.DeadlineExceeded], as net/http's own timeouts do.
func (TimeoutError) Is(target error) bool { return target == context.DeadlineExceeded }

// IsTimeout reports whether err is a timeout of any kind.
func IsTimeout(err error) bool {
	var t interface{ Timeout() bool }
	return errors.Is(err, context.DeadlineExceeded) || errors.As(err, &t) && t.Timeout()
}

// Malformed reports whether err is net/http's refusal to send req. Those errors
// have no type, so the request is asked. Where another base may well accept it,
// as with a scheme of its own, the words must agree too.
func Malformed(req *http.Request, err error) bool {
	u := req.URL
	says := func(words string) bool { return strings.Contains(err.Error(), words) }
	return !errors.As(err, new(net.Error)) && (req.Method != "" && !IsToken(req.Method) ||
		strings.ContainsFunc(u.RequestURI(), isControl) || badHeader(req.Header) || badHeader(req.Trailer) ||
		u.Scheme != "http" && u.Scheme != "https" && says("unsupported protocol scheme") ||
		u.Host == "" && says("no Host in request URL") ||
		req.Header == nil && says("nil Request.Header") ||
		req.Body == nil && req.ContentLength != 0 && says("with nil Body"))
}

func badHeader(h http.Header) bool {
	for name, values := range h {
		if !IsToken(name) {
			return true
		}
		for _, v := range values {
			if strings.ContainsFunc(v, func(r rune) bool { return isControl(r) && r != '\t' }) {
				return true
			}
		}
	}
	return false
}

func isControl(r rune) bool { return r < ' ' || r == 0x7f }

// Unencodable reports whether net/http had a connection, but could not put the
// request on it. It says so only in words, which a test pins.
func Unencodable(err error) bool {
	text := err.Error()
	return slices.ContainsFunc(encodingFaults, func(words string) bool { return strings.Contains(text, words) })
}

var encodingFaults = []string{
	"invalid Host header", "invalid Trailer key", "invalid request :path", "request header list larger than",
	"invalid Connection request header", "invalid Upgrade request header", "invalid Transfer-Encoding request header",
}

// NoSuchHost reports whether DNS says that the name does not exist.
func NoSuchHost(err error) bool {
	var dns *net.DNSError
	return errors.As(err, &dns) && dns.IsNotFound
}

// Unusable reports whether err is in the origin's name or its TLS setup, or is a
// proxy's refusal to connect to it.
func Unusable(err error) bool {
	var (
		dns *net.DNSError
		op  *net.OpError
	)
	if errors.As(err, &dns) {
		return dns.IsNotFound && !errors.As(err, new(VanishedError))
	}
	if errors.As(err, &op) && op.Op == "remote error" { // a TLS alert, whose own type is not exported
		return slices.ContainsFunc(setupAlerts, func(a tls.AlertError) bool { return a.Error() == op.Err.Error() })
	}
	return proxyRefused(err) || errors.As(err, new(UntrustedError)) ||
		errors.As(err, new(*tls.CertificateVerificationError)) ||
		errors.As(err, new(x509.UnknownAuthorityError)) ||
		errors.As(err, new(x509.HostnameError)) ||
		errors.As(err, new(x509.CertificateInvalidError)) ||
		errors.As(err, new(tls.RecordHeaderError)) ||
		errors.As(err, new(*net.AddrError))
}

// setupAlerts refuse our certificate, version, ciphers, name or protocol (RFC 8446 §6).
var setupAlerts = []tls.AlertError{40, 42, 43, 44, 45, 46, 48, 49, 70, 71, 112, 116, 120}

// refusedByCallback reports whether err is that of a handshake, and came from the
// user's VerifyConnection or the like: it is neither the network's nor crypto/tls's.
func refusedByCallback(handshake, err error) bool {
	return handshake != nil && strings.Contains(err.Error(), handshake.Error()) &&
		!strings.HasPrefix(handshake.Error(), "tls: ") && !CutOff(handshake) &&
		!errors.Is(handshake, io.EOF) && !errors.Is(handshake, io.ErrClosedPipe) && !errors.Is(handshake, context.Canceled)
}

// DialFailed reports whether err came from dialling the origin or its proxy.
func DialFailed(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && (op.Op == "dial" || op.Op == "proxyconnect")
}

// Unconnected reports whether err came from setting up a connection. That is no
// proof that nothing was sent: it may have been the connection for a replay.
func Unconnected(err error) bool {
	return DialFailed(err) || errors.As(err, new(*tls.CertificateVerificationError))
}

// Unprocessed reports whether net/http would have sent the request again, had it had
// GetBody, because an HTTP/2 server promised that it did not run it (RFC 9113 §8.7)
// or the connection was closing. It says so only in words, which a test pins; if they
// change, the request is merely not sent again.
func Unprocessed(err error) bool {
	text := err.Error()
	return strings.Contains(text, "cannot rewind body after connection loss") ||
		strings.Contains(text, "http2: Transport: cannot retry err") &&
			(strings.Contains(text, "graceful shutdown GOAWAY") || strings.Contains(text, "REFUSED_STREAM"))
}

// CutOff reports whether a body's err says that the wire broke, and nothing of
// the bytes that came before.
func CutOff(err error) bool {
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, new(net.Error)) || errors.As(err, new(streamError))
}

// streamError has the fields by which errors.As matches net/http's unexported
// error for a reset HTTP/2 stream.
type streamError struct {
	StreamID, Code uint32
	Cause          error
}

func (streamError) Error() string { return "stream error" }
