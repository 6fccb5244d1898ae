package admin_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/admin"
	"github.com/steady/steady/internal/pods"
	"github.com/steady/steady/steadytest"
)

type tally struct {
	Answered, Refused, Failed, Calls int
	Took                             float64
}

type host struct {
	Host, Route, State, Why string
	InFlight                int `json:"in_flight"`
	Waiting                 int
	LastMinute              tally `json:"last_minute"`
	Plot                    []tally
	Events                  []struct {
		Text  string
		Count int
	}
	Policy    []steady.Setting
	Addresses []address
}

type address struct {
	Address  string
	SetAside bool `json:"set_aside"`
}

type hosts struct {
	States map[string]int
	Hosts  []host
	Next   string
}

const api = "http://api.example"

func (r *rig) host(origin, route string) host {
	return view[host](r, "?view=host&"+url.Values{"host": {origin}, "route": {route}}.Encode())
}

func (h host) events() map[string]int {
	all := map[string]int{}
	for _, e := range h.Events {
		all[e.Text] = e.Count
	}
	return all
}

var (
	ok       = steadytest.Status(200)
	sentOnce = steady.Config{Default: steady.Policy{Retry: steady.Retry{Attempts: 1}}}
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func answering(status int) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody, Request: req}, nil
	})
}

func TestSaysWhatIsWrong(t *testing.T) {
	for name, c := range map[string]struct {
		cfg        steady.Config
		steps      []http.Handler
		state, why string
	}{
		"healthy":      {steps: []http.Handler{ok}, state: "healthy"},
		"a 404":        {steps: []http.Handler{steadytest.Status(404)}, state: "healthy"},
		"a rare fault": {steps: []http.Handler{steadytest.Status(502), ok}, state: "healthy"},
		"an outage":    {steps: []http.Handler{steadytest.Status(503)}, state: "down", why: "HTTP 503 Service Unavailable. The breaker is open"},
		"resets":       {steps: []http.Handler{steadytest.Reset()}, state: "down", why: "connection reset by peer"},
		"timeouts": {
			cfg:   steady.Config{Default: steady.Policy{Timeout: steady.Timeout{Attempt: time.Second}}},
			steps: []http.Handler{steadytest.Hang()}, state: "down", why: "no answer in time",
		},
		"faults that retries hide": {
			steps: []http.Handler{steadytest.Times(3, steadytest.Status(502)), ok},
			state: "failing", why: "3 of 23 attempts failed in the last minute: HTTP 502 Bad Gateway.",
		},
		"a rate limit": {
			steps: []http.Handler{steadytest.Times(3, steadytest.RetryAfter(429, time.Second)), ok},
			state: "throttled", why: "The server's rate limit refused 3 of 23 attempts",
		},
		"a limit that is set": {
			cfg:   steady.Config{Default: steady.Policy{Limit: steady.Limit{Rate: 1}}},
			steps: []http.Handler{ok}, state: "throttled", why: "Calls wait for a limit that the policy sets.",
		},
		"a limit that refuses": {
			cfg:   steady.Config{Default: steady.Policy{Limit: steady.Limit{Rate: 1, MaxWait: time.Millisecond}}},
			steps: []http.Handler{ok}, state: "throttled", why: "19 calls gave up, the last because it was stopped by a limit that the policy sets.",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := hostsRig(t, c.cfg, c.steps...)
				r.calls(20, api)
				h := r.host(api, "")
				assert.Equal(t, c.state, h.State)
				assert.Contains(t, h.Why, c.why)
				assert.Equal(t, c.why == "", h.Why == "")
			})
		})
	}
}

func TestAHostThatHangsIsNotHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := hostsRig(t, steady.Config{Default: steady.Policy{Limit: steady.Limit{Concurrent: 2}}}, steadytest.Hang())
		ctx, cancel := context.WithCancel(t.Context())
		var calls sync.WaitGroup
		start := func(n int) {
			for range n {
				calls.Go(func() { r.call(ctx, http.MethodGet, api) })
			}
			synctest.Wait()
		}
		start(2)
		assert.Equal(t, "unanswered", r.host(api, "").State)
		assert.Equal(t, "2 calls are in flight, and nothing has been answered in the last minute.", r.host(api, "").Why)

		start(3)
		h := r.host(api, "")
		assert.Equal(t, []int{5, 3}, []int{h.InFlight, h.Waiting})
		assert.Contains(t, h.Why, "3 calls are waiting.")

		cancel()
		calls.Wait()
		assert.Contains(t, r.host(api, "").Why, "5 calls gave up, the last because its caller stopped waiting.")
	})
}

func TestAHostIsSlowOnlyAgainstItsOwnPast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := hostsRig(t, steady.Config{}, steadytest.Times(5, steadytest.Delay(time.Second, ok)), steadytest.Delay(4*time.Second, ok))
		r.calls(5, api)
		assert.Equal(t, "healthy", r.host(api, "").State)
		time.Sleep(2 * time.Minute)
		assert.Equal(t, "idle", r.host(api, "").State)
		r.calls(5, api)
		assert.Equal(t, "A call takes 4.0 s, and used to take 1.0 s.", r.host(api, "").Why)
	})
}

func TestShowsAnAddressThatIsSetAside(t *testing.T) {
	cluster, err := pods.Start(3)
	require.NoError(t, err)
	defer cluster.Close()
	var dns pods.DNS
	defer func(r *net.Resolver) { net.DefaultResolver = r }(net.DefaultResolver)
	net.DefaultResolver = dns.InMemory()
	_, target := dns.Publish(cluster.Addrs()...)
	cluster[0].Stop(0)

	base := pods.Trust(steady.DefaultBase(), false)
	defer base.CloseIdleConnections()
	r := newRig(t, admin.Config{Transport: &steady.Transport{Base: base}})
	// With every call on a route, the host's own row is there only for its addresses.
	require.NoError(t, r.Transport.Configure(steady.Config{Routes: map[string]steady.Policy{"/": {}}}))
	var h host
	for try := 0; h.State != "degraded"; try++ { // an address comes back by itself
		require.Less(t, try, 200, "%+v", r.Transport.Stats())
		base.CloseIdleConnections()
		r.calls(3, target)
		for _, row := range view[hosts](r, "?view=hosts").Hosts {
			if row.Route == "" {
				h = row
			}
		}
	}
	bad := cluster[0].Addr.String()
	assert.Equal(t, "1 address is set aside for failing, of 3: "+bad+".", h.Why)
	assert.ElementsMatch(t, []address{{bad, true}, {cluster[1].Addr.String(), false}, {cluster[2].Addr.String(), false}}, h.Addresses)
	assert.Len(t, r.host(h.Host, "").Addresses, 3)
}

func TestWordsForTheRarerEvents(t *testing.T) {
	r := newRig(t, admin.Config{Transport: &steady.Transport{Base: answering(200)}})
	r.calls(1, api)
	for want, e := range map[string]steady.Event{
		"The address 192.0.2.7:443 failed, and was set aside for 5.0 s.":  {Kind: steady.EventSetAside, Address: "192.0.2.7:443", Wait: 5 * time.Second},
		"A slow request got an extra copy after 40 ms.":                   {Kind: steady.EventHedge, Wait: 40 * time.Millisecond},
		"A download broke and was resumed: unexpected EOF.":               {Kind: steady.EventResume, Err: io.ErrUnexpectedEOF},
		"Calls no longer wait for a quota that the server says is spent.": {Kind: steady.EventUnthrottled, Reason: steady.ReasonQuota},
		"The fleet's limiter failed, so calls go on without it: EOF.":     {Kind: steady.EventLimiter, Err: io.EOF},
		"The fleet's limiter is back.":                                    {Kind: steady.EventLimiter},
		"later kind":                                                      {Kind: "later", Reason: "kind"},
	} {
		e.Host = api
		r.Transport.Observe(t.Context(), e)
		assert.Equal(t, 1, r.host(api, "").events()[want], want)
	}
}

func TestAnOldOutageSaysItsAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := hostsRig(t, sentOnce, steadytest.Status(503))
		r.calls(10, api)
		time.Sleep(3 * time.Hour)
		assert.Contains(t, r.host(api, "").Why, "The last attempt failed 3 h ago: HTTP 503")
	})
}

func TestThePlotMovesWithTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := hostsRig(t, sentOnce, steadytest.Times(2, steadytest.Status(500)), ok)
		r.calls(3, api)
		time.Sleep(70 * time.Second)
		r.calls(4, api)

		want := make([]tally, 30)
		want[22], want[29] = tally{Answered: 1, Failed: 2, Calls: 3}, tally{Answered: 4, Calls: 4}
		assert.Equal(t, want, r.host(api, "").Plot)
		assert.Equal(t, want[29], r.host(api, "").LastMinute)

		time.Sleep(230 * time.Second) // the first bucket's place comes round again
		want = make([]tally, 30)
		want[6] = tally{Answered: 4, Calls: 4}
		assert.Equal(t, want, r.host(api, "").Plot)
		r.calls(1, api)
		want[29] = tally{Answered: 1, Calls: 1}
		assert.Equal(t, want, r.host(api, "").Plot)
	})
}

func TestAFloodOfOneEventLeavesTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := sentOnce
		cfg.Default.Breaker = steady.Breaker{Failures: 2, Cooldown: time.Hour}
		r := hostsRig(t, cfg, steadytest.Status(500), steadytest.Status(503))
		r.calls(1002, api)
		assert.Subset(t, r.host(api, "").events(), map[string]int{
			"An attempt failed: HTTP 500 Internal Server Error.":  1,
			"An attempt failed: HTTP 503 Service Unavailable.":    1,
			"The breaker opened: calls are held or refused.":      1,
			"A call gave up: it was stopped by the open breaker.": 1000,
		})
	})
}

func TestTroubleComesFirstInPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mux := http.NewServeMux()
		mux.Handle("/", ok)
		mux.Handle("zz.example/", steadytest.Status(503))
		r := hostsRig(t, sentOnce, mux)
		for i := range 60 {
			r.calls(1, fmt.Sprintf("http://h%02d.example/", i))
		}
		r.calls(10, "http://zz.example/")

		first := view[hosts](r, "?view=hosts")
		assert.Equal(t, map[string]int{"down": 1, "healthy": 60}, first.States)
		require.Len(t, first.Hosts, 50)
		assert.Equal(t, []string{"http://zz.example", "http://h00.example"}, []string{first.Hosts[0].Host, first.Hosts[1].Host})

		second := view[hosts](r, r.attribute("", `href="([^"]*)" rel="next"`))
		require.Len(t, second.Hosts, 11)
		assert.Equal(t, "http://h49.example", second.Hosts[0].Host)
		assert.Empty(t, second.Next)
		assert.Len(t, view[hosts](r, "?search=+H1").Hosts, 10)
		assert.Empty(t, view[hosts](r, "?cursor=9223372036854775807").Hosts)
	})
}

func TestEachRowShowsItsOwnPolicy(t *testing.T) {
	requests := map[string]string{ // by route
		"":                                "PUT /other",
		"GET /":                           "GET /other",
		"api.example/files/":              "PUT /files/a/b",
		"api.example/files/{$}":           "PUT /files/",
		"api.example/files/{id}":          "PUT /files/a",
		"POST api.example/files/{id}":     "POST /files/a",
		"api.example/docs/{id}":           "PUT /docs/a",
		"api.example/docs/{rest...}":      "PUT /docs/a/b",
		"DELETE  api.example/a%2Fb/{id}":  "DELETE /a%2Fb/c",
		"PATCH *.example/caf\u00e9/{id}/": "PATCH /caf\u00e9/c/d",
	}
	synctest.Test(t, func(t *testing.T) {
		attempts := func(n int) steady.Policy { return steady.Policy{Retry: steady.Retry{Attempts: n}} }
		cfg := steady.Config{Hosts: map[string]steady.Policy{"*.example": attempts(2)}, Routes: map[string]steady.Policy{}}
		for route := range requests {
			cfg.Routes[route] = attempts(3)
		}
		delete(cfg.Routes, "")
		r := hostsRig(t, cfg, ok)
		for route, request := range requests {
			method, path, _ := strings.Cut(request, " ")
			r.call(t.Context(), method, api+path)
			want := steady.Setting{Field: "Retry.Attempts", Value: "3", Source: "Routes", Key: route}
			if route == "" {
				want.Value, want.Source, want.Key = "2", "Hosts", "*.example"
			}
			assert.Contains(t, r.host(api, route).Policy, want)
		}
	})
}

func TestNoCredentialOrQueryIsShown(t *testing.T) {
	transport := &steady.Transport{Base: roundTripper(func(req *http.Request) (*http.Response, error) {
		return nil, steady.Permanent(fmt.Errorf("no way to %s with %s", req.URL, req.Header.Get("Authorization")))
	})}
	require.NoError(t, transport.Configure(steady.Config{Partition: func(req *http.Request) string { return req.Header.Get("Authorization") }}))
	r := newRig(t, admin.Config{Transport: transport})
	req, _ := http.NewRequest(http.MethodGet, "http://ann:URL-SECRET@api.example/?key=QUERY-SECRET", nil)
	req.Header.Set("Authorization", "Bearer HEADER-SECRET")
	_, err := transport.RoundTrip(req)
	require.Error(t, err)

	detail := r.attribute("", `href="(\?view=host&[^"]*|\?host=[^"]*)"`)
	for _, query := range []string{"", "?format=json", detail, detail + "&format=json"} {
		assert.Contains(t, r.html(query), "no way to")
		assert.NotContains(t, r.html(query), "SECRET")
	}
}

func TestKeepsTheProgramsObserver(t *testing.T) {
	var seen []steady.EventKind
	transport := &steady.Transport{Base: answering(200), Observe: func(_ context.Context, e steady.Event) { seen = append(seen, e.Kind) }}
	newRig(t, admin.Config{Transport: transport}).calls(1, api)
	assert.Equal(t, []steady.EventKind{steady.EventAttempt, steady.EventCall}, seen)
}

func TestCountsEveryCallWhileThePageIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, admin.Config{Transport: &steady.Transport{Base: answering(200)}})
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() { r.calls(200, api) })
			callers.Go(func() { assert.Equal(t, http.StatusOK, r.get("").Code) })
		}
		callers.Wait()
		assert.Equal(t, 1600, r.host(api, "").LastMinute.Calls)
	})
}

func TestACrawlerNeitherGrowsTheMemoryNorFlushesABusyHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, admin.Config{Transport: &steady.Transport{Base: answering(200)}})
		long := errors.New(strings.Repeat("x", 1000))
		crawl := func(name string, hosts int) uint64 {
			for i := range hosts {
				r.Transport.Observe(t.Context(), steady.Event{
					Kind: steady.EventAttempt, Host: fmt.Sprint("http://", name, i), Reason: steady.ReasonNetwork, Err: long,
				})
				if i%1000 == 0 {
					r.calls(1, api)
				}
			}
			runtime.GC()
			var m runtime.MemStats
			runtime.ReadMemStats(&m)
			return m.HeapAlloc
		}
		full := crawl("a", 19_000)
		assert.Less(t, crawl("b", 50_000), full*3/2)
		assert.Equal(t, 69, r.host(api, "").LastMinute.Calls)
	})
}
