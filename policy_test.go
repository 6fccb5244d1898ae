package steady_test

import (
	"context"
	"maps"
	"math"
	"net/http"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

// attemptsAt is how many requests a call to url makes while every one fails.
func attemptsAt(ctx context.Context, t *testing.T, cfg steady.Config, url string) int {
	t.Helper()
	base := stubStatuses(503)
	r := newRig(t, base, steady.Policy{})
	cfg.Default.Breaker.Failures = steady.Off
	require.NoError(t, r.Configure(cfg))
	r.do(newRequest(t, http.MethodGet, url, nil).WithContext(ctx))
	return base.sent()
}

func withAttempts(n int) steady.Policy { return steady.Policy{Retry: steady.Retry{Attempts: n}} }

func TestMostSpecificHostEntryApplies(t *testing.T) {
	cfg := steady.Config{Default: withAttempts(2), Hosts: map[string]steady.Policy{
		"API.example.com.":     withAttempts(3),
		"api.example.com:8443": withAttempts(4),
		"*.example.com":        withAttempts(5),
		"*.eu.example.com":     withAttempts(6),
		"*.example.com:9000":   withAttempts(7),
		"secure.test:443":      withAttempts(8),
		"[::1]:8080":           withAttempts(9),
		"192.0.2.1":            withAttempts(10),
		"bare.example.com":     {},
	}}
	synctest.Test(t, func(t *testing.T) {
		for url, want := range map[string]int{
			"https://api.example.com": 3, "https://Api.Example.COM.:443": 3, "http://api.example.com:9000": 3,
			"https://api.example.com:8443": 4, "https://www.example.com": 5, "https://a.b.example.com": 5,
			"https://eu.example.com": 5, "https://a.eu.example.com": 6, "https://www.example.com:9000": 7,
			"https://secure.test": 8, "http://[::1]:8080": 9, "http://192.0.2.1:81": 10,
			"http://secure.test": 2, "https://example.com": 2, "https://notexample.com": 2,
			"https://api.example.com.test": 2, "https://bare.example.com": 2,
		} {
			assert.Equal(t, want, attemptsAt(t.Context(), t, cfg, url), url)
		}
	})
}

func TestEachFieldComesFromTheFirstLayerThatSetsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubStatuses(503), steady.Policy{}).observed()
		require.NoError(t, r.Configure(steady.Config{
			Default: steady.Policy{
				Retry:   steady.Retry{Attempts: 2, BaseDelay: time.Hour, Multiplier: 5, Jitter: steady.NoJitter},
				Timeout: steady.Timeout{Total: time.Millisecond},
			},
			Hosts: map[string]steady.Policy{"api.example.com": {Retry: steady.Retry{Attempts: 3, BaseDelay: time.Second, Multiplier: 4}}},
		}))
		ctx := steady.WithPolicy(t.Context(), steady.Policy{Retry: steady.Retry{Attempts: 9, Multiplier: 3}, Timeout: steady.Timeout{Total: steady.Off}})
		ctx = steady.WithPolicy(ctx, withAttempts(5))
		r.getWith(ctx)
		assert.Equal(t, []time.Duration{time.Second, 3 * time.Second, 9 * time.Second, 10 * time.Second}, retryWaits(r))
	})
}

func TestReusedContextFollowsHostsAndConfigure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := steady.WithPolicy(t.Context(), steady.Policy{Retry: steady.Retry{BaseDelay: steady.Off}})
		for _, n := range []int{2, 3} {
			cfg := steady.Config{Hosts: map[string]steady.Policy{"a.test": withAttempts(n)}}
			assert.Equal(t, n, attemptsAt(ctx, t, cfg, "http://a.test"))
			assert.Equal(t, 6, attemptsAt(ctx, t, cfg, "http://b.test"))
		}
	})
}

// numericFields yields each numeric field of a new Policy, with its name.
func numericFields(yield func(string, func(float64) steady.Policy) bool) {
	for _, group := range reflect.VisibleFields(reflect.TypeFor[steady.Policy]()) {
		if group.Type.Kind() != reflect.Struct {
			continue
		}
		for _, field := range reflect.VisibleFields(group.Type) {
			if zero := reflect.Zero(field.Type); !zero.CanInt() && !zero.CanFloat() {
				continue
			}
			if !yield(group.Name+"."+field.Name, func(v float64) (p steady.Policy) {
				reflect.ValueOf(&p).Elem().FieldByName(group.Name).FieldByName(field.Name).Set(reflect.ValueOf(v).Convert(field.Type))
				return p
			}) {
				return
			}
		}
	}
}

func TestEveryNumericFieldIsValidated(t *testing.T) {
	refusesOff := []string{"Retry.Multiplier", "Retry.Jitter", "Breaker.Cooldown", "Idempotency.Mode", "Limit.Burst", "Hedge.Delay"}
	for name, with := range numericFields {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t, stubStatuses(503, 200), steady.Policy{})
			err := r.Configure(steady.Config{Hosts: map[string]steady.Policy{"api.example.com": with(-2)}})
			assert.Regexp(t, `host "api.example.com": `+name+` is -2.*: want .+`, err)

			err = r.Configure(steady.Config{Default: with(steady.Off)})
			assert.Equal(t, slices.Contains(refusesOff, name), err != nil, "Off: %v", err)
			assert.NoError(t, r.get().err)
		})
	}
}

func TestHugeValuesDoNotOverflow(t *testing.T) {
	for name, with := range numericFields {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t, stubStatuses(503, 200), steady.Policy{})
			if r.Configure(steady.Config{Default: with(math.MaxInt64 - 1024)}) == nil && name != "Retry.BaseDelay" {
				assert.Equal(t, 200, r.get().status)
			}
		})
	}
}

func TestBadConfigIsRefusedAndTheOldOneStays(t *testing.T) {
	host := func(name string) steady.Config { return steady.Config{Hosts: map[string]steady.Policy{name: {}}} }
	retry := func(r steady.Retry) steady.Config { return steady.Config{Default: steady.Policy{Retry: r}} }
	for _, tc := range []struct {
		config steady.Config
		want   string
	}{
		{retry(steady.Retry{BaseDelay: time.Minute, MaxDelay: time.Second}), "Default: Retry.MaxDelay is 1s: want at least BaseDelay"},
		{retry(steady.Retry{Multiplier: 0.5}), "Retry.Multiplier"},
		{retry(steady.Retry{Multiplier: math.NaN()}), "Retry.Multiplier"},
		{retry(steady.Retry{Budget: math.Inf(1)}), "Retry.Budget"},
		{retry(steady.Retry{Budget: math.NaN()}), "Retry.Budget"},
		{retry(steady.Retry{Jitter: 9}), "Retry.Jitter"},
		{retry(steady.Retry{Statuses: []int{503, 5}}), "Retry.Statuses"},
		{steady.Config{Default: steady.Policy{Breaker: steady.Breaker{Cooldown: time.Minute, MaxCooldown: time.Second}}}, "Breaker.MaxCooldown"},
		{steady.Config{Default: steady.Policy{Idempotency: steady.Idempotency{Header: "My Key"}}}, "Idempotency.Header"},
		{steady.Config{Hosts: map[string]steady.Policy{"a.test": {}, "A.test.": {}}}, "the same host"},
		{host(""), "not a host"},
		{host("*"), "not a host"},
		{host("api.*.com"), "not a host"},
		{host("https://api.example.com"), `host "https://api.example.com": not a host`},
		{host("api.example.com/v1"), "not a host"},
		{host("api.example.com:"), "not a host"},
		{host("api.example.com:70000"), "not a host"},
		{host("https://me:hunter2@api.example.com?token=hunter2"), "not a host"},
	} {
		inBubble(t, tc.want, func(t *testing.T) {
			base := stubStatuses(503)
			r := newRig(t, base, withAttempts(2))
			err := r.Configure(tc.config)
			require.ErrorContains(t, err, tc.want)
			assert.NotContains(t, err.Error(), "hunter2")
			r.get()
			assert.Equal(t, 2, base.sent())
		})
	}
}

func TestBadCallPolicyFailsTheCall(t *testing.T) {
	base := stubStatuses(200)
	ctx := steady.WithPolicy(steady.WithPolicy(t.Context(), withAttempts(-2)), steady.Policy{})
	assert.ErrorContains(t, newRig(t, base, steady.Policy{}).getWith(ctx).err, "WithPolicy: Retry.Attempts is -2")
	assert.Zero(t, base.sent())
}

func TestConfigureKeepsNoReferenceToItsArgument(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, statuses := newRig(t, stubStatuses(404, 200), steady.Policy{}), []int{404}
		hosts := map[string]steady.Policy{"api.example.com": {Retry: steady.Retry{Statuses: statuses}}}
		require.NoError(t, r.Configure(steady.Config{Hosts: hosts}))
		statuses[0] = 500
		clear(hosts)
		assert.Equal(t, 200, r.get().status)
	})
}

func TestConfigureUnderLoadGivesEachCallOnePolicy(t *testing.T) {
	type headersKey struct{}
	tr := &steady.Transport{Base: baseFunc(func(req *http.Request) (*http.Response, error) {
		seen := req.Context().Value(headersKey{}).(*[]string)
		*seen = slices.AppendSeq(*seen, maps.Keys(req.Header))
		runtime.Gosched()
		return newResponse(503), nil
	})}
	configure := func(n int) { // n attempts, under a header named n
		assert.NoError(t, tr.Configure(steady.Config{Hosts: map[string]steady.Policy{"*.example.com": {
			Retry:       steady.Retry{Attempts: n, BaseDelay: steady.Off, Budget: steady.Off},
			Breaker:     steady.Breaker{Failures: steady.Off},
			Limit:       steady.Limit{Concurrent: n - 1},
			Idempotency: steady.Idempotency{Header: strconv.Itoa(n)},
		}}}))
	}
	configure(1)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for i := range 200 {
				var seen []string
				_, err := tr.RoundTrip(newRequest(t, http.MethodPost, apiURL, nil).WithContext(context.WithValue(t.Context(), headersKey{}, &seen)))
				assert.NoError(t, err)
				assert.Equal(t, slices.Repeat([]string{strconv.Itoa(len(seen))}, len(seen)), seen)
				configure(1 + i%4)
				tr.Stats()
			}
		})
	}
	wg.Wait()
}

func TestValidateNamesTheHostAndTheField(t *testing.T) {
	cfg := steady.Config{Hosts: map[string]steady.Policy{
		"good.example.com": withAttempts(2),
		"bad.example.com":  {Limit: steady.Limit{Burst: -3}},
	}}
	err := cfg.Validate()
	require.EqualError(t, err, `steady: host "bad.example.com": Limit.Burst is -3: want a positive value`)
	var place *steady.ConfigError
	require.ErrorAs(t, err, &place)
	assert.Equal(t, []string{"Hosts", "bad.example.com", "Limit.Burst"}, []string{place.Section, place.Key, place.Field})

	delete(cfg.Hosts, "bad.example.com")
	assert.NoError(t, cfg.Validate())
}
