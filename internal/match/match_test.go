package match_test

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/match"
)

func TestHostsMatchMostSpecificFirst(t *testing.T) {
	var hosts match.Hosts[string]
	for _, key := range []string{"*.com", "*.Example.com.", "*.example.com:443", "a.example.com", "a.example.com:443", "example.com"} {
		pattern, err := match.ParseHost(key)
		require.NoError(t, err)
		hosts.Set(pattern, key)
	}
	matches := func(name, port string) []string {
		return slices.Collect(hosts.Matches(httpx.Origin{Name: name, Port: port}))
	}
	assert.Equal(t, []string{"a.example.com:443", "a.example.com", "*.example.com:443", "*.Example.com.", "*.com"}, matches("a.example.com", "443"))
	assert.Equal(t, []string{"example.com", "*.com"}, matches("example.com", "80"))
	assert.Equal(t, []string{"*.Example.com.", "*.com"}, matches(strings.Repeat("a.", 50_000)+"example.com", "80"))
	assert.Empty(t, matches("com", "80"))
}

func add(routes *match.Routes[string], key string) error {
	pattern, err := match.ParseRoute(key)
	if err != nil {
		return err
	}
	return routes.Add(pattern, key)
}

func best(routes *match.Routes[string], req *http.Request) string {
	for key := range routes.Matches(httpx.OriginOf(req.URL), req.Method, req.URL.EscapedPath()) {
		return key
	}
	return ""
}

type routeHandler struct{ http.Handler }

func TestRoutesAgreeWithServeMux(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	matched := 0
	for range 200 {
		var routes match.Routes[string]
		mux := http.NewServeMux()
		for range 12 {
			key := pick("", "GET ", "HEAD ", "POST ") + pick("", "a.test")
			for i := range random.IntN(3) {
				key += "/" + pick("a", "b", "a%2Fb", "{x"+strconv.Itoa(i)+"}")
			}
			key += "/" + pick("", "a", "{y}", "{$}", "{rest...}")
			if add(&routes, key) == nil {
				mux.Handle(key, routeHandler{})
			} else {
				assert.Panics(t, func() { mux.Handle(key, routeHandler{}) }, key)
			}
		}
		for range 30 {
			target := "http://" + pick("a.test", "b.test")
			for range random.IntN(3) {
				target += "/" + pick("a", "b", "%61", "a%2Fb", "c")
			}
			req := httptest.NewRequest(pick("GET", "HEAD", "POST", "PUT"), target+"/"+pick("", "a", "c"), nil)
			if h, want := mux.Handler(req); want == "" || h == (routeHandler{}) { // not a redirect
				require.Equal(t, want, best(&routes, req), "%s %s", req.Method, req.URL)
				matched += min(len(want), 1)
			}
		}
	}
	assert.Greater(t, matched, 1000)
}

func TestRoutesWhereServeMuxWouldRedirectOrIgnore(t *testing.T) {
	var routes match.Routes[string]
	for _, key := range []string{"/", "/a/", "/b", "A.test:8443/b", "*.test/c"} {
		require.NoError(t, add(&routes, key))
	}
	for target, want := range map[string]string{
		"http://a.test": "/", "http://a.test/a": "/", "http://a.test//a//x": "/a/", "http://a.test/a/../b": "/b",
		"http://a.test:8443/b": "A.test:8443/b", "http://a.test:8443/c": "*.test/c",
	} {
		assert.Equal(t, want, best(&routes, httptest.NewRequest(http.MethodGet, target, nil)), target)
	}
}

func FuzzRoutes(f *testing.F) {
	for _, seed := range []string{"POST a.test/b/{id}", "/{a...}", "/a/{$}", "/%zz", "GET  [::1]:80/", "/{", "a//"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, key string) {
		var routes match.Routes[string]
		if err := add(&routes, key); err != nil {
			require.NotContains(t, err.Error(), "routes.go")
			return
		}
		require.Error(t, add(&routes, key), "a pattern conflicts with itself")
	})
}
