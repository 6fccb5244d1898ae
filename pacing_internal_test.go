package steady

import (
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var paceStart = time.Unix(1e9, 0)

func acceptMany(p *pacer, now time.Time, key routeKey, n int) {
	for range n {
		p.accept(now, key)
	}
}

func refuseMany(p *pacer, now time.Time, first bool, n int) {
	for range n {
		p.refuse(now, 1, first)
	}
}

func TestPacerArmsOnEvidence(t *testing.T) {
	for name, k := range map[string]struct {
		before, refused, between int // successes come before, and between the refusals
		first, want              bool
	}{
		"a few on a quiet host":   {0, 3, 0, true, false},
		"four on a quiet host":    {0, 4, 0, true, true},
		"a small share":           {40, 10, 1, true, false},
		"a large share":           {20, 29, 1, true, true},
		"a burst on a busy host":  {1000, 2 * manyRefusals, 1, true, true},
		"one call, many attempts": {0, 100, 0, false, false},
	} {
		var p pacer
		acceptMany(&p, paceStart, 1, k.before)
		for range k.refused {
			p.refuse(paceStart, 1, k.first)
			acceptMany(&p, paceStart, 1, k.between)
		}
		assert.Equal(t, k.want, p.paces(1), name)
		assert.False(t, p.paces(3), name)
	}
}

func TestPacerArmsOnAStreak(t *testing.T) {
	// A capital is a call's first refusal, a small letter a later one, and a dot a success.
	for name, k := range map[string]struct {
		events string
		want   bool
	}{
		"two calls":                {"ABaba", true},
		"one call":                 {"Aaaaaaaa", false},
		"a success between":        {"ABa.bab", false},
		"usual for the route":      {strings.Repeat("A..", 30) + "ABaba", false},
		"more refused than not":    {strings.Repeat("Aa.", 30), true},
		"as many refused as not":   {strings.Repeat("A.", 60), false},
		"one call, amid successes": {"A" + strings.Repeat("aa.", 30), false},
	} {
		var p pacer
		for i, e := range k.events {
			if now := paceStart.Add(time.Duration(i) * paceSpan / 3); e == '.' {
				p.accept(now, 1)
			} else {
				p.refuse(now, 1, unicode.IsUpper(e))
			}
		}
		assert.Equal(t, k.want, p.paces(1), name)
	}
}

func TestGateDisarmsWhileASmallPoolSitsOutAHint(t *testing.T) {
	for name, k := range map[string]struct {
		accepted int
		unused   time.Duration
		paces    bool
	}{
		"few refused":    {500, time.Second, false},
		"many refused":   {100, time.Second, true},
		"slots are used": {500, 100 * time.Millisecond, true},
	} {
		p := new(pacer)
		acceptMany(p, paceStart, 1, k.accepted)
		refuseMany(p, paceStart, true, manyRefusals)
		p.gate(1).take(paceStart, paceStart)
		later := paceStart.Add(k.unused)
		took, _ := p.gate(1).take(later, later)
		assert.True(t, took, name)
		assert.Equal(t, k.paces, p.paces(1), name)
	}
}

func TestPacerIgnoresAStreakThatRetriesCopeWith(t *testing.T) {
	for name, k := range map[string]struct {
		accepted     int
		futile, want bool
	}{
		"a quiet route":      {10, false, true},
		"a busy route":       {100, false, false},
		"pacing did no good": {10, true, false},
	} {
		var p pacer
		p.watch(paceStart, 1).futile = k.futile
		acceptMany(&p, paceStart, 1, k.accepted)
		refuseMany(&p, paceStart, true, 6)
		assert.Equal(t, k.want, p.paces(1), name)
	}
}

func TestGateThatOnlyAStreakArmedDoesNotCrawlForLong(t *testing.T) {
	for name, k := range map[string]struct {
		after             time.Duration
		accepted, refused int
		paces             bool
	}{
		"at first":         {gateLife / 2, 1, 0, true},
		"later":            {gateLife + 1, 1, 0, false},
		"at a good rate":   {gateLife + 1, 6, 0, true},
		"on more evidence": {gateLife + 1, 1, 6, true},
	} {
		var p pacer
		refuseMany(&p, paceStart, true, 2)
		refuseMany(&p, paceStart, false, 3)
		now := paceStart.Add(k.after)
		acceptMany(&p, now, 1, k.accepted)
		refuseMany(&p, now, true, k.refused)
		p.gate(1).take(now, now)
		assert.Equal(t, k.paces, p.paces(1), name)
	}
}

func TestPacerFindsASmallLimitAmidHealthyRoutes(t *testing.T) {
	var p pacer
	for second := range 2 {
		now := paceStart.Add(time.Duration(second) * time.Second)
		acceptMany(&p, now, 3, 1000)
		refuseMany(&p, now, true, 3)
		p.accept(now, 1) // or the streak would show it
		refuseMany(&p, now, true, 3)
		assert.Equal(t, second == 1, p.paces(1))
	}
}

func TestPacerBoundsItsGates(t *testing.T) {
	var stray, limited pacer
	for key := range routeKey(1000) {
		acceptMany(&stray, paceStart, 5000, 20)
		stray.refuse(paceStart, key+1, true)
		limited.refuse(paceStart, key+1, true)
	}
	assert.Len(t, stray.gates, maxGates)
	assert.Zero(t, stray.total(paceStart))
	assert.Len(t, limited.gates, maxGates+1)
	assert.True(t, limited.paces(5000), "one limit over all routes")
}

func armedGate(t *testing.T, rate int) (*pacer, *gate) {
	p := new(pacer)
	acceptMany(p, paceStart, 1, rate)
	refuseMany(p, paceStart, true, fewRefusals+rate)
	require.True(t, p.paces(1))
	return p, p.gate(1)
}

func TestGatePace(t *testing.T) {
	_, g := armedGate(t, 100)
	assert.InDelta(t, 110.5, g.pace(paceStart), 0.01)

	_, g = armedGate(t, 0)
	for second, want := range []float64{0.5, 0.5, 1, 2, 4} {
		assert.InDelta(t, want, g.pace(paceStart.Add(time.Duration(second)*time.Second)), 0.01)
	}
}

func TestGateSpacesItsSlots(t *testing.T) {
	_, g := armedGate(t, 45) // 50 a second
	took, _ := g.take(paceStart, paceStart)
	require.True(t, took)
	took, again := g.take(paceStart, paceStart)
	assert.False(t, took)
	assert.InDelta(t, 20*time.Millisecond, again.Sub(paceStart), 1000)
}

func TestGateEndsByItself(t *testing.T) {
	p, g := armedGate(t, 10)
	p.sweep(paceStart.Add(gateLife - time.Second))
	require.True(t, p.paces(1))
	w := g.line.join(1)
	p.sweep(paceStart.Add(gateLife))
	require.True(t, p.paces(1), "a call is waiting")
	g.line.leave(w)
	p.sweep(paceStart.Add(gateLife + time.Second))
	assert.Empty(t, p.gates)
}

func TestGateThatOverflowsWithFewRefusalsDisarms(t *testing.T) {
	for refused, want := range map[int]bool{5: false, 30: true} {
		p, g := armedGate(t, 0)
		for step := range 5 {
			require.True(t, g.armed)
			now := paceStart.Add(time.Duration(step) * paceSpan / 2)
			acceptMany(p, now, 1, 30)
			refuseMany(p, now, true, refused)
			g.overflow(now)
		}
		assert.Equal(t, want, g.armed)
	}
}

func TestGateBeginsATrialOnlyOnAFallAmidSuccesses(t *testing.T) {
	for name, k := range map[string]struct {
		peak, served, sent float64
		run                int
		want               bool
	}{
		"a fall":         {30, 9, 20, 1, true},
		"a dip":          {30, 11, 20, 1, false},
		"most refused":   {30, 9, 30, 1, false},
		"a shut window":  {30, 9, 20, shutRun + 1, false},
		"too low a rate": {4, 1, 2, 1, false},
	} {
		g := gate{peak: k.peak, served: fading{k.served, paceStart}, sent: fading{k.sent, paceStart}, streak: streak{run: k.run}}
		g.judge(paceStart)
		assert.Equal(t, k.want, g.trial != nil, name)
	}
}

func TestGateTrial(t *testing.T) {
	for name, k := range map[string]struct {
		accepted        int // at the trial's end
		late            time.Duration
		overflow, paces bool
	}{
		"the rate stays down":         {accepted: 2, paces: true},
		"the rate rises":              {accepted: 8},
		"it follows an overflow":      {accepted: 2, overflow: true},
		"the next refusal comes late": {accepted: 8, late: paceSpan, paces: true},
	} {
		t.Run(name, func(t *testing.T) {
			p, g := armedGate(t, 0)
			g.take(paceStart, paceStart)
			acceptMany(p, paceStart, 1, 10)
			if k.overflow {
				g.strayAt = paceStart
			}
			now := paceStart
			for range 3 { // 10 a second fade to under a third
				p.refuse(now, 1, true)
				now = now.Add(paceSpan * 2 / 3)
			}
			require.NotNil(t, g.trial)
			assert.InDelta(t, 20, g.pace(now), 0.01, "a trial must not release the whole line")

			now = g.trial.end.Add(k.late)
			acceptMany(p, now, 1, k.accepted)
			p.refuse(now, 1, true)
			assert.Equal(t, k.paces, p.paces(1))
			assert.Nil(t, g.trial)
		})
	}
}
