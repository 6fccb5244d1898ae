package steady_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func TestWhichErrorsAreRetried(t *testing.T) {
	op := func(err error) error { return &net.OpError{Op: "dial", Net: "tcp", Err: err} }
	for _, tc := range []struct {
		err     error
		retried bool
	}{
		{op(syscall.ECONNREFUSED), true},
		{op(syscall.ECONNRESET), true},
		{op(syscall.EHOSTUNREACH), true},
		{op(os.ErrDeadlineExceeded), true},
		{op(&net.DNSError{IsTemporary: true}), true},
		{op(&net.DNSError{IsTimeout: true}), true},
		{io.EOF, true},
		{io.ErrUnexpectedEOF, true},
		{context.DeadlineExceeded, true}, // the base's own: the caller's context is alive
		{errors.New("an unknown fault"), true},
		{op(&net.DNSError{IsNotFound: true}), false},
		{op(&net.AddrError{Err: "invalid port"}), false},
		{x509.HostnameError{Certificate: &x509.Certificate{}, Host: "api.example.com"}, false},
		{steady.Permanent(io.EOF), false},
	} {
		inBubble(t, fmt.Sprintf("%T %[1]v", tc.err), func(t *testing.T) {
			r := newRig(t, stubError(tc.err), steady.Policy{Retry: steady.Retry{Attempts: 3}})
			e := steadyError(t, r.get().err)
			assert.ErrorIs(t, e, tc.err)
			if tc.retried {
				assert.Equal(t, 3, e.Attempts)
				assert.ErrorContains(t, e, "after 3 attempts")
				assert.EqualValues(t, 3, r.host().Failures)
			} else {
				assert.Equal(t, 1, e.Attempts)
				assert.Zero(t, r.host().Failures)
			}
		})
	}
}

func TestTLSSetupFailsOnce(t *testing.T) {
	start := func(t *testing.T, config *tls.Config) *httptest.Server {
		srv := httptest.NewUnstartedServer(steadytest.Status(200))
		srv.TLS, srv.Config.ErrorLog = config, log.New(io.Discard, "", 0)
		srv.StartTLS()
		t.Cleanup(srv.Close)
		return srv
	}
	t.Run("untrusted certificate", func(t *testing.T) {
		r := newRig(t, nil, steady.Policy{})
		_, err := r.client().Post(start(t, nil).URL, "text/plain", strings.NewReader("order"))
		assert.ErrorAs(t, err, new(*tls.CertificateVerificationError))
		assert.ErrorAs(t, err, new(x509.UnknownAuthorityError))
		assert.Equal(t, 1, steadyError(t, err).Attempts)
		assert.False(t, steadyError(t, err).MaybeSent)
		assert.Zero(t, r.host().Failures)
	})
	t.Run("client certificate wanted", func(t *testing.T) {
		srv := start(t, &tls.Config{ClientAuth: tls.RequireAnyClientCert, MaxVersion: tls.VersionTLS12})
		_, err := newRig(t, srv.Client().Transport, steady.Policy{}).client().Get(srv.URL)
		assert.Equal(t, 1, steadyError(t, err).Attempts)
	})
	t.Run("https to an http server", func(t *testing.T) {
		r := newRig(t, nil, steady.Policy{})
		_, err := r.client().Get(strings.Replace(steadytest.NewServer(t).URL, "http", "https", 1))
		assert.ErrorIs(t, err, http.ErrSchemeMismatch)
		assert.EqualValues(t, 1, r.host().Attempts)
	})
}

func TestMalformedRequestFailsOnce(t *testing.T) {
	for name, spoil := range map[string]func(*http.Request, *steady.Policy){
		"scheme":       func(req *http.Request, _ *steady.Policy) { req.URL.Scheme = "ftp" },
		"no host":      func(req *http.Request, _ *steady.Policy) { req.URL.Host = "" },
		"no header":    func(req *http.Request, p *steady.Policy) { req.Header, p.Idempotency.Mode = nil, steady.NoKey },
		"method":       func(req *http.Request, _ *steady.Policy) { req.Method = "PO ST" },
		"header name":  func(req *http.Request, _ *steady.Policy) { req.Header.Set("a b", "c") },
		"header value": func(req *http.Request, _ *steady.Policy) { req.Header.Set("Authorization", "token\n") },
		"key": func(_ *http.Request, p *steady.Policy) {
			p.Idempotency.NewKey = func(*http.Request) string { return "key\n" }
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
				req, p := newRequest(t, http.MethodPost, apiURL, nil), steady.Policy{}
				spoil(req, &p)
				r := newRig(t, o.NewServer(t).Transport(), p)
				e := steadyError(t, r.do(req).err)
				assert.Equal(t, 1, e.Attempts)
				assert.False(t, e.MaybeSent)
				assert.Zero(t, r.host().Failures)
			})
		})
	}
}

func TestSchemeThatTheBaseKnowsIsNotMalformed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, url := range []string{"http+unix://docker/containers", "unix:///containers"} {
			r := newRig(t, stubError(io.EOF), steady.Policy{Retry: steady.Retry{Attempts: 2}})
			e := steadyError(t, r.do(newRequest(t, http.MethodPost, url, nil)).err)
			assert.Equal(t, 2, e.Attempts, url)
			assert.True(t, e.MaybeSent, url)
		}
	})
}

func TestErrorIsANetError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for cause, timeout := range map[error]bool{os.ErrDeadlineExceeded: true, io.EOF: false} {
			r := newRig(t, stubError(fmt.Errorf("wrapped: %w", cause)), steady.Policy{Retry: steady.Retry{Attempts: 2}})
			_, err := r.client().Get(apiURL)
			var netErr net.Error
			require.ErrorAs(t, err, &netErr)
			assert.Equal(t, timeout, netErr.Timeout())
			assert.Implements(t, (*net.Error)(nil), steadyError(t, err))
		}
	})
}

func TestErrorNamesTheFailureBeforeTheBreakerOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubError(syscall.ECONNREFUSED), steady.Policy{Breaker: steady.Breaker{Failures: 2, Cooldown: time.Hour}})
		e := steadyError(t, r.get().err)
		assert.ErrorIs(t, e, steady.ErrCircuitOpen)
		assert.ErrorIs(t, e, syscall.ECONNREFUSED)
		assert.Equal(t, 2, e.Attempts)
		assert.Equal(t, time.Hour, time.Until(e.RetryAt))
	})
}

func TestCancellationAfterATimeoutIsNotATimeout(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		r := newRig(t, o.NewServer(t, steadytest.Hang()).Transport(), steady.Policy{
			Timeout: steady.Timeout{Attempt: time.Second}, Retry: steady.Retry{BaseDelay: time.Minute, Jitter: steady.NoJitter},
		})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(2*time.Second, cancel)
		e := steadyError(t, r.getWith(ctx).err)
		assert.ErrorIs(t, e, context.Canceled)
		assert.NotErrorIs(t, e, context.DeadlineExceeded)
		assert.False(t, e.Timeout())
		assert.ErrorContains(t, e, "Timeout.Attempt")
	})
}

func TestRequestThatHTTP2RefusesFailsOnce(t *testing.T) {
	for name, spoil := range map[string]func(*http.Request){
		"Connection":        func(req *http.Request) { req.Header.Set("Connection", "X-Hop") },
		"Upgrade":           func(req *http.Request) { req.Header.Set("Upgrade", "h2c") },
		"Transfer-Encoding": func(req *http.Request) { req.Header.Set("Transfer-Encoding", "gzip") },
		"Host":              func(req *http.Request) { req.Host = "a b" },
		"path":              func(req *http.Request) { req.URL.Opaque = "orders" },
		"trailer":           func(req *http.Request) { req.Trailer = http.Header{"Content-Length": nil} },
		"too large":         func(req *http.Request) { req.Header.Set("Cookie", strings.Repeat("a", 2<<20)) },
	} {
		inBubble(t, name, func(t *testing.T) {
			srv := steadytest.Options{InMemory: true, HTTP2: true}.NewServer(t, steadytest.Status(200))
			r := newRig(t, srv.Transport(), steady.Policy{})
			require.NoError(t, r.get().err) // brings the server's limits
			req := newRequest(t, http.MethodGet, apiURL, nil)
			spoil(req)
			assert.Equal(t, 1, steadyError(t, r.do(req).err).Attempts)
			assert.Zero(t, r.host().Failures)
			assert.Len(t, srv.Requests(), 1)
		})
	}
}
