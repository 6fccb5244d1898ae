package steady

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/steady/steady/internal/secret"
)

// makeResumable lets the body of a download go on after it breaks, if the rest
// can be proved to belong to it.
func (c *call) makeResumable(resp *http.Response) {
	if c.plan.Retry.Resumes == Off || methodOf(c.req) != http.MethodGet ||
		hasBody(c.req) || resp.Body == http.NoBody || resp.Uncompressed {
		return
	}
	validator := strongValidator(resp.Header)
	if validator == "" || strings.EqualFold(first(resp.Header, "Accept-Ranges"), "none") {
		return
	}
	part, ok := spanOf(resp)
	if !ok {
		return
	}
	resp.Body = &download{
		t: c.t, req: c.req, plan: c.plan, local: c.local, host: c.host, rerouted: c.rerouted,
		validator: validator, encoding: first(resp.Header, "Content-Encoding"),
		rest: part, partEnd: part.end, body: resp.Body,
	}
}

// download is a response body that gives the exact bytes or an error.
type download struct {
	t           *Transport
	req         *http.Request
	plan, local *plan
	host        *host // where it began: another origin's validators mean nothing
	rerouted    bool

	validator, encoding string
	rest                span  // what the caller has yet to read
	partEnd             int64 // where body should end, or -1
	stuck               int   // resumptions since the last byte
	backoff             backoff
	hint                time.Duration // from the response that ended the last resumption
	broke, err          error         // what ended body, and what ended the download

	mu     sync.Mutex // Close may come from another goroutine
	body   io.ReadCloser
	cancel context.CancelFunc // of body, if it is a resumed part
	closed bool
}

func (d *download) Read(p []byte) (int, error) {
	for d.err == nil {
		if d.broke != nil {
			d.err = d.resume()
			continue
		}
		if n := d.readPart(p); n > 0 || d.broke == nil {
			return n, d.err
		}
	}
	return 0, d.err
}

// readPart reads from the current body, and notes how that ends.
func (d *download) readPart(p []byte) int {
	n, err := d.body.Read(p)
	if d.partEnd >= 0 && d.rest.start+int64(n) > d.partEnd {
		d.err = errors.New("steady: the response body is longer than its range")
		return 0
	}
	if d.rest.start += int64(n); n > 0 {
		d.stuck, d.backoff = 0, backoff{}
	}
	whole := d.rest.start == d.rest.end
	switch {
	case err == nil:
	case err == io.EOF && (whole || d.partEnd < 0), whole && cutOff(err) && !d.isClosed():
		d.err = io.EOF
	case whole, errors.As(err, new(permanentError)), errors.As(err, new(*downloadError)):
		d.err = err // the base's own verdict, such as a bad checksum, or a Transport below has tried
	case err == io.EOF:
		d.broke = io.ErrUnexpectedEOF
	default:
		d.broke = err
	}
	return n
}

// cutOff reports whether err says that the wire broke, and nothing of the bytes
// that came before.
func cutOff(err error) bool {
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, new(net.Error)) || errors.As(err, new(streamError))
}

// streamError has the fields by which errors.As matches net/http's unexported
// error for a reset HTTP/2 stream.
type streamError struct {
	StreamID, Code uint32
	Cause          error
}

func (streamError) Error() string { return "stream error" }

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

func (e *downloadError) Timeout() bool   { return isTimeout(e.broke) || isTimeout(e.why) }
func (e *downloadError) Temporary() bool { return e.Timeout() }

// resume asks for the rest, in a call of its own.
func (d *download) resume() error {
	ctx, cancel := context.WithCancel(d.req.Context())
	c := call{t: d.t, req: d.rangeRequest(ctx), ctx: ctx, plan: d.plan, local: d.local, host: d.host, rerouted: d.rerouted, resuming: true}
	defer c.release()
	if err := c.ended(); err != nil {
		cancel()
		if errors.Is(err, d.broke) || errors.Is(d.broke, err) {
			return d.broke // the caller broke it, and gets the base's own error
		}
		return &downloadError{d.broke, err}
	}
	if !d.swap(http.NoBody, cancel) {
		cancel()
		return d.broke
	}
	switch err := d.fetchRest(&c); {
	case d.isClosed():
		return http.ErrBodyReadAfterClose
	case c.outlasted() && d.stuck < d.plan.Retry.Resumes && d.hint <= d.plan.Retry.MaxRetryAfter:
		return nil // still broken: a restart may take longer than one call's attempts
	case err != nil:
		return &downloadError{d.broke, err}
	}
	d.broke = nil
	return nil
}

// outlasted reports whether the call gave up on a fault that may yet pass.
func (c *call) outlasted() bool {
	return c.stopped == ReasonAttempts || c.stopped == ReasonBudget || c.stopped == ReasonCircuitOpen
}

func (d *download) fetchRest(c *call) error {
	if d.stuck >= d.plan.Retry.Resumes {
		return fmt.Errorf("no progress in %d tries (Retry.Resumes)", d.stuck)
	}
	now, wait := time.Now(), d.hint
	d.hint = 0
	if d.stuck++; d.stuck > 1 {
		wait += d.backoff.next(&d.plan.Retry)
	}
	if !c.inTime(now, now.Add(wait)) {
		return errors.New("the next try would come after the deadline")
	}
	c.emit(Event{Kind: EventResume, Err: secret.Redact(d.broke, d.req), Wait: wait})
	c.sleep(now.Add(wait), nil)
	if total := d.plan.Timeout.Total; total > 0 {
		c.total = time.Now().Add(total)
	}
	resp, err := c.run()
	if err != nil {
		return err
	}
	if c.outlasted() {
		o := outcome{resp: resp}
		o.classify(&d.plan.Retry, false)
		d.hint = o.hint
	}
	if err = d.accept(resp); err != nil || !d.swap(resp.Body, nil) {
		resp.Body.Close()
	}
	return err
}

func (d *download) rangeRequest(ctx context.Context) *http.Request {
	req := d.req.Clone(ctx)
	last := ""
	if d.rest.end >= 0 && d.rest.end != d.rest.size {
		last = strconv.FormatInt(d.rest.end-1, 10)
	}
	if req.Header == nil {
		req.Header = http.Header{}
	}
	maps.DeleteFunc(req.Header, func(name string, _ []string) bool { // however the caller spelled them
		return strings.EqualFold(name, "Range") || strings.EqualFold(name, "If-Range")
	})
	req.Header.Set("Range", fmt.Sprintf("bytes=%d-%s", d.rest.start, last))
	req.Header.Set("If-Range", d.validator)
	return req
}

// accept checks that resp continues the same bytes, from where they broke. A
// server may ignore If-Range, so it has to show the validator itself.
func (d *download) accept(resp *http.Response) error {
	part, ok := spanOf(resp)
	switch h := resp.Header; {
	case resp.StatusCode != http.StatusPartialContent && (resp.StatusCode != http.StatusOK || d.rest.start > 0):
		return fmt.Errorf("the server answered %d, not 206", resp.StatusCode)
	case strongValidator(h) != d.validator:
		return errors.New("the resource has changed")
	case resp.Uncompressed || first(h, "Content-Encoding") != d.encoding:
		return errors.New("the encoding has changed")
	case ok && part == d.rest: // all that is left, even if its length is not known
	case !ok || part.start != d.rest.start || d.rest.end >= 0 && (part.end > d.rest.end || part.end < 0) ||
		d.rest.size >= 0 && part.size != d.rest.size || d.rest.end < 0 && part.size < 0:
		return errors.New("the server sent another range or length")
	}
	if d.rest.end < 0 {
		d.rest.end, d.rest.size = part.size, part.size
	}
	d.partEnd = part.end
	return nil
}

// swap replaces the body, and the cancel function if one is given, ending the
// old ones. It reports false after Close.
func (d *download) swap(body io.ReadCloser, cancel context.CancelFunc) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return false
	}
	d.body.Close()
	d.body = body
	if cancel != nil {
		if d.cancel != nil {
			d.cancel()
		}
		d.cancel = cancel
	}
	return true
}

func (d *download) isClosed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.closed
}

func (d *download) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true
	if d.cancel != nil {
		defer d.cancel()
	}
	return d.body.Close()
}
