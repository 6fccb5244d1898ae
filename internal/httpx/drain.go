package httpx

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/steady/steady/internal/memory"
	"github.com/steady/steady/internal/mono"
)

const (
	maxUnsized = 64 << 10 // of a body whose length is not known, which may be endless
	maxSized   = 1 << 20

	// DrainWait is how long a call may wait for a response to be drained.
	DrainWait = 100 * time.Millisecond
)

// A keptBody reads the start of a response into memory, on a goroutine, so that
// whoever waits for that can give up. If the response ends there, its connection is
// free. Either way, a reader gets all of it.
type keptBody struct {
	body io.ReadCloser
	once sync.Once // closes body

	mu      sync.Mutex
	changed sync.Cond
	head    []byte
	offset  int           // of the reader, in head
	err     error         // that ended body
	want    int64         // the length of head at which to stop
	limit   int64         // the most that want will be
	filling chan struct{} // closed when the goroutine ends; nil if there is none
	budget  *memory.Budget
	charged int64
}

// keep makes resp's body a keptBody, or returns nil if it has none to read.
func keep(resp *http.Response) *keptBody {
	if k, ok := resp.Body.(*keptBody); ok {
		return k
	}
	if resp.Body == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		return nil
	}
	k := &keptBody{body: resp.Body}
	k.changed.L = &k.mu
	resp.Body = k
	return k
}

// fill reads until head has want bytes, the body ends, or the budget does. The
// channel is closed then.
func (k *keptBody) fill(want, limit int64, budget *memory.Budget) <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.want, k.limit = want, limit
	if budget != nil {
		k.budget = budget
	}
	if k.filling == nil {
		k.filling = make(chan struct{})
		go k.readOn()
	}
	return k.filling
}

func (k *keptBody) readOn() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for k.err == nil && int64(len(k.head)) < k.want && k.makeRoom() {
		room := k.head[len(k.head):cap(k.head)]
		k.mu.Unlock()
		n, err := k.body.Read(room)
		if err != nil {
			_ = k.closeBody() // the reader gets err
		}
		k.mu.Lock()
		k.head, k.err = k.head[:len(k.head)+n], err
		k.changed.Broadcast()
	}
	close(k.filling)
	k.filling = nil
	k.changed.Broadcast()
}

func (k *keptBody) makeRoom() bool {
	if len(k.head) < cap(k.head) {
		return true
	}
	size := min(max(2*int64(cap(k.head)), 512), k.limit)
	if !k.pay(size) {
		return false
	}
	k.head = append(make([]byte, 0, size), k.head...)
	return true
}

// pay brings what has been taken from the budget up to size.
func (k *keptBody) pay(size int64) bool {
	if k.budget == nil || size <= k.charged {
		return true
	}
	if !k.budget.Take(size-k.charged, k.limit) {
		return false
	}
	k.charged = size
	return true
}

// release stops reading ahead, and gives back to the budget.
func (k *keptBody) release() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.budget.Give(k.charged)
	k.want, k.budget, k.charged = 0, nil, 0
}

// state returns what has been read, and what ended the body if it has ended.
func (k *keptBody) state() ([]byte, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.head, k.err
}

func (k *keptBody) Read(p []byte) (int, error) {
	k.mu.Lock()
	k.want = 0
	for k.offset == len(k.head) && k.filling != nil {
		k.changed.Wait()
	}
	n, err := copy(p, k.head[k.offset:]), k.err
	k.offset += n
	more := k.offset < len(k.head)
	k.mu.Unlock()
	switch {
	case n > 0 || more:
		return n, nil
	case err != nil:
		return 0, err
	}
	return k.body.Read(p)
}

// Close closes the response's own body. What was kept can still be read.
func (k *keptBody) Close() error {
	k.release()
	return k.closeBody()
}

func (k *keptBody) closeBody() (err error) {
	k.once.Do(func() { err = k.body.Close() })
	return err
}

// Peek returns resp's body if it is short and comes within [DrainWait]. Either
// way, a later reader gets all of it.
func Peek(resp *http.Response) (body []byte, whole bool) {
	k := keep(resp)
	if k == nil {
		return nil, true
	}
	select {
	case <-k.fill(maxUnsized+1, maxUnsized+1, nil):
	case <-time.After(DrainWait):
	}
	body, err := k.state()
	return body, err == io.EOF //nolint:errorlint // a Reader never wraps EOF
}

// Drain reads resp's body into memory, for up to [DrainWait]. It reports whether all
// of it is there, and paid for: resp then holds no connection.
func Drain(resp *http.Response, c *Caller) bool {
	k := keep(resp)
	if k == nil {
		return resp.Body == http.NoBody
	}
	now, limit := mono.Now(), int64(maxUnsized)
	if resp.ContentLength <= maxSized {
		limit = max(limit, resp.ContentLength)
	}
	c.Sleep(mono.Earliest(now.Add(DrainWait), c.LastStart(now)), k.fill(limit+1, limit+1, c.Memory))
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.err == io.EOF && k.pay(int64(cap(k.head))) //nolint:errorlint // a Reader never wraps EOF
}

var errDiscarded = errors.New("steady: the response body was too long or too slow to keep during the wait for a retry")

type discardedBody struct{}

func (discardedBody) Read([]byte) (int, error) { return 0, errDiscarded }
func (discardedBody) Close() error             { return nil }

// Discard closes resp's body, and leaves one whose Read says why.
func Discard(resp *http.Response) {
	resp.Body.Close()
	resp.Body = discardedBody{}
}

// Discarded reports whether resp has been through [Discard].
func Discarded(resp *http.Response) bool { return resp.Body == discardedBody{} }

// ReadAhead reads resp's body into memory until it ends or is longer than limit, or
// the caller's time or memory runs out. It returns the error that broke the body, if one did.
func ReadAhead(resp *http.Response, limit int64, c *Caller) error {
	k := keep(resp)
	if k == nil {
		return nil
	}
	limit = min(limit, 1<<62) + 1 // one more byte shows the end
	c.Sleep(c.Total, k.fill(limit, limit, c.Memory))
	if _, err := k.state(); err != io.EOF { //nolint:errorlint // a Reader never wraps EOF
		return err
	}
	return nil
}

// HandOver is for a response that is now the caller's, who may never close it.
// What was read ahead no longer counts against the budget.
func HandOver(resp *http.Response) {
	if k, ok := resp.Body.(*keptBody); ok {
		k.release()
	}
}
