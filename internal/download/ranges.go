package download

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/steady/steady/internal/httpx"
)

// strongValidator is a strong ETag or, with no ETag at all, a Last-Modified
// that is old enough for no change to share its second (RFC 9110 §8.8.2.2).
func strongValidator(h http.Header) string {
	if tag := httpx.First(h, "Etag"); tag != "" {
		if len(tag) < 2 || tag[0] != '"' || tag[len(tag)-1] != '"' {
			return ""
		}
		return tag
	}
	value := httpx.First(h, "Last-Modified")
	if !fixdate(value) || !fixdate(httpx.First(h, "Date")) {
		return ""
	}
	modified, err1 := time.Parse(http.TimeFormat, value)
	now, err2 := time.Parse(http.TimeFormat, httpx.First(h, "Date"))
	if err1 != nil || err2 != nil || now.Sub(modified) < time.Minute {
		return ""
	}
	return value
}

// sameVersion reports whether resp, the answer to an If-Range with validator, is of
// that version. A server may ignore If-Range, so it has to show the validator
// itself, but a 206 need not repeat Last-Modified (RFC 9110 §15.3.7).
func sameVersion(resp *http.Response, validator string) bool {
	tag, modified := httpx.First(resp.Header, "Etag"), httpx.First(resp.Header, "Last-Modified")
	if tag != "" || strings.HasPrefix(validator, `"`) {
		return tag == validator
	}
	return modified == validator || modified == "" && resp.StatusCode == http.StatusPartialContent
}

// fixdate spares a healthy call the allocations of a parse that is sure to fail.
func fixdate(s string) bool { return len(s) == len(http.TimeFormat) && strings.HasSuffix(s, " GMT") }

// A span is the bytes from start up to end of a resource of some size. An end
// or a size that is not known is -1.
type span struct{ start, end, size int64 }

// spanOf says which bytes resp has, if its headers show that.
func spanOf(resp *http.Response) (span, bool) {
	// A server that compresses as it sends often keeps the validator, and counts
	// its ranges in the bytes before compression.
	if resp.ContentLength < 0 && httpx.First(resp.Header, "Content-Encoding") != "" {
		return span{}, false
	}
	switch resp.StatusCode {
	case http.StatusOK:
		return span{0, resp.ContentLength, resp.ContentLength}, resp.ContentLength != 0
	case http.StatusPartialContent:
		s, ok := parseContentRange(httpx.First(resp.Header, "Content-Range"))
		return s, ok && (resp.ContentLength < 0 || resp.ContentLength == s.end-s.start)
	}
	return span{}, false
}

func parseContentRange(v string) (span, bool) {
	v, ok := strings.CutPrefix(v, "bytes ")
	if !ok {
		return span{}, false
	}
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
