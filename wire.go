package steady

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync/atomic"
)

const maxInterim = 10_000

var errReplayStopped = errors.New("the connection or stream broke after the request was written")

// wire follows a request that must be sent only once. It learns whether the
// request left, and stops net/http from sending it again by itself, as it does
// when a reused connection dies and after some HTTP/2 stream errors.
type wire struct {
	cancel          context.CancelCauseFunc
	asked, got      atomic.Bool  // for a connection
	wrote, answered atomic.Bool  // a base may follow an answer, such as a 401, with another request
	interim         atomic.Int32 // 1xx responses
	replay          atomic.Pointer[net.Conn]
}

func (w *wire) watch(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:              func(string) { w.asked.Store(true) },
		GotConn:              w.gotConn,
		WroteHeaders:         w.wroteHeaders,
		GotFirstResponseByte: func() { w.answered.Store(true) },
		Got1xxResponse:       w.gotInterim,
	})
}

func (w *wire) gotConn(info httptrace.GotConnInfo) {
	w.got.Store(true)
	if answered := w.answered.Swap(false); w.wrote.Swap(false) && !answered {
		conn := info.Conn
		w.replay.Store(&conn)
		w.cancel(errReplayStopped)
	}
}

// gotInterim notes that the first bytes were no answer. With this hook net/http
// leaves it to us to end an endless run of them.
func (w *wire) gotInterim(int, textproto.MIMEHeader) error {
	w.answered.Store(false)
	if w.interim.Add(1) > maxInterim {
		return errors.New("too many 1xx responses")
	}
	return nil
}

// wroteHeaders completes the stop. HTTP/2 sees the cancellation before it
// writes. HTTP/1 does not, but at this point its headers are still buffered.
func (w *wire) wroteHeaders() {
	w.wrote.Store(true)
	if conn := w.replay.Load(); conn != nil && *conn != nil {
		(*conn).Close()
	}
}

func (w *wire) stoppedReplay() bool { return w.replay.Load() != nil }

// neverConnected is proof that nothing was sent. A base that fires no hooks
// proves nothing.
func (w *wire) neverConnected() bool { return w.asked.Load() && !w.got.Load() }

// countConnections notes when net/http repeats a keyed request by itself. The
// answer to a repeat says nothing of the first, which may have run.
func (f *flight) countConnections(ctx context.Context) context.Context {
	f.repeats.Store(-1)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { f.repeats.Add(1) }})
}

// countRewinds does the same for a body in memory, for less than a trace costs.
// A base that asks for a copy before it has read the body only wants to sign it.
func (o *outgoing) countRewinds() {
	body, get := o.req.Body, o.req.GetBody
	o.req.GetBody = func() (io.ReadCloser, error) {
		if unread(body) < o.req.ContentLength {
			o.repeats.Add(1)
		}
		return get()
	}
}

// unconnected reports whether err came from setting up a connection. That is no
// proof by itself: it may have been the connection for a replay.
func unconnected(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && (op.Op == "dial" || op.Op == "proxyconnect") ||
		errors.As(err, new(*tls.CertificateVerificationError))
}

// unprocessed reports whether an HTTP/2 server promised that it did not run the
// request (RFC 9113 §8.7). net/http says so only in words, which a test pins;
// if they change, the request is merely not sent again.
func unprocessed(err error) bool {
	text := err.Error()
	return strings.Contains(text, "http2: Transport: cannot retry err") &&
		(strings.Contains(text, "graceful shutdown GOAWAY") || strings.Contains(text, "REFUSED_STREAM"))
}
