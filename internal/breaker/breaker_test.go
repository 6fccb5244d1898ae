package breaker

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// breakerRig drives a breaker by hand, on one route.
type breakerRig struct {
	Breaker
	policy Settings
	now    time.Time
}

const rigRoute = uint64(1)

func newBreakerRig(p Settings) *breakerRig {
	p.MaxCooldown = max(0, cmp.Or(p.MaxCooldown, p.Cooldown, time.Second))
	if p.Failures == 0 || p.Cooldown == 0 {
		p.Hold = cmp.Or(p.Hold, 6*time.Second)
	}
	return &breakerRig{policy: p, now: time.Unix(1e9, 0)}
}

func (r *breakerRig) ask() (Permit, bool) { return r.Allow(r.now, &r.policy, rigRoute, true) }

// attempt reports whether it was admitted.
func (r *breakerRig) attempt(h Outcome) bool {
	t, ok := r.ask()
	if ok {
		r.Record(r.now, &r.policy, t, h, rigRoute)
	}
	return ok
}

// trip returns how many failures it took.
func (r *breakerRig) trip(h Outcome) (n int) {
	for ; r.state == Closed; n++ {
		r.attempt(h)
	}
	return n
}

// skip moves to the next probe, and returns the wait.
func (r *breakerRig) skip() time.Duration {
	wait := r.NextProbe(&r.policy).Sub(r.now)
	r.now = r.now.Add(wait)
	return wait
}

func TestBreakerThresholdFollowsTheUsualRun(t *testing.T) {
	for _, k := range []struct{ failures, usualRun, want int }{{0, 0, 5}, {0, 1, 15}, {0, 4, 45}, {7, 4, 7}} {
		r := newBreakerRig(Settings{Failures: k.failures})
		for range 200 {
			for range k.usualRun {
				r.attempt(Failure)
			}
			r.attempt(Success)
		}
		assert.Equal(t, k.want, r.trip(Failure), "%+v", k)
	}
}

func TestBreakerRunIgnoresRefusalsAndCancellations(t *testing.T) {
	r := newBreakerRig(Settings{})
	for _, h := range []Outcome{Failure, Throttled, Timeout, Unknown, Failure} {
		r.attempt(h)
	}
	assert.Equal(t, 2, r.trip(Failure))
}

func TestBreakerCooldowns(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	for name, k := range map[string]struct {
		policy   Settings
		want     []time.Duration
		jittered bool
	}{
		"default":  {Settings{}, []time.Duration{100 * ms, 200 * ms, 400 * ms, 800 * ms, s, s}, true},
		"textbook": {Settings{Failures: 2, Cooldown: 60 * s}, []time.Duration{60 * s, 60 * s, 60 * s}, false},
		"growing":  {Settings{Cooldown: s, MaxCooldown: 3 * s}, []time.Duration{s, 2 * s, 3 * s, 3 * s}, false},
		"no cap":   {Settings{Cooldown: s, MaxCooldown: -1}, []time.Duration{s, 2 * s, 4 * s, 8 * s}, false},
	} {
		r := newBreakerRig(k.policy)
		r.trip(Failure)
		for _, want := range k.want {
			require.False(t, r.attempt(Failure), name)
			if got := r.skip(); k.jittered {
				assert.True(t, got >= want/2 && got <= want, "%s: %v, want about %v", name, got, want)
			} else {
				assert.Equal(t, want, got, name)
			}
			require.True(t, r.attempt(Failure), name)
		}
	}
}

func TestBreakerProbesEarlyUnderTraffic(t *testing.T) {
	for name, k := range map[string]struct {
		policy Settings
		last   Outcome
		met    int
		early  bool
	}{
		"busy":            {Settings{}, Failure, earlyAfter, true},
		"quiet":           {Settings{}, Failure, earlyAfter - 1, false},
		"after a timeout": {Settings{}, Timeout, 1000, false},
		"a set cooldown":  {Settings{Cooldown: time.Second}, Failure, 1000, false},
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
	for h, want := range map[Outcome]State{
		Success: Closed, Throttled: Closed, Failure: Open, Timeout: Open, Unknown: HalfOpen,
	} {
		r := newBreakerRig(Settings{})
		r.trip(Failure)
		r.skip()
		require.True(t, r.attempt(h))
		assert.Equal(t, want, r.state)
		_, next := r.ask()
		assert.Equal(t, want != Open, next, "the next call, after verdict %d", h)
	}
}

func TestBreakerAdmitsMoreWhileProbesAreSilent(t *testing.T) {
	const s = time.Second
	for h, want := range map[Outcome][]time.Duration{Failure: {2 * s, s / 2, s / 8}, Timeout: {2 * s, 2 * s, 2 * s}} {
		r := newBreakerRig(Settings{})
		r.trip(h)
		r.skip()
		for _, gap := range want {
			_, ok := r.ask()
			require.True(t, ok)
			assert.Equal(t, gap, r.skip())
		}
	}
}

func TestBaseline(t *testing.T) {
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
		var got baseline
		for i, took := range k.answers {
			got.observe(time.Unix(1e9, 0).Add(time.Duration(i)*k.gap), took)
		}
		assert.Equal(t, k.usual, got.usual, name)
	}
}

func TestBreakerLetsCallsPassWhenASlowHostTimesOut(t *testing.T) {
	const usual = 30 * time.Second
	for name, k := range map[string]struct {
		policy      Settings
		usual, open time.Duration
		last        Outcome
		passes      bool
	}{
		"a slow host":     {Settings{}, usual, time.Minute, Timeout, true},
		"open for long":   {Settings{}, usual, blindFor * usual, Timeout, false},
		"a quick host":    {Settings{}, 0, 0, Timeout, false},
		"plain failures":  {Settings{}, usual, 0, Failure, false},
		"a set threshold": {Settings{Failures: 5}, usual, 0, Timeout, false},
		"a set cooldown":  {Settings{Cooldown: time.Second}, usual, 0, Timeout, false},
	} {
		r := newBreakerRig(k.policy)
		r.baseline.usual = k.usual
		r.trip(k.last)
		r.openedAt = r.now.Add(-k.open)
		_, cornered := r.Allow(r.now, &r.policy, rigRoute, true)
		_, other := r.Allow(r.now, &r.policy, rigRoute, false)
		assert.Equal(t, k.passes, cornered, name)
		assert.False(t, other, name)
	}
}

func TestBreakerIgnoresResultsFromBefore(t *testing.T) {
	r := newBreakerRig(Settings{})
	old, _ := r.ask()
	r.trip(Failure)
	r.Record(r.now, &r.policy, old, Success, 0)
	assert.Equal(t, Open, r.state)

	r.skip()
	r.attempt(Success)
	for range 10 {
		r.Record(r.now, &r.policy, old, Failure, 0)
	}
	assert.Equal(t, Closed, r.state)
}

func TestBreakerHolds(t *testing.T) {
	for name, k := range map[string]struct {
		policy       Settings
		last         Outcome
		since, limit time.Duration
		want         bool
	}{
		"a blip":               {Settings{}, Failure, 0, time.Minute, true},
		"an outage":            {Settings{}, Failure, 6 * time.Second, time.Minute, false},
		"no time for a probe":  {Settings{}, Failure, 0, 10 * time.Millisecond, false},
		"after a timeout":      {Settings{}, Timeout, 0, time.Minute, false},
		"off":                  {Settings{Hold: -1}, Failure, 0, time.Minute, false},
		"textbook":             {Settings{Failures: 5, Cooldown: time.Second}, Failure, 0, time.Minute, false},
		"textbook with a hold": {Settings{Failures: 5, Cooldown: time.Second, Hold: 2 * time.Second}, Failure, 0, time.Minute, true},
	} {
		r := newBreakerRig(k.policy)
		r.trip(k.last)
		_, got := r.HoldsUntil(r.now.Add(k.since), &r.policy, r.now.Add(k.limit))
		assert.Equal(t, k.want, got, name)
	}
}

func TestBreakerSparesOtherRoutesUntilOneFails(t *testing.T) {
	r := newBreakerRig(Settings{})
	r.trip(Failure)
	other, ok := r.Allow(r.now, &r.policy, 3, true)
	require.True(t, ok)
	r.Record(r.now, &r.policy, other, Failure, 3)
	_, ok = r.Allow(r.now, &r.policy, 5, true)
	assert.False(t, ok)

	r = newBreakerRig(Settings{Failures: 5})
	r.trip(Failure)
	_, ok = r.Allow(r.now, &r.policy, 3, true)
	assert.False(t, ok, "a set threshold is for the whole host")
}
