package outbox

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/steady/steady/internal/secret"
)

const (
	maxAnswer  = 1 << 20                // of a response's body that OnOutcome can read
	maxDiscard = 64 << 10               // that is read only so that the connection can be used again
	answerTime = 250 * time.Millisecond // that a slow body can delay the storing of its outcome
)

// An answer is a response's body, read ahead into memory. That frees the connection while the
// outcome is stored, and a body that never ends holds up only a reader who asks for it.
type answer struct {
	body  io.ReadCloser
	ended chan struct{}

	mu   sync.Mutex
	more sync.Cond
	data []byte
	err  error // why no more data will come
	read int
}

// readAnswer starts to read the body of a's response, waits a little for it, and keeps its excerpt.
func (o *Outbox) readAnswer(a *attempt) {
	if a.resp == nil || a.resp.Body == http.NoBody {
		return
	}
	if _, upgraded := a.resp.Body.(io.Writer); upgraded {
		a.resp.Body.Close()
		a.resp.Body = http.NoBody
		return
	}
	limit := maxDiscard
	if o.cfg.OnOutcome != nil {
		limit = maxAnswer
	}
	b := &answer{body: a.resp.Body, ended: make(chan struct{})}
	b.more.L = &b.mu
	go b.fill(limit)
	select {
	case <-b.ended:
	case <-time.After(answerTime):
	}
	// The transport may still hold the response, so the body goes into a copy.
	resp := *a.resp
	a.resp, a.answer, resp.Body = &resp, b, io.NopCloser(b)

	if text := b.start(maxDiscard); a.recorded && len(text) > 0 && o.cfg.ExcerptBytes > 0 {
		if resp.Request != nil { // a server may repeat what it was sent
			text = []byte(secret.RedactText(string(text), resp.Request))
		}
		text = text[:min(len(text), o.cfg.ExcerptBytes)]
		line := &a.Entry.History[len(a.Entry.History)-1]
		line.Excerpt, line.Seal = o.codec.SealExcerpt(a.Entry, text)
	}
}

func (b *answer) fill(limit int) {
	defer close(b.ended)
	defer b.body.Close()
	buf := make([]byte, 2048)
	for done := false; !done; b.more.Broadcast() {
		n, err := b.body.Read(buf)
		b.mu.Lock()
		if room := limit - len(b.data); n > room {
			n, err = room, fmt.Errorf("%w: the response's body passes %d bytes", ErrTooLarge, limit)
		}
		b.data, b.err, done = append(b.data, buf[:n]...), err, err != nil
		b.mu.Unlock()
	}
}

// start returns up to n bytes of what has come so far.
func (b *answer) start(n int) []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data[:min(n, len(b.data))]
}

func (b *answer) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.read == len(b.data) {
		if b.err != nil {
			return 0, b.err
		}
		b.more.Wait()
	}
	n := copy(p, b.data[b.read:])
	b.read += n
	return n, nil
}

// reading reports whether the body still holds its connection. It allows for a nil answer.
func (b *answer) reading() bool {
	if b == nil {
		return false
	}
	select {
	case <-b.ended:
		return false
	default:
		return true
	}
}

// close stops a body that pays no heed to its request's context.
func (b *answer) close() {
	if b.reading() {
		b.body.Close()
	}
}
