package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Worst formats a subject's worst figure over the seeds. It reports false if
// there is none.
func (rs Results) Worst(measure, subject, metric string, g Goal) (string, bool) {
	worst, found := math.NaN(), false
	for _, f := range rs {
		if f.measure == measure && f.subject == subject && f.metric == metric {
			found = true
			if math.IsNaN(worst) || !math.IsNaN(f.value) && g.met(worst, f.value) {
				worst = f.value
			}
		}
	}
	return rounded(worst, strings.HasSuffix(metric, "_pct")), found
}

// rounded drops the digits that differ from run to run. It keeps two, and a third
// where the distance from 1 or from 100% is the point.
func rounded(v float64, percent bool) string {
	if v == 0 || math.IsNaN(v) || math.IsInf(v, 0) {
		return format(v)
	}
	digits := 2
	switch {
	case percent && v > 95 && v < 100:
		v, digits = min(v, 99.9), 3 // 100 means every call
	case !percent && v > 1 && v < 2:
		digits = 3
	}
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', digits, 64), 64) // cannot fail
	return strconv.FormatFloat(v, 'f', -1, 64)
}

// Markdown lays out a table whose first line is its header.
func Markdown(lines [][]string) string {
	var out strings.Builder
	for i, cells := range lines {
		fmt.Fprintf(&out, "| %s |\n", strings.Join(cells, " | "))
		if i == 0 {
			fmt.Fprintf(&out, "|---|%s\n", strings.Repeat("--:|", len(cells)-1))
		}
	}
	return out.String()
}

// Splice replaces what stands between <!-- name --> and <!-- /name --> in doc.
func Splice(doc, name, text string) (string, error) {
	start, end := "<!-- "+name+" -->", "<!-- /"+name+" -->"
	before, rest, _ := strings.Cut(doc, start)
	_, after, ok := strings.Cut(rest, end)
	if !ok {
		return "", fmt.Errorf("no %s followed by %s", start, end)
	}
	return before + start + "\n" + text + end + after, nil
}
