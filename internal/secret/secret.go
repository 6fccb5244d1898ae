// Package secret knows where a request carries credentials, and keeps them out
// of errors, logs and labels. It has the project's only list of them.
package secret

import (
	"hash/maphash"
	"iter"
	"net/http"
	"slices"
	"strings"
)

// headerSuffixes end the names of the headers that are known to carry a credential.
var headerSuffixes = []string{
	"authorization", "cookie", "api-key", "apikey", "api-token",
	"auth-token", "access-token", "private-token", "security-token",
	"subscription-key", "secret", "password",
}

var params = []string{"key", "api_key", "apikey", "access_token", "token"}

// IsHeader reports whether a header of this name carries a credential. Case is
// ignored, and "_" is taken for "-".
func IsHeader(name string) bool {
	name = strings.ReplaceAll(name, "_", "-")
	return slices.ContainsFunc(headerSuffixes, func(suffix string) bool {
		return len(name) >= len(suffix) && strings.EqualFold(name[len(name)-len(suffix):], suffix)
	})
}

// Values yields the credentials in req's headers and query, in no fixed order.
func Values(req *http.Request) iter.Seq[string] {
	return func(yield func(string) bool) {
		for name, values := range req.Header {
			if !IsHeader(name) {
				continue
			}
			for _, v := range values {
				if v != "" && !yield(v) {
					return
				}
			}
		}
		for param := range strings.SplitSeq(req.URL.RawQuery, "&") {
			if name, v, _ := strings.Cut(param, "="); v != "" && slices.Contains(params, name) && !yield(v) {
				return
			}
		}
	}
}

var seed = maphash.MakeSeed()

// Identity is a hash of req's credentials, which tells callers apart. It is
// zero for none, and means nothing to another process.
func Identity(req *http.Request) (sum uint64) {
	for v := range Values(req) {
		sum += maphash.String(seed, v)
	}
	return sum
}
