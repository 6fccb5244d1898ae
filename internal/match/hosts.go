// Package match finds the most specific entry of a configuration for a request.
package match

import (
	"errors"
	"iter"
	"net"
	"strings"

	"github.com/steady/steady/internal/httpx"
)

// A Host is a pattern such as "example.com", "example.com:8443" or "*.example.com".
type Host struct {
	Name     string
	Port     string // "" matches any
	Wildcard bool   // it matches the subdomains of Name, and not Name itself
}

// ParseHost reads a pattern. Case and a trailing dot are ignored.
func ParseHost(s string) (Host, error) {
	name, port, err := net.SplitHostPort(s)
	if err != nil {
		name, port = strings.TrimSuffix(strings.TrimPrefix(s, "["), "]"), ""
	} else if !httpx.IsPort(port) {
		name = ""
	}
	name, wildcard := strings.CutPrefix(httpx.CanonicalName(name), "*.")
	if !httpx.IsHostName(name) {
		return Host{}, errors.New(`not a host: want a name with no scheme or path, such as "api.example.com", "api.example.com:8443" or "*.example.com"`)
	}
	return Host{name, port, wildcard}, nil
}

// Example is an origin that h matches, and no more specific pattern does.
func (h Host) Example() httpx.Origin {
	if h.Wildcard {
		return httpx.Origin{Name: "*." + h.Name, Port: h.Port}
	}
	return httpx.Origin{Name: h.Name, Port: h.Port}
}

// Hosts maps patterns to values. The zero value is empty.
type Hosts[T any] struct {
	entries map[Host]T
	longest int // name
}

// Set adds an entry, or replaces one.
func (m *Hosts[T]) Set(pattern Host, v T) {
	if m.entries == nil {
		m.entries = map[Host]T{}
	}
	m.entries[pattern], m.longest = v, max(m.longest, len(pattern.Name))
}

// Get returns the entry of exactly this pattern.
func (m *Hosts[T]) Get(pattern Host) (T, bool) {
	v, ok := m.entries[pattern]
	return v, ok
}

// Best returns the most specific entry that matches o.
func (m *Hosts[T]) Best(o *httpx.Origin) (best T, ok bool) {
	if len(m.entries) > 0 {
		for v := range m.Matches(*o) {
			return v, true
		}
	}
	return best, false
}

// Matches yields the entries that match o, most specific first: the longest
// name, and then the one with a port.
func (m *Hosts[T]) Matches(o httpx.Origin) iter.Seq[T] {
	return func(yield func(T) bool) {
		for name, wildcard, more := o.Name, false, true; more; wildcard = true {
			if len(name) <= m.longest { // hashing every suffix of a huge name would be quadratic
				for _, port := range [...]string{o.Port, ""} {
					if v, ok := m.entries[Host{name, port, wildcard}]; ok && !yield(v) {
						return
					}
				}
			}
			_, name, more = strings.Cut(name, ".")
		}
	}
}
