package steady_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

// The tests with several pods, a balancer and DNS are in internal/pods.

func connsUsed(srv *steadytest.Server) (conns []int) {
	for _, req := range srv.Requests() {
		conns = append(conns, req.Conn)
	}
	return conns
}

func TestWhenAConnectionIsLeft(t *testing.T) {
	ok, bad := steadytest.Status(200), steadytest.Status(502)
	for name, tc := range map[string]struct {
		steps  []http.Handler
		policy steady.Policy
		want   []int
	}{
		"one failure":    {steps: []http.Handler{ok, bad, ok}, want: []int{1, 1, 1}},
		"two in a row":   {steps: []http.Handler{ok, bad, bad, ok}, want: []int{1, 1, 1, 2}},
		"a bad new one":  {steps: []http.Handler{ok, bad, bad, bad, ok}, want: []int{1, 1, 1, 2, 3}},
		"two rate limit": {steps: []http.Handler{ok, steadytest.Times(2, steadytest.Status(429)), ok}, want: []int{1, 1, 1, 1}},
		"a timeout":      {[]http.Handler{ok, steadytest.Hang(), ok}, steady.Policy{Timeout: steady.Timeout{Attempt: time.Second}}, []int{1, 1, 2}},
		"a probe":        {[]http.Handler{ok, bad, ok}, steady.Policy{Breaker: steady.Breaker{Failures: 1}}, []int{1, 1, 2}},
	} {
		for route := range resendRoutes() {
			t.Run(name, func(t *testing.T) {
				onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
					srv := o.NewServer(t, tc.steps...)
					r := newRig(t, route.base(srv.Transport()), tc.policy)
					r.get()
					time.Sleep(20 * time.Second) // long enough for the host to be taken for healthy
					require.Equal(t, 200, r.do(route.request(t, http.MethodPost)).status)
					assert.Equal(t, tc.want, connsUsed(srv))
					assert.EqualValues(t, len(tc.want), r.host().Attempts)
				})
			})
		}
	}
}

func TestBadPodOnANewHTTP2ConnectionIsNoRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers = 16
		bad := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Millisecond)
			w.WriteHeader(http.StatusServiceUnavailable)
		})
		base := steadytest.Options{InMemory: true, HTTP2: true}.NewServer(t, steadytest.Times(workers, bad), steadytest.Status(200)).Transport()
		r, start := newRig(t, base, steady.Policy{}), time.Now()
		var done sync.WaitGroup
		for range workers {
			done.Go(func() {
				for range 15 {
					assert.Equal(t, 200, r.get().status)
				}
			})
		}
		done.Wait()
		assert.Zero(t, r.host().Pace)
		assert.Less(t, time.Since(start), time.Second)
	})
}

func TestCallsOfOneAttemptLeaveAConnectionToo(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Times(2, steadytest.Status(502)), steadytest.Status(200))
		r := newRig(t, srv.Transport(), steady.Policy{Retry: steady.Retry{Attempts: 1}})
		for range 3 {
			r.post("order")
			time.Sleep(time.Minute)
		}
		assert.Equal(t, []int{1, 1, 2}, connsUsed(srv))
		assert.Equal(t, "order", string(srv.Requests()[2].Body))
	})
}

func TestStalledDownloadResumesOnAnotherConnection(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		file := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Etag", `"1"`)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader("the whole file"))
		})
		srv := o.NewServer(t, steadytest.StallBody(3, time.Hour, file), file)
		assert.Equal(t, "the whole file", newRig(t, srv.Transport(), steady.Policy{Timeout: steady.Timeout{Idle: time.Second}}).get().body)
		assert.Equal(t, []int{1, 2}, connsUsed(srv))
	})
}

// A link delays what the server sends, and can lose what the client sends.
type link struct {
	net.Conn
	delay  time.Duration
	silent atomic.Bool
}

func (l *link) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	time.Sleep(l.delay)
	return n, err
}

func (l *link) Write(p []byte) (int, error) {
	if l.silent.Load() {
		return len(p), nil
	}
	return l.Conn.Write(p)
}

func TestSecondAttemptLeavesASilentHTTP2Connection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base, links := steadytest.Options{InMemory: true, HTTP2: true}.NewServer(t).Transport(), make(chan *link, 10)
		dial := base.DialContext
		base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			l := &link{Conn: conn}
			links <- l
			return l, err
		}
		r := newRig(t, base, steady.Policy{Timeout: steady.Timeout{Attempt: time.Second}})
		r.get()
		time.Sleep(time.Minute)
		r.get()
		(<-links).silent.Store(true)
		assert.Equal(t, 200, r.get().status)
		assert.EqualValues(t, 1, r.host().Retries)
	})
}

// burstServer speaks HTTP/2, and is so far away that a client sends before it has heard the settings.
func burstServer(t *testing.T, streams int, h http.HandlerFunc) *http.Transport {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	srv := &http.Server{Handler: h, Protocols: protocols, HTTP2: &http.HTTP2Config{MaxConcurrentStreams: streams}}
	go func() { _ = srv.Serve(listener) }()
	t.Cleanup(func() { srv.Close() })
	return &http.Transport{Protocols: protocols, DialContext: func(context.Context, string, string) (net.Conn, error) {
		conn, err := net.Dial("tcp", listener.Addr().String())
		return unacknowledged{&link{Conn: conn, delay: 50 * time.Millisecond}}, err
	}}
}

// unacknowledged drops the client's SETTINGS acknowledgement. On a stalled machine a stream can
// follow it, and Go's server then answers PROTOCOL_ERROR, which proves nothing, in place of REFUSED_STREAM.
type unacknowledged struct{ net.Conn }

func (c unacknowledged) Write(p []byte) (int, error) {
	if string(p) == "\x00\x00\x00\x04\x01\x00\x00\x00\x00" {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestColdBurstPastTheStreamLimit(t *testing.T) {
	const calls = 100
	for name, p := range map[string]steady.Policy{"InjectKey": {}, "NoKey": inMode(steady.NoKey)} {
		for _, route := range []resendRoute{{false, "order"}, {true, "order"}} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				var ran atomic.Int32
				all := make(chan struct{})
				base := burstServer(t, 32, func(_ http.ResponseWriter, req *http.Request) {
					if ran.Add(1) == calls {
						close(all)
					}
					select {
					case <-all:
					case <-req.Context().Done():
					}
				})
				r := newRig(t, route.base(base), p)
				var done sync.WaitGroup
				for range calls {
					done.Go(func() {
						got := r.do(route.request(t, http.MethodPost).WithContext(within(t, time.Minute)))
						assert.Equal(t, 200, got.status, got.err)
					})
				}
				done.Wait()
				assert.EqualValues(t, calls, ran.Load())
				assertNoTrouble(t, r, calls)
			})
		}
	}
}

func TestServerThatRefusesEveryStreamEndsTheCall(t *testing.T) {
	srv := &frameServer{}
	for range 100 {
		srv.steps = append(srv.steps, resetStream(codeRefused))
	}
	got := newRig(t, srv.transport(t), steady.Policy{}).do(newRequest(t, http.MethodPost, apiURL, oneShot("order")).WithContext(within(t, time.Second)))
	assert.Error(t, got.err)
	assert.Less(t, srv.requests.Load(), int32(25))
}

// refusingProxy reads what it is sent, and gives each answer in turn.
func refusingProxy(t *testing.T, scheme string, answers ...string) (*url.URL, *atomic.Int32) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	conns := new(atomic.Int32)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conns.Add(1)
			for _, answer := range answers {
				_, _ = bufio.NewReader(conn).ReadByte()
				_, _ = io.WriteString(conn, answer)
			}
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	return &url.URL{Scheme: scheme, Host: listener.Addr().String(), User: url.UserPassword("me", "wrong")}, conns
}

// This also pins the words in which net/http reports a proxy's refusal.
func TestProxyRefusalIsOneAttemptAndNoEvidence(t *testing.T) {
	for name, tc := range map[string]struct {
		base    *http.Transport
		scheme  string
		answers []string
	}{
		"403":           {&http.Transport{}, "http", []string{"HTTP/1.1 403 Forbidden\r\n\r\n"}},
		"407":           {&http.Transport{}, "http", []string{"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n"}},
		"its own words": {steady.DefaultBase(), "http", []string{"HTTP/1.1 403 URLBlocked\r\n\r\n"}},
		"SOCKS login":   {&http.Transport{}, "socks5", []string{"\x05\x02", "\x01\x01"}},
		"SOCKS method":  {steady.DefaultBase(), "socks5", []string{"\x05\xff"}},
	} {
		t.Run(name, func(t *testing.T) {
			proxy, conns := refusingProxy(t, tc.scheme, tc.answers...)
			tc.base.Proxy = http.ProxyURL(proxy)
			r := newRig(t, tc.base, steady.Policy{})
			for range 10 {
				assert.Equal(t, 1, steadyError(t, r.do(newRequest(t, http.MethodGet, "https://api.test", nil)).err).Attempts)
			}
			assert.EqualValues(t, 10, conns.Load())
			assertNoTrouble(t, r, 10)
		})
	}
}

func TestKeyedPostThatCannotConnectWasNotSent(t *testing.T) {
	for route := range resendRoutes() {
		inBubble(t, "", func(t *testing.T) {
			srv := steadytest.Options{InMemory: true}.NewServer(t)
			r := newRig(t, route.base(srv.Transport()), steady.Policy{Retry: steady.Retry{Attempts: 2}})
			r.get()
			srv.Down()
			synctest.Wait()
			assert.False(t, steadyError(t, r.do(route.request(t, http.MethodPost)).err).MaybeSent)
		})
	}
}

func TestErrorTellsTheWholeStory(t *testing.T) {
	inBubble(t, "a body too long to replay meets a reset", func(t *testing.T) {
		r := newRig(t, steadytest.Options{InMemory: true}.NewServer(t, steadytest.Reset()).Transport(), steady.Policy{Retry: steady.Retry{BufferBytes: 2}})
		assert.ErrorContains(t, r.do(newRequest(t, http.MethodPut, apiURL, oneShot("order"))).err, "not retried: the request body cannot be sent again")
	})
	for name, second := range map[string]time.Duration{"in the wait": time.Hour, "in the next attempt": time.Millisecond} {
		inBubble(t, "a cancellation follows a 503, "+name, func(t *testing.T) {
			srv := steadytest.Options{InMemory: true}.NewServer(t, steadytest.Status(503), steadytest.Hang())
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Minute, cancel)
			err := newRig(t, srv.Transport(), steady.Policy{Retry: steady.Retry{BaseDelay: second, Jitter: steady.NoJitter}}).getWith(ctx).err
			assert.ErrorIs(t, err, context.Canceled)
			assert.ErrorContains(t, err, "last failure: status 503")
		})
	}
	for name, total := range map[string]time.Duration{"the context's": 0, "Timeout.Total": 30 * time.Second} {
		inBubble(t, "a deadline follows two resets, "+name, func(t *testing.T) {
			broke := &net.OpError{Op: "read", Err: io.ErrUnexpectedEOF}
			err := newRig(t, &stub{answer: func(n int, req *http.Request) (*http.Response, error) {
				if n <= 2 {
					return nil, broke
				}
				<-req.Context().Done()
				return nil, req.Context().Err()
			}}, steady.Policy{Timeout: steady.Timeout{Total: total}}).getWith(within(t, time.Minute)).err
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorIs(t, err, broke)
			assert.True(t, steadyError(t, err).Timeout())
		})
	}
}

// docs/calls.md has this recipe.
func TestCallerSeesThatACreateOnlyPutWasResent(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Status(200), steadytest.Lose(steadytest.Status(201)), steadytest.Status(412))
		r := newRig(t, srv.Transport(), steady.Policy{})
		r.get()
		for _, want := range []bool{true, false} {
			req := newRequest(t, http.MethodPut, apiURL, strings.NewReader("mine"))
			req.Header.Set("If-None-Match", "*")
			resp, err := r.client().Do(req)
			require.NoError(t, err)
			resp.Body.Close()
			assert.Equal(t, want, resp.StatusCode == http.StatusPreconditionFailed && steady.Resends(resp.Request.Context()) > 0)
		}
	})
}
