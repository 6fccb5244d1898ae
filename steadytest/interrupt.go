package steadytest

import (
	"context"
	"go/version"
	"io"
	"net"
	"net/http"
	"runtime"
)

// From Go 1.27 on, closing an HTTP/1.1 response body starts a drain, which gives
// up after 50 ms. If a Read is blocked, the drain waits for it on a sync.Mutex.
// That stops synctest's clock, so the 50 ms never pass and the test hangs.
var closeStopsTheClock = version.Compare(runtime.Version(), "go1.27") >= 0

// interruptReads makes the Close of a response body end a blocked Read first.
func interruptReads(t *http.Transport) {
	t.RegisterProtocol("http", interrupter{t})
	t.RegisterProtocol("https", interrupter{t})
}

// interrupter hands each request back to its transport, under a context that the
// response's body can cancel.
type interrupter struct{ transport *http.Transport }

func (i interrupter) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Context().Value(i) != nil {
		return nil, http.ErrSkipAltProtocol
	}
	ctx, cancel := context.WithCancelCause(context.WithValue(req.Context(), i, true))
	resp, err := i.transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	resp.Request = req
	if resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		cancel(nil)
	} else {
		resp.Body = &interruptibleBody{resp.Body, cancel, make(chan struct{}, 1)}
	}
	return resp, nil
}

type interruptibleBody struct {
	body   io.ReadCloser
	cancel context.CancelCauseFunc
	inUse  chan struct{} // a lock that lets synctest's clock advance
}

func (b *interruptibleBody) Read(p []byte) (int, error) {
	b.inUse <- struct{}{}
	defer func() { <-b.inUse }()
	return b.body.Read(p)
}

func (b *interruptibleBody) Close() error {
	defer b.cancel(nil)
	select {
	case b.inUse <- struct{}{}:
	default:
		b.cancel(net.ErrClosed)
		b.inUse <- struct{}{}
	}
	defer func() { <-b.inUse }()
	return b.body.Close()
}
