package httpx

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type chooserFunc func(Conn) bool

func (f chooserFunc) Choose(c Conn, _ bool) bool { return f(c) }

// A wire is a server that counts its requests, and a base that reaches it.
type wire struct {
	t        *testing.T
	url      string
	base     *http.Transport
	requests atomic.Int32
}

func onEachWire(t *testing.T, test func(t *testing.T, w *wire, http2 bool)) {
	for _, secure := range []bool{false, true} {
		for _, http2 := range []bool{false, true} {
			t.Run(fmt.Sprintf("TLS %v, HTTP2 %v", secure, http2), func(t *testing.T) {
				w, protocols := &wire{t: t}, new(http.Protocols)
				protocols.SetHTTP1(!http2)
				protocols.SetHTTP2(http2 && secure)
				protocols.SetUnencryptedHTTP2(http2 && !secure)
				srv := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { w.requests.Add(1) }))
				if secure {
					srv.EnableHTTP2 = http2
					srv.StartTLS()
				} else {
					srv.Config.Protocols = protocols
					srv.Start()
				}
				defer srv.Close()
				w.url, w.base = srv.URL, srv.Client().Transport.(*http.Transport)
				w.base.Protocols = protocols
				test(t, w, http2)
			})
		}
	}
}

func (w *wire) request() *http.Request {
	// The caller's own trace stands between net/http and ours.
	ctx := httptrace.WithClientTrace(w.t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {}})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, nil)
	require.NoError(w.t, err)
	return req
}

// send returns the last connection that the request was offered, and its fate.
func (w *wire) send(takes func(Conn) bool) (last Conn, _ Fate) {
	req := w.request()
	ctx, cancel := context.WithCancelCause(req.Context())
	defer cancel(nil)
	req = req.WithContext(ctx)
	trace := &Trace{Cancel: cancel, Rewinds: true, Once: true, Chooser: chooserFunc(func(c Conn) bool {
		last = c
		return takes(c)
	})}
	trace.Start(req)
	resp, err := w.base.RoundTrip(req)
	if err == nil {
		resp.Body.Close()
	}
	return last, trace.Fate(err)
}

func takesAny(Conn) bool { return true }

// This also pins how the protocol is told without TLS.
func TestDeclinedConnectionGetsNoRequest(t *testing.T) {
	onEachWire(t, func(t *testing.T, w *wire, http2 bool) {
		first, fate := w.send(takesAny)
		assert.Equal(t, http2, first.Multiplexed)
		assert.Equal(t, Fate{Seen: true}, fate)

		next, fate := w.send(func(c Conn) bool { return c.ID != first.ID })
		if http2 {
			assert.Equal(t, Fate{Seen: true, Unsent: true, Declined: true, Routine: true}, fate)
			require.True(t, Retire(w.base, w.request(), first.ID))
		}
		if fate.Routine { // on HTTP/1 net/http mostly finds another by itself
			next, fate = w.send(takesAny)
		}
		assert.Equal(t, Fate{Seen: true}, fate)
		assert.NotEqual(t, first.ID, next.ID)
		assert.EqualValues(t, 2, w.requests.Load())
	})
}

func TestRetireSendsNothingOnAnotherConnection(t *testing.T) {
	onEachWire(t, func(t *testing.T, w *wire, _ bool) {
		assert.False(t, Retire(w.base, w.request(), ConnID{Local: "gone"}))
		w.send(takesAny)
		assert.EqualValues(t, 1, w.requests.Load())
	})
}

func TestBaseWithNoHooksProvesNothing(t *testing.T) {
	trace := new(Trace)
	trace.Start(httptest.NewRequest(http.MethodPost, "/", nil))
	assert.Zero(t, trace.Fate(&net.OpError{Op: "dial", Err: io.EOF}))
}

func TestKindsOfError(t *testing.T) {
	gone := &net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}
	for err, unusable := range map[error]bool{
		gone: true, VanishedError{gone}: false, &net.DNSError{IsTemporary: true}: false,
		&tls.CertificateVerificationError{Err: io.EOF}: true, UntrustedError{io.EOF}: true, io.EOF: false,
		fmt.Errorf("a wrapper: %w", errors.New("Forbidden")): true, errors.New("Bad Gateway"): false,
		&net.OpError{Op: "socks connect", Err: errors.New("unknown error host unreachable")}: false,
	} {
		assert.Equal(t, unusable, Unusable(err), err)
	}
	for err, refused := range map[error]bool{
		errors.New("wrong pin"): true, io.EOF: false, errors.New("tls: bad record MAC"): false, ErrAttemptTimeout: false,
	} {
		assert.Equal(t, refused, refusedByCallback(err, err), err)
	}
}

// Taken for HTTP/1, it would be closed under its other streams when it is declined.
func TestHTTP2IsKnownOnTLSWithoutALPN(t *testing.T) {
	secure := httptest.NewTLSServer(nil) // for its certificate
	defer secure.Close()
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	srv := httptest.NewUnstartedServer(http.NotFoundHandler())
	srv.Config.Protocols = protocols
	srv.Listener = plainListener{tls.NewListener(srv.Listener, &tls.Config{Certificates: secure.TLS.Certificates})}
	srv.Start()
	defer srv.Close()
	dialer := &tls.Dialer{Config: &tls.Config{RootCAs: secure.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}}
	w := &wire{t: t, url: srv.URL, base: &http.Transport{Protocols: protocols, DialContext: dialer.DialContext}}
	defer w.base.CloseIdleConnections()
	conn, _ := w.send(takesAny)
	assert.True(t, conn.Multiplexed)
}

// plainListener hides TLS from the server, as a proxy that ends it would.
type plainListener struct{ net.Listener }

func (l plainListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return struct{ net.Conn }{conn}, err
}
