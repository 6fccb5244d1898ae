package steady_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

func TestStateIsKeptForEachOrigin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubStatuses(500, 200), textbook(1, time.Hour))
		r.get()
		for url, shares := range map[string]bool{
			"http://API.example.com./orders": true, "http://me@api.example.com:80/other": true,
			"https://api.example.com": false, "http://api.example.com:8080": false, "http://[::1]": false,
		} {
			assert.Equal(t, shares, errors.Is(r.do(newRequest(t, http.MethodGet, url, nil)).err, steady.ErrCircuitOpen), url)
		}
		var hosts []string
		for _, s := range r.Stats() {
			hosts = append(hosts, s.Host)
		}
		assert.Equal(t, []string{"http://[::1]", "http://api.example.com", "http://api.example.com:8080", "https://api.example.com"}, hosts)
	})
}

func TestPartitionSplitsAHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubStatuses(500, 200), steady.Policy{})
		cfg := steady.Config{Default: textbook(1, time.Hour), Partition: func(req *http.Request) string { return req.Header.Get("Tenant") }}
		as := func(tenant string) reply {
			require.NoError(t, r.Configure(cfg), "which keeps what is known")
			req := newRequest(t, http.MethodGet, apiURL, nil)
			req.Header.Set("Tenant", tenant)
			return r.do(req)
		}
		as("a")
		assert.ErrorIs(t, as("a").err, steady.ErrCircuitOpen)
		assert.Equal(t, 200, as("b").status)

		stats := r.Stats()
		require.Len(t, stats, 2)
		assert.Equal(t, []string{"a", "b"}, []string{stats[0].Partition, stats[1].Partition})
	})
}

func TestCrawlerEvictsOnlyIdleHealthyHosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			time.Sleep(time.Millisecond)
			if req.URL.Host == "down.test" {
				return newResponse(500), nil
			}
			return &http.Response{StatusCode: http.StatusOK, Body: oneShot("page")}, nil
		}), textbook(1, time.Hour))
		visit := func(host string) reply { return r.do(newRequest(t, http.MethodGet, "http://"+host, nil)) }
		visit("down.test")
		visit("idle.test")
		limited := steady.WithPolicy(t.Context(), steady.Policy{Limit: steady.Limit{Concurrent: 1}})
		busy, err := r.RoundTrip(newRequest(t, http.MethodGet, "http://busy.test", nil).WithContext(limited))
		require.NoError(t, err)
		defer busy.Body.Close()

		for i := range 12_000 {
			require.Equal(t, 200, visit(fmt.Sprintf("site%d.test", i)).status)
			if i%1000 == 0 {
				visit("popular.test")
			}
		}

		attempts := map[string]int64{}
		for _, s := range r.Stats() {
			attempts[s.Host] = s.Attempts
		}
		assert.InDelta(t, 9_500, len(attempts), 500)
		assert.Zero(t, attempts["http://idle.test"])
		assert.EqualValues(t, 1, attempts["http://busy.test"])
		assert.EqualValues(t, 12, attempts["http://popular.test"])
		assert.ErrorIs(t, visit("down.test").err, steady.ErrCircuitOpen)
	})
}

func TestHostInUseOutlastsThoseIdleForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubStatuses(200), steady.Policy{})
		visit := func(host string) { r.do(newRequest(t, http.MethodGet, "http://"+host, nil)) }
		for i := range 2 * 9_999 {
			visit(fmt.Sprintf("old%d.test", i/2))
		}
		time.Sleep(time.Hour)
		visit("recent.test")
		time.Sleep(time.Second)
		visit("new.test")

		var hosts []string
		for _, s := range r.Stats() {
			hosts = append(hosts, s.Host)
		}
		assert.Less(t, len(hosts), 10_000)
		assert.True(t, slices.Contains(hosts, "http://recent.test"))
	})
}

func TestTableIsBoundedWhenEveryPartitionIsOpen(t *testing.T) {
	r := newRig(t, stubStatuses(500), steady.Policy{})
	var tenants atomic.Int64
	require.NoError(t, r.Configure(steady.Config{
		Default:   textbook(1, time.Hour),
		Partition: func(*http.Request) string { return fmt.Sprint(tenants.Add(1)) },
	}))
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 3_000 {
				assert.Equal(t, 500, r.get().status)
			}
		})
	}
	wg.Wait()
	assert.InDelta(t, 9_500, len(r.Stats()), 500)
}
