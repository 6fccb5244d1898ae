// Package download resumes a response body that breaks, with Range requests. Its
// reader gets the exact bytes of one version of the resource, or an error.
package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/steady/steady/internal/httpx"
)

// A Fetcher sends the requests for the rest of a body.
type Fetcher interface {
	// Fetch makes the given try, counted from 1 since the last byte, after the body
	// broke. If it fails, transient says whether a later try may yet succeed.
	Fetch(req *http.Request, try int, broke error) (resp *http.Response, transient bool, err error)
}

// Validator returns what would prove that the rest of resp belongs to it, or "" if
// that rest cannot be asked for.
func Validator(req *http.Request, resp *http.Response) string {
	if httpx.Method(req) != http.MethodGet || httpx.HasBody(req) || resp.Body == http.NoBody || resp.Uncompressed {
		return ""
	}
	// A browser decodes bodies, and may hide that it has, so that their offsets are not known.
	validator := strongValidator(resp.Header)
	if validator == "" || runtime.GOOS == "js" || strings.EqualFold(httpx.First(resp.Header, "Accept-Ranges"), "none") {
		return ""
	}
	if _, known := spanOf(resp); !known {
		return ""
	}
	return validator
}

// IsStream reports whether resp's type says that its reader wants each part as it comes.
func IsStream(resp *http.Response) bool {
	kind := strings.ToLower(httpx.First(resp.Header, "Content-Type"))
	return slices.ContainsFunc(streamTypes, func(prefix string) bool { return strings.HasPrefix(kind, prefix) })
}

var streamTypes = []string{
	"text/event-stream", "application/x-ndjson", "application/jsonl", "application/json-seq", "application/grpc",
	"application/connect+", "application/vnd.amazon.eventstream", "multipart/x-mixed-replace",
}

// A Body is a response body that resumes.
type Body struct {
	req     *http.Request
	fetcher Fetcher

	validator, encoding string
	rest                span // what the reader has yet to get

	partEnd         int64 // where body should end, or -1
	tries, maxTries int   // since the last byte
	broke, err      error // what ended body, and what ended the download
	decoded         bool  // the base decodes the body without saying so, and it cannot be resumed

	mu     sync.Mutex // Close may come from another goroutine
	body   io.ReadCloser
	cancel context.CancelFunc // of body, if it is a resumed part
	closed bool
}

// Wrap makes b the body of resp, which is the answer to req and has that [Validator].
func (b *Body) Wrap(req *http.Request, resp *http.Response, validator string, fetcher Fetcher, maxTries int) {
	rest, _ := spanOf(resp)
	*b = Body{
		req: req, fetcher: fetcher, validator: validator, encoding: httpx.First(resp.Header, "Content-Encoding"),
		rest: rest, partEnd: rest.end, maxTries: maxTries, body: resp.Body,
	}
	resp.Body = b
}

func (b *Body) Read(p []byte) (int, error) {
	for b.err == nil {
		if b.broke != nil {
			b.err = b.resume()
			continue
		}
		if n := b.readPart(p); n > 0 || b.broke == nil {
			return n, b.err
		}
	}
	return 0, b.err
}

// readPart reads from the current body, and notes how that ends.
func (b *Body) readPart(p []byte) int {
	n, err := b.body.Read(p)
	tooLong := b.partEnd >= 0 && b.rest.start+int64(n) > b.partEnd
	if b.decoded || tooLong && b.encoding != "" && b.cancel == nil {
		b.decoded, b.err = true, err
		return n
	}
	if tooLong {
		b.err = errors.New("steady: the response body is longer than its range")
		return 0
	}
	b.rest.start += int64(n)
	if n > 0 {
		b.tries = 0
	}
	whole := b.rest.start == b.rest.end
	switch {
	case err == nil:
	case err == io.EOF && (whole || b.partEnd < 0), whole && httpx.CutOff(err) && !b.isClosed():
		b.err = io.EOF
	case whole, httpx.IsPermanent(err), errors.As(err, new(*downloadError)):
		b.err = err // the base's own verdict, such as a bad checksum, or a Transport below has tried
	case err == io.EOF:
		b.broke = io.ErrUnexpectedEOF
	default:
		b.broke = err
	}
	return n
}

// A downloadError ends a download that could not be resumed.
type downloadError struct{ broke, why error }

func (e *downloadError) Error() string {
	return fmt.Sprintf("%v; resuming the download: %v", e.broke, e.why)
}

// Is finds either cause, but never io.EOF: a connection that was closed on a
// resumption must not pass for the end of the body.
func (e *downloadError) Is(target error) bool {
	return target != io.EOF && (errors.Is(e.broke, target) || errors.Is(e.why, target))
}

func (e *downloadError) As(target any) bool {
	return errors.As(e.broke, target) || errors.As(e.why, target)
}

func (e *downloadError) Timeout() bool   { return httpx.IsTimeout(e.broke) || httpx.IsTimeout(e.why) }
func (e *downloadError) Temporary() bool { return e.Timeout() }

// resume asks for the rest. It leaves the body broken if another try may help.
func (b *Body) resume() error {
	caller := httpx.Caller{Request: b.req}
	if err := caller.Err(); err != nil {
		if errors.Is(err, b.broke) || errors.Is(b.broke, err) {
			return b.broke // the caller broke it, and gets the base's own error
		}
		return &downloadError{b.broke, err}
	}
	ctx, cancel := context.WithCancel(b.req.Context())
	if !b.swap(http.NoBody, cancel) {
		cancel()
		return b.broke
	}
	switch transient, err := b.fetchRest(ctx); {
	case b.isClosed():
		return http.ErrBodyReadAfterClose
	case transient && b.tries < b.maxTries:
		return nil // a restart may take longer than one call's attempts
	case err != nil:
		return &downloadError{b.broke, err}
	}
	b.broke = nil
	return nil
}

func (b *Body) fetchRest(ctx context.Context) (transient bool, err error) {
	if b.tries >= b.maxTries {
		return false, fmt.Errorf("no progress in %d tries (Retry.Resumes)", b.tries)
	}
	b.tries++
	resp, transient, err := b.fetcher.Fetch(b.rangeRequest(ctx), b.tries, b.broke)
	if err != nil {
		return transient, err
	}
	err = b.accept(resp)
	if err != nil || !b.swap(resp.Body, nil) {
		resp.Body.Close()
	}
	return transient, err
}

func (b *Body) rangeRequest(ctx context.Context) *http.Request {
	req := b.req.Clone(ctx)
	last := ""
	if b.rest.end >= 0 && b.rest.end != b.rest.size {
		last = strconv.FormatInt(b.rest.end-1, 10)
	}
	if req.Header == nil {
		req.Header = http.Header{}
	}
	maps.DeleteFunc(req.Header, func(name string, _ []string) bool { // however the caller spelled them
		return strings.EqualFold(name, "Range") || strings.EqualFold(name, "If-Range")
	})
	req.Header.Set("Range", fmt.Sprintf("bytes=%d-%s", b.rest.start, last))
	req.Header.Set("If-Range", b.validator)
	return req
}

// accept checks that resp continues the same bytes, from where they broke.
func (b *Body) accept(resp *http.Response) error {
	part, ok := spanOf(resp)
	switch h := resp.Header; {
	case resp.StatusCode != http.StatusPartialContent && (resp.StatusCode != http.StatusOK || b.rest.start > 0):
		return fmt.Errorf("the server answered %d, not 206", resp.StatusCode)
	case !sameVersion(resp, b.validator):
		return errors.New("the resource has changed")
	case resp.Uncompressed || httpx.First(h, "Content-Encoding") != b.encoding:
		return errors.New("the encoding has changed")
	case ok && part == b.rest: // all that is left, even if its length is not known
	case !ok || part.start != b.rest.start || b.rest.end >= 0 && (part.end > b.rest.end || part.end < 0) ||
		b.rest.size >= 0 && part.size != b.rest.size || b.rest.end < 0 && part.size < 0:
		return errors.New("the server sent another range or length")
	}
	if b.rest.end < 0 {
		b.rest.end, b.rest.size = part.size, part.size
	}
	b.partEnd = part.end
	return nil
}

// swap replaces the body, and the cancel function if one is given, ending the
// old ones. It reports false after Close.
func (b *Body) swap(body io.ReadCloser, cancel context.CancelFunc) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return false
	}
	b.body.Close()
	b.body = body
	if cancel != nil {
		if b.cancel != nil {
			b.cancel()
		}
		b.cancel = cancel
	}
	return true
}

func (b *Body) isClosed() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.closed
}

// Close ends the download, and a resumption that is under way.
func (b *Body) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil
	}
	b.closed = true
	if b.cancel != nil {
		defer b.cancel()
	}
	return b.body.Close()
}
