package pacer

import (
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var paceStart = time.Unix(1e9, 0)

func acceptMany(p *Pacer, now time.Time, key uint64, n int) {
	for range n {
		p.Accept(now, key)
	}
}

func refuseMany(p *Pacer, now time.Time, first bool, n int) {
	for range n {
		p.Refuse(now, 1, first)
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
		var p Pacer
		acceptMany(&p, paceStart, 1, k.before)
		for range k.refused {
			p.Refuse(paceStart, 1, k.first)
			acceptMany(&p, paceStart, 1, k.between)
		}
		assert.Equal(t, k.want, p.Paces(1), name)
		assert.False(t, p.Paces(3), name)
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
		var p Pacer
		for i, e := range k.events {
			if now := paceStart.Add(time.Duration(i) * paceSpan / 3); e == '.' {
				p.Accept(now, 1)
			} else {
				p.Refuse(now, 1, unicode.IsUpper(e))
			}
		}
		assert.Equal(t, k.want, p.Paces(1), name)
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
		p := new(Pacer)
		acceptMany(p, paceStart, 1, k.accepted)
		refuseMany(p, paceStart, true, manyRefusals)
		p.Route(1).Take(paceStart, paceStart)
		later := paceStart.Add(k.unused)
		took, _ := p.Route(1).Take(later, later)
		assert.True(t, took, name)
		assert.Equal(t, k.paces, p.Paces(1), name)
	}
}

func TestPacerIgnoresAStreakThatRetriesCopeWith(t *testing.T) {
	for name, k := range map[string]struct {
		accepted          int
		ineffective, want bool
	}{
		"a quiet route":      {10, false, true},
		"a busy route":       {100, false, false},
		"pacing did no good": {10, true, false},
	} {
		var p Pacer
		p.watch(paceStart, 1).ineffective = k.ineffective
		acceptMany(&p, paceStart, 1, k.accepted)
		refuseMany(&p, paceStart, true, 6)
		assert.Equal(t, k.want, p.Paces(1), name)
	}
}

func TestGateThatOnlyAStreakArmedDoesNotCrawlForLong(t *testing.T) {
	for name, k := range map[string]struct {
		after             time.Duration
		accepted, refused int
		paces             bool
	}{
		"at first":         {routeLife / 2, 1, 0, true},
		"later":            {routeLife + 1, 1, 0, false},
		"at a good rate":   {routeLife + 1, 6, 0, true},
		"on more evidence": {routeLife + 1, 1, 6, true},
	} {
		var p Pacer
		refuseMany(&p, paceStart, true, 2)
		refuseMany(&p, paceStart, false, 3)
		now := paceStart.Add(k.after)
		acceptMany(&p, now, 1, k.accepted)
		refuseMany(&p, now, true, k.refused)
		p.Route(1).Take(now, now)
		assert.Equal(t, k.paces, p.Paces(1), name)
	}
}

func TestPacerFindsASmallLimitAmidHealthyRoutes(t *testing.T) {
	var p Pacer
	for second := range 2 {
		now := paceStart.Add(time.Duration(second) * time.Second)
		acceptMany(&p, now, 3, 1000)
		refuseMany(&p, now, true, 3)
		p.Accept(now, 1) // or the streak would show it
		refuseMany(&p, now, true, 3)
		assert.Equal(t, second == 1, p.Paces(1))
	}
}

func TestPacerBoundsItsGates(t *testing.T) {
	var stray, limited Pacer
	for key := range uint64(1000) {
		acceptMany(&stray, paceStart, 5000, 20)
		stray.Refuse(paceStart, key+1, true)
		limited.Refuse(paceStart, key+1, true)
	}
	assert.Len(t, stray.routes, maxRoutes)
	assert.Zero(t, stray.Total(paceStart))
	assert.Len(t, limited.routes, maxRoutes+1)
	assert.True(t, limited.Paces(5000), "one limit over all routes")
}

func armedGate(t *testing.T, rate int) (*Pacer, *Route) {
	p := new(Pacer)
	acceptMany(p, paceStart, 1, rate)
	refuseMany(p, paceStart, true, fewRefusals+rate)
	require.True(t, p.Paces(1))
	return p, p.Route(1)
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
	took, _ := g.Take(paceStart, paceStart)
	require.True(t, took)
	took, again := g.Take(paceStart, paceStart)
	assert.False(t, took)
	assert.InDelta(t, 20*time.Millisecond, again.Sub(paceStart), 1000)
}

func TestGateEndsByItself(t *testing.T) {
	p, g := armedGate(t, 10)
	p.Sweep(paceStart.Add(routeLife - time.Second))
	require.True(t, p.Paces(1))
	g.Waiting++
	p.Sweep(paceStart.Add(routeLife))
	require.True(t, p.Paces(1), "a call is waiting")
	g.Waiting--
	p.Sweep(paceStart.Add(routeLife + time.Second))
	assert.Empty(t, p.routes)
}

func TestGateThatOverflowsWithFewRefusalsDisarms(t *testing.T) {
	for refused, want := range map[int]bool{5: false, 30: true} {
		p, g := armedGate(t, 0)
		for step := range 5 {
			require.True(t, g.active)
			now := paceStart.Add(time.Duration(step) * paceSpan / 2)
			acceptMany(p, now, 1, 30)
			refuseMany(p, now, true, refused)
			g.Overflow(now)
		}
		assert.Equal(t, want, g.active)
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
		g := Route{peak: k.peak, streak: streak{run: k.run}}
		g.served.Add(paceStart, paceSpan, k.served)
		g.sent.Add(paceStart, paceSpan, k.sent)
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
			g.Take(paceStart, paceStart)
			acceptMany(p, paceStart, 1, 10)
			if k.overflow {
				g.strayAt = paceStart
			}
			now := paceStart
			for range 3 { // 10 a second fade to under a third
				p.Refuse(now, 1, true)
				now = now.Add(paceSpan * 2 / 3)
			}
			require.NotNil(t, g.trial)
			assert.InDelta(t, 20, g.pace(now), 0.01, "a trial must not release the whole line")

			now = g.trial.end.Add(k.late)
			acceptMany(p, now, 1, k.accepted)
			p.Refuse(now, 1, true)
			assert.Equal(t, k.paces, p.Paces(1))
			assert.Nil(t, g.trial)
		})
	}
}
