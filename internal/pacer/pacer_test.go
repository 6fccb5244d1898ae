package pacer_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/pacer"
)

const route = 1

// A rig is a pool that always has a call waiting, and a server that answers at once.
type rig struct {
	table pacer.Table
	*pacer.Pacer
	now     mono.Time
	refusal pacer.Refusal
}

var busy = pacer.Load{Callers: 10, Waiting: 9}

func newRig() *rig {
	r := &rig{now: mono.Now(), refusal: pacer.Refusal{Certain: true}}
	r.Pacer = r.table.Watch(r.now, route, 10, 0)
	return r
}

// run sends n requests as early as it may, and returns how many were refused and how long that took.
func (r *rig) run(n int, accepts func(now mono.Time) bool) (refused int, took time.Duration) {
	start := r.now
	for range n {
		r.now = r.now.Add(max(100*time.Microsecond, r.Next(false).Sub(r.now)))
		if permit := r.Send(r.now, r.now, busy, false); accepts(r.now) {
			r.Accept(permit, false)
		} else {
			r.Refuse(r.now, permit, busy, r.refusal)
			refused++
		}
	}
	return refused, r.now.Sub(start)
}

func limit(rate float64) func(mono.Time) bool {
	var used float64
	var at mono.Time
	return func(now mono.Time) bool {
		used, at = max(0, used-now.Sub(at).Seconds()*rate), now
		if used > 2 {
			return false
		}
		used++
		return true
	}
}

func always(mono.Time) bool { return true }
func never(mono.Time) bool  { return false }

func chance(percent int) func(mono.Time) bool {
	rng := rand.New(rand.NewPCG(1, 2))
	return func(mono.Time) bool { return rng.IntN(100) >= percent }
}

func TestPaceSettlesAtAnyLimit(t *testing.T) {
	for _, rate := range []float64{0.1, 1, 20, 500} {
		r, server := newRig(), limit(rate)
		r.run(5000, server)
		refused, took := r.run(5000, server)
		assert.InDelta(t, 0.12, float64(refused)/float64(5000-refused), 0.03, "refusals for each success at %v/s", rate)
		assert.InEpsilon(t, rate, float64(5000-refused)/took.Seconds(), 0.05)
	}
}

func TestRaisedLimitIsSoonFound(t *testing.T) {
	r := newRig()
	r.run(500, limit(2))
	_, took := r.run(100, limit(50))
	assert.Less(t, took, 25*time.Second)
	assert.Greater(t, r.table.Rate(r.now), 25.0)
}

func TestStrayRefusalsStartNoPacing(t *testing.T) {
	r := newRig()
	_, took := r.run(5000, chance(3))
	assert.Equal(t, 500*time.Millisecond, took)
}

func TestRandomRefusalsEndThePacing(t *testing.T) {
	for _, percent := range []int{30, 50, 70} {
		r, server := newRig(), chance(percent)
		for range 1000 {
			if r.run(1, server); r.Paces() {
				break
			}
		}
		require.True(t, r.Paces())
		for n := 0; n < 1000 && r.Paces(); n++ {
			r.run(1, server)
		}
		assert.False(t, r.Paces(), "%d%%", percent)
	}
}

func TestNoLuckLeavesRandomRefusalsPacedForGood(t *testing.T) {
	for seed := range uint64(300) {
		r, rng := newRig(), rand.New(rand.NewPCG(seed, 2))
		server := func(mono.Time) bool { return rng.IntN(100) >= 40 }
		r.run(1000, server)
		_, took := r.run(100, server)
		require.Less(t, took, 10*time.Minute, "seed %d", seed)
	}
}

func TestRunOfRefusalsDoublesTheWait(t *testing.T) {
	for hint, want := range map[time.Duration]time.Duration{0: time.Second, 30 * time.Second: 30 * time.Second} {
		r := newRig()
		r.run(1000, limit(100))
		r.refusal.Hint = hint
		r.run(20, never)
		assert.Equal(t, want, r.Next(false).Sub(r.now))
		assert.True(t, r.PrefersNew())
		r.run(1, always)
		assert.Less(t, r.Next(false).Sub(r.now), 100*time.Millisecond, "one success ends that")
	}
}

func Test503sPaceOnlyARouteThatServes(t *testing.T) {
	r := newRig()
	r.refusal.Certain = false
	r.Plausible()
	r.run(50, never)
	assert.False(t, r.Paces())
	r.run(1, always)
	assert.True(t, r.Paces())
}

func TestServiceIsPacedOnlyIfItsRetriesAreRefused(t *testing.T) {
	for _, retriesRefused := range []bool{false, true} {
		r := newRig()
		r.run(200, limit(5))
		for i := 0; retriesRefused && i < 30; i++ {
			r.Refuse(r.now, r.Send(r.now, r.now, busy, true), busy, pacer.Refusal{Certain: true, Before: 1})
		}
		for callers := range 200 {
			r.now = r.now.Add(50 * time.Millisecond)
			r.Arrive(r.now, pacer.Load{Callers: callers, Waiting: callers}, 10*time.Second)
		}
		assert.False(t, r.Paces())
		assert.Equal(t, retriesRefused, r.Aside(), "and it steps aside once its queue is too long")
	}
}

func TestSlotsAreHandedOverUntilOneIsRefused(t *testing.T) {
	r := newRig()
	r.run(200, limit(5))
	finish := func() (handed bool) {
		r.now = r.now.Add(max(0, r.Next(false).Sub(r.now)))
		permit := r.Send(r.now, r.now, busy, false)
		r.Accept(permit, false)
		r.Finish(permit, busy.Waiting)
		return r.Next(false).IsZero()
	}
	count := func(n int) (handed int) {
		for range n {
			if finish() {
				handed++
			}
		}
		return handed
	}
	require.True(t, finish())
	r.run(1, never)
	assert.Zero(t, count(32))
	assert.Equal(t, 110, count(120), "some are left for other clients")
}

func TestTableIsBoundedAndForgets(t *testing.T) {
	r := newRig()
	r.run(200, limit(5))
	distinct := map[*pacer.Pacer]bool{}
	for other := range uint64(1000) {
		distinct[r.table.Watch(r.now, 2+other, 1, 1)] = true
	}
	assert.Len(t, distinct, 32)
	kept, _ := r.table.Find(route)
	assert.Same(t, r.Pacer, kept, "a route that is paced keeps its pacer")

	later := r.now.Add(3 * time.Minute)
	assert.Zero(t, r.table.Rate(later))
	r.table.Sweep(later)
	assert.False(t, r.table.Any())
}
