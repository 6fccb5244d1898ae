package report

import (
	"fmt"
	"math"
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
	return format(worst), found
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
