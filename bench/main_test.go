package bench

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/steady/steady/bench/internal/report"
)

var (
	measuring = flag.Bool("measure", false, "run the measures, and check the targets")
	docs      = flag.String("docs", "", "directory whose plots and performance.md are to be rewritten")
	seeds     = []uint64{1}
	only      []string

	results report.Results
)

func TestMain(m *testing.M) {
	flag.Func("seeds", "seeds of the simulations, with commas between (default 1)", parseSeeds)
	flag.Func("only", "subjects to run, with commas between (default all)", parseOnly)
	if m.Run() != 0 {
		os.Exit(1)
	}
	if *measuring {
		if err := errors.Join(writeTables(), checkTargets()); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	}
}

func parseSeeds(list string) error {
	seeds = nil
	for s := range strings.SplitSeq(list, ",") {
		n, err := strconv.ParseUint(strings.TrimSpace(s), 10, 64)
		if err != nil {
			return err
		}
		seeds = append(seeds, n)
	}
	seed = seeds[0]
	return nil
}

func parseOnly(list string) error {
	var known []string
	for _, s := range everyone {
		known = append(known, s.Name)
	}
	only = strings.Fields(strings.ReplaceAll(list, ",", " "))
	for _, name := range only {
		if !slices.Contains(known, name) {
			return fmt.Errorf("no subject %q: choose from %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

// publish prints a measure's table and keeps its figures.
func publish(t *testing.T, measure string, rows []*report.Row) {
	rows = slices.DeleteFunc(rows, (*report.Row).Empty) // left out by -run
	if t.Failed() || len(rows) == 0 {
		return
	}
	fmt.Printf("\n## %s (seed %d)\n%s", measure, seed, report.Text(rows))
	results.Add(measure, seed, rows)
}
