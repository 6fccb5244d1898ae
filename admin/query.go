package admin

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/steady/steady/outbox"
)

const (
	defaultPageSize = 50
	maxPageSize     = 1000
)

// link returns a relative URL with the given names and values, less those that are empty.
func link(pairs ...string) string { return amend(nil, pairs...) }

// amend is link, on top of the parameters in q.
func amend(q url.Values, pairs ...string) string {
	all := url.Values{}
	for name := range q {
		all.Set(name, q.Get(name))
	}
	for i := 0; i < len(pairs); i += 2 {
		all.Set(pairs[i], pairs[i+1])
	}
	for name := range all {
		if all.Get(name) == "" {
			all.Del(name)
		}
	}
	return "?" + all.Encode()
}

func natural(q url.Values, name string, otherwise int) (int, error) {
	if q.Get(name) == "" {
		return otherwise, nil
	}
	n, err := strconv.Atoi(q.Get(name))
	if err != nil || n < 0 {
		return 0, problemf(http.StatusBadRequest, "%s is %q: want a whole number", name, q.Get(name))
	}
	return n, nil
}

func pageSize(q url.Values) (int, error) {
	size, err := natural(q, "size", defaultPageSize)
	if err == nil && (size < 1 || size > maxPageSize) {
		return 0, problemf(http.StatusBadRequest, "size is %d: want 1 to %d", size, maxPageSize)
	}
	return size, err
}

// A filter is an [outbox.Filter] as a query gives it.
type filter struct{ outbox.Filter }

var statuses = map[string]outbox.Status{"": 0, "pending": outbox.Pending, "processing": outbox.Processing, "failed": outbox.Failed}

func parseFilter(q url.Values) (f filter, err error) {
	status, known := statuses[q.Get("status")]
	if !known {
		return f, problemf(http.StatusBadRequest, "status is %q: want pending, processing or failed", q.Get("status"))
	}
	f.Status, f.Host, f.Label = status, hostOf(q.Get("host")), q.Get("label")
	if f.Host == "" && q.Get("host") != "" {
		return f, problemf(http.StatusBadRequest, "host names no host: want one such as api.example.com")
	}
	if text := f.Host + " " + f.Label; !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return f, problemf(http.StatusBadRequest, "the host and the label must be UTF-8, without NUL")
	}
	if before := q.Get("before"); before != "" {
		if f.CreatedBefore, err = time.Parse(time.RFC3339, before); err != nil || f.CreatedBefore.Unix() <= 0 {
			return f, problemf(http.StatusBadRequest, "before is %q: want a time after 1970, such as 2026-01-31T12:00:00Z", before)
		}
	}
	return f, nil
}

// hostOf takes a host, or a URL as someone may paste it.
func hostOf(s string) string {
	s = strings.TrimSpace(s)
	if u, err := url.Parse(s); err == nil && strings.Contains(s, "://") {
		return u.Host
	}
	return s
}

// StatusName is "" for any status.
func (f filter) StatusName() string {
	if f.Status == 0 {
		return ""
	}
	return f.Status.String()
}

// Link is [link] with the filter's parameters.
func (f filter) Link(pairs ...string) string {
	var before string
	if !f.CreatedBefore.IsZero() {
		before = f.CreatedBefore.UTC().Format(time.RFC3339Nano)
	}
	return link(append([]string{"status", f.StatusName(), "host", f.Host, "label", f.Label, "before", before}, pairs...)...)
}
