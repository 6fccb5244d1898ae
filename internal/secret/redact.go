package secret

import (
	"errors"
	"fmt"
	"hash/maphash"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	hidden    = "[hidden]"
	minLength = 8 // a shorter value would match ordinary words
)

// Redact takes req's query, URL user and credentials out of the text of err.
// The result still unwraps to err.
func Redact(err error, req *http.Request) error {
	urls := []string{req.URL.String(), req.URL.Redacted()}
	if quoted := (*url.Error)(nil); errors.As(err, &quoted) {
		urls = append(urls, quoted.URL)
	}
	text := err.Error()
	for _, u := range urls {
		if u != "" {
			text = strings.ReplaceAll(text, u, HideURL(u))
		}
	}
	text = RedactText(text, req)
	if text == err.Error() {
		return err
	}
	return &redactedError{text, err}
}

// RedactText takes req's query and credentials out of text.
func RedactText(text string, req *http.Request) string {
	if query := req.URL.RawQuery; strings.Contains(query, "=") {
		text = strings.ReplaceAll(text, query, hidden)
	}
	var values []string
	for v := range Values(req) {
		values = append(values, v, v[strings.IndexAny(v, " =")+1:]) // also without "Bearer" or a cookie's name
	}
	values = append(values, queryValues(req)...)
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) }) // one may contain another
	for _, v := range values {
		if len(v) >= minLength {
			text = strings.ReplaceAll(text, v, hidden)
		}
	}
	return text
}

type redactedError struct {
	text string
	err  error
}

func (e *redactedError) Error() string { return e.text }
func (e *redactedError) Unwrap() error { return e.err }

// HideURL cuts the query and the user from something that may be a URL.
func HideURL(s string) string {
	if before, _, ok := strings.Cut(s, "?"); ok {
		s = before + "?" + hidden
	}
	if at := strings.LastIndex(s, "@"); at >= 0 {
		start := 0
		if i := strings.Index(s[:at], "://"); i >= 0 {
			start = i + len("://")
		}
		s = s[:start] + hidden + s[at:]
	}
	return s
}

// Label returns name as it may be shown: unchanged, or as a digest if it was
// taken from req's credentials or query.
func Label(name string, req *http.Request) string {
	if name == "" {
		return ""
	}
	overlaps := func(s string) bool {
		return s != "" && (strings.Contains(s, name) || len(s) >= minLength && strings.Contains(name, s))
	}
	if overlaps(req.URL.RawQuery) || slices.ContainsFunc(slices.AppendSeq(queryValues(req), Values(req)), overlaps) {
		return fmt.Sprintf("#%08x", uint32(maphash.String(seed, name)))
	}
	return name
}

func queryValues(req *http.Request) (all []string) {
	for _, values := range req.URL.Query() {
		all = append(all, values...)
	}
	return all
}
