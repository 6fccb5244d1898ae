package httpx

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"net/textproto"
	"sync/atomic"
)

const maxInterim = 10_000

// ErrReplayStopped ends a request that net/http was about to send again.
var ErrReplayStopped = errors.New("the connection or stream broke after the request was written")

// A Trace follows a request that must be sent only once. It learns whether the
// request left, and stops net/http from sending it again by itself, as it does
// when a reused connection dies and after some HTTP/2 stream errors.
type Trace struct {
	cancel          context.CancelCauseFunc
	asked, got      atomic.Bool  // for a connection
	wrote, answered atomic.Bool  // a base may follow an answer, such as a 401, with another request
	interim         atomic.Int32 // 1xx responses
	replay          atomic.Pointer[net.Conn]
}

// WithTrace traces the request that is sent under the returned context. cancel must end ctx.
func WithTrace(ctx context.Context, cancel context.CancelCauseFunc) (context.Context, *Trace) {
	t := &Trace{cancel: cancel}
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:              func(string) { t.asked.Store(true) },
		GotConn:              t.gotConn,
		WroteHeaders:         t.wroteHeaders,
		GotFirstResponseByte: func() { t.answered.Store(true) },
		Got1xxResponse:       t.gotInterim,
	}), t
}

func (t *Trace) gotConn(info httptrace.GotConnInfo) {
	t.got.Store(true)
	answered, wrote := t.answered.Swap(false), t.wrote.Swap(false)
	if wrote && !answered {
		conn := info.Conn
		t.replay.Store(&conn)
		t.cancel(ErrReplayStopped)
	}
}

// gotInterim notes that the first bytes were no answer. With this hook net/http
// leaves it to us to end an endless run of them.
func (t *Trace) gotInterim(int, textproto.MIMEHeader) error {
	t.answered.Store(false)
	if t.interim.Add(1) > maxInterim {
		return errors.New("too many 1xx responses")
	}
	return nil
}

// wroteHeaders completes the stop. HTTP/2 sees the cancellation before it
// writes. HTTP/1 does not, but at this point its headers are still buffered.
func (t *Trace) wroteHeaders() {
	t.wrote.Store(true)
	if conn := t.replay.Load(); conn != nil && *conn != nil {
		(*conn).Close()
	}
}

// StoppedReplay reports whether net/http tried to send the request again.
func (t *Trace) StoppedReplay() bool { return t.replay.Load() != nil }

// NeverConnected is proof that nothing was sent. A base that fires no hooks
// proves nothing.
func (t *Trace) NeverConnected() bool { return t.asked.Load() && !t.got.Load() }

// CountReplays counts in n the times that net/http sends a request again by itself.
func CountReplays(ctx context.Context, n *atomic.Int32) context.Context {
	n.Store(-1)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { n.Add(1) }})
}
