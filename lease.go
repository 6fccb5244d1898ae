package steady

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// A lease is one attempt's use of the request body. It can be revoked, since a
// base may go on reading after RoundTrip has returned.
type lease struct {
	body   io.ReadCloser
	length int64         // if positive, the exact length
	floor  int64         // the least length: an earlier attempt read this much
	turn   chan struct{} // holds a token during Read

	read           atomic.Int64
	stopped, atEOF atomic.Bool
	err            atomic.Pointer[error]
	once           sync.Once
}

func newLease(body io.ReadCloser, length, floor int64) *lease {
	return &lease{body: body, length: length, floor: floor, turn: make(chan struct{}, 1)}
}

func (l *lease) Read(p []byte) (int, error) {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	switch {
	case l.atEOF.Load():
		return 0, io.EOF
	case l.stopped.Load():
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := l.body.Read(p)
	read, ended := l.read.Add(int64(n)), err == io.EOF //nolint:errorlint // a Reader never wraps EOF
	switch want := max(l.length, l.floor); {
	case ended && read < want: // a short body must never pass for the whole
		err = lengthError(read, want)
		l.fail(err)
	case l.length > 0 && read > l.length:
		l.fail(lengthError(read, l.length))
	case ended:
		l.atEOF.Store(true)
	case err != nil && !l.stopped.Load():
		l.fail(fmt.Errorf("reading the request body: %w", err))
	}
	return n, err
}

// checked wraps GetBody for a base that resends by itself, so that there too a
// short body cannot pass for the whole.
func (l *lease) checked(get getter) getter {
	return func() (io.ReadCloser, error) {
		return newLease(&lateBody{get: get}, l.length, max(l.floor, l.read.Load())), nil
	}
}

func (l *lease) fail(err error) { l.err.Store(&err) }

func (l *lease) fault() error {
	if err := l.err.Load(); err != nil {
		return *err
	}
	return nil
}

func (l *lease) finished() bool { return l.atEOF.Load() || l.stopped.Load() }

func (l *lease) Close() (err error) {
	l.stopped.Store(true)
	l.once.Do(func() { err = l.body.Close() })
	return err
}

// revoke closes the lease, and reports whether its last Read has returned. Not
// every body may be closed during a Read, so that is done only to unblock one.
func (l *lease) revoke(ctx context.Context) bool {
	l.stopped.Store(true)
	quiet := l.quiet(ctx, moment)
	l.Close()
	return quiet || l.quiet(ctx, 10*moment)
}

func (l *lease) quiet(ctx context.Context, patience time.Duration) bool {
	select {
	case l.turn <- struct{}{}:
		<-l.turn
		return true
	case <-time.After(patience):
	case <-ctx.Done():
	}
	return false
}

// lateBody is opened by its first Read. After a GOAWAY net/http may take a body
// from GetBody, and neither read nor close it.
type lateBody struct {
	get  getter
	once sync.Once
	body io.ReadCloser
	err  error
}

func (b *lateBody) Read(p []byte) (int, error) {
	b.once.Do(func() { b.body, b.err = b.get.open() })
	if b.err != nil {
		return 0, b.err
	}
	return b.body.Read(p)
}

func (b *lateBody) Close() error {
	b.once.Do(func() { b.err = http.ErrBodyReadAfterClose })
	if b.err != nil {
		return nil
	}
	return b.body.Close()
}
