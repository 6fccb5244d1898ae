package steady

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// makeResumable lets the body of a download go on after it breaks, if the rest
// can be proved to belong to it.
func (c *call) makeResumable(resp *http.Response) {
	if len(resp.Header) == 0 || c.plan.Retry.Resumes == Off || methodOf(c.req) != http.MethodGet ||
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
		rest: part, body: resp.Body,
	}
}

// strongValidator is a strong ETag or, with no ETag at all, a Last-Modified
// that is old enough for no change to share its second (RFC 9110 §8.8.2.2).
func strongValidator(h http.Header) string {
	if tag := first(h, "Etag"); tag != "" {
		if len(tag) < 2 || tag[0] != '"' || tag[len(tag)-1] != '"' {
			return ""
		}
		return tag
	}
	value, date := first(h, "Last-Modified"), first(h, "Date")
	if len(value) != len(http.TimeFormat) || len(date) != len(http.TimeFormat) {
		return ""
	}
	modified, err1 := time.Parse(http.TimeFormat, value)
	now, err2 := time.Parse(http.TimeFormat, date)
	if err1 != nil || err2 != nil || now.Sub(modified) < time.Minute {
		return ""
	}
	return value
}

// A span is the bytes from start up to end of a resource of some size. An end
// or a size that is not known is -1.
type span struct{ start, end, size int64 }

func spanOf(resp *http.Response) (span, bool) {
	switch resp.StatusCode {
	case http.StatusOK:
		return span{0, resp.ContentLength, resp.ContentLength}, resp.ContentLength != 0
	case http.StatusPartialContent:
		s, ok := parseContentRange(first(resp.Header, "Content-Range"))
		return s, ok && (resp.ContentLength < 0 || resp.ContentLength == s.end-s.start)
	}
	return span{}, false
}

func parseContentRange(v string) (span, bool) {
	v, ok := strings.CutPrefix(v, "bytes ")
	bounds, size, _ := strings.Cut(v, "/")
	from, to, _ := strings.Cut(bounds, "-")
	number := func(s string) int64 {
		n, err := strconv.ParseUint(s, 10, 62)
		ok = ok && err == nil
		return int64(n)
	}
	s := span{number(from), number(to) + 1, -1}
	if size != "*" {
		s.size = number(size)
	}
	return s, ok && s.start < s.end && (s.size < 0 || s.end <= s.size)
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
	partEnd             int64 // where body should end, if it is a resumed part
	stuck               int   // resumptions since the last byte
	backoff             backoff
	broke, err          error // what ended body, and what ended the download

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
		if n := d.readPart(p); n > 0 || d.broke == nil && d.err == nil {
			if d.err == io.EOF {
				return n, io.EOF
			}
			return n, nil
		}
	}
	return 0, d.err
}

// readPart reads from the current body, and notes how that ends.
func (d *download) readPart(p []byte) int {
	end := d.rest.end
	if d.partEnd > 0 {
		end = d.partEnd
	}
	n, err := d.body.Read(p)
	if end >= 0 && d.rest.start+int64(n) > end {
		d.err = errors.New("steady: the response body is longer than its range")
		return 0
	}
	if d.rest.start += int64(n); n > 0 {
		d.stuck, d.backoff = 0, backoff{}
	}
	switch {
	case err == nil:
	case d.rest.start == d.rest.end && !d.isClosed(), err == io.EOF && d.rest.end < 0 && d.partEnd == 0:
		d.err = io.EOF
	case err == io.EOF:
		d.broke = io.ErrUnexpectedEOF
	default:
		d.broke = err
	}
	return n
}

// resume asks for the rest, in a call of its own. If that fails, the error is
// the one that broke the body, with the reason.
func (d *download) resume() error {
	ctx, cancel := context.WithCancel(d.req.Context())
	c := call{t: d.t, req: d.rangeRequest(ctx), ctx: ctx, plan: d.plan, local: d.local, host: d.host, rerouted: d.rerouted}
	defer c.release()
	if c.ended() != nil || d.stuck >= d.plan.Retry.Resumes || !d.swap(http.NoBody, cancel) {
		cancel()
		return d.broke
	}
	now, wait := time.Now(), time.Duration(0)
	if d.stuck++; d.stuck > 1 {
		wait = d.backoff.next(&d.plan.Retry)
	}
	if !c.inTime(now, now.Add(wait)) {
		return d.broke
	}
	c.emit(Event{Kind: EventResume, Err: d.broke, Wait: wait})
	c.sleep(now.Add(wait), nil)
	c.startClock()
	resp, err := c.run()
	if err == nil {
		if err = d.accept(resp); err != nil {
			resp.Body.Close()
		}
	}
	if err != nil {
		return fmt.Errorf("%w; resuming the download: %w", d.broke, err)
	}
	if !d.swap(resp.Body, nil) {
		resp.Body.Close()
		return http.ErrBodyReadAfterClose
	}
	d.broke = nil
	return nil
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
