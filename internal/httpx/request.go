// Package httpx has what steady knows of HTTP and of net/http: the properties
// of methods, the kinds of error, what a trace proves, and how to end a request
// or drain a response without losing anything.
package httpx

import (
	"cmp"
	"context"
	"hash/maphash"
	"net/http"
	"strings"
)

// Method is req's method, which net/http lets be empty for GET.
func Method(req *http.Request) string { return cmp.Or(req.Method, http.MethodGet) }

// Safe reports whether a method only reads (RFC 9110 §9.2.1).
func Safe(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return true
	}
	return false
}

// Idempotent reports whether a method may be repeated (RFC 9110 §9.2.2).
func Idempotent(method string) bool {
	return Safe(method) || method == http.MethodPut || method == http.MethodDelete
}

// HasBody reports whether req has a body to send.
func HasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// First is Header.Get for a name that is known to be canonical.
func First(h http.Header, name string) string {
	if v := h[name]; len(v) > 0 {
		return v[0]
	}
	return ""
}

// IsToken reports whether s may be a method or a header name (RFC 9110 §5.6.2).
func IsToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}

var routeSeed = maphash.MakeSeed()

// RouteHash identifies what a server is likely to limit, or to break, as one
// thing: the method and the path, with each segment that has a digit taken for
// an id. It is odd, so zero can mean no route.
func RouteHash(req *http.Request) uint64 {
	var h maphash.Hash
	h.SetSeed(routeSeed)
	h.WriteString(Method(req))
	for segment := range strings.SplitSeq(req.URL.Path, "/") {
		h.WriteByte('/')
		if !strings.ContainsAny(segment, "0123456789") {
			h.WriteString(segment)
		}
	}
	return h.Sum64() | 1
}

// PathHash is like RouteHash, but tells ids apart.
func PathHash(req *http.Request) uint64 {
	return (31*maphash.String(routeSeed, Method(req)) + maphash.String(routeSeed, req.URL.Path)) | 1
}

// WithLifetime returns a copy of req whose context has the same values, but ends when life does.
func WithLifetime(life context.Context, req *http.Request) *http.Request {
	return req.WithContext(graft{life, context.WithoutCancel(req.Context())})
}

type graft struct {
	context.Context
	values context.Context
}

func (g graft) Value(key any) any { return g.values.Value(key) }
