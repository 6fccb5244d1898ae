package steady

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// upload gives each attempt of a call the whole request body.
type upload struct {
	source   source        // nil if there is no body, or it is in memory
	next     io.ReadCloser // for the next attempt; nil once handed over
	last     *lease
	floor    int64 // the most that an attempt has read
	inMemory bool
	known    bool // inspect has run
}

// A source can read a body from its start, for one attempt at a time.
type source interface {
	open() (io.ReadCloser, error)
	replayable() bool
	release() // there will be no further open
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

func (u *upload) inspect(req *http.Request, r *Retry) {
	switch {
	case !hasBody(req):
	case inMemory(req):
		u.next, u.inMemory = req.Body, true
	case req.GetBody != nil:
		u.source, u.next = getter(req.GetBody), req.Body
	case r.Attempts == 1 || retriedAbove(req):
		u.source, u.next = getter(nil), req.Body
	default:
		if file := asFile(req.Body); file != nil {
			u.source, u.next = file, file.reader()
		} else {
			tape := newTape(req.Body, r)
			u.source, u.next = tape, tape.reader()
		}
	}
}

// handOver notes that the caller's own body goes to the base, which will close it.
func (u *upload) handOver() { u.next = nil }

// take returns the body for the next attempt, and its lease if it has one.
func (u *upload) take(req *http.Request) (io.ReadCloser, *lease) {
	body := u.next
	u.next = nil
	switch {
	case body == nil:
		return req.Body, nil
	case u.source == nil:
		return body, nil // unwrapped, so that net/http writes it in one piece with the headers
	}
	u.last = newLease(body, req.ContentLength, u.floor)
	return u.last, u.last
}

func (u *upload) replayable() bool { return u.source == nil || u.source.replayable() }

// busy reports whether an attempt still needs the body.
func (u *upload) busy() bool { return u.last != nil && !u.last.finished() }

// rewind readies the body for another attempt. The last may still be reading,
// and GetBody may rewind the very reader that it has, so that one is cut off first.
func (u *upload) rewind(ctx context.Context, req *http.Request) (err error) {
	if !hasBody(req) || u.next != nil {
		return nil
	}
	if u.last != nil {
		if !u.last.revoke(ctx) {
			return errors.New("the request body is still being read, so it cannot be sent again")
		}
		u.floor = max(u.floor, u.last.read.Load())
	}
	var body io.ReadCloser
	if u.source == nil {
		body, err = req.GetBody()
	} else {
		body, err = u.source.open()
	}
	if err != nil {
		return fmt.Errorf("rewinding the request body: %w", err)
	}
	u.next = body
	return nil
}

// fault is the error, if any, that the caller's body caused in flight f.
func (u *upload) fault(req *http.Request, f *flight) error {
	if f != nil && f.lease != nil {
		return f.lease.fault()
	}
	if u.source != nil || !hasBody(req) || req.ContentLength <= 0 {
		return nil
	}
	body, _ := req.GetBody() // in memory: it cannot fail, and the copy copies nothing
	if n, _ := io.Copy(io.Discard, body); n != req.ContentLength {
		return lengthError(n, req.ContentLength)
	}
	return nil
}

func lengthError(got, want int64) error {
	return fmt.Errorf("the request body gave %d bytes, where %d were expected", got, want)
}

// abandon closes the body of a call that failed, even if the base has not.
func (u *upload) abandon() {
	if u.last != nil {
		u.last.Close()
	}
}

// release ends the call's claim on the body. An attempt may still be sending it.
func (u *upload) release(req *http.Request) {
	if !u.known && req.Body != nil {
		req.Body.Close()
	}
	if u.next != nil {
		u.next.Close()
	}
	if u.source != nil {
		u.source.release()
	}
}

// inMemory reports whether http.NewRequest made the body from bytes or a
// string. Its readers are then independent, and cannot fail or block.
func inMemory(req *http.Request) bool {
	return req.GetBody != nil && reflect.TypeOf(req.Body) == stock.body &&
		slices.Contains(stock.getters, reflect.ValueOf(req.GetBody).Pointer())
}

// unread is the length of the rest of a body that is inMemory.
func unread(body io.ReadCloser) int64 {
	if r, ok := reflect.ValueOf(body).Field(0).Interface().(interface{ Len() int }); ok {
		return int64(r.Len())
	}
	return 0
}

var stock = func() (s struct {
	body    reflect.Type
	getters []uintptr
},
) {
	for _, r := range []io.Reader{strings.NewReader("."), bytes.NewReader([]byte(".")), bytes.NewBufferString(".")} {
		req, _ := http.NewRequest(http.MethodPut, "/", r)
		s.body, s.getters = reflect.TypeOf(req.Body), append(s.getters, reflect.ValueOf(req.GetBody).Pointer())
	}
	return s
}()

// getter is the source of a request with GetBody. If nil, there is no replay.
type getter func() (io.ReadCloser, error)

var errOneShot = errors.New("it can be read only once, and was not kept whole")

func (g getter) open() (io.ReadCloser, error) {
	if g == nil {
		return nil, errOneShot
	}
	body, err := g()
	if err == nil && body == nil {
		err = errors.New("GetBody returned no body")
	}
	return body, err
}

func (g getter) replayable() bool { return g != nil }
func (getter) release()           {}

// shared closes the caller's body once the call, and every reader, is done with it.
type shared struct {
	close    func()
	readers  atomic.Int32 // less one, when the call is done
	released sync.Once
}

func (s *shared) release() { s.released.Do(s.drop) }

func (s *shared) drop() {
	if s.readers.Add(-1) < 0 {
		s.close()
	}
}

// file is the source of a body that can seek.
type file struct {
	shared
	body  io.ReadSeeker
	start int64
}

func asFile(body io.ReadCloser) *file {
	seeker, ok := body.(io.ReadSeeker)
	if !ok {
		return nil
	}
	if f, ok := body.(fs.File); ok { // a device may seek, and still not repeat itself
		if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
			return nil
		}
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return &file{shared: shared{close: func() { body.Close() }}, body: seeker, start: start}
}

func (f *file) open() (io.ReadCloser, error) {
	if _, err := f.body.Seek(f.start, io.SeekStart); err != nil {
		return nil, err
	}
	return f.reader(), nil
}

func (f *file) reader() io.ReadCloser {
	f.readers.Add(1)
	return fileReader{f}
}

func (*file) replayable() bool { return true }

type fileReader struct{ *file }

func (r fileReader) Read(p []byte) (int, error) { return r.body.Read(p) }

func (r fileReader) Close() error {
	r.drop()
	return nil
}
