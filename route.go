package steady

import (
	"cmp"
	"hash/maphash"
	"net/http"
	"strings"

	"github.com/steady/steady/internal/secret"
)

var hashSeed = maphash.MakeSeed()

// A routeKey is the hash of what a server is likely to limit, or to break, as
// one thing. Zero is no route.
type routeKey uint64

// routeOf hashes the method and the path, with each segment that has a digit
// taken for an id.
func routeOf(req *http.Request) routeKey {
	var h maphash.Hash
	h.SetSeed(hashSeed)
	h.WriteString(methodOf(req))
	for segment := range strings.SplitSeq(req.URL.Path, "/") {
		h.WriteByte('/')
		if !strings.ContainsAny(segment, "0123456789") {
			h.WriteString(segment)
		}
	}
	return routeKey(h.Sum64() | 1)
}

// quotaKeyOf is the route, as used with the request's credentials.
func quotaKeyOf(req *http.Request) routeKey {
	return routeKey((uint64(routeOf(req)) + 2*secret.Identity(req)) | 1)
}

// first is Header.Get for a name that is known to be canonical.
func first(h http.Header, name string) string {
	if v := h[name]; len(v) > 0 {
		return v[0]
	}
	return ""
}

func methodOf(req *http.Request) string { return cmp.Or(req.Method, http.MethodGet) }
