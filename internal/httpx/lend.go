package httpx

import (
	"bytes"
	"io"
	"net/http"
)

// Lend lets code of the user's read resp's body. The function that it returns
// puts back what was read.
func Lend(resp *http.Response) (restore func()) {
	if resp == nil || resp.Body == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		return func() {}
	}
	loan := &lentBody{body: resp.Body}
	resp.Body = loan
	return func() { resp.Body = loan.restored() }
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
