package httpx

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"time"
)

const maxDrain = 64 << 10

// DrainWait is how long a call may wait for a response to be drained.
const DrainWait = 100 * time.Millisecond

// A KeptBody reads the start of a response into memory, in the background. If the
// response ends there, its connection is free. Either way, a reader gets all of it.
type KeptBody struct {
	body io.ReadCloser
	once sync.Once     // closes body
	done chan struct{} // closed when the background read has ended

	mu     sync.Mutex
	grown  sync.Cond
	head   bytes.Buffer
	err    error // that ended body
	filled bool
}

// Keep starts to drain resp, or returns nil if it has no body. It may be called again.
func Keep(resp *http.Response) *KeptBody {
	if k, ok := resp.Body.(*KeptBody); ok || resp.Body == http.NoBody {
		return k
	}
	k := &KeptBody{body: resp.Body, done: make(chan struct{})}
	k.grown.L = &k.mu
	resp.Body = k
	go k.fill()
	return k
}

func (k *KeptBody) fill() {
	defer close(k.done)
	chunk := make([]byte, 1<<10)
	for total := 0; !k.filled; {
		n, err := k.body.Read(chunk[:min(len(chunk), maxDrain+1-total)])
		if err != nil {
			k.Close()
		}
		total += n
		k.mu.Lock()
		k.head.Write(chunk[:n])
		k.err, k.filled = err, err != nil || total > maxDrain
		k.mu.Unlock()
		k.grown.Broadcast()
	}
}

// Done is closed when the background read has ended.
func (k *KeptBody) Done() <-chan struct{} { return k.done }

// Whole returns the unread body, if all of it is in memory.
func (k *KeptBody) Whole() ([]byte, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.head.Bytes(), k.err == io.EOF //nolint:errorlint // a Reader never wraps EOF
}

// Peek returns resp's body if it is short and comes within [DrainWait]. Either
// way, a later reader gets all of it.
func Peek(resp *http.Response) (body []byte, whole bool) {
	kept := Keep(resp)
	if kept == nil {
		return nil, true
	}
	select {
	case <-kept.done:
	case <-time.After(DrainWait):
	}
	return kept.Whole()
}

// Drained reports whether resp can outlive its connection.
func Drained(resp *http.Response) bool {
	if k, ok := resp.Body.(*KeptBody); ok {
		_, whole := k.Whole()
		return whole
	}
	return resp.Body == http.NoBody
}

func (k *KeptBody) Read(p []byte) (int, error) {
	k.mu.Lock()
	for k.head.Len() == 0 && !k.filled {
		k.grown.Wait()
	}
	if k.head.Len() == 0 && k.err == nil {
		k.mu.Unlock()
		return k.body.Read(p)
	}
	defer k.mu.Unlock()
	if k.head.Len() == 0 {
		return 0, k.err
	}
	return k.head.Read(p)
}

// Close closes the response's own body. What was kept can still be read.
func (k *KeptBody) Close() (err error) {
	k.once.Do(func() { err = k.body.Close() })
	return err
}
