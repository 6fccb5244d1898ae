package replay

import (
	"io"
	"net/http"
	"sync"
)

// buffer is the source of a body that can be read only once. It records what is
// sent, and plays that back before it reads on. It reads nothing unasked.
//
// The body must stay open for the next attempt, so closing it cannot be what
// unblocks this one. Reads therefore run on a goroutine that the reader can
// leave behind, and what they bring waits for the next reader.
type buffer struct {
	shared
	body io.Reader

	mu      sync.Mutex
	changed sync.Cond
	rec     recording
	lost    bool // bytes were sent that are not in rec
	last    bool // there will be no further reader
	reading bool
	buf     []byte
	unread  []byte // from buf: read from body, but by no attempt yet
	err     error  // that ended body
}

func newBuffer(body io.ReadCloser, limits Limits) *buffer {
	b := &buffer{body: body, rec: recording{memLimit: max(limits.Memory, 0), spoolLimit: max(limits.Spool, 0), budget: limits.Budget}}
	b.changed.L = &b.mu
	b.close = func() {
		b.mu.Lock()
		b.rec.discard()
		b.mu.Unlock()
		body.Close()
	}
	return b
}

func (b *buffer) open() (io.ReadCloser, error) {
	if !b.replayable() {
		return nil, errOneShot
	}
	return b.reader(), nil
}

func (b *buffer) reader() io.ReadCloser {
	b.readers.Add(1)
	return &bufferReader{buffer: b}
}

func (b *buffer) replayable() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.lost
}

func (b *buffer) release() {
	b.mu.Lock()
	b.last = true
	b.mu.Unlock()
	b.shared.release()
}

func (b *buffer) readAhead(buf []byte) {
	n, err := b.body.Read(buf)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unread, b.err, b.reading = buf[:n], err, false
	b.changed.Broadcast()
}

type bufferReader struct {
	*buffer
	offset int64
	closed bool
}

func (r *bufferReader) Read(p []byte) (int, error) {
	n, direct, err := r.next(p)
	if direct {
		// Nothing is kept from here on, so Close may reach the body to unblock it.
		r.shared.release()
		return r.body.Read(p)
	}
	return n, err
}

func (r *bufferReader) next(p []byte) (n int, direct bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(p) > 0 {
		switch {
		case r.closed:
			return 0, false, http.ErrBodyReadAfterClose
		case r.offset < r.rec.size:
			n, err = r.rec.readAt(p, r.offset)
			r.offset += int64(n)
			return n, false, err
		case len(r.unread) > 0:
			n = copy(p, r.unread)
			r.unread, r.offset = r.unread[n:], r.offset+int64(n)
			r.lost = r.lost || r.last || !r.rec.write(p[:n])
			if r.lost {
				r.rec.discard()
			}
			return n, false, nil
		case r.err != nil:
			return 0, false, r.err
		case r.reading:
			r.changed.Wait()
		case r.lost || r.last:
			r.lost, r.buf, r.unread = true, nil, nil
			r.rec.discard()
			return 0, true, nil
		default:
			size := min(len(p), 32<<10)
			if len(r.buf) < size {
				r.buf = make([]byte, size)
			}
			r.reading = true
			go r.readAhead(r.buf[:size])
		}
	}
	return 0, false, nil
}

func (r *bufferReader) Close() error {
	r.mu.Lock()
	r.closed = true
	r.changed.Broadcast()
	r.mu.Unlock()
	r.drop()
	return nil
}
