package steady

import (
	"cmp"
	"hash/maphash"
	"iter"
	"net/http"
	"slices"
	"strings"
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
	key := uint64(routeOf(req))
	for secret := range credentials(req) {
		key = key*31 + maphash.String(hashSeed, secret)
	}
	return routeKey(key | 1)
}

var credentialHeaders = [...]string{
	"Authorization", "Cookie", "X-Api-Key", "Api-Key", "X-Goog-Api-Key",
	"Private-Token", "X-Auth-Token", "X-Shopify-Access-Token", "Apikey", "X-Rapidapi-Key", "Ocp-Apim-Subscription-Key",
}

var credentialParams = []string{"key", "api_key", "apikey", "access_token", "token"}

// credentials yields the values that say who is calling.
func credentials(req *http.Request) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, name := range credentialHeaders {
			if v := first(req.Header, name); v != "" && !yield(v) {
				return
			}
		}
		for param := range strings.SplitSeq(req.URL.RawQuery, "&") {
			if name, v, _ := strings.Cut(param, "="); v != "" && slices.Contains(credentialParams, name) && !yield(v) {
				return
			}
		}
	}
}

// first is Header.Get for a name that is known to be canonical.
func first(h http.Header, name string) string {
	if v := h[name]; len(v) > 0 {
		return v[0]
	}
	return ""
}

func methodOf(req *http.Request) string { return cmp.Or(req.Method, http.MethodGet) }
