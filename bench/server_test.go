package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	callHeader   = "X-Call" // tells the server which call an attempt belongs to
	callDeadline = 10 * time.Second
	simURL       = "http://a.test/ok" // never resolved: the server is in memory
)

var (
	errRefused = &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	errReset   = &net.OpError{Op: "read", Net: "tcp", Err: os.NewSyscallError("read", syscall.ECONNRESET)}
)

// Independent random streams.
const (
	drawFault = iota
	drawLatency
	drawRoute
	drawHost
	drawClient
	drawCost
)

// draw is uniform in [0,1) and a function of the seed and its arguments only,
// so attempt n of call i meets the same luck under every subject.
func draw(stream, call, n int) float64 {
	x := seed
	for _, v := range [...]int{stream, call, n} {
		x += uint64(v) + 0x9e3779b97f4a7c15 // splitmix64
		x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		x ^= x >> 31
	}
	return float64(x>>11) / (1 << 53)
}

type attempt struct {
	req     *http.Request
	call, n int // n counts from 0 within the call
	at      time.Duration
}

func (a attempt) chance(p float64) bool { return draw(drawFault, a.call, a.n) < p }

// A reply's zero value is a 200 after 8 to 12 ms.
type reply struct {
	status     int
	err        error
	after      time.Duration
	retryAfter string
	header     http.Header
}

func (r reply) String() string {
	switch {
	case r.err != nil && r.after > 0:
		return fmt.Sprint(r.err, " after ", r.after)
	case r.err != nil:
		return r.err.Error()
	case r.retryAfter != "":
		return fmt.Sprint(r.status, " with Retry-After: ", r.retryAfter)
	}
	return strconv.Itoa(max(r.status, http.StatusOK))
}

// A handler decides how an attempt ends. It runs under its server's lock.
type handler func(attempt) reply

// server is the fake base RoundTripper. Its clock starts when it is made.
type server struct {
	start    time.Time
	unclosed atomic.Int64 // response bodies handed out and not closed

	mu       sync.Mutex
	handle   handler
	perCall  map[int]int
	attempts int
}

func newServer(handle handler) *server {
	return &server{start: time.Now(), handle: handle, perCall: map[int]int{}}
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer r.Body.Close()
	}
	ctx := r.Context()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	id, err := strconv.Atoi(r.Header.Get(callHeader))
	if err != nil {
		panic("the subject dropped " + callHeader)
	}
	s.mu.Lock()
	a := attempt{r, id, s.perCall[id], time.Since(s.start)}
	s.perCall[id]++
	s.attempts++
	rep := s.handle(a)
	s.mu.Unlock()

	trace := httptrace.ContextClientTrace(ctx)
	if trace != nil && trace.GetConn != nil {
		trace.GetConn(r.URL.Host + ":80")
	}
	if !errors.Is(rep.err, errRefused) {
		if trace != nil && trace.GotConn != nil {
			trace.GotConn(httptrace.GotConnInfo{})
		}
		if trace != nil && trace.WroteHeaders != nil {
			trace.WroteHeaders()
		}
		if r.Body != nil {
			if n, err := io.Copy(io.Discard, r.Body); err != nil || n != r.ContentLength {
				rep = reply{status: http.StatusBadRequest}
			}
		}
		if trace != nil && trace.WroteRequest != nil {
			trace.WroteRequest(httptrace.WroteRequestInfo{})
		}
	}

	if rep.after == 0 {
		rep.after = 8*time.Millisecond + time.Duration(draw(drawLatency, a.call, a.n)*float64(4*time.Millisecond))
	}
	timer := time.NewTimer(rep.after)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-timer.C:
	}
	if rep.err != nil {
		return nil, rep.err
	}
	if trace != nil && trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	s.unclosed.Add(1)
	body := &simBody{ctx: ctx, srv: s}
	body.r.Reset(payload)
	resp := newResponse(r, max(rep.status, http.StatusOK), body)
	maps.Copy(resp.Header, rep.header)
	if rep.retryAfter != "" {
		resp.Header.Set("Retry-After", rep.retryAfter)
	}
	return resp, nil
}

const payload = `{"ok":true,"id":"0123456789abcdef"}`

func newResponse(r *http.Request, status int, body io.ReadCloser) *http.Response {
	return &http.Response{
		StatusCode: status, Status: http.StatusText(status),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{}, Body: body, ContentLength: int64(len(payload)), Request: r,
	}
}

// simBody, like a real body, cannot be read once its attempt is cancelled.
type simBody struct {
	r      strings.Reader
	ctx    context.Context
	srv    *server
	closed atomic.Bool
}

func (b *simBody) Read(p []byte) (int, error) {
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	if b.r.Len() > 0 && b.ctx.Err() != nil {
		return 0, context.Cause(b.ctx)
	}
	return b.r.Read(p)
}

func (b *simBody) Close() error {
	if !b.closed.Swap(true) {
		b.srv.unclosed.Add(-1)
	}
	return nil
}
