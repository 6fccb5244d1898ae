package report

import (
	"fmt"
	"path"
	"slices"
)

// Goal is the direction in which a figure is better.
type Goal string

// The goals.
const (
	AtMost  Goal = "<="
	AtLeast Goal = ">="
)

func (g Goal) met(v, bound float64) bool {
	if g == AtMost {
		return v <= bound
	}
	return v >= bound
}

// A Target bounds the figures of a measure, under every seed.
type Target struct {
	Measure string
	Metric  string // a pattern for [path.Match]
	Goal    Goal
	Bound   float64
	Peer    string // if set, Bound is a multiple of this subject's figure
}

// A Verdict is the outcome of [Results.Check].
type Verdict struct {
	Held      int
	Missed    []string
	Unchecked []string // for want of the peer
}

// Check holds the subject to the targets of the measures that it ran.
func (rs Results) Check(subject string, targets []Target) Verdict {
	var v Verdict
	for _, t := range targets {
		ran, found := false, false
		for _, f := range rs {
			if f.measure != t.Measure || f.subject != subject {
				continue
			}
			ran = true
			if ok, _ := path.Match(t.Metric, f.metric); ok { // a bad pattern finds no figure
				found = true
				v.judge(rs, t, f)
			}
		}
		if ran && !found {
			v.Missed = append(v.Missed, fmt.Sprintf("%s %s has no figure", t.Measure, t.Metric))
		}
	}
	return v
}

func (v *Verdict) judge(rs Results, t Target, f figure) {
	name, bound := f.measure+" "+f.metric, t.Bound
	if f.seed != AllSeeds {
		name += fmt.Sprintf(" (seed %d)", f.seed)
	}
	if t.Peer != "" {
		i := slices.IndexFunc(rs, func(p figure) bool {
			return p.subject == t.Peer && p.measure == f.measure && p.metric == f.metric && p.seed == f.seed
		})
		if i < 0 {
			v.Unchecked = append(v.Unchecked, name+" needs "+t.Peer)
			return
		}
		bound *= rs[i].value
	}
	if t.Goal.met(f.value, bound) {
		v.Held++
	} else {
		v.Missed = append(v.Missed, fmt.Sprintf("%s is %.6g, wanted %s %.6g", name, f.value, t.Goal, bound))
	}
}
