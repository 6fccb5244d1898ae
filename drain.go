package steady

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	maxDrain = 64 << 10
	moment   = 100 * time.Millisecond // that a call may wait for a drain
)

// keptBody reads the start of a response into memory, in the background. If the
// response ends there, its connection is free. Either way, a reader gets all of it.
type keptBody struct {
	body io.ReadCloser
	once sync.Once     // closes body
	done chan struct{} // closed when the background read has ended

	mu     sync.Mutex
	grown  sync.Cond
	head   bytes.Buffer
	err    error // that ended body
	filled bool
}

// keep starts to drain resp, unless there is no need. It may be called again.
func keep(resp *http.Response) *keptBody {
	if k, ok := resp.Body.(*keptBody); ok || resp.Body == http.NoBody {
		return k
	}
	k := &keptBody{body: resp.Body, done: make(chan struct{})}
	k.grown.L = &k.mu
	resp.Body = k
	go k.fill()
	return k
}

func (k *keptBody) fill() {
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

// whole returns the unread body, if all of it is in memory.
func (k *keptBody) whole() ([]byte, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.head.Bytes(), k.err == io.EOF //nolint:errorlint // a Reader never wraps EOF
}

// drained reports whether resp can outlive its connection.
func drained(resp *http.Response) bool {
	if k, ok := resp.Body.(*keptBody); ok {
		_, whole := k.whole()
		return whole
	}
	return resp.Body == http.NoBody
}

func (k *keptBody) Read(p []byte) (int, error) {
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

func (k *keptBody) Close() (err error) {
	k.once.Do(func() { err = k.body.Close() })
	return err
}

// ask calls the user's Classify, and then puts back what it read of the body.
func ask(classify func(*http.Response, error) Verdict, resp *http.Response, err error) Verdict {
	if resp == nil || resp.Body == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		return classify(resp, err)
	}
	loan := &lentBody{body: resp.Body}
	resp.Body = loan
	defer func() { resp.Body = loan.restored() }()
	return classify(resp, err)
}

// lentBody records what is read from it, and cannot be closed.
type lentBody struct {
	body io.ReadCloser
	read bytes.Buffer
}

func (b *lentBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	b.read.Write(p[:n])
	return n, err
}

func (*lentBody) Close() error { return nil }

func (b *lentBody) restored() io.ReadCloser {
	if b.read.Len() == 0 {
		return b.body
	}
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(&b.read, b.body), b.body}
}
