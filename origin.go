package steady

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode"
)

// An origin is a scheme, a host name and a port, each in one spelling.
type origin struct{ scheme, name, port string }

func originOf(u *url.URL) origin {
	return origin{u.Scheme, canonicalName(u.Hostname()), cmp.Or(u.Port(), defaultPort(u.Scheme))}
}

func canonicalName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

func defaultPort(scheme string) string {
	if scheme == "https" {
		return "443"
	}
	return "80"
}

// host is the origin as a URL's Host.
func (o origin) host() string {
	return strings.TrimSuffix(net.JoinHostPort(o.name, o.port), ":"+defaultPort(o.scheme))
}

func (o origin) String() string { return o.scheme + "://" + o.host() }

// A pattern is a key of Config.Hosts. Its name may start with "*.", and an
// empty port matches any.
type pattern struct{ name, port string }

func parsePattern(s string) (pattern, error) {
	name, port, err := net.SplitHostPort(s)
	if err != nil {
		name, port = strings.TrimSuffix(strings.TrimPrefix(s, "["), "]"), ""
	} else if !isPort(port) {
		name = ""
	}
	name = canonicalName(name)
	if !isHostName(strings.TrimPrefix(name, "*.")) {
		return pattern{}, errors.New(`not a host: want a name with no scheme or path, such as "api.example.com", "api.example.com:8443" or "*.example.com"`)
	}
	return pattern{name, port}, nil
}

func isPort(s string) bool {
	n, err := strconv.ParseUint(s, 10, 16)
	return err == nil && n > 0 && s[0] != '0'
}

func isHostName(s string) bool {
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
