package bench

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/bench/internal/report"
	"github.com/stretchr/testify/assert"
)

const worldsPerFamily = 20 // for each seed

var surveyed = []subject{ours, bare, retryable, awsAdaptive}

// A trial is one world, and each subject's score in it.
type trial struct {
	*world
	family string
	seed   uint64
	scores map[string]score
}

// defeat says how another subject does clearly better than this one, if any does:
// time and requests beyond a rival's must buy successes.
func (tr trial) defeat(name string) string {
	own := tr.scores[name]
	for _, sub := range surveyed {
		rival := tr.scores[sub.Name]
		keepsUp := rival.okPct >= own.okPct-1
		hammers := tr.ailing && sub.Name != bare.Name
		switch {
		case !hammers && rival.okPct-own.okPct > max(1, chanceGap(own, rival)):
			return sub.Name + " has more successes"
		case keepsUp && own.seconds > 1.3*rival.seconds+0.25:
			return sub.Name + " is quicker"
		case keepsUp && own.requests > 1.3*rival.requests+0.1:
			return sub.Name + " sends less"
		}
	}
	return ""
}

// chanceGap is two standard errors of the difference in success, in points.
func chanceGap(a, b score) float64 {
	pct := (a.okPct + b.okPct) / 2
	return 2 * math.Sqrt(2*pct*(100-pct)/float64(a.calls))
}

func (tr trial) harms(name string) bool { return tr.scores[bare.Name].okPct-tr.scores[name].okPct > 5 }

func (tr trial) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "seed%d/%v\n", tr.seed, tr.world)
	for _, sub := range surveyed {
		fmt.Fprintf(&out, "  %-14s %v  %s\n", sub.Name, tr.scores[sub.Name], tr.defeat(sub.Name))
	}
	return out.String()
}

// survey plays the current seed's first n worlds of each family, or those that -run selects.
func survey(t *testing.T, n int) []trial {
	var trials []trial
	t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
		for _, f := range families {
			for i := range n {
				tr := trial{newWorld(f, i), f.name, seed, map[string]score{}}
				trials = append(trials, tr)
				t.Run(tr.name, func(t *testing.T) {
					t.Parallel()
					for _, sub := range surveyed {
						synctest.Test(t, func(*testing.T) {
							tr.scores[sub.Name] = tr.play(sub)
							time.Sleep(5 * time.Minute) // let abandoned attempts end
						})
					}
				})
			}
		}
	})
	return slices.DeleteFunc(trials, func(tr trial) bool { return len(tr.scores) == 0 })
}

// A summary is one subject's results over some trials. Success and requests are means over worlds.
type summary struct {
	worlds, beaten, harmed int
	okPct, requests        float64
	overIdeal              []float64 // a pool's time over the ideal, where a limit sets one
}

// allFamilies stands for the whole survey where a family is named.
const allFamilies = "all"

func summarise(trials []trial, family, name string) (s summary) {
	for _, tr := range trials {
		if family != allFamilies && tr.family != family {
			continue
		}
		own := tr.scores[name]
		s.worlds++
		s.okPct += own.okPct
		s.requests += own.requests
		if tr.defeat(name) != "" {
			s.beaten++
		}
		if tr.harms(name) {
			s.harmed++
		}
		if tr.idealTime > 0 {
			s.overIdeal = append(s.overIdeal, own.seconds/tr.idealTime)
		}
	}
	s.okPct /= float64(s.worlds)
	s.requests /= float64(s.worlds)
	return s
}

func surveyRows(trials []trial) (rows []*report.Row) {
	for _, f := range append(slices.Clone(families), family{name: allFamilies}) {
		for _, sub := range surveyed {
			s := summarise(trials, f.name, sub.Name)
			if s.worlds == 0 {
				continue
			}
			r := &report.Row{Subject: sub.Name, Setting: f.name}
			r.Put("beaten_pct", 100*ratio(s.beaten, s.worlds))
			r.Put("harmed_pct", 100*ratio(s.harmed, s.worlds))
			r.Put("ok_pct", s.okPct)
			r.Put("requests", s.requests)
			r.Put("x_ideal_p90", quantile(s.overIdeal, 0.9))
			rows = append(rows, r)
		}
	}
	return rows
}

// TestSurvey judges the worlds of all seeds together, as one seed has too few of a family.
func TestSurvey(t *testing.T) {
	needSteady(t)
	var trials []trial
	for _, seed = range seeds {
		trials = append(trials, survey(t, worldsPerFamily)...)
	}
	seed = seeds[0]
	whole := len(trials) == surveySize()
	for _, tr := range trials {
		if !whole || tr.defeat(ours.Name) != "" || tr.harms(ours.Name) {
			fmt.Printf("\n%v", tr)
		}
	}
	if len(trials) == 0 || t.Failed() {
		return
	}
	rows := surveyRows(trials)
	fmt.Printf("\n## survey (%d worlds)\n%s", len(trials), report.Text(rows))
	if whole {
		results.Add("survey", report.AllSeeds, rows)
		writePlot(t, "survey", surveyFigure(trials).SVG())
	}
}

func surveySize() int { return len(seeds) * len(families) * worldsPerFamily }

// TestNoHarm is a small survey for make test. Jitter tips a close world either
// way, so a few may be beaten.
func TestNoHarm(t *testing.T) {
	if *measuring {
		t.Skip("part of TestSurvey")
	}
	trials := survey(t, 4)
	var beaten []string
	for _, tr := range trials {
		assert.False(t, tr.harms(ours.Name), "harmed: %v", tr)
		if tr.defeat(ours.Name) != "" {
			beaten = append(beaten, tr.String())
		}
	}
	assert.LessOrEqual(t, len(beaten), 8, "beaten in:\n%s", strings.Join(beaten, ""))

	for _, f := range families {
		if !slices.ContainsFunc(trials, func(tr trial) bool { return tr.family == f.name && !tr.ailing }) {
			continue
		}
		own := summarise(trials, f.name, ours.Name)
		for _, peer := range surveyed {
			assert.Greater(t, own.okPct, summarise(trials, f.name, peer.Name).okPct-3, "success in %s, against %s", f.name, peer.Name)
		}
	}
}

func TestDefeatAndHarm(t *testing.T) {
	own := score{calls: 10_000, okPct: 90, requests: 2, seconds: 2}
	for name, k := range map[string]struct {
		rival  subject
		score  score
		ailing bool
		defeat string
		harmed bool
	}{
		"equal":                   {rival: bare, score: own},
		"under a point more":      {rival: bare, score: score{10_000, 90.9, 2, 2}},
		"more successes":          {rival: bare, score: score{10_000, 92, 9, 9}, defeat: "bare has more successes"},
		"far more":                {rival: bare, score: score{10_000, 95.1, 1, 2}, ailing: true, defeat: "bare has more successes", harmed: true},
		"by hammering":            {rival: retryable, score: score{10_000, 99, 4, 2}, ailing: true},
		"quicker":                 {rival: retryable, score: score{10_000, 89, 2, 1.3}, defeat: "retryablehttp is quicker"},
		"a little quicker":        {rival: retryable, score: score{10_000, 90, 2, 1.4}},
		"fewer requests":          {rival: awsAdaptive, score: score{10_000, 90, 1.4, 2}, defeat: "aws-adaptive sends less"},
		"cheaper, but fails more": {rival: bare, score: score{10_000, 88, 1, 0.1}},
	} {
		tr := trial{world: &world{ailing: k.ailing}, scores: map[string]score{ours.Name: own, k.rival.Name: k.score}}
		assert.Equal(t, k.defeat, tr.defeat(ours.Name), name)
		assert.Equal(t, k.harmed, tr.harms(ours.Name), name)
	}
	few := trial{world: &world{}, scores: map[string]score{ours.Name: {100, 90, 1, 1}, bare.Name: {100, 94, 1, 1}}}
	assert.Empty(t, few.defeat(ours.Name), "4 calls of 100 may be chance")
}
