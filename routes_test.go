package steady_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

type policies = map[string]steady.Policy

func limited(l steady.Limit) steady.Policy { return steady.Policy{Limit: l} }

func TestEachFieldNamesItsSource(t *testing.T) {
	var tr steady.Transport
	require.NoError(t, tr.Configure(steady.Config{
		Default:  steady.Policy{Retry: steady.Retry{Attempts: 2, BaseDelay: time.Second, Multiplier: 3, Budget: 0.1, Resumes: 9}},
		Hosts:    policies{"*.example.com": {Retry: steady.Retry{Attempts: 3, BaseDelay: 2 * time.Second, Multiplier: 4, Budget: 0.2}}},
		Routes:   policies{"POST api.example.com/{kind}": {Retry: steady.Retry{Attempts: 4, BaseDelay: 3 * time.Second, Multiplier: 5}}},
		Override: steady.Policy{Retry: steady.Retry{Attempts: 7}},
	}))
	ctx := steady.WithPolicy(t.Context(), steady.Policy{Retry: steady.Retry{Attempts: 5, BaseDelay: steady.Off}})
	req := newRequest(t, http.MethodPost, apiURL, nil).WithContext(ctx)

	assert.Subset(t, tr.Explain(req), []steady.Setting{
		{Field: "Retry.Attempts", Value: "7", Source: "Override"},
		{Field: "Retry.BaseDelay", Value: "Off", Source: "WithPolicy"},
		{Field: "Retry.Multiplier", Value: "5", Source: "Routes", Key: "POST api.example.com/{kind}"},
		{Field: "Retry.Budget", Value: "0.2", Source: "Hosts", Key: "*.example.com"},
		{Field: "Retry.Resumes", Value: "9", Source: "Default"},
		{Field: "Retry.MaxDelay", Value: "10s"},
		{Field: "Idempotency.Mode", Value: "InjectKey"},
		{Field: "Limit.Rate", Value: "unset"},
	})
	p := tr.PolicyFor(req)
	assert.Equal(t, []float64{7, 5, 0.2}, []float64{float64(p.Retry.Attempts), p.Retry.Multiplier, p.Retry.Budget})
	assert.Equal(t, steady.NormalPriority, p.Priority)
	assert.Equal(t, 4.0, tr.PolicyFor(newRequest(t, http.MethodGet, apiURL, nil)).Retry.Multiplier, "the route is for POST")
}

func TestBadRoutesAreRefused(t *testing.T) {
	eu := steady.Policy{Fallbacks: []string{"https://eu.example.com"}}
	many := policies{}
	for i := range 4001 {
		many[fmt.Sprintf("/r%d", i)] = steady.Policy{}
	}
	for want, cfg := range map[string]steady.Config{
		`route "api.example.com": not a route`:       {Routes: policies{"api.example.com": {}}},
		`route "https://a.test/x": not a route`:      {Routes: policies{"https://a.test/x": {}}},
		`route "/x?[hidden]": not a route`:           {Routes: policies{"/x?key=secret": {}}},
		`route "post /x": the method "post"`:         {Routes: policies{"post /x": {}}},
		`bad wildcard segment`:                       {Routes: policies{"/{id": {}}},
		`"/{x}/b" conflicts with pattern "/a/{y}": `: {Routes: policies{"/a/{y}": {}, "/{x}/b": {}}},
		`route "/x": Retry.Attempts is -2`:           {Routes: policies{"/x": withAttempts(-2)}},
		`route "/x": Fallbacks would get`:            {Routes: policies{"/x": eu}},
		`more than 4000 routes`:                      {Routes: many},
		`Override: Fallbacks would get`:              {Override: eu},
		`Override: Priority is 4`:                    {Override: steady.Policy{Priority: 4}},
	} {
		assert.ErrorContains(t, cfg.Validate(), want)
	}
}

func TestSurprisingSettingsAreLogged(t *testing.T) {
	noKey := steady.Policy{Idempotency: steady.Idempotency{Mode: steady.NoKey}}
	timed := steady.Policy{Timeout: steady.Timeout{Total: time.Second}}
	for want, cfg := range map[string]steady.Config{
		`pay.internal\": does not inherit Idempotency.Mode (NoKey) from \"*.internal`: {Hosts: policies{"*.internal": noKey, "pay.internal": timed}},
		`/pay/{id}\": does not inherit Idempotency.Mode (NoKey) from \"/pay/`:         {Routes: policies{"/pay/": noKey, "POST /pay/{id}": timed}},
		"Retry.BaseDelay is 30s, but Retry.MaxDelay caps every wait at 1s": {
			Default: steady.Policy{Retry: steady.Retry{MaxDelay: time.Second}},
			Hosts:   policies{"a.test": {Retry: steady.Retry{BaseDelay: 30 * time.Second}}},
		},
		`/pay\": does not inherit Idempotency.Mode (NoKey) from \"POST *.internal/`: {Routes: policies{"POST *.internal/": noKey, "a.internal/pay": timed}},
		"Limit.Rate cannot raise its host's, which is 10":                           {Default: limited(steady.Limit{Rate: 10}), Routes: policies{"/": limited(steady.Limit{Rate: 20})}},
		"Limit.FleetRate has no effect":                                             {Default: limited(steady.Limit{FleetRate: 1})},
		"": {Default: noKey, Hosts: policies{
			"*.internal": noKey, "pay.internal": timed, "b.internal": {Idempotency: steady.Idempotency{Mode: steady.CallerKey}},
		}},
	} {
		var log strings.Builder
		tr := steady.Transport{Logger: slog.New(slog.NewTextHandler(&log, nil))}
		require.NoError(t, tr.Configure(cfg))
		assert.Contains(t, log.String(), want)
		assert.Equal(t, min(len(want), 1), strings.Count(log.String(), "level=WARN"), log.String())
	}
}

func TestReadOnlyPOST(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Lose(steadytest.Status(200)), steadytest.Hang(), steadytest.Status(200))
		r := newRig(t, srv.Transport(), steady.Policy{})
		require.NoError(t, r.Configure(steady.Config{
			Default: steady.Policy{Idempotency: steady.Idempotency{Mode: steady.NoKey}, Hedge: steady.Hedge{Max: 1, Delay: time.Second}},
			Routes:  policies{"POST /orders": {Idempotency: steady.Idempotency{Mode: steady.ReadOnly}}},
		}))
		assert.Equal(t, 200, r.post("query").status)
		assert.EqualValues(t, 1, r.Stats()[1].Hedges)
		require.Len(t, srv.Requests(), 3)
		for _, req := range srv.Requests() {
			assert.Equal(t, "query", string(req.Body))
			assert.NotContains(t, req.Header, "Idempotency-Key")
		}
	})
}

// keepBusy has some workers call path for a time.
func keepBusy(ctx context.Context, wg *sync.WaitGroup, tr *steady.Transport, workers int, path string, d time.Duration) {
	ctx, cancel := context.WithCancel(ctx)
	time.AfterFunc(d, cancel)
	for range workers {
		wg.Go(func() {
			for ctx.Err() == nil {
				_ = limitGet(ctx, tr, path) // the test counts what arrives
			}
		})
	}
}

func (b *limitBase) count(path string) (n int) {
	for _, p := range b.paths {
		if p == path {
			n++
		}
	}
	return n
}

func TestEachLimitHoldsForItsOwnCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, base := newLimited(t, steady.Policy{})
		require.NoError(t, tr.Configure(steady.Config{
			Default: limited(steady.Limit{Rate: 100}),
			Routes:  policies{"/route": limited(steady.Limit{Rate: 10}), "/loose": limited(steady.Limit{Rate: 1000})},
		}))
		var wg sync.WaitGroup
		const span = 20*time.Second - time.Millisecond
		for path, rate := range map[string]float64{"/one": 1, "/tenth": 0.1} {
			for range 5 { // calls with equal limits share them, whatever their context
				keepBusy(steady.WithPolicy(t.Context(), limited(steady.Limit{Rate: rate})), &wg, tr, 1, path, span)
			}
		}
		for _, path := range []string{"/route", "/loose", "/other"} {
			keepBusy(t.Context(), &wg, tr, 5, path, span)
		}
		wg.Wait()
		assert.InDelta(t, 2000, len(base.paths), 1, "all count against the host")
		assert.InDelta(t, 20, base.count("/one"), 1)
		assert.Equal(t, 2, base.count("/tenth"))
		assert.InDelta(t, 195, base.count("/route"), 5)
		assert.InDelta(t, 890, base.count("/other"), 20)
	})
}

func TestCallMayLiftALimitUnlessItIsOverridden(t *testing.T) {
	for override, want := range map[float64]time.Duration{0: 10 * time.Millisecond, 2: 500 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			tr, base := newLimited(t, steady.Policy{})
			require.NoError(t, tr.Configure(steady.Config{Default: limited(steady.Limit{Rate: 1}), Override: limited(steady.Limit{Rate: override})}))
			for range 2 {
				require.NoError(t, limitGet(steady.WithPolicy(t.Context(), limited(steady.Limit{Rate: 100})), tr, "/"))
			}
			assert.Equal(t, []time.Duration{0, want}, base.times)
		})
	}
}

func TestRaisedBurstIsNotASecondLimit(t *testing.T) {
	for name, cfg := range map[string]steady.Config{
		"Default": {Default: limited(steady.Limit{Rate: 10})}, "Override": {Override: limited(steady.Limit{Rate: 10})},
	} {
		inBubble(t, name, func(t *testing.T) {
			tr, base := newLimited(t, steady.Policy{})
			require.NoError(t, tr.Configure(cfg))
			var wg sync.WaitGroup
			for _, own := range []steady.Limit{{}, {Burst: 5}, {Burst: 10}} {
				keepBusy(steady.WithPolicy(t.Context(), limited(own)), &wg, tr, 3, "/", 20*time.Second)
			}
			wg.Wait()
			assert.Less(t, len(base.paths), 20*10+11)
		})
	}
}

func TestRouteAtItsLimitHoldsNoneOfTheHostsSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, _ := newLimited(t, steady.Policy{})
		require.NoError(t, tr.Configure(steady.Config{
			Default: limited(steady.Limit{Concurrent: 2}), Routes: policies{"/slow": limited(steady.Limit{Concurrent: 1})},
		}))
		slow, err := limitOpen(t.Context(), tr, "/slow")
		require.NoError(t, err)
		var wg sync.WaitGroup
		wg.Go(func() { assert.NoError(t, limitGet(t.Context(), tr, "/slow")) })
		synctest.Wait()

		other, err := limitOpen(within(t, time.Second), tr, "/other")
		require.NoError(t, err)
		require.ErrorIs(t, limitGet(within(t, time.Second), tr, "/other"), steady.ErrRateLimited)
		slow.Body.Close()
		other.Body.Close()
		wg.Wait()
	})
}

func TestRouteAndCallHaveTheirOwnBreakers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, base := newLimited(t, steady.Policy{})
		require.NoError(t, tr.Configure(steady.Config{
			Default: textbook(3, time.Hour), Routes: policies{"/frail": textbook(1, time.Hour), "/plain": {}},
		}))
		own := func() context.Context { return steady.WithPolicy(t.Context(), textbook(2, time.Hour)) }
		base.status.Store(http.StatusInternalServerError)
		require.NoError(t, limitGet(t.Context(), tr, "/frail"))
		require.ErrorIs(t, limitGet(t.Context(), tr, "/frail"), steady.ErrCircuitOpen)
		require.NoError(t, limitGet(own(), tr, "/"))
		require.NoError(t, limitGet(own(), tr, "/"))
		require.ErrorIs(t, limitGet(own(), tr, "/"), steady.ErrCircuitOpen)
		require.NoError(t, limitGet(t.Context(), tr, "/plain"))

		var got []string
		for _, s := range tr.Stats() {
			got = append(got, fmt.Sprint(s.Route, " ", s.Breaker, " ", s.Calls))
		}
		assert.Equal(t, []string{" open 3", "/frail open 2", "/plain closed 1"}, got, "a call's own breaker shows in its host's entry")

		for range 2 {
			require.NoError(t, limitGet(t.Context(), tr, "/plain"))
		}
		assert.ErrorIs(t, limitGet(t.Context(), tr, "/"), steady.ErrCircuitOpen, "a route that sets none shares the host's")
	})
}

func BenchmarkRoutes(b *testing.B) {
	for _, n := range []int{0, 10, 1000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			routes := policies{}
			for i := range n {
				routes[fmt.Sprintf("GET api.example.com/v1/kind%d/{id}", i)] = withAttempts(2)
			}
			req := newRequest(b, http.MethodGet, "http://api.example.com/v1/kind7/42", nil)
			tr := &steady.Transport{Base: &costBase{http.Response{StatusCode: http.StatusOK, Request: req}, http.NoBody}}
			require.NoError(b, tr.Configure(steady.Config{Routes: routes}))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := tr.RoundTrip(req); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
