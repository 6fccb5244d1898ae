package httpx

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/steady/steady/internal/mono"
)

const (
	maxLent  = 8 << 20
	lendWait = 10 * time.Second
)

var (
	errLentTooLong = errors.New("steady: the response body is too long to keep for Classify")
	errLentTooSlow = TimeoutError("steady: the time for Classify to read the response body")
)

// Lend lets code of the user's read the start of resp's body, for a limited time.
// The function that it returns puts back what was read. c may be nil.
func Lend(resp *http.Response, c *Caller) (restore func()) {
	if resp == nil {
		return func() {}
	}
	own := resp.Body
	k := keep(resp)
	if k == nil {
		return func() {}
	}
	loan := &lentBody{kept: k, caller: Caller{Request: new(http.Request)}}
	if c != nil {
		loan.caller = *c // c must not outlive the call
	}
	loan.until = mono.Earliest(mono.Now().Add(lendWait), loan.caller.Total)
	resp.Body = loan
	return func() {
		resp.Body = own
		if loan.used {
			resp.Body = k
		}
	}
}

// lentBody reads a keptBody without using it up, and cannot be closed.
type lentBody struct {
	kept   *keptBody
	caller Caller
	until  mono.Time
	offset int
	used   bool
}

func (b *lentBody) Read(p []byte) (int, error) {
	b.used = true
	head, err := b.kept.state()
	if b.offset == len(head) && err == nil && b.offset <= maxLent && mono.Now().Before(b.until) {
		budget := b.caller.Memory
		if b.offset <= maxUnsized { // the verdict on a short body must not depend on what other calls hold
			budget = nil
		}
		b.caller.Sleep(b.until, b.kept.fill(int64(b.offset)+1, maxLent+1, budget))
		head, err = b.kept.state()
	}
	switch {
	case b.offset < len(head):
		n := copy(p, head[b.offset:])
		b.offset += n
		return n, nil
	case err != nil:
		return 0, err
	case !mono.Now().Before(b.until):
		return 0, errLentTooSlow
	}
	return 0, cmp.Or(b.caller.Err(), errLentTooLong)
}

func (*lentBody) Close() error { return nil }
