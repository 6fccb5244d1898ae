package quota_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/quota"
)

type rig struct {
	quota.Table
	now mono.Time
}

func newRig() *rig { return &rig{now: mono.Now()} }

func onPath(n uint64) quota.Key { return quota.Key{Route: 1, Path: n} }

var key = onPath(1)

func window(left float64) quota.Reading {
	return quota.Reading{Name: "requests", Left: left, Size: 10, Reset: 30 * time.Second}
}

// tokens come back at 100 a second.
func tokens(left float64) quota.Reading {
	return quota.Reading{Name: "tokens", Left: left, Size: 6000, Reset: time.Duration(6000-left) * 10 * time.Millisecond, Refills: true}
}

func (r *rig) answer(k quota.Key, t quota.Permit, readings ...quota.Reading) float64 {
	var all quota.Readings
	copy(all[:], readings)
	return r.Record(r.now, k, t, quota.Response{Readings: &all, Accepted: true, MaxPause: time.Minute})
}

func (r *rig) call(k quota.Key, readings ...quota.Reading) float64 {
	r.Arrive(r.now, k, 1, false)
	return r.answer(k, r.Send(r.now, k), readings...)
}

func (r *rig) wait(k quota.Key) time.Duration {
	return max(0, r.Next(k, false).Sub(r.now), r.Paused(k, false).Sub(r.now))
}

// burst sends until it must wait.
func (r *rig) burst() (sent []quota.Permit) {
	for r.wait(key) == 0 && len(sent) < 1000 {
		sent = append(sent, r.Send(r.now, key))
	}
	return sent
}

func TestRequestsUnderWayCountAgainstAWindow(t *testing.T) {
	r := newRig()
	r.call(key, window(4))
	sent := r.burst()
	assert.Len(t, sent, 4)
	assert.Equal(t, 30*time.Second, r.wait(key))

	r.Refund(key, sent[3])
	assert.Len(t, r.burst(), 1, "one that was lost leaves its room")

	r.now = r.now.Add(30 * time.Second)
	assert.Len(t, r.burst(), 10)
}

func TestLateReadingDoesNotReplaceANewer(t *testing.T) {
	r := newRig()
	r.call(key, window(9))
	older, newer := r.Send(r.now, key), r.Send(r.now, key)
	r.answer(key, newer, window(2))
	r.answer(key, older, window(8))
	assert.Len(t, r.burst(), 2)
}

func TestTokensAreCountedAtWhatARequestCosts(t *testing.T) {
	r := newRig()
	for left := 5500.0; left >= 3000; left -= 500 {
		r.call(key, window(9), tokens(left))
	}
	assert.Len(t, r.burst(), 4, "room for a large request is kept")
	r.now = r.now.Add(r.wait(key))
	r.Send(r.now, key)
	assert.InDelta(t, 5*time.Second, r.wait(key), float64(time.Millisecond))
}

func TestWhichPathsASpentQuotaHolds(t *testing.T) {
	r := newRig()
	for i := range uint64(4) {
		r.call(onPath(1+i), window(float64(3-i)))
	}
	assert.Equal(t, 30*time.Second, r.wait(onPath(9)), "the counts followed on")

	r = newRig()
	for left := 3.0; left >= 0; left-- {
		r.call(onPath(2), window(9))
		r.call(key, window(left))
	}
	assert.Equal(t, 30*time.Second, r.wait(key))
	assert.Zero(t, r.wait(onPath(2)), "each has its own")
}

func TestCoarseResetIsLeftToThePace(t *testing.T) {
	r := newRig()
	assert.Equal(t, 1.0, r.call(key, window(2)))

	r = newRig()
	assert.Equal(t, 0.2, r.call(key, quota.Reading{Name: "requests", Left: 2, Size: 10, Reset: time.Second}))
	r.call(key, quota.Reading{Name: "requests", Size: 10, Reset: time.Second})
	assert.Equal(t, time.Second, r.wait(key))
	assert.Zero(t, r.Paused(key, true))
	assert.Zero(t, r.Next(key, true))
	assert.False(t, r.Pausing(r.now))
}

func TestServiceOverItsQuotaIsLetThrough(t *testing.T) {
	r := newRig()
	r.call(key, tokens(0))
	for callers := range 110 {
		r.now = r.now.Add(100 * time.Millisecond)
		r.Arrive(r.now, key, callers, callers > 0)
	}
	r.answer(key, r.Send(r.now, key), tokens(0))
	assert.Zero(t, r.wait(key))

	r.call(key, tokens(4000))
	r.call(key, tokens(0))
	assert.Positive(t, r.wait(key), "until the quota has recovered")
}

func TestTableIsBoundedAndForgets(t *testing.T) {
	r, held := newRig(), 0
	for n := range uint64(5000) {
		k := quota.Key{Route: n, Path: n}
		if r.call(k, window(0)); r.wait(k) > 0 {
			held++
		}
	}
	assert.Equal(t, 1024, held)
	r.Sweep(r.now.Add(2 * time.Minute))
	assert.False(t, r.Any())
}
