//go:build unix

// Outbox measures both engines with fsync on, and prints each ratio beside its target.
// It exits with status 1 if one is missed.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

var (
	parent  = flag.String("dir", ".", "where to keep the files; not a tmpfs, which has no fsync")
	rounds  = flag.Int("rounds", 7, "rounds of each comparison; the median ratio is shown")
	count   = flag.Int("n", 2000, "requests in a round")
	backlog = flag.Int("backlog", 1_000_000, "the larger backlog; the smaller is a tenth of it")
	only    = flag.String("only", "enqueue,backlog,river,groups,search,upgrade", "what to measure")
	store   = flag.String("store", "", "file or pgoutbox: for groups, search and upgrade, measure only that engine")

	body   = bytes.Repeat([]byte("0123456789abcdef"), 16)
	missed bool
)

func main() {
	flag.Parse()
	if !slices.Contains([]string{"", "file", "pgoutbox"}, *store) {
		log.Fatalf("-store: no engine is called %q", *store)
	}
	dir := must(os.MkdirTemp(*parent, "bench-files-"))
	measure(dir)
	if missed {
		os.Exit(1)
	}
}

func measure(dir string) {
	defer os.RemoveAll(dir)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(http.StatusNoContent)
	}))
	defer server.Close()

	fmt.Print("| Measure | Figures | Result | Target | |\n|---|---|---|---|---|\n")
	for name := range strings.SplitSeq(*only, ",") {
		switch name {
		case "enqueue":
			measureEnqueue(dir, server.URL)
		case "backlog":
			measureBacklog(dir, server.URL)
		case "river":
			withPostgres(func(pool *pgxpool.Pool) { measureRiver(pool, server.URL) })
		case "groups":
			withPostgres(func(pool *pgxpool.Pool) { measureGroups(dir, pool, server.URL) })
		case "search":
			withPostgres(func(pool *pgxpool.Pool) { measureSearch(dir, pool) })
		case "upgrade":
			withPostgres(func(pool *pgxpool.Pool) { measureUpgrade(dir, pool) })
		default:
			log.Panicf("-only: no measure is called %q", name)
		}
	}
}

// A comparison is the median rate of each of two subjects, and the median of their ratios.
type comparison struct{ a, b, ratio float64 }

// compare runs a and b by turns, so that both meet the same disk and the same load.
func compare(a, b func() float64) comparison {
	a()
	b()
	var as, bs []float64
	for i := range *rounds {
		var x, y float64
		if i%2 == 0 {
			x, y = a(), b()
		} else {
			y, x = b(), a()
		}
		as, bs = append(as, x), append(bs, y)
	}
	return summarize(as, bs)
}

// summarize takes the rates of two subjects, round by round.
func summarize(as, bs []float64) comparison {
	ratios := make([]float64, len(as))
	for i := range as {
		ratios[i] = as[i] / bs[i]
	}
	return comparison{median(as), median(bs), median(ratios)}
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func (c comparison) atLeast(measure string, target float64) {
	row(measure, c.rates(), fmt.Sprintf("%.2f", c.ratio), fmt.Sprintf("at least %g", target), c.ratio >= target)
}

// costAtMost is for a comparison of a small store with a large one.
func (c comparison) costAtMost(measure string, target float64) {
	row(fmt.Sprintf("%s with %d entries, against %d", measure, *backlog, *backlog/10),
		comparison{a: c.b, b: c.a}.rates(), fmt.Sprintf("%.2f", c.ratio), fmt.Sprintf("at most %g", target), c.ratio <= target)
}

func (c comparison) rates() string { return fmt.Sprintf("%.0f/s and %.0f/s", c.a, c.b) }

func row(measure, figures, result, target string, met bool) {
	verdict := "met"
	if !met {
		verdict, missed = "MISSED", true
	}
	fmt.Printf("| %s | %s | %s | %s | %s |\n", measure, figures, result, target, verdict)
}

// repeat shares n calls of f among goroutines.
func repeat(n, goroutines int, f func()) {
	var (
		wg   sync.WaitGroup
		made atomic.Int64
	)
	for range goroutines {
		wg.Go(func() {
			for made.Add(1) <= int64(n) {
				f()
			}
		})
	}
	wg.Wait()
}

// rate is n over the seconds that f takes.
func rate(n int, f func()) float64 {
	start := time.Now()
	f()
	return float64(n) / time.Since(start).Seconds()
}

func post(url string) *http.Request {
	req := must(http.NewRequest(http.MethodPost, url+"/hooks/orders", bytes.NewReader(body)))
	req.Header.Set("Content-Type", "application/json")
	return req
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
