package steady_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func ExamplePolicy_fallbacks() {
	primary := httptest.NewServer(steadytest.Status(http.StatusServiceUnavailable))
	defer primary.Close()
	standby := httptest.NewServer(steadytest.Respond(http.StatusOK, "from the standby"))
	defer standby.Close()

	transport := &steady.Transport{}
	err := transport.Configure(steady.Config{Hosts: map[string]steady.Policy{
		primary.Listener.Addr().String(): {Fallbacks: []string{standby.URL}},
	}})
	if err != nil {
		panic(err)
	}

	resp, err := (&http.Client{Transport: transport}).Get(primary.URL + "/orders")
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	fmt.Println(string(body))
	// Output: from the standby
}

// A fallbackRig has the origins api, b and c under example.com, on one server.
// The others are the fallbacks of api. One with no handler has no such host.
type fallbackRig struct {
	*rig
	srv *steadytest.Server
}

type fallbackOrigins map[string]http.Handler

func fallbackName(host string) string {
	name, _, _ := strings.Cut(host, ".")
	return name
}

func newFallbackRig(t *testing.T, p steady.Policy, origins fallbackOrigins) fallbackRig {
	srv := steadytest.Options{InMemory: true}.NewServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origins[fallbackName(r.Host)].ServeHTTP(w, r)
	}))
	base := srv.Transport()
	base.DisableKeepAlives = true // so that net/http replays nothing by itself
	r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
		if origins[fallbackName(req.URL.Host)] == nil {
			return nil, &net.DNSError{Err: "no such host", IsNotFound: true}
		}
		return base.RoundTrip(req)
	}), steady.Policy{})
	for _, name := range []string{"b", "c"} {
		if _, ok := origins[name]; ok {
			p.Fallbacks = append(p.Fallbacks, "http://"+name+".example.com")
		}
	}
	require.NoError(t, r.Configure(steady.Config{
		Default: steady.Policy{Retry: steady.Retry{Jitter: steady.NoJitter}},
		Hosts:   map[string]steady.Policy{"api.example.com": p},
	}))
	return fallbackRig{r, srv}
}

// path names the origins that the requests from the given one on went to.
func (r fallbackRig) path(from int) string {
	var names []string
	for _, req := range r.srv.Requests()[from:] {
		names = append(names, fallbackName(req.Host))
	}
	return strings.Join(names, " ")
}

func TestFallbackPath(t *testing.T) {
	const ms = time.Millisecond
	ok, down := steadytest.Status(200), steadytest.Status(503)
	once := func(h http.Handler) http.Handler { return steadytest.Script(h, ok) }
	later := func(d time.Duration) http.Handler { return steadytest.RetryAfter(503, d) }
	for _, k := range []struct {
		name    string
		policy  steady.Policy
		origins fallbackOrigins
		path    string
		status  int
		took    time.Duration
	}{
		{name: "healthy", origins: fallbackOrigins{"api": ok, "b": ok}, path: "api", status: 200},
		{name: "an answer", origins: fallbackOrigins{"api": steadytest.Status(404), "b": ok}, path: "api", status: 404},
		{name: "in order", origins: fallbackOrigins{"api": down, "b": steadytest.Reset(), "c": ok}, path: "api b c", status: 200},
		{name: "no such host", origins: fallbackOrigins{"b": nil, "c": ok}, path: "c", status: 200},
		{name: "no such hosts", origins: fallbackOrigins{"b": nil}},
		{
			name: "a timeout", policy: steady.Policy{Timeout: steady.Timeout{Attempt: time.Second}},
			origins: fallbackOrigins{"api": steadytest.Hang(), "b": ok}, path: "api b", status: 200, took: time.Second,
		},
		{name: "one attempt", policy: steady.Policy{Retry: steady.Retry{Attempts: 1}}, origins: fallbackOrigins{"api": down, "b": ok}, path: "api", status: 503},
		{name: "all fail", origins: fallbackOrigins{"api": down, "b": steadytest.Status(502)}, path: "api b api b api b", status: 502, took: 6000 * ms},
		{name: "a rate limit is not dodged", origins: fallbackOrigins{"api": once(steadytest.RetryAfter(429, time.Second)), "b": ok}, path: "api api", status: 200, took: 1200 * ms},
		{name: "nor is a fallback's", origins: fallbackOrigins{"api": down, "b": once(steadytest.RetryAfter(429, time.Second))}, path: "api b b", status: 200, took: 1400 * ms},
		{name: "told not to retry", origins: fallbackOrigins{"api": hinted(503, "X-Should-Retry: false"), "b": ok}, path: "api", status: 503},
		{name: "a hint binds only its origin", origins: fallbackOrigins{"api": later(time.Hour), "b": once(down)}, path: "api b b", status: 200, took: 400 * ms},
		{name: "a fallback's hint", origins: fallbackOrigins{"api": once(down), "b": later(30 * time.Second)}, path: "api b api", status: 200, took: 400 * ms},
		{name: "a fallback's long hint", origins: fallbackOrigins{"api": once(down), "b": later(time.Hour)}, path: "api b api", status: 200, took: 400 * ms},
		{name: "the earlier hint", origins: fallbackOrigins{"api": once(later(5 * time.Second)), "b": later(30 * time.Second)}, path: "api b api", status: 200, took: 5200 * ms},
		{name: "long hints from all", origins: fallbackOrigins{"api": later(time.Hour), "b": later(time.Hour)}, path: "api b", status: 503},
		{name: "a fallback with no such host", origins: fallbackOrigins{"api": once(down), "b": nil}, path: "api api", status: 200, took: 400 * ms},
		{name: "the same after a hint", origins: fallbackOrigins{"api": once(later(5 * time.Second)), "b": nil}, path: "api api", status: 200, took: 5200 * ms},
		{name: "the same after a long hint", origins: fallbackOrigins{"api": later(time.Hour), "b": nil}, path: "api", status: 503},
	} {
		inBubble(t, k.name, func(t *testing.T) {
			r := newFallbackRig(t, k.policy, k.origins)
			got := r.get()
			assert.Equal(t, k.status, got.status)
			assert.Equal(t, k.status == 0, got.err != nil, got.err)
			assert.Equal(t, k.path, r.path(0))
			assert.Equal(t, k.took, got.took)
		})
	}
}

func TestFallbackRequest(t *testing.T) {
	onEachSocket(t, func(t *testing.T, o steadytest.Options) {
		primary, standby := o.NewServer(t, steadytest.Status(503)), o.NewServer(t)
		r := newRig(t, primary.Transport(), steady.Policy{})
		const target = "/a%2Fb/c%20d?x=1&y=%26"
		body := oneShot("tea")
		req := newRequest(t, http.MethodPost, primary.URL+target, body)
		req = req.WithContext(steady.WithPolicy(t.Context(), steady.Policy{Fallbacks: []string{standby.URL + "/"}}))
		req.Host = "api.example.com"
		req.Header.Set("Authorization", "Bearer a")

		resp, err := r.RoundTrip(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, standby.URL+target, resp.Request.URL.String())
		assert.Equal(t, primary.URL+target, req.URL.String())
		assert.Equal(t, "api.example.com", req.Host)

		first, second := primary.Requests()[0], standby.Requests()[0]
		assert.Equal(t, "api.example.com", first.Host)
		assert.Equal(t, standby.URL+target, "http://"+second.Host+second.URL.String())
		assert.Equal(t, "tea", string(second.Body))
		assert.Equal(t, "Bearer a", second.Header.Get("Authorization"))
		assert.NotEmpty(t, second.Header.Get("Idempotency-Key"))
		assert.Equal(t, first.Header.Get("Idempotency-Key"), second.Header.Get("Idempotency-Key"))
	})
}

func TestFallbackOriginSpellings(t *testing.T) {
	for fallback, want := range map[string]string{
		"HTTPS://EU.Example.com.:443": "https://eu.example.com/orders",
		"https://eu.example.com:80":   "https://eu.example.com:80/orders",
		"http://[2001:db8::1]":        "http://[2001:db8::1]/orders",
		"http://[2001:db8::1]:8080":   "http://[2001:db8::1]:8080/orders",
	} {
		ctx := steady.WithPolicy(t.Context(), steady.Policy{Fallbacks: []string{"http://API.example.com:80", fallback}})
		resp, err := newRig(t, stubStatuses(503, 200), steady.Policy{}).RoundTrip(newRequest(t, http.MethodGet, apiURL, nil).WithContext(ctx))
		require.NoError(t, err)
		assert.Equal(t, want, resp.Request.URL.String())
	}
}

func TestFallbackSendsNothingUnsafeAgain(t *testing.T) {
	for _, k := range []struct {
		name    string
		primary http.Handler // nil refuses the connection
		moved   int
	}{
		{"refused", nil, 1},
		{"408", steadytest.Status(408), 0},
		{"503", steadytest.Status(503), 0},
		{"lost", steadytest.Lose(steadytest.Status(200)), 0},
	} {
		t.Run(k.name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
				primary, standby := o.NewServer(t, k.primary), o.NewServer(t)
				if k.primary == nil {
					primary.Down()
				}
				r := newRig(t, primary.Transport(), steady.Policy{Idempotency: steady.Idempotency{Mode: steady.NoKey}})
				ctx := steady.WithPolicy(t.Context(), steady.Policy{Fallbacks: []string{standby.URL}})
				r.do(newRequest(t, http.MethodPost, apiURL, strings.NewReader("tea")).WithContext(ctx))
				assert.Len(t, standby.Requests(), k.moved)
			})
		})
	}
}

func TestFallbackBreakers(t *testing.T) {
	ok, down := steadytest.Status(200), steadytest.Status(503)
	textbook := steady.Policy{Breaker: steady.Breaker{Failures: 2, Cooldown: time.Minute}}
	inBubble(t, "calls leave and return", func(t *testing.T) {
		r := newFallbackRig(t, textbook, fallbackOrigins{"api": steadytest.Script(steadytest.For(90*time.Second, down)), "b": ok})
		for _, want := range []string{"api b api b b", "api b b b", "api api api"} {
			from := len(r.srv.Requests())
			for range 3 {
				assert.Equal(t, reply{status: 200, body: "OK"}, r.get())
			}
			assert.Equal(t, want, r.path(from))
			assert.Equal(t, steady.BreakerClosed, r.Stats()[1].Breaker)
			time.Sleep(time.Minute)
		}
	})
	inBubble(t, "by default no call fails or waits", func(t *testing.T) {
		r := newFallbackRig(t, steady.Policy{}, fallbackOrigins{"api": steadytest.Script(steadytest.For(5*time.Second, down)), "b": ok})
		for range 140 {
			require.Equal(t, reply{status: 200, body: "OK"}, r.get())
			time.Sleep(50 * time.Millisecond)
		}
		assert.Less(t, r.Stats()[0].Failures, int64(25))
		assert.Equal(t, "api api api", r.path(len(r.srv.Requests())-3))
	})
	inBubble(t, "all open", func(t *testing.T) {
		r := newFallbackRig(t, textbook, fallbackOrigins{"api": down, "b": down})
		assert.Equal(t, 503, r.get().status)
		assert.ErrorIs(t, r.get().err, steady.ErrCircuitOpen)
		assert.Equal(t, "api b api b", r.path(0))
	})
	inBubble(t, "a fallback's blip is held through", func(t *testing.T) {
		p := steady.Policy{Breaker: steady.Breaker{Failures: 1, Cooldown: time.Minute, Hold: 61 * time.Second}, Retry: steady.Retry{Attempts: 1}}
		r := newFallbackRig(t, p, fallbackOrigins{"api": down, "b": steadytest.Script(down, ok)})
		r.get()
		time.Sleep(time.Minute)
		r.get() // a failed probe, after which api holds no more
		r.get()
		assert.Equal(t, reply{status: 200, body: "OK", took: time.Minute}, r.get())
		assert.Equal(t, "api api b b", r.path(0))
	})
	inBubble(t, "a fallback's retries that work cost no budget", func(t *testing.T) {
		p := steady.Policy{Breaker: steady.Breaker{Failures: 2, Cooldown: time.Hour}, Retry: steady.Retry{BaseDelay: steady.Off}}
		var steps []http.Handler
		for range 100 {
			steps = append(steps, down, ok)
		}
		r := newFallbackRig(t, p, fallbackOrigins{"api": down, "b": steadytest.Script(steps...)})
		for range 100 {
			require.Equal(t, 200, r.get().status)
		}
	})
	for name, primary := range map[string]http.Handler{"": down, ", after a hint": steadytest.RetryAfter(503, 5*time.Second)} {
		inBubble(t, "a fallback's own breaker opens"+name, func(t *testing.T) {
			for range 20 { // whatever the jitter
				r := newFallbackRig(t, steady.Policy{}, fallbackOrigins{"api": primary, "b": down})
				require.NoError(t, r.Configure(steady.Config{Hosts: map[string]steady.Policy{
					"api.example.com": {Retry: steady.Retry{Attempts: 4}, Fallbacks: []string{"http://b.example.com"}},
					"b.example.com":   {Breaker: steady.Breaker{Failures: 1, Cooldown: time.Hour}},
				}}))
				r.get()
				require.Equal(t, "api b api api", r.path(0))
			}
		})
	}
}

func TestFallbackDownloadStaysWhereItBegan(t *testing.T) {
	inBubble(t, "at the fallback", func(t *testing.T) {
		r := newFallbackRig(t, steady.Policy{}, fallbackOrigins{"api": steadytest.Script(steadytest.Status(503), resumeV1), "b": resumeCut(600)})
		assertDownload(t, resumeData, r.get())
		assert.Equal(t, "api b b", r.path(0))
	})
	inBubble(t, "at the first origin", func(t *testing.T) {
		r := newFallbackRig(t, steady.Policy{}, fallbackOrigins{
			"api": steadytest.Script(resumeCut(600), steadytest.Status(503), resumeV1),
			"b":   resumeFile(resumeOther, time.Time{}, resumeTag),
		})
		assertDownload(t, resumeData, r.get())
		assert.Equal(t, "api api api", r.path(0))
	})
}

func TestFallbackAfterARedirect(t *testing.T) {
	ok, down := steadytest.Status(200), steadytest.Status(503)
	to := func(location string) http.Handler { return hinted(302, "Location: "+location) }
	script := steadytest.Script
	for _, k := range []struct {
		name    string
		origins fallbackOrigins
		path    string
	}{
		{"on the same origin", fallbackOrigins{"api": script(to(apiURL+"/new"), down), "own": ok}, "api api own"},
		{"from a fallback", fallbackOrigins{"api": down, "own": script(to("/new"), ok)}, "api own api own"},
		{"to another origin", fallbackOrigins{"api": to("//cdn.example.net/"), "cdn": script(down, ok), "own": ok}, "api cdn cdn"},
		{"and on from there", fallbackOrigins{"api": to("http://cdn.example.net/"), "cdn": script(to("/new"), down, ok), "own": ok}, "api cdn cdn cdn"},
	} {
		inBubble(t, k.name, func(t *testing.T) {
			r := newFallbackRig(t, steady.Policy{}, k.origins)
			ctx := steady.WithPolicy(t.Context(), steady.Policy{Fallbacks: []string{"http://own.example.com"}})
			resp, err := r.client().Do(newRequest(t, http.MethodGet, apiURL, nil).WithContext(ctx))
			require.NoError(t, err)
			defer resp.Body.Close()
			assert.Equal(t, 200, resp.StatusCode)
			assert.Equal(t, k.path, r.path(0))
		})
	}
	inBubble(t, "a call that has turned them off", func(t *testing.T) {
		r := newFallbackRig(t, steady.Policy{}, fallbackOrigins{"www": to(apiURL), "api": script(down, ok), "b": ok})
		ctx := steady.WithPolicy(t.Context(), steady.Policy{Fallbacks: []string{}})
		resp, err := r.client().Do(newRequest(t, http.MethodGet, "http://www.example.com", nil).WithContext(ctx))
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, "www api api", r.path(0))
	})
}

func TestFallbackRefused(t *testing.T) {
	configure := func(host string, fallbacks ...string) error {
		return new(steady.Transport).Configure(steady.Config{Hosts: map[string]steady.Policy{host: {Fallbacks: fallbacks}}})
	}
	for _, bad := range []string{
		"", "eu.example.com", "ftp://eu.example.com", "https://", "https://*.example.com", "https://eu.example.com:0",
		"https://eu.example.com/v1", "https://eu.example.com?key=secret", "https://me:secret@eu.example.com",
	} {
		err := configure("api.example.com", bad)
		require.ErrorContains(t, err, `host "api.example.com": Fallbacks entry`, bad)
		assert.NotContains(t, err.Error(), "secret")
	}
	inDefault := steady.Config{Default: steady.Policy{Fallbacks: []string{"https://eu.example.com"}}}
	assert.ErrorContains(t, new(steady.Transport).Configure(inDefault), "Default: Fallbacks")
	assert.ErrorContains(t, configure("api.example.com:443", "http://eu.example.com"), "https to http")
	assert.ErrorContains(t, configure("api.example.com", "https://eu.example.com", "http://us.example.com"), "https to http")

	t.Run("a call that could step down to http", func(t *testing.T) {
		base, body := stubStatuses(200), oneShot("tea")
		ctx := steady.WithPolicy(t.Context(), steady.Policy{Fallbacks: []string{"http://eu.example.com"}})
		got := newRig(t, base, steady.Policy{}).do(newRequest(t, http.MethodPost, "https://api.example.com", body).WithContext(ctx))
		assert.ErrorContains(t, got.err, "https to http")
		assert.Zero(t, base.sent())
		assert.Equal(t, 1, body.closed())
	})
}
