// Package report keeps the figures of a run, checks them against targets and
// lays them out as tables.
package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
)

// A Row is the figures of one subject under one setting. Among them, +Inf
// means never and NaN that the metric does not apply.
type Row struct {
	Subject, Setting string
	metrics          []string
	values           []float64
}

// Put adds a figure. A metric may be "case/name", to group columns.
func (r *Row) Put(metric string, v float64) {
	r.metrics, r.values = append(r.metrics, metric), append(r.values, v)
}

// Empty reports whether the row has no figure.
func (r *Row) Empty() bool { return len(r.metrics) == 0 }

// Results is the figures of a run, in the order in which they were taken.
type Results []figure

type figure struct {
	measure, subject string
	metric           string // "setting/case/name"
	seed             uint64
	value            float64
}

// AllSeeds stands for the seed of figures that were taken over every seed together.
const AllSeeds = math.MaxUint64

// Add keeps the rows of one measure under one seed.
func (rs *Results) Add(measure string, seed uint64, rows []*Row) {
	for _, r := range rows {
		for i, v := range r.values {
			*rs = append(*rs, figure{measure, r.Subject, r.Setting + "/" + r.metrics[i], seed, v})
		}
	}
}

// Text lays out rows that have the same metrics, for a terminal.
func Text(rows []*Row) string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	cases, names, last := "\t", "subject\tsetting", ""
	for _, m := range rows[0].metrics {
		i := strings.LastIndex(m, "/")
		cases += "\t"
		if c := m[:max(i, 0)]; c != last {
			cases, last = cases+c, c
		}
		names += "\t" + m[i+1:]
	}
	if last != "" {
		fmt.Fprintln(w, cases)
	}
	fmt.Fprintln(w, names)
	for _, r := range rows {
		fmt.Fprintf(w, "%s\t%s", r.Subject, r.Setting)
		for _, v := range r.values {
			fmt.Fprintf(w, "\t%s", format(v))
		}
		fmt.Fprintln(w)
	}
	w.Flush()
	return out.String()
}

func format(v float64) string {
	switch a := math.Abs(v); {
	case math.IsNaN(v):
		return "-"
	case math.IsInf(v, 0):
		return "never"
	case a > 100 || v == math.Trunc(v):
		return strconv.FormatFloat(v, 'f', 0, 64)
	case a < 0.1:
		return strconv.FormatFloat(v, 'f', 3, 64)
	}
	return strconv.FormatFloat(v, 'f', 2, 64)
}
