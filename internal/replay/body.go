// Package replay gives each attempt of a call the whole request body. It uses the
// cheapest means that a body allows: GetBody, seeking, or a bounded copy that is
// made while the body is first sent.
package replay

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/steady/steady/internal/memory"
)

// Limits bound the copy of a body that can be read only once.
type Limits struct {
	Memory int64 // bytes
	Spool  int64 // further bytes, in a temporary file
	Once   bool  // the body will not be needed again

	Budget *memory.Budget // pays for Memory, as it is used
}

// A Body is one call's request body. Only the call's goroutine uses it. The zero
// value is that of a request with none.
type Body struct {
	req    *http.Request
	source source        // nil if there is no body, or it is in memory
	next   io.ReadCloser // for the next attempt; nil once taken
	last   *Reader
	floor  int64 // the most that an attempt has read
}

// New takes over the body of req, which must have one. The call must end with Release.
func New(req *http.Request, limits Limits) Body {
	b := Body{req: req}
	switch {
	case inMemory(req):
		b.next = req.Body
	case req.GetBody != nil:
		b.source, b.next = getter(req.GetBody), req.Body
	case limits.Once:
		b.source, b.next = getter(nil), req.Body
	default:
		if file := asFile(req.Body); file != nil {
			b.source, b.next = file, file.reader()
		} else {
			buffer := newBuffer(req.Body, limits)
			b.source, b.next = buffer, buffer.reader()
		}
	}
	return b
}

// Streams reports whether reading the body may block or fail. It is false for
// no body, and for one in memory.
func (b *Body) Streams() bool { return b.source != nil }

// Take returns the body for the next attempt, which the base will close. If the
// body Streams, it is also returned as a Reader.
func (b *Body) Take() (io.ReadCloser, *Reader) {
	body := b.next
	b.next = nil
	if b.source == nil {
		return body, nil // unwrapped, so that net/http writes it in one piece with the headers
	}
	b.last = newReader(body, b.req.ContentLength, b.floor)
	return b.last, b.last
}

// Replayable reports whether the body can still be sent from its start.
func (b *Body) Replayable() bool { return b.source == nil || b.source.replayable() }

// Busy reports whether an attempt still needs the body.
func (b *Body) Busy() bool { return b.last != nil && !b.last.finished() }

// Rewind readies the body for Take. The last attempt may still be reading, and
// GetBody may rewind the very reader that it has, so that one is cut off first.
func (b *Body) Rewind() (err error) {
	if b.next != nil || b.req == nil {
		return nil
	}
	if b.last != nil {
		if !b.last.revoke(b.req.Context()) {
			return errors.New("the request body is still being read, so it cannot be sent again")
		}
		b.floor = max(b.floor, b.last.read.Load())
	}
	var body io.ReadCloser
	if b.source == nil {
		body, err = b.req.GetBody()
	} else {
		body, err = b.source.open()
	}
	if err != nil {
		return fmt.Errorf("rewinding the request body: %w", err)
	}
	b.next = body
	return nil
}

// Fault is the error, if any, that the caller's body caused in an attempt. r is
// what Take gave that attempt.
func (b *Body) Fault(r *Reader) error {
	if r != nil {
		return r.fault()
	}
	if b.source != nil || b.req == nil || b.req.ContentLength <= 0 {
		return nil
	}
	body, _ := b.req.GetBody() // in memory: it cannot fail, and the copy copies nothing
	if n, _ := io.Copy(io.Discard, body); n != b.req.ContentLength {
		return lengthError(n, b.req.ContentLength)
	}
	return nil
}

func lengthError(got, want int64) error {
	return fmt.Errorf("the request body gave %d bytes, where %d were expected", got, want)
}

// Abandon closes the body of a call that failed, even if the base has not.
func (b *Body) Abandon() {
	if b.last != nil {
		b.last.Close()
	}
}

// Release ends the call's claim on the body. An attempt may still be sending it.
func (b *Body) Release() {
	if b.next != nil {
		b.next.Close()
	}
	if b.source != nil {
		b.source.release()
	}
}
