package breaker_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/mono"
)

const ms = time.Millisecond

var (
	success  = breaker.Result{Outcome: breaker.Success, Took: 10 * ms, Answered: true}
	failure  = breaker.Result{Outcome: breaker.Failure, Took: ms, Answered: true}
	refused  = breaker.Result{Outcome: breaker.Failure, Took: ms}
	timeout  = breaker.Result{Outcome: breaker.Timeout, Took: 5 * time.Second}
	limited  = breaker.Result{Outcome: breaker.Throttled, Answered: true}
	defaults = breaker.Settings{MaxCooldown: time.Second, Hold: 6 * time.Second, HoldAdapts: true}
)

type rig struct {
	breaker.Breaker
	t        *testing.T
	settings breaker.Settings
	now      mono.Time
}

func newRig(t *testing.T, s breaker.Settings) *rig {
	return &rig{t: t, settings: s, now: mono.Now()}
}

func (r *rig) allows(patience time.Duration) bool {
	_, ok := r.Allow(r.now, &r.settings, breaker.Attempt{Patience: patience})
	return ok
}

func (r *rig) send() breaker.Permit {
	r.t.Helper()
	p, ok := r.Allow(r.now, &r.settings, breaker.Attempt{Patience: time.Hour})
	require.True(r.t, ok)
	r.Send(&p)
	return p
}

func (r *rig) sendMany(n int) (all []breaker.Permit) {
	for range n {
		all = append(all, r.send())
	}
	return all
}

func (r *rig) end(p breaker.Permit, result breaker.Result) {
	r.Record(r.now, &r.settings, &p, &result, 1)
}

func (r *rig) attempts(results ...breaker.Result) {
	for _, result := range results {
		r.end(r.send(), result)
	}
}

// trip returns how many such results open the breaker, or 0 if 200 do not.
func (r *rig) trip(result breaker.Result) int {
	for n := 1; n <= 200; n++ {
		if r.attempts(result); r.State() == breaker.Open {
			return n
		}
	}
	return 0
}

// skip goes to the next probe, and returns the time that passed.
func (r *rig) skip() time.Duration {
	wait := r.NextProbe(&r.settings).Sub(r.now)
	r.now = r.now.Add(wait)
	return wait
}

// holds is how much longer a call that met the breaker now would be held.
func (r *rig) holds() time.Duration {
	if until, ok := r.HoldsUntil(r.now, &r.settings, r.now, 0); ok {
		return until.Sub(r.now)
	}
	return 0
}

func TestThresholdFollowsTheUsualRun(t *testing.T) {
	for run, want := range map[int]int{0: 5, 1: 15, 3: 35} {
		r := newRig(t, defaults)
		for range 200 {
			for range run {
				r.attempts(failure)
			}
			r.attempts(success)
		}
		assert.Equal(t, want, r.trip(failure), "runs of %d", run)
	}
}

func TestWhatCountsTowardsARun(t *testing.T) {
	for name, k := range map[string]struct {
		result breaker.Result
		counts bool
	}{
		"a timeout":                     {timeout, true},
		"a rate limit":                  {limited, false},
		"an impatient caller":           {breaker.Result{Outcome: breaker.Timeout, Took: 19 * ms, Abandoned: true}, false},
		"a cancellation":                {breaker.Result{Took: time.Second, Abandoned: true}, false},
		"a cancellation after 10 s":     {breaker.Result{Took: 10 * time.Second, Abandoned: true}, true},
		"a slow fault of the caller's":  {breaker.Result{Took: time.Minute}, false},
		"a request that crashes again":  {breaker.Result{Outcome: breaker.Failure, Repeated: true}, false},
		"a permit that was not used up": {breaker.Result{}, false},
	} {
		r := newRig(t, defaults)
		r.attempts(success, failure, failure, failure, failure, k.result)
		assert.Equal(t, k.counts, r.State() == breaker.Open, name)
		if !k.counts {
			assert.Equal(t, 1, r.trip(failure), "%s does not end a run", name)
		}
	}
}

func TestQuickFailuresDoNotOvertakeSlowSuccesses(t *testing.T) {
	r := newRig(t, defaults)
	permits := r.sendMany(1000)
	for i := 0; i < len(permits); i += 2 {
		r.end(permits[i], failure)
	}
	assert.Equal(t, breaker.Closed, r.State())

	r = newRig(t, breaker.Settings{Failures: 5})
	permits = r.sendMany(10)
	for i := 0; i < len(permits); i += 2 {
		r.end(permits[i], failure)
	}
	assert.Equal(t, breaker.Open, r.State(), "a threshold that the user set counts them as they end")
}

func TestARunOpensItInAnyOrderOfEnding(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		r := newRig(t, defaults)
		permits := r.sendMany(5)
		for _, i := range rng.Perm(5) {
			require.Equal(t, breaker.Closed, r.State())
			r.end(permits[i], failure)
		}
		require.Equal(t, breaker.Open, r.State())
	}
}

func TestFailuresOlderThanASuccessDoNotCount(t *testing.T) {
	r := newRig(t, defaults)
	old := r.sendMany(20)
	r.attempts(success)
	for _, p := range old {
		r.end(p, timeout)
	}
	assert.Equal(t, breaker.Closed, r.State())
}

func TestOnlyASuccessSentAfterTheFailuresClosesIt(t *testing.T) {
	r := newRig(t, defaults)
	permits := r.sendMany(7)
	for _, p := range permits[1:6] {
		r.end(p, timeout)
	}
	r.end(permits[0], success)
	require.Equal(t, breaker.Open, r.State())
	r.end(permits[6], success)
	assert.Equal(t, breaker.Closed, r.State())
}

func TestShortDeadlinesDoNotBlockPatientCalls(t *testing.T) {
	hurried := breaker.Result{Outcome: breaker.Timeout, Took: 100 * ms, Abandoned: true}
	r := newRig(t, defaults)
	require.Equal(t, 5, r.trip(hurried))
	assert.False(t, r.allows(100*ms))
	r.end(r.send(), timeout)
	assert.False(t, r.allows(time.Hour), "a patient one has timed out too")
}

func TestErrorStatusesSpeakOnlyForTheirRoutes(t *testing.T) {
	r := newRig(t, defaults)
	r.trip(failure)
	passed := 0
	for route := range uint64(100) {
		if p, ok := r.Allow(r.now, &r.settings, breaker.Attempt{Route: route, Patience: time.Hour}); ok {
			passed++
			r.Send(&p)
			r.end(p, breaker.Result{Outcome: breaker.Failure, Answered: true, Route: route})
		}
	}
	assert.Equal(t, 16, passed, "that many speak for the host")

	r = newRig(t, defaults)
	r.trip(refused)
	assert.True(t, r.Blocks(r.now, &r.settings, breaker.Attempt{Route: 1, Patience: time.Hour}))
}

func TestCooldownDoublesWithJitter(t *testing.T) {
	r := newRig(t, defaults)
	r.trip(failure)
	for _, most := range []time.Duration{100 * ms, 200 * ms, 400 * ms, 800 * ms, time.Second, time.Second} {
		require.False(t, r.allows(time.Hour))
		assert.InDelta(t, 3*most/4, r.skip(), float64(most/4))
		r.attempts(failure)
	}
	for range 2000 {
		r.skip()
		r.attempts(failure)
	}
	assert.InDelta(t, 750*ms, r.skip(), float64(250*ms))
}

func TestTrafficBringsProbesForward(t *testing.T) {
	for _, k := range []struct {
		result breaker.Result
		early  bool
	}{{failure, true}, {timeout, false}} {
		r := newRig(t, defaults)
		r.trip(k.result)
		for range 5 {
			r.skip()
			r.attempts(k.result)
		}
		for range 20 {
			r.Meet()
		}
		assert.Equal(t, k.early, r.skip() == 100*ms)
	}
}

func TestProbeVerdicts(t *testing.T) {
	for _, k := range []struct {
		result breaker.Result
		want   breaker.State
	}{
		{success, breaker.Closed}, {limited, breaker.Closed}, {failure, breaker.Open}, {timeout, breaker.Open},
		{breaker.Result{Outcome: breaker.Failure, Repeated: true}, breaker.Open}, {breaker.Result{}, breaker.HalfOpen},
	} {
		r := newRig(t, defaults)
		r.trip(failure)
		r.skip()
		r.attempts(k.result)
		assert.Equal(t, k.want, r.State())
		assert.Equal(t, k.want != breaker.Open, r.allows(time.Hour))
	}
}

func TestSilentProbesLetMoreThrough(t *testing.T) {
	for _, k := range []struct {
		result breaker.Result
		waits  []time.Duration
	}{
		{failure, []time.Duration{2000 * ms, 500 * ms, 125 * ms}},
		{timeout, []time.Duration{2000 * ms, 2000 * ms, 2000 * ms}},
	} {
		r := newRig(t, defaults)
		r.trip(k.result)
		r.skip()
		for _, want := range k.waits {
			r.send()
			assert.Equal(t, want, r.skip())
		}
	}
}

func TestHolds(t *testing.T) {
	// outage fails each probe for that long. With growing, callers pile up meanwhile.
	outage := func(s breaker.Settings, before []breaker.Result, result breaker.Result, length time.Duration, growing bool) *rig {
		r := newRig(t, s)
		r.attempts(before...)
		r.trip(result)
		for callers, end := 1, r.now.Add(length); r.now.Before(end); r.attempts(result) {
			r.skip()
			if growing {
				callers++
			}
			r.Arrive(r.now, callers)
		}
		return r
	}
	worked, set := []breaker.Result{success}, breaker.Settings{MaxCooldown: time.Second, Hold: 10 * time.Second}

	assert.Equal(t, time.Minute, outage(defaults, worked, refused, time.Hour, false).holds(), "a pool")
	assert.Equal(t, time.Minute, outage(defaults, worked, timeout, time.Hour, false).holds(), "a pool, after timeouts")
	assert.Equal(t, time.Minute, outage(defaults, nil, failure, time.Hour, false).holds(), "a pool, if errors are all that came")
	assert.Positive(t, outage(defaults, worked, refused, 3*time.Second, true).holds(), "a service, at first")
	assert.Zero(t, outage(defaults, worked, refused, 7*time.Second, true).holds(), "a service, later")
	assert.Zero(t, outage(defaults, worked, timeout, ms, true).holds(), "a service, after timeouts")
	assert.Equal(t, 6*time.Second, outage(defaults, nil, refused, 0, false).holds(), "a host that never answered")
	assert.Zero(t, outage(defaults, nil, refused, 6*time.Second, false).holds(), "the same, later")
	assert.Positive(t, outage(set, worked, refused, 7*time.Second, true).holds(), "a Hold that is set")
	assert.Zero(t, outage(set, worked, refused, 10*time.Second, false).holds(), "the same, later")

	assert.True(t, outage(defaults, worked, failure, 0, false).Outage(&defaults))
	assert.False(t, outage(defaults, nil, failure, 0, false).Outage(&defaults), "it has never worked")

	r := newRig(t, defaults)
	r.attempts(success)
	r.now = r.now.Add(time.Hour)
	r.trip(refused)
	assert.Equal(t, 6*time.Second, r.holds(), "a host that answered long ago")

	r = newRig(t, defaults)
	r.send()
	r.trip(refused)
	assert.Equal(t, time.Minute, r.holds(), "a host whose first answer may yet come")
}

func TestAProbeThatWaitedLapsesWhenAnotherFails(t *testing.T) {
	r := newRig(t, defaults)
	r.trip(failure)
	r.skip()
	silent := r.send()
	r.skip()
	waiting, ok := r.Allow(r.now, &r.settings, breaker.Attempt{Patience: time.Hour})
	require.True(t, ok)
	assert.True(t, r.Valid(&waiting))
	r.end(silent, failure)
	assert.False(t, r.Valid(&waiting), "even in the same instant")
	r.skip()
	next := r.send()
	assert.True(t, r.Valid(&next))
}
