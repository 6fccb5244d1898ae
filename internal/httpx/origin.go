package httpx

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode"
)

// An Origin is a scheme, a host name and a port, each in one spelling.
type Origin struct{ Scheme, Name, Port string }

// OriginOf returns the origin of u.
func OriginOf(u *url.URL) Origin {
	return Origin{u.Scheme, CanonicalName(u.Hostname()), cmp.Or(u.Port(), DefaultPort(u.Scheme))}
}

// ParseOrigin reads an http or https URL with no user, path or query.
func ParseOrigin(s string) (Origin, bool) {
	u, err := url.Parse(s)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return Origin{}, false
	}
	o := OriginOf(u)
	bare := u.User == nil && (u.Path == "" || u.Path == "/") && u.RawQuery == "" && u.Fragment == ""
	return o, bare && IsHostName(o.Name) && IsPort(o.Port)
}

// Host is the origin as a URL's Host.
func (o Origin) Host() string {
	return strings.TrimSuffix(net.JoinHostPort(o.Name, o.Port), ":"+DefaultPort(o.Scheme))
}

func (o Origin) String() string { return o.Scheme + "://" + o.Host() }

// Retarget points a shallow copy of a request at o.
func (o Origin) Retarget(req *http.Request) {
	u := *req.URL
	u.Scheme, u.Host = o.Scheme, o.Host()
	req.URL, req.Host = &u, ""
}

// RedirectedAway reports whether redirects have led req off the origin that the
// caller asked for.
func RedirectedAway(req *http.Request) bool {
	for ; req.Response != nil; req = req.Response.Request {
		from := req.Response.Request
		to, err := url.Parse(First(req.Response.Header, "Location"))
		// A fallback may have answered, so a relative Location is judged by its form.
		if from == nil || err != nil || to.Host != "" && OriginOf(from.URL) != OriginOf(req.URL) {
			return true
		}
	}
	return false
}

// CanonicalName drops what does not tell host names apart: case and a trailing dot.
func CanonicalName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

// DefaultPort is the port of a URL that gives none.
func DefaultPort(scheme string) string {
	if scheme == "https" {
		return "443"
	}
	return "80"
}

// IsPort reports whether s is a port, in its one spelling.
func IsPort(s string) bool {
	n, err := strconv.ParseUint(s, 10, 16)
	return err == nil && n > 0 && s[0] != '0'
}

// IsHostName reports whether s is a DNS name or an IP address.
func IsHostName(s string) bool {
	if _, err := netip.ParseAddr(s); err == nil {
		return true
	}
	for label := range strings.SplitSeq(s, ".") {
		if label == "" || strings.ContainsFunc(label, func(r rune) bool {
			return !unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) && r != '-' && r != '_'
		}) {
			return false
		}
	}
	return true
}
