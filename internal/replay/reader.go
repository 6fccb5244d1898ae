package replay

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// readWait is how long a Read of a failed attempt may take to return by itself.
const readWait = 100 * time.Millisecond

// A Reader is one attempt's use of the request body. It can be revoked, since a
// base may go on reading after RoundTrip has returned.
type Reader struct {
	body    io.ReadCloser
	length  int64         // if positive, the exact length
	floor   int64         // the least length: an earlier attempt read this much
	reading chan struct{} // holds a token during Read

	read           atomic.Int64
	stopped, atEOF atomic.Bool
	err            atomic.Pointer[error]
	once           sync.Once
}

func newReader(body io.ReadCloser, length, floor int64) *Reader {
	return &Reader{body: body, length: length, floor: floor, reading: make(chan struct{}, 1)}
}

func (r *Reader) Read(p []byte) (int, error) {
	r.reading <- struct{}{}
	defer func() { <-r.reading }()
	switch {
	case r.atEOF.Load():
		return 0, io.EOF
	case r.stopped.Load():
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := r.body.Read(p)
	read, ended := r.read.Add(int64(n)), err == io.EOF //nolint:errorlint // a Reader never wraps EOF
	switch want := max(r.length, r.floor); {
	case ended && read < want: // a short body must never pass for the whole
		err = lengthError(read, want)
		r.fail(err)
	case r.length > 0 && read > r.length:
		r.fail(lengthError(read, r.length))
	case ended:
		r.atEOF.Store(true)
	case err != nil && !r.stopped.Load():
		r.fail(fmt.Errorf("reading the request body: %w", err))
	}
	return n, err
}

// Checked wraps GetBody for a base that resends by itself, so that there too a
// short body cannot pass for the whole.
func (r *Reader) Checked(get func() (io.ReadCloser, error)) func() (io.ReadCloser, error) {
	return func() (io.ReadCloser, error) {
		return newReader(&lateBody{get: get}, r.length, max(r.floor, r.read.Load())), nil
	}
}

func (r *Reader) fail(err error) { r.err.Store(&err) }

func (r *Reader) fault() error {
	if err := r.err.Load(); err != nil {
		return *err
	}
	return nil
}

func (r *Reader) finished() bool { return r.atEOF.Load() || r.stopped.Load() }

// Close may be called more than once, and during a Read.
func (r *Reader) Close() (err error) {
	r.stopped.Store(true)
	r.once.Do(func() { err = r.body.Close() })
	return err
}

// revoke closes the reader, and reports whether its last Read has returned. Not
// every body may be closed during a Read, so that is done only to unblock one.
func (r *Reader) revoke(ctx context.Context) bool {
	r.stopped.Store(true)
	quiet := r.quiet(ctx, readWait)
	r.Close()
	return quiet || r.quiet(ctx, 10*readWait)
}

func (r *Reader) quiet(ctx context.Context, patience time.Duration) bool {
	select {
	case r.reading <- struct{}{}:
		<-r.reading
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
