package steady

import (
	"io"
	"net/http"
	"os"
	"sync"
)

// tape is the source of a body that can be read only once. It records what is
// sent, and plays that back before it reads on. It reads nothing unasked.
//
// The body must stay open for the next attempt, so closing it cannot be what
// unblocks this one. Reads therefore run on a goroutine that the reader can
// leave behind, and what they bring waits for the next reader.
type tape struct {
	shared
	body io.Reader

	mu      sync.Mutex
	changed sync.Cond
	rec     recording
	lost    bool // bytes were sent that are not in rec
	last    bool // there will be no further reader
	pumping bool
	buf     []byte
	unread  []byte // from buf: read from body, but by no attempt yet
	err     error  // that ended body
}

func newTape(body io.ReadCloser, r *Retry) *tape {
	t := &tape{body: body, rec: recording{memLimit: max(r.BufferBytes, 0), spoolLimit: max(r.SpoolBytes, 0)}}
	t.changed.L = &t.mu
	t.close = func() {
		t.mu.Lock()
		t.rec.discard()
		t.mu.Unlock()
		body.Close()
	}
	return t
}

func (t *tape) open() (io.ReadCloser, error) {
	if !t.replayable() {
		return nil, errOneShot
	}
	return t.reader(), nil
}

func (t *tape) reader() io.ReadCloser {
	t.readers.Add(1)
	return &tapeReader{tape: t}
}

func (t *tape) replayable() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.lost
}

func (t *tape) release() {
	t.mu.Lock()
	t.last = true
	t.mu.Unlock()
	t.shared.release()
}

func (t *tape) pump(buf []byte) {
	n, err := t.body.Read(buf)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unread, t.err, t.pumping = buf[:n], err, false
	t.changed.Broadcast()
}

type tapeReader struct {
	*tape
	offset int64
	closed bool
}

func (r *tapeReader) Read(p []byte) (int, error) {
	n, direct, err := r.next(p)
	if direct {
		// Nothing is kept from here on, so Close may reach the body to unblock it.
		r.shared.release()
		return r.body.Read(p)
	}
	return n, err
}

func (r *tapeReader) next(p []byte) (n int, direct bool, err error) {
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
			if r.lost = r.lost || r.last || !r.rec.write(p[:n]); r.lost {
				r.rec.discard()
			}
			return n, false, nil
		case r.err != nil:
			return 0, false, r.err
		case r.pumping:
			r.changed.Wait()
		case r.lost || r.last:
			r.lost = true
			r.rec.discard()
			return 0, true, nil
		default:
			size := min(len(p), 32<<10)
			if len(r.buf) < size {
				r.buf = make([]byte, size)
			}
			r.pumping = true
			go r.pump(r.buf[:size])
		}
	}
	return 0, false, nil
}

func (r *tapeReader) Close() error {
	r.mu.Lock()
	r.closed = true
	r.changed.Broadcast()
	r.mu.Unlock()
	r.drop()
	return nil
}

// recording is bytes in memory, and then in a temporary file.
type recording struct {
	memLimit, spoolLimit int64

	size   int64
	mem    []byte
	spool  *os.File
	linked bool // spool still has a name
}

// write reports false if p cannot be kept. The upload does not depend on that.
func (r *recording) write(p []byte) bool {
	n := int(min(int64(len(p)), r.memLimit-int64(len(r.mem))))
	if need := len(r.mem) + n; need > cap(r.mem) { // append's smaller steps would leave more garbage
		r.mem = append(make([]byte, 0, min(int64(max(need, 2*cap(r.mem))), r.memLimit)), r.mem...)
	}
	r.mem = append(r.mem, p[:n]...)
	if r.size += int64(len(p)); n == len(p) {
		return true
	}
	if r.size-int64(len(r.mem)) > r.spoolLimit {
		return false
	}
	if r.spool == nil {
		var err error
		if r.spool, err = os.CreateTemp("", "steady-spool-"); err != nil {
			return false
		}
		// Where an open file can lose its name, not even a crash leaves it behind.
		r.linked = os.Remove(r.spool.Name()) != nil
	}
	_, err := r.spool.Write(p[n:])
	return err == nil
}

func (r *recording) readAt(p []byte, offset int64) (int, error) {
	inMem := int64(len(r.mem))
	if offset < inMem {
		return copy(p, r.mem[offset:]), nil
	}
	return r.spool.ReadAt(p[:min(int64(len(p)), r.size-offset)], offset-inMem)
}

func (r *recording) discard() {
	if r.spool != nil {
		r.spool.Close()
		if r.linked {
			os.Remove(r.spool.Name())
		}
	}
	*r = recording{}
}
