package steady

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
)

var errReplayStopped = errors.New("the connection or stream broke after the request was written")

// wire learns from httptrace what became of one request. It is its own context,
// and shares an allocation with its flight, to keep a healthy POST cheap.
type wire struct {
	context.Context
	trace      httptrace.ClientTrace
	asked, got atomic.Bool // for a connection
	guard      *replayGuard
	key        [1]string // backs the idempotency header
}

// traceKey is the unexported key under which net/http looks for a trace.
var traceKey = func() any {
	spy := &keySpy{Context: context.Background()}
	httptrace.ContextClientTrace(spy)
	return spy.key
}()

type keySpy struct {
	context.Context
	key any
}

func (s *keySpy) Value(key any) any {
	s.key = key
	return nil
}

func (w *wire) watch(ctx context.Context) context.Context {
	w.trace.GetConn = func(string) { w.asked.Store(true) }
	w.trace.GotConn = func(info httptrace.GotConnInfo) {
		w.got.Store(true)
		if w.guard != nil {
			w.guard.gotConn(info.Conn)
		}
	}
	if httptrace.ContextClientTrace(ctx) != nil {
		return httptrace.WithClientTrace(ctx, &w.trace) // the caller's hooks fire too
	}
	w.Context = ctx
	return w
}

func (w *wire) Value(key any) any {
	if key == traceKey {
		return &w.trace
	}
	return w.Context.Value(key)
}

// neverConnected is proof that nothing was sent. A dial error is not: it may
// follow a replay by net/http. A base that fires no hooks proves nothing.
func (w *wire) neverConnected() bool { return w.asked.Load() && !w.got.Load() }

// unprocessed reports whether an HTTP/2 server promised that it did not run the
// request (RFC 9113 §8.7). net/http says so only in words, which a test pins;
// if they change, the request is merely not sent again.
func unprocessed(err error) bool {
	text := err.Error()
	return strings.Contains(text, "http2: Transport: cannot retry err") &&
		(strings.Contains(text, "graceful shutdown GOAWAY") || strings.Contains(text, "REFUSED_STREAM"))
}

// replayGuard stops net/http from sending a request again by itself, as it
// does when a reused connection dies and after some HTTP/2 stream errors.
type replayGuard struct {
	cancel     context.CancelCauseFunc
	unanswered atomic.Bool // a base may follow an answer, such as a 401, with another request
	replay     atomic.Pointer[net.Conn]
}

func (w *wire) forbidReplay(cancel context.CancelCauseFunc) {
	g := &replayGuard{cancel: cancel}
	w.guard = g
	w.trace.WroteHeaders = g.wroteHeaders
	w.trace.GotFirstResponseByte = func() { g.unanswered.Store(false) }
}

func (g *replayGuard) gotConn(conn net.Conn) {
	if g.unanswered.Load() {
		g.replay.Store(&conn)
		g.cancel(errReplayStopped)
	}
}

// wroteHeaders completes the stop. HTTP/2 sees the cancellation before it
// writes. HTTP/1 does not, but at this point its headers are still buffered.
func (g *replayGuard) wroteHeaders() {
	g.unanswered.Store(true)
	if conn := g.replay.Load(); conn != nil && *conn != nil {
		(*conn).Close()
	}
}

func (w *wire) stoppedReplay() bool { return w.guard != nil && w.guard.replay.Load() != nil }
