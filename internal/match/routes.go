package match

import (
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/steady/steady/internal/httpx"
)

// A Route is a pattern of [http.ServeMux]: "[METHOD ][HOST]/[PATH]". Its host is
// a [Host], so it may also have a port or a wildcard.
type Route struct {
	Method string // "" matches any
	Host   Host   // the zero value matches any
	Path   string
}

// ParseRoute reads a pattern. [Routes.Add] checks its path.
func ParseRoute(s string) (r Route, err error) {
	rest := strings.TrimSpace(s)
	if i := strings.IndexAny(rest, " \t"); i >= 0 {
		r.Method, rest = rest[:i], strings.TrimSpace(rest[i:])
	}
	slash := strings.IndexByte(rest, '/')
	switch {
	case slash < 0 || strings.Contains(rest, "://") || strings.Contains(rest, "?"):
		return r, errors.New(`not a route: want [METHOD ][HOST]/[PATH] with no scheme or query, such as "POST api.example.com/charges/{id}"`)
	case r.Method != strings.ToUpper(r.Method):
		return r, fmt.Errorf("the method %q would match no request: write %s", r.Method, strings.ToUpper(r.Method))
	case slash > 0:
		r.Host, err = ParseHost(rest[:slash])
	}
	r.Path = rest[slash:]
	return r, err
}

// ExamplePath is a path that r matches. A wildcard's own text serves as its value.
func (r Route) ExamplePath() string { return strings.TrimSuffix(r.Path, "{$}") }

// Routes maps patterns to values. The zero value is empty.
//
// ServeMux judges the patterns, but does not do the matching: it would redirect
// "/a" to a pattern "/a/", and allocate for each request.
type Routes[T any] struct {
	hosts   Hosts[*hostRoutes[T]]
	anyHost hostRoutes[T]
}

type hostRoutes[T any] struct {
	methods map[string]*node[T]
	mux     http.ServeMux
}

// A node is reached by the segments of a path.
type node[T any] struct {
	literals      map[string]*node[T]
	wildcard      *node[T]
	here, subtree *T // for a path that ends here, and for one that goes on
}

// Add adds an entry. It refuses one that ServeMux would: a malformed pattern, or
// one that overlaps another with neither being more specific.
func (m *Routes[T]) Add(r Route, v T) error {
	routes := &m.anyHost
	if r.Host != (Host{}) {
		var known bool
		if routes, known = m.hosts.Get(r.Host); !known {
			routes = new(hostRoutes[T])
			m.hosts.Set(r.Host, routes)
		}
	}
	if err := register(&routes.mux, strings.TrimSpace(r.Method+" "+r.Path)); err != nil {
		return err
	}
	n := child(&routes.methods, r.Method)
	segments := strings.Split(r.Path[1:], "/")
	for i, segment := range segments {
		switch {
		case segment == "" && i == len(segments)-1, strings.HasSuffix(segment, "...}"):
			n.subtree = &v
			return nil
		case segment == "{$}":
			n = child(&n.literals, "")
		case strings.HasPrefix(segment, "{"):
			if n.wildcard == nil {
				n.wildcard = new(node[T])
			}
			n = n.wildcard
		default:
			n = child(&n.literals, unescape(segment))
		}
	}
	n.here = &v
	return nil
}

var registeredAt = regexp.MustCompile(` \(registered at .*?:\d+\)`)

// register turns ServeMux's panic into an error, without our own file and line.
func register(mux *http.ServeMux, pattern string) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = errors.New(strings.ReplaceAll(registeredAt.ReplaceAllString(fmt.Sprint(fault), ""), "\n", " "))
		}
	}()
	mux.Handle(pattern, http.NotFoundHandler())
	return nil
}

func child[T any](nodes *map[string]*node[T], key string) *node[T] {
	if *nodes == nil {
		*nodes = map[string]*node[T]{}
	}
	if (*nodes)[key] == nil {
		(*nodes)[key] = new(node[T])
	}
	return (*nodes)[key]
}

func unescape(segment string) string {
	if s, err := url.PathUnescape(segment); err == nil {
		return s
	}
	return segment
}

// Matches yields the entries that match a request, most specific first: by host,
// then by method, then by path.
func (m *Routes[T]) Matches(o httpx.Origin, method, escapedPath string) iter.Seq[T] {
	return func(yield func(T) bool) {
		cleaned := clean(escapedPath)
		for routes := range m.hosts.Matches(o) {
			if !routes.match(method, cleaned, yield) {
				return
			}
		}
		m.anyHost.match(method, cleaned, yield)
	}
}

// clean resolves dots and doubled slashes, as servers do, and keeps a last slash.
func clean(p string) string {
	if !strings.HasPrefix(p, "/") {
		p = "/" + p
	}
	cleaned := path.Clean(p)
	switch {
	case cleaned == "/" || !strings.HasSuffix(p, "/"):
		return cleaned
	case cleaned == p[:len(p)-1]:
		return p
	}
	return cleaned + "/"
}

// match reports false once yield has.
func (r *hostRoutes[T]) match(method, path string, yield func(T) bool) bool {
	return r.methods[method].match(path, yield) &&
		(method != http.MethodHead || r.methods[http.MethodGet].match(path, yield)) &&
		r.methods[""].match(path, yield)
}

// match takes the rest of a path, which is empty or starts with a slash.
func (n *node[T]) match(path string, yield func(T) bool) bool {
	switch {
	case n == nil:
		return true
	case path == "":
		return n.here == nil || yield(*n.here)
	}
	segment, _, _ := strings.Cut(path[1:], "/")
	rest := path[1+len(segment):]
	return n.literals[unescape(segment)].match(rest, yield) &&
		(segment == "" || n.wildcard.match(rest, yield)) &&
		(n.subtree == nil || yield(*n.subtree))
}
