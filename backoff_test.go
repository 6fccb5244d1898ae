package steady_test

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

func retryWaits(r *rig) (waits []time.Duration) {
	for _, e := range r.events(steady.EventRetry) {
		waits = append(waits, e.Wait)
	}
	return waits
}

// backoffOf returns the waits of a call whose every attempt fails.
func backoffOf(t *testing.T, retry steady.Retry) []time.Duration {
	t.Helper()
	retry.Budget = steady.Off
	r := newRig(t, stubStatuses(503), steady.Policy{Retry: retry, Breaker: steady.Breaker{Failures: steady.Off}}).observed()
	took, waits := r.get().took, retryWaits(r)
	for _, wait := range waits {
		took -= wait
	}
	require.Zero(t, took, "the waits that are reported are those that are made")
	return waits
}

func TestBackoffWithoutJitter(t *testing.T) {
	const ms = time.Millisecond
	for name, tc := range map[string]struct {
		retry steady.Retry
		want  []time.Duration
	}{
		"defaults":          {steady.Retry{}, []time.Duration{200 * ms, 400 * ms, 800 * ms, 1600 * ms, 3200 * ms}},
		"default cap":       {steady.Retry{Attempts: 4, Multiplier: 10}, []time.Duration{200 * ms, 2000 * ms, 10_000 * ms}},
		"no cap":            {steady.Retry{Attempts: 4, Multiplier: 10, MaxDelay: steady.Off}, []time.Duration{200 * ms, 2000 * ms, 20_000 * ms}},
		"no wait":           {steady.Retry{Attempts: 3, BaseDelay: steady.Off}, []time.Duration{0, 0}},
		"a low cap alone":   {steady.Retry{Attempts: 3, MaxDelay: ms}, []time.Duration{ms, ms}},
		"a long base alone": {steady.Retry{Attempts: 2, BaseDelay: time.Minute}, []time.Duration{time.Minute}},
	} {
		inBubble(t, name, func(t *testing.T) {
			tc.retry.Jitter = steady.NoJitter
			assert.Equal(t, tc.want, backoffOf(t, tc.retry))
		})
	}
}

func TestJitterFillsItsRangeAndStaysInIt(t *testing.T) {
	const base, ceiling = 100 * time.Millisecond, time.Second
	for jitter, bounds := range map[steady.Jitter]func(d, last time.Duration) (low, high time.Duration){
		0:                         func(d, _ time.Duration) (_, _ time.Duration) { return 0, d },
		steady.FullJitter:         func(d, _ time.Duration) (_, _ time.Duration) { return 0, d },
		steady.EqualJitter:        func(d, _ time.Duration) (_, _ time.Duration) { return d / 2, d },
		steady.DecorrelatedJitter: func(_, last time.Duration) (_, _ time.Duration) { return base, min(3*last, ceiling) },
		steady.NoJitter:           func(d, _ time.Duration) (_, _ time.Duration) { return d, d },
	} {
		inBubble(t, fmt.Sprint(jitter), func(t *testing.T) {
			waits := backoffOf(t, steady.Retry{Attempts: 2001, BaseDelay: base, MaxDelay: ceiling, Jitter: jitter})
			require.Len(t, waits, 2000)
			d, last := base, base
			for i, wait := range waits {
				low, high := bounds(d, last)
				require.True(t, low <= wait && wait <= high, "wait %d is %v, want %v to %v", i+1, wait, low, high)
				d, last = min(2*d, ceiling), wait
			}
			low, high := bounds(ceiling, ceiling)
			assert.InDelta(t, low, slices.Min(waits[10:]), float64(base))
			assert.InDelta(t, high, slices.Max(waits[10:]), float64(base))
		})
	}
}

func TestUncappedBackoffCannotOverflow(t *testing.T) {
	for jitter := steady.FullJitter; jitter <= steady.NoJitter; jitter++ {
		for _, n := range []int{40, 64, 1000, 5000, math.MaxInt} {
			resp := newResponse(503)
			resp.Header.Set("Retry-After", "9223372037")
			wait, again := steady.Retry{MaxDelay: steady.Off, Jitter: jitter}.Next(n, resp, nil)
			assert.True(t, again)
			assert.Greater(t, wait, 365*24*time.Hour)
		}
	}
}

func TestRetryNext(t *testing.T) {
	hinted := newResponse(429)
	hinted.Header.Set("Retry-After", "3600")
	for name, tc := range map[string]struct {
		n    int
		resp *http.Response
		err  error
		want time.Duration // zero for no retry
	}{
		"success":          {1, newResponse(200), nil, 0},
		"client error":     {1, newResponse(400), nil, 0},
		"third failure":    {3, newResponse(503), nil, 4 * time.Second},
		"network error":    {1, nil, io.EOF, time.Second},
		"permanent error":  {1, nil, steady.Permanent(io.EOF), 0},
		"long hint":        {1, hinted, nil, time.Hour + time.Second},
		"first conflict":   {1, newResponse(409), nil, 0},
		"later conflict":   {2, newResponse(409), nil, 2 * time.Second},
		"nothing to judge": {1, nil, nil, 0},
	} {
		wait, again := steady.Retry{BaseDelay: time.Second, Jitter: steady.NoJitter}.Next(tc.n, tc.resp, tc.err)
		assert.Equal(t, tc.want, wait, name)
		assert.Equal(t, tc.want > 0, again, name)
	}
}
