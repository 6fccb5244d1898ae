package httpx

import (
	"context"
	"crypto/tls"
	"errors"
	"go/version"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"runtime"
	"sync"
	"sync/atomic"
)

const maxInterim = 10_000

var (
	// ErrReplayStopped ends a request that net/http was about to send again.
	ErrReplayStopped = errors.New("the connection or stream broke after the request was written")

	errDeclined = errors.New("the request was taken back before it was written")
)

// HTTP/2 resends a request by itself after a refused stream or a GOAWAY, which
// promise that it did not run. Before Go 1.27 it also does so after a PROTOCOL_ERROR,
// which promises nothing, and no hook tells the three apart.
var resendsUnsafely = version.Compare(runtime.Version(), "go1.27") < 0

// A Chooser has a say in which connection a request uses.
type Chooser interface {
	// Choose reports whether the request should use c. If firm, it will, whatever the answer.
	Choose(c Conn, firm bool) bool
}

// A Trace follows one request through net/http, which may try it on several
// connections. It learns whether the request left, declines the connections that
// its Chooser does not want, and stops resends that a request cannot afford.
// Under a base that fires no httptrace hooks it learns nothing, and does nothing.
//
// Set its fields, and then call Start.
type Trace struct {
	Chooser Chooser
	Cancel  context.CancelCauseFunc // ends the request's context; declining and Once need it

	Rewinds    bool // the caller can send the request again, so it may be taken back
	Once       bool // net/http may resend it only if it did not run
	Repeatable bool // under Once, a second run would do no harm

	// HideGetBody sends the request without GetBody. net/http then resends no
	// body by itself, and its error says why it wanted to. See [Trace.SparesGetBody].
	HideGetBody bool

	hasBody, hasGetBody bool
	replayable          bool // by net/http's rule for HTTP/1
	watchesBody         bool
	bodyRead, gotBody   atomic.Bool

	mu        sync.Mutex
	asked     bool // for a connection
	try       try  // the latest
	delivered bool // an earlier try may have reached the server
	replayed  bool // and had no answer
	stopped   bool
	spares    bool
	over      bool
	interim   int // 1xx responses
	handshake error
}

// A try is what happened on one connection.
type try struct {
	conn                         Conn
	got, declined                bool
	wrote, writeFailed, answered bool
}

// Start makes req, which must be a copy of ours, report to t.
func (t *Trace) Start(req *http.Request) {
	t.hasBody = HasBody(req)
	if (t.Once || t.HideGetBody) && t.hasBody {
		t.watchBody(req)
	}
	t.hasGetBody, t.replayable = req.GetBody != nil, replayable(req)
	*req = *req.WithContext(httptrace.WithClientTrace(req.Context(), t.hooks()))
}

// Stop is for when RoundTrip has returned. The request's context lives on in the
// response, and may be used for other requests.
func (t *Trace) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.over = true
}

func (t *Trace) hooks() *httptrace.ClientTrace {
	locked := func(change func()) {
		t.mu.Lock()
		defer t.mu.Unlock()
		change()
	}
	hooks := &httptrace.ClientTrace{
		GetConn:              func(string) { locked(func() { t.asked = true }) },
		TLSHandshakeDone:     func(_ tls.ConnectionState, err error) { locked(func() { t.handshake = err }) },
		GotConn:              func(info httptrace.GotConnInfo) { t.gotConn(connOf(info)) },
		WroteHeaders:         func() { locked(func() { t.try.wrote = true }) },
		GotFirstResponseByte: func() { locked(func() { t.try.answered = true }) },
	}
	if t.watchesBody {
		hooks.WroteRequest = func(info httptrace.WroteRequestInfo) { locked(func() { t.try.writeFailed = info.Err != nil }) }
	}
	if t.Once {
		hooks.Got1xxResponse = t.gotInterim
	}
	return hooks
}

// replayable is net/http's rule for what HTTP/1 resends after it was written.
func replayable(req *http.Request) bool {
	_, key := req.Header["Idempotency-Key"]
	_, xKey := req.Header["X-Idempotency-Key"]
	return (!HasBody(req) || req.GetBody != nil) && (key || xKey || Safe(req.Method))
}

// watchBody notes who uses the body. HTTP/1 flushes the headers before it reads a
// body of a type that it does not know, so if that is unread after a failed write,
// the headers did not get out.
func (t *Trace) watchBody(req *http.Request) {
	if t.HideGetBody {
		req.GetBody = nil
	}
	t.watchesBody = (t.HideGetBody || replayable(req)) && First(req.Header, "Expect") == ""
	watch := func(body io.ReadCloser) io.ReadCloser {
		if t.watchesBody && body != nil {
			return watchedBody{body, &t.bodyRead}
		}
		return body
	}
	req.Body = watch(req.Body)
	if get := req.GetBody; get != nil {
		req.GetBody = func() (io.ReadCloser, error) {
			t.gotBody.Store(true)
			body, err := get()
			return watch(body), err
		}
	}
}

type watchedBody struct {
	io.ReadCloser
	read *atomic.Bool
}

func (b watchedBody) Read(p []byte) (int, error) {
	b.read.Store(true)
	return b.ReadCloser.Read(p)
}

func (t *Trace) gotConn(conn Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.over {
		return
	}
	last, doubt := t.try, t.mayHaveRun(conn)
	t.try, t.asked = try{conn: conn, got: true}, true
	t.delivered, t.replayed = t.delivered || doubt || last.answered, t.replayed || doubt

	// Most PROTOCOL_ERRORs are the request's own, and so recur on a new connection.
	harmless := t.Repeatable && last.conn.Multiplexed && last.conn.Reused
	firm := t.Cancel == nil || !t.Rewinds || t.delivered
	switch {
	case t.Once && doubt && !harmless:
		t.stopped = true
		t.Cancel(ErrReplayStopped)
		t.decline()
	case !firm && last.got && t.hasBody && !t.hasGetBody:
		t.decline() // net/http is about to use a body that it has closed
	case !firm && t.Once && conn.Multiplexed && resendsUnsafely && t.hasBody && t.hasGetBody && !t.gotBody.Load():
		t.spares = true
		t.decline()
	case t.Chooser != nil && !t.Chooser.Choose(conn, firm) && !firm:
		t.decline()
	}
}

// mayHaveRun reports whether the last try, which net/http now repeats on next,
// may have run with no answer. A base may follow an answer, such as a 401, with a
// request of its own, and that is no resend.
func (t *Trace) mayHaveRun(next Conn) bool {
	switch last := &t.try; {
	case !last.wrote || last.declined || last.answered:
		return false
	case last.conn.Multiplexed:
		return resendsUnsafely && next.ID != last.conn.ID // a PROTOCOL_ERROR retires its connection
	default:
		return t.replayable && !t.tookNoByte() // any other is resent only if no byte was written
	}
}

func (t *Trace) tookNoByte() bool {
	return !t.try.conn.Multiplexed && t.watchesBody && (t.try.writeFailed || !t.try.wrote) && !t.bodyRead.Load()
}

// decline keeps the request off the connection that it has just got. An HTTP/1
// connection is this request's alone, so it is closed, and net/http finds another
// if it can. HTTP/2 sees a cancellation before it writes.
func (t *Trace) decline() {
	t.try.declined = true
	if t.try.conn.Multiplexed {
		t.Cancel(errDeclined)
	} else {
		t.try.conn.close()
	}
}

// gotInterim notes that the first bytes were no answer. With this hook net/http
// leaves it to us to end an endless run of them.
func (t *Trace) gotInterim(int, textproto.MIMEHeader) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.try.answered = false
	t.interim++
	if t.interim > maxInterim {
		return errors.New("too many 1xx responses")
	}
	return nil
}

// A Fate is what a trace has shown of a request.
type Fate struct {
	Seen      bool // the base fires hooks
	Unsent    bool // proof that the server did not run it
	Declined  bool // it was taken back from its last connection
	Routine   bool // it failed only as connections come and go, and can go again at once
	Dropped   bool // a reused HTTP/1 connection died under it, with no answer
	Replayed  bool // net/http sent it again after it may have run
	Stopped   bool // it was about to, and was stopped
	Untrusted bool // a callback of the tls.Config refused the server
}

// Fate is for a request whose RoundTrip has returned err, which may be nil.
func (t *Trace) Fate(err error) Fate {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := Fate{Seen: t.asked, Replayed: t.replayed && !t.stopped, Stopped: t.stopped}
	if err == nil || t.delivered || !t.asked {
		return f
	}
	last := &t.try
	f.Declined = last.declined && (!last.conn.Multiplexed || !last.wrote) // a base may ignore the cancellation
	f.Routine = f.Declined || Unprocessed(err) || last.conn.Reused && t.tookNoByte()
	f.Unsent = f.Routine || !last.got
	f.Dropped = !f.Unsent && last.conn.Reused && !last.conn.Multiplexed && !last.answered && !IsTimeout(err)
	f.Untrusted = !last.got && refusedByCallback(t.handshake, err)
	return f
}

// SparesGetBody reports whether the request was taken back because it is safer
// with HideGetBody, and the base has shown that it has no use of its own for
// GetBody, as one that signs requests has.
func (t *Trace) SparesGetBody() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.spares
}

// StopReplays keeps an [http.Transport] from sending req's body again, with no trace. HTTP/2
// then says why it wanted to: see [Unprocessed]. HTTP/1 does not, so there it gets
// a GetBody that fails with [ErrReplayStopped], which at least shows that it did.
func StopReplays(req *http.Request, multiplexed bool) {
	req.GetBody = nil
	if !multiplexed {
		req.GetBody = func() (io.ReadCloser, error) { return nil, ErrReplayStopped }
	}
}

// CountReplays counts in n the times that net/http sends a request again by itself:
// -1 until it has a connection. It costs less than a [Trace].
func CountReplays(ctx context.Context, n *atomic.Int32) context.Context {
	n.Store(-1)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { n.Add(1) }})
}
