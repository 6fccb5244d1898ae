package steady_test

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

// A resendRoute is a base and a body. They decide whether net/http can send a
// request again by itself.
type resendRoute struct {
	wrapped bool
	body    string
}

func resendRoutes() iter.Seq[resendRoute] {
	return slices.Values([]resendRoute{{false, ""}, {false, "order"}, {true, ""}, {true, "order"}})
}

func (r resendRoute) base(tr *http.Transport) http.RoundTripper {
	if r.wrapped {
		return baseFunc(tr.RoundTrip)
	}
	return tr
}

func (r resendRoute) request(t *testing.T, method string) *http.Request {
	return newRequest(t, method, apiURL, strings.NewReader(r.body))
}

// onEachOnceOnly runs test for each way to ask that a request leaves only once.
func onEachOnceOnly(t *testing.T, test func(*testing.T, resendRoute, steady.Policy, *http.Request)) {
	once := steady.Policy{Retry: steady.Retry{Attempts: 1}}
	for name, tc := range map[string]struct {
		policy         steady.Policy
		method, header string
	}{
		"NoKey":        {inMode(steady.NoKey), "POST", keyHeader},
		"CallerKey":    {inMode(steady.CallerKey), "POST", "X-Idempotency-Key"},
		"one POST":     {once, "POST", "X-Other"},
		"one PUT":      {once, "PUT", keyHeader},
		"one GET":      {once, "GET", "X-Other"},
		"Attempts Off": {steady.Policy{Retry: steady.Retry{Attempts: steady.Off}}, "GET", "X-Other"},
	} {
		for route := range resendRoutes() {
			t.Run(fmt.Sprintf("%s/%+v", name, route), func(t *testing.T) {
				req := route.request(t, tc.method)
				req.Header.Set(tc.header, "mine")
				test(t, route, tc.policy, req)
			})
		}
	}
}

// withIdleConns returns a server that resets every request but the first n,
// and a transport that has used those to pool n connections.
func withIdleConns(t *testing.T, n int) (*steadytest.Server, *http.Transport) {
	return withIdleConnsThen(t, n, steadytest.Reset())
}

func withIdleConnsThen(t *testing.T, n int, then http.Handler) (*steadytest.Server, *http.Transport) {
	var arrived, done sync.WaitGroup
	arrived.Add(n)
	srv := steadytest.NewServer(t, steadytest.Times(n, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		arrived.Done()
		arrived.Wait()
	})), then)
	base := srv.Transport()
	t.Cleanup(base.CloseIdleConnections)
	for range n {
		done.Go(func() {
			if resp, err := (&http.Client{Transport: base}).Get(apiURL); assert.NoError(t, err) {
				resp.Body.Close()
			}
		})
	}
	done.Wait()
	return srv, base
}

func TestOnceOnlyHoldsWhenReusedConnectionsDie(t *testing.T) {
	t.Run("net/http alone does replay", func(t *testing.T) {
		srv, base := withIdleConns(t, 5)
		req := newRequest(t, http.MethodPost, apiURL, strings.NewReader("order"))
		req.Header.Set(keyHeader, "mine")
		_, err := base.RoundTrip(req)
		require.Error(t, err)
		assert.Greater(t, len(srv.Requests())-5, 1)
	})
	onEachOnceOnly(t, func(t *testing.T, route resendRoute, p steady.Policy, req *http.Request) {
		srv, base := withIdleConns(t, 5)
		e := steadyError(t, newRig(t, route.base(base), p).do(req).err)
		assert.Len(t, srv.Requests(), 5+1)
		assert.True(t, e.MaybeSent)
		assert.NotErrorIs(t, e, context.Canceled)
	})
}

func TestKeyedPostKeepsToAttemptsOnTheWire(t *testing.T) {
	for _, attempts := range []int{2, 3, 0} {
		p, want := steady.Policy{Retry: steady.Retry{Attempts: attempts, BaseDelay: steady.Off}}, cmp.Or(attempts, 6)
		for _, kind := range []string{"in memory", "stream"} {
			for _, warm := range []bool{false, true} { // a host that has answered is not traced
				post := func(t *testing.T, base *http.Transport) {
					r, req := newRig(t, base, p), newRequest(t, http.MethodPost, apiURL, strings.NewReader("order"))
					if kind == "stream" {
						req.Body, req.GetBody = oneShot("order"), func() (io.ReadCloser, error) { return oneShot("order"), nil }
					}
					if warm {
						r.get()
					}
					e := steadyError(t, r.do(req).err)
					assert.True(t, e.MaybeSent)
					assert.Equal(t, want, e.Attempts)
				}
				name := fmt.Sprintf("%d/%s/warm=%t", attempts, kind, warm)
				t.Run("HTTP1/"+name, func(t *testing.T) {
					var posts atomic.Int32
					_, base := withIdleConnsThen(t, 10, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						if r.Method == http.MethodPost {
							posts.Add(1)
							steadytest.Reset().ServeHTTP(w, r)
						}
					}))
					post(t, base)
					assert.EqualValues(t, want, posts.Load())
				})
				t.Run("HTTP2/"+name, func(t *testing.T) {
					srv, gets := &frameServer{steps: slices.Repeat([]frameStep{resetStream(codeProtocol)}, 20)}, 0
					if warm {
						srv.steps[0], gets = nil, 1
					}
					post(t, srv.transport(t))
					assert.EqualValues(t, gets+want, srv.requests.Load())
				})
			}
		}
	}
}

func TestKeyedPostPaysNothingForAConnectionThatDiedIdle(t *testing.T) {
	for _, warm := range []bool{false, true} {
		var posts atomic.Int32
		_, base := withIdleConnsThen(t, 1, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost && posts.Add(1) == 1 {
				steadytest.Reset().ServeHTTP(w, r)
			}
		}))
		r, calls := newRig(t, base, steady.Policy{}), int64(1)
		if warm {
			r.get()
			calls++
		}
		assert.Equal(t, 200, r.post("order").status)
		assertNoTrouble(t, r, calls)
	}
}

func TestGoAwayLeavesAnUntracedPostAllItsAttempts(t *testing.T) {
	srv := &frameServer{steps: []frameStep{nil, goAwayBefore, resetStream(codeInternal)}}
	r := newRig(t, srv.transport(t), steady.Policy{Retry: steady.Retry{Attempts: 2, BaseDelay: steady.Off}})
	r.get()
	resp, err := r.RoundTrip(newRequest(t, http.MethodPost, apiURL, strings.NewReader("order")))
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.NotNil(t, resp.Request.GetBody)
}

func TestDialErrorAfterAReplayProvesNothing(t *testing.T) {
	onEachOnceOnly(t, func(t *testing.T, route resendRoute, p steady.Policy, req *http.Request) {
		var srv *steadytest.Server
		srv = steadytest.NewServer(t, steadytest.Status(200), http.HandlerFunc(func(http.ResponseWriter, *http.Request) { srv.Down() }))
		r := newRig(t, route.base(srv.Transport()), p)
		r.get()
		e := steadyError(t, r.do(req).err)
		assert.True(t, e.MaybeSent)
		assert.Equal(t, 1, e.Attempts)
	})
}

func TestOnlyATraceProvesThatNothingWasSent(t *testing.T) {
	p := inMode(steady.NoKey)
	p.Retry.Attempts = 3
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t)
		srv.Down()
		e := steadyError(t, newRig(t, srv.Transport(), p).post("order").err)
		assert.False(t, e.MaybeSent)
		assert.Equal(t, 3, e.Attempts)

		e = steadyError(t, newRig(t, stubError(&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}), p).post("order").err)
		assert.True(t, e.MaybeSent)
		assert.Equal(t, 1, e.Attempts)
	})
}

func TestCallersTraceStillFires(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Status(429), steadytest.Reset())
		var conns atomic.Int32
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { conns.Add(1) }})
		got := newRig(t, srv.Transport(), inMode(steady.NoKey)).do(newRequest(t, http.MethodPost, apiURL, nil).WithContext(ctx))
		assert.True(t, steadyError(t, got.err).MaybeSent)
		assert.EqualValues(t, 2, conns.Load())
	})
}

func TestBaseMayFollowAnAnswerWithAnotherRequest(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Status(401), steadytest.Status(429), steadytest.Status(200))
		base := srv.Transport()
		digest := baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := base.RoundTrip(req)
			if err != nil || resp.StatusCode != http.StatusUnauthorized {
				return resp, err
			}
			resp.Body.Close()
			return base.RoundTrip(req)
		})
		assert.Equal(t, 200, newRig(t, digest, inMode(steady.NoKey)).post("").status)
	})
}

// HTTP/2 frame types, flags and error codes (RFC 9113 §6 and §7).
const (
	frameHeaders, frameReset, frameSettings, frameGoAway = 1, 3, 4, 7
	flagAck, flagEndStream, flagEndHeaders               = 1, 1, 4
	codeProtocol, codeInternal, codeRefused              = 1, 2, 7
)

func frame(kind, flags byte, stream uint32, payload ...byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0, 0, byte(len(payload)), kind, flags}, stream), payload...)
}

// A frameStep answers the request on a stream. A nil in its answer closes the connection.
type frameStep func(stream uint32) [][]byte

func resetStream(code byte) frameStep {
	return func(stream uint32) [][]byte { return [][]byte{frame(frameReset, 0, stream, 0, 0, 0, code)} }
}

// goAwayBefore promises that the request did not run; goAwayAfter does not.
func goAwayBefore(uint32) [][]byte { return [][]byte{frame(frameGoAway, 0, 0, make([]byte, 8)...)} }

func goAwayAfter(stream uint32) [][]byte {
	return [][]byte{frame(frameGoAway, 0, 0, 0, 0, 0, byte(stream), 0, 0, 0, 0), nil}
}

func hintsThenProtocolError(stream uint32) [][]byte {
	return append([][]byte{frame(frameHeaders, flagEndHeaders, stream, 0x08, 3, '1', '0', '3')}, resetStream(codeProtocol)(stream)...)
}

// frameServer speaks enough HTTP/2 to fail as net/http's server cannot. It takes
// one step for each request. For a nil step, and after the last, it answers 200.
type frameServer struct {
	steps    []frameStep
	requests atomic.Int32
}

func (s *frameServer) transport(t *testing.T) *http.Transport {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			context.AfterFunc(t.Context(), func() { conn.Close() })
			go s.serve(conn.(*net.TCPConn))
		}
	}()
	tr := &http.Transport{Protocols: new(http.Protocols), DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("tcp", listener.Addr().String())
	}}
	tr.Protocols.SetUnencryptedHTTP2(true)
	return tr
}

func (s *frameServer) serve(conn *net.TCPConn) {
	_, _ = conn.Write(frame(frameSettings, 0, 0))
	skip := int64(len("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
	for head := make([]byte, 9); ; skip = int64(binary.BigEndian.Uint32(head) >> 8) {
		_, _ = io.CopyN(io.Discard, conn, skip)
		if _, err := io.ReadFull(conn, head); err != nil {
			return
		}
		var answer [][]byte
		switch kind, stream := head[3], binary.BigEndian.Uint32(head[5:]); {
		case kind == frameSettings && head[4]&flagAck == 0:
			answer = [][]byte{frame(frameSettings, flagAck, 0)}
		case kind == frameHeaders:
			answer = [][]byte{frame(frameHeaders, flagEndStream|flagEndHeaders, stream, 0x88)} // :status 200
			if n := int(s.requests.Add(1)); n <= len(s.steps) && s.steps[n-1] != nil {
				answer = s.steps[n-1](stream)
			}
		}
		for _, f := range answer {
			if _, _ = conn.Write(f); f == nil {
				_ = conn.CloseWrite()
			}
		}
	}
}

func TestOnceOnlyHoldsAfterStreamErrors(t *testing.T) {
	t.Run("net/http alone does replay", func(t *testing.T) {
		srv := &frameServer{steps: slices.Repeat([]frameStep{resetStream(codeProtocol)}, 20)}
		resp, err := srv.transport(t).RoundTrip(newRequest(t, http.MethodPost, apiURL, strings.NewReader("order")))
		if err == nil {
			resp.Body.Close()
		}
		if srv.requests.Load() == 1 {
			t.Skip("this version of net/http does not")
		}
		assert.EqualValues(t, 21, srv.requests.Load())
	})
	onEachOnceOnly(t, func(t *testing.T, route resendRoute, p steady.Policy, req *http.Request) {
		for i, step := range []frameStep{resetStream(codeProtocol), resetStream(codeInternal), goAwayAfter, hintsThenProtocolError} {
			srv := &frameServer{steps: []frameStep{step}}
			again := req.Clone(t.Context())
			again.Body, _ = req.GetBody()
			got := newRig(t, route.base(srv.transport(t)), p).do(again)
			assert.EqualValues(t, 1, srv.requests.Load(), "step %d", i)
			assert.True(t, steadyError(t, got.err).MaybeSent, "step %d", i)
		}
	})
}

func TestStreamErrorsAreRetried(t *testing.T) {
	for _, method := range []string{"GET", "POST"} {
		for route := range resendRoutes() {
			for i, step := range []frameStep{resetStream(codeProtocol), resetStream(codeInternal), resetStream(codeRefused), goAwayBefore, goAwayAfter} {
				srv := &frameServer{steps: []frameStep{step}}
				got := newRig(t, route.base(srv.transport(t)), steady.Policy{Retry: steady.Retry{BaseDelay: steady.Off}}).do(route.request(t, method))
				assert.Equal(t, 200, got.status, "%s %+v step %d: %v", method, route, i, got.err)
				assert.EqualValues(t, 2, srv.requests.Load())
			}
		}
	}
}

// This also pins the words in which net/http says that a server did not run a request.
func TestUnprocessedRequestCostsNothing(t *testing.T) {
	for fault, step := range map[string]frameStep{"REFUSED_STREAM": resetStream(codeRefused), "GOAWAY": goAwayBefore} {
		for mode, p := range map[string]steady.Policy{
			"InjectKey": {}, "CallerKey": inMode(steady.CallerKey), "NoKey": inMode(steady.NoKey), "once": {Retry: steady.Retry{Attempts: 1}},
		} {
			for _, route := range []resendRoute{{false, "order"}, {true, "order"}} {
				t.Run(fmt.Sprintf("%s/%s/%+v", fault, mode, route), func(t *testing.T) {
					srv := &frameServer{steps: []frameStep{step}}
					r := newRig(t, route.base(srv.transport(t)), p)
					got := r.do(route.request(t, http.MethodPost))
					assert.Equal(t, 200, got.status, got.err)
					assert.EqualValues(t, 2, srv.requests.Load())
					assertNoTrouble(t, r, 1)
				})
			}
		}
		t.Run(fault+"/one-shot body", func(t *testing.T) {
			srv := &frameServer{steps: []frameStep{nil, step, step}}
			r := newRig(t, srv.transport(t), steady.Policy{})
			r.get() // so that the next is not traced
			assert.Equal(t, 200, r.do(newRequest(t, http.MethodPost, apiURL, oneShot("order"))).status)
			assertNoTrouble(t, r, 2)
		})
	}
}

// assertNoTrouble checks that so many calls took one attempt each, and none failed.
func assertNoTrouble(t *testing.T, r *rig, calls int64) {
	t.Helper()
	s := r.host()
	assert.Equal(t, [3]int64{calls, 0, 0}, [3]int64{s.Attempts, s.Failures, s.Retries}, "attempts, failures, retries")
}

func TestRefusedStreamWithNoBodyIsSentAgainWithNoKey(t *testing.T) {
	srv := &frameServer{steps: []frameStep{resetStream(codeRefused)}}
	r := newRig(t, srv.transport(t), inMode(steady.NoKey))
	assert.Equal(t, 200, r.post("").status)
	assertNoTrouble(t, r, 1)
}

func TestOneAttemptGetOutlivesAGoAway(t *testing.T) {
	srv := &frameServer{steps: []frameStep{nil, goAwayBefore}}
	r := newRig(t, srv.transport(t), steady.Policy{Retry: steady.Retry{Attempts: 1}})
	assert.Equal(t, [2]int{200, 200}, [2]int{r.get().status, r.get().status})
}

func TestBaseThatSignsKeepsGetBody(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		base, signed := o.NewServer(t).Transport(), 0
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			_, err := req.GetBody()
			require.NoError(t, err)
			signed++
			return base.RoundTrip(req)
		}), inMode(steady.NoKey))
		assert.Equal(t, [3]int{200, 200, 2}, [3]int{r.post("a").status, r.post("b").status, signed})
	})
}

// staleConn takes no more bytes once it is stale.
type staleConn struct {
	net.Conn
	stale atomic.Bool
}

func (c *staleConn) Write(p []byte) (int, error) {
	if c.stale.Load() {
		return 0, &net.OpError{Op: "write", Err: syscall.EPIPE}
	}
	return c.Conn.Write(p)
}

func TestStaleConnectionCostsNothing(t *testing.T) {
	for mode, p := range map[string]steady.Policy{"InjectKey": {}, "CallerKey": inMode(steady.CallerKey), "NoKey": inMode(steady.NoKey)} {
		for route := range resendRoutes() {
			for _, key := range []string{"", "mine"} {
				if mode == "NoKey" && key != "" && route.body == "" {
					continue // nothing shows that it was not written, and net/http would resend it if it had been
				}
				inBubble(t, fmt.Sprintf("%s/%+v/%s", mode, route, key), func(t *testing.T) {
					srv := steadytest.Options{InMemory: true}.NewServer(t)
					base, conns := srv.Transport(), make(chan *staleConn, 2)
					dial := base.DialContext
					base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
						conn, err := dial(ctx, network, addr)
						c := &staleConn{Conn: conn}
						conns <- c
						return c, err
					}
					r := newRig(t, route.base(base), p)
					r.get()
					(<-conns).stale.Store(true)
					req := route.request(t, http.MethodPost)
					if key != "" {
						req.Header.Set(keyHeader, key)
					}
					got := r.do(req)
					require.Equal(t, 200, got.status, got.err)
					assert.Equal(t, route.body, string(srv.Requests()[1].Body))
					assertNoTrouble(t, r, 2)
				})
			}
		}
	}
}

// After a GOAWAY net/http takes a body from GetBody, and drops it unclosed if it has to dial.
func TestBodiesThatNetHTTPTakesAreClosed(t *testing.T) {
	var open atomic.Int32
	req := newRequest(t, http.MethodPut, apiURL, nil)
	req.GetBody = func() (io.ReadCloser, error) {
		open.Add(1)
		return onClose{strings.NewReader("order"), func() { open.Add(-1) }}, nil
	}
	req.Body, _ = req.GetBody()
	srv := &frameServer{steps: []frameStep{goAwayBefore}}
	assert.Equal(t, 200, newRig(t, srv.transport(t), steady.Policy{}).do(req).status)
	assert.Eventually(t, func() bool { return open.Load() == 0 }, 10*time.Second, time.Millisecond)
}

type onClose struct {
	io.Reader
	do func()
}

func (c onClose) Close() error {
	c.do()
	return nil
}
