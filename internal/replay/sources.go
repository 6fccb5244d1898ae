package replay

import (
	"errors"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
)

// A source can read a body from its start, for one attempt at a time.
type source interface {
	open() (io.ReadCloser, error)
	replayable() bool
	release() // there will be no further open
}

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
