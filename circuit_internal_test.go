package steady

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// breakerRig drives a breaker by hand, on one route.
type breakerRig struct {
	breaker
	policy Breaker
	now    time.Time
}

const rigRoute = routeKey(1)

func newBreakerRig(p Breaker) *breakerRig {
	return &breakerRig{policy: Policy{Breaker: p}.withDefaults().Breaker, now: time.Unix(1e9, 0)}
}

func (r *breakerRig) ask() (ticket, bool) { return r.admit(r.now, &r.policy, rigRoute, true) }

// attempt reports whether it was admitted.
func (r *breakerRig) attempt(h health) bool {
	t, ok := r.ask()
	if ok {
		r.record(r.now, &r.policy, t, h, rigRoute)
	}
	return ok
}

// trip returns how many failures it took.
func (r *breakerRig) trip(h health) (n int) {
	for ; r.state == BreakerClosed; n++ {
		r.attempt(h)
	}
	return n
}

// skip moves to the next probe, and returns the wait.
func (r *breakerRig) skip() time.Duration {
	wait := r.nextProbe(&r.policy).Sub(r.now)
	r.now = r.now.Add(wait)
	return wait
}

func TestBreakerThresholdFollowsTheUsualRun(t *testing.T) {
	for _, k := range []struct{ failures, usualRun, want int }{{0, 0, 5}, {0, 1, 15}, {0, 4, 45}, {7, 4, 7}} {
		r := newBreakerRig(Breaker{Failures: k.failures})
		for range 200 {
			for range k.usualRun {
				r.attempt(failing)
			}
			r.attempt(healthy)
		}
		assert.Equal(t, k.want, r.trip(failing), "%+v", k)
	}
}

func TestBreakerRunIgnoresRefusalsAndCancellations(t *testing.T) {
	r := newBreakerRig(Breaker{})
	for _, h := range []health{failing, refusing, timedOut, unknown, failing} {
		r.attempt(h)
	}
	assert.Equal(t, 2, r.trip(failing))
}

func TestBreakerCooldowns(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	for name, k := range map[string]struct {
		policy   Breaker
		want     []time.Duration
		jittered bool
	}{
		"default":  {Breaker{}, []time.Duration{100 * ms, 200 * ms, 400 * ms, 800 * ms, s, s}, true},
		"textbook": {Breaker{Failures: 2, Cooldown: 60 * s}, []time.Duration{60 * s, 60 * s, 60 * s}, false},
		"growing":  {Breaker{Cooldown: s, MaxCooldown: 3 * s}, []time.Duration{s, 2 * s, 3 * s, 3 * s}, false},
		"no cap":   {Breaker{Cooldown: s, MaxCooldown: Off}, []time.Duration{s, 2 * s, 4 * s, 8 * s}, false},
	} {
		r := newBreakerRig(k.policy)
		r.trip(failing)
		for _, want := range k.want {
			require.False(t, r.attempt(failing), name)
			if got := r.skip(); k.jittered {
				assert.True(t, got >= want/2 && got <= want, "%s: %v, want about %v", name, got, want)
			} else {
				assert.Equal(t, want, got, name)
			}
			require.True(t, r.attempt(failing), name)
		}
	}
}

func TestBreakerProbesEarlyUnderTraffic(t *testing.T) {
	for name, k := range map[string]struct {
		policy Breaker
		last   health
		met    int
		early  bool
	}{
		"busy":            {Breaker{}, failing, earlyAfter, true},
		"quiet":           {Breaker{}, failing, earlyAfter - 1, false},
		"after a timeout": {Breaker{}, timedOut, 1000, false},
		"a set cooldown":  {Breaker{Cooldown: time.Second}, failing, 1000, false},
	} {
		r := newBreakerRig(k.policy)
		r.trip(k.last)
		for range 5 {
			r.skip()
			r.attempt(k.last)
		}
		r.met = k.met
		assert.Equal(t, k.early, r.skip() == firstCooldown, name)
	}
}

func TestBreakerProbeVerdicts(t *testing.T) {
	for h, want := range map[health]BreakerState{
		healthy: BreakerClosed, refusing: BreakerClosed, failing: BreakerOpen, timedOut: BreakerOpen, unknown: BreakerHalfOpen,
	} {
		r := newBreakerRig(Breaker{})
		r.trip(failing)
		r.skip()
		require.True(t, r.attempt(h))
		assert.Equal(t, want, r.state)
		_, next := r.ask()
		assert.Equal(t, want != BreakerOpen, next, "the next call, after verdict %d", h)
	}
}

func TestBreakerAdmitsMoreWhileProbesAreSilent(t *testing.T) {
	const s = time.Second
	for h, want := range map[health][]time.Duration{failing: {2 * s, s / 2, s / 8}, timedOut: {2 * s, 2 * s, 2 * s}} {
		r := newBreakerRig(Breaker{})
		r.trip(h)
		r.skip()
		for _, gap := range want {
			_, ok := r.ask()
			require.True(t, ok)
			assert.Equal(t, gap, r.skip())
		}
	}
}

func TestTempo(t *testing.T) {
	const slow, quick = 30 * time.Second, time.Second
	many := func(n int) []time.Duration { return slices.Repeat([]time.Duration{slow}, n) }
	for name, k := range map[string]struct {
		answers []time.Duration
		gap     time.Duration
		usual   time.Duration
	}{
		"slow by nature":        {append(many(slowAnswers), slowAnswer), time.Second, slowAnswer},
		"too few to tell":       {many(slowAnswers - 1), time.Hour, 0},
		"slow of late":          {append([]time.Duration{quick}, many(100)...), time.Second, 0},
		"slow for long":         {append([]time.Duration{quick}, many(100)...), 4 * time.Second, slow},
		"slow once after a nap": {[]time.Duration{quick, slow}, time.Hour, 0},
		"quick again":           {append(many(100), quick), time.Second, 0},
	} {
		var got tempo
		for i, took := range k.answers {
			got.observe(time.Unix(1e9, 0).Add(time.Duration(i)*k.gap), took)
		}
		assert.Equal(t, k.usual, got.usual, name)
	}
}

func TestBreakerLetsCallsPassWhenASlowHostTimesOut(t *testing.T) {
	const usual = 30 * time.Second
	for name, k := range map[string]struct {
		policy      Breaker
		usual, open time.Duration
		last        health
		passes      bool
	}{
		"a slow host":     {Breaker{}, usual, time.Minute, timedOut, true},
		"open for long":   {Breaker{}, usual, blindFor * usual, timedOut, false},
		"a quick host":    {Breaker{}, 0, 0, timedOut, false},
		"plain failures":  {Breaker{}, usual, 0, failing, false},
		"a set threshold": {Breaker{Failures: 5}, usual, 0, timedOut, false},
		"a set cooldown":  {Breaker{Cooldown: time.Second}, usual, 0, timedOut, false},
	} {
		r := newBreakerRig(k.policy)
		r.tempo.usual = k.usual
		r.trip(k.last)
		r.openedAt = r.now.Add(-k.open)
		_, cornered := r.admit(r.now, &r.policy, rigRoute, true)
		_, other := r.admit(r.now, &r.policy, rigRoute, false)
		assert.Equal(t, k.passes, cornered, name)
		assert.False(t, other, name)
	}
}

func TestBreakerIgnoresResultsFromBefore(t *testing.T) {
	r := newBreakerRig(Breaker{})
	old, _ := r.ask()
	r.trip(failing)
	r.record(r.now, &r.policy, old, healthy, 0)
	assert.Equal(t, BreakerOpen, r.state)

	r.skip()
	r.attempt(healthy)
	for range 10 {
		r.record(r.now, &r.policy, old, failing, 0)
	}
	assert.Equal(t, BreakerClosed, r.state)
}

func TestBreakerHolds(t *testing.T) {
	for name, k := range map[string]struct {
		policy       Breaker
		last         health
		since, limit time.Duration
		want         bool
	}{
		"a blip":               {Breaker{}, failing, 0, time.Minute, true},
		"an outage":            {Breaker{}, failing, 6 * time.Second, time.Minute, false},
		"no time for a probe":  {Breaker{}, failing, 0, 10 * time.Millisecond, false},
		"after a timeout":      {Breaker{}, timedOut, 0, time.Minute, false},
		"off":                  {Breaker{Hold: Off}, failing, 0, time.Minute, false},
		"textbook":             {Breaker{Failures: 5, Cooldown: time.Second}, failing, 0, time.Minute, false},
		"textbook with a hold": {Breaker{Failures: 5, Cooldown: time.Second, Hold: 2 * time.Second}, failing, 0, time.Minute, true},
	} {
		r := newBreakerRig(k.policy)
		r.trip(k.last)
		_, got := r.holdsUntil(r.now.Add(k.since), &r.policy, r.now.Add(k.limit))
		assert.Equal(t, k.want, got, name)
	}
}

func TestBreakerSparesOtherRoutesUntilOneFails(t *testing.T) {
	r := newBreakerRig(Breaker{})
	r.trip(failing)
	other, ok := r.admit(r.now, &r.policy, 3, true)
	require.True(t, ok)
	r.record(r.now, &r.policy, other, failing, 3)
	_, ok = r.admit(r.now, &r.policy, 5, true)
	assert.False(t, ok)

	r = newBreakerRig(Breaker{Failures: 5})
	r.trip(failing)
	_, ok = r.admit(r.now, &r.policy, 3, true)
	assert.False(t, ok, "a set threshold is for the whole host")
}

func TestBreakerStateIsNamedInJSON(t *testing.T) {
	got, err := json.Marshal([]BreakerState{BreakerClosed, BreakerOpen, BreakerHalfOpen})
	require.NoError(t, err)
	assert.JSONEq(t, `["closed", "open", "half-open"]`, string(got))
}
