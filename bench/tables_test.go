package bench

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/steady/steady/bench/internal/report"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	low  = report.AtMost
	high = report.AtLeast
)

// A line is one metric in a table of the docs.
type line struct {
	label, measure, metric string
	better                 report.Goal
}

var surveyTotals = []line{
	{"Beaten, % of worlds", "survey", "all/beaten_pct", low},
	{"Harmed, % of worlds", "survey", "all/harmed_pct", low},
	{"Calls that succeed, %", "survey", "all/ok_pct", high},
	{"Requests a call", "survey", "all/requests", low},
}

func familyLines() (lines []line) {
	for _, f := range families {
		lines = append(lines, line{label: f.label + " (`" + f.name + "`)", measure: "survey", metric: f.name + "/"})
	}
	return lines
}

var faultLines = []line{
	{"20% of attempts fail: calls that succeed, %", "flaky", "defaults/20pct@200/ok_pct", high},
	{"… p99, ms", "flaky", "defaults/20pct@200/p99_ms", low},
	{"50% of attempts fail: calls that succeed, %", "flaky", "defaults/50pct@200/ok_pct", high},
	{"1 s blip: failed calls", "blip", "defaults/failed", low},
	{"60 s outage: requests a call", "outage", "defaults/60s/attempts", low},
	{"… recovery, s", "outage", "defaults/60s/recover_s", low},
	{"67.5 s outage: recovery, s", "outage", "defaults/67.5s/recover_s", low},
	{"Overload: calls that succeed, %", "overload", "defaults/goodput_pct", high},
	{"… recovery, s", "overload", "defaults/recover_s", low},
	{"Rate limit: failed jobs", "ratelimit", "defaults/bucket-once/failed", low},
	{"… 429s a success", "ratelimit", "defaults/bucket-once/429_per_ok", low},
	{"… time over the ideal, if failed jobs are redone", "ratelimit", "defaults/bucket-redo/x_ideal", low},
	{"4 workers, 2/s and no hint: failed jobs of 300", "smallpool", "defaults/4-bucket-2/failed", low},
	{"… 429s a success", "smallpool", "defaults/4-bucket-2/429_per_ok", low},
	{"2% of attempts take 1 s, hedging on: p99, ms", "tail", "hedge-auto/p99_ms", low},
	{"… extra load, %", "tail", "hedge-auto/extra_load_pct", low},
	{"A dead host and a failing route: other calls that succeed, %", "badroute", "defaults/both/healthy_ok_pct", high},
	{"5% of responses to POSTs lost: failed calls", "lostresponse", "defaults/nokey-A/failed", low},
	{"… run twice, if the server honours keys", "lostresponse", "defaults/nokey-A/duplicates", low},
}

var costLines = []line{
	{"GET, ns", "overhead", "tuned/get/ns", low},
	{"… allocations", "overhead", "tuned/get/allocs", low},
	{"GET with a credential, and a quota in the response, ns", "headers", "tuned/api/ns", low},
	{"… allocations", "headers", "tuned/api/allocs", low},
	{"The same with a strong ETag, so resumable, ns", "headers", "tuned/resumable/ns", low},
	{"… allocations", "headers", "tuned/resumable/allocs", low},
	{"GET with an attempt timeout, ns", "overhead", "tuned/get-timeout/ns", low},
	{"… allocations", "overhead", "tuned/get-timeout/allocs", low},
	{"POST of 1 KiB, ns", "overhead", "tuned/post1k/ns", low},
	{"… allocations", "overhead", "tuned/post1k/allocs", low},
	{"GETs to one host on all CPUs, ns", "overhead", "tuned/parallel/ns", low},
	{"Call refused by an open breaker, ns in all", "overhead", "tuned/reject/ns", low},
	{"Loopback throughput, as a share of bare's", "throughput", "tuned/x_bare", high},
	{"Upload of a 256 MiB stream, peak heap in MiB", "memory", "tuned/stream/peak_MiB", low},
	{"… survives a 503 (1 is yes)", "memory", "tuned/stream/survives_503", high},
	{"Upload of a 256 MiB file, peak heap in MiB", "memory", "tuned/file/peak_MiB", low},
	{"… survives a 503 (1 is yes)", "memory", "tuned/file/survives_503", high},
}

var hostLines = []line{
	{"10 hosts", "hosts", "tuned/10/", low},
	{"10,000 hosts", "hosts", "tuned/10000/", low},
	{"A crawler: a new host for each call, and the table full", "hosts", "tuned/crawler/", low},
	{"All CPUs, one host", "hosts", "tuned/parallel-one/", low},
	{"All CPUs, a host each", "hosts", "tuned/parallel-own/", low},
}

var waitingLines = []line{
	{"Held by the breaker", "waiting", "defaults/held/", low},
	{"Paced after 429s", "waiting", "defaults/paced/", low},
	{"Queued under `Limit.Rate`", "waiting", "defaults/rate/", low},
	{"Queued under `Limit.Concurrent`", "waiting", "defaults/concurrent/", low},
}

var weakLines = []line{
	{"The first 5 s of an outage: median time to fail, ms", "slowfailure", "p50_ms", low},
	{"The last 5 s of a 20 s outage: calls that succeed, %", "outageend", "ok_pct", high},
	{"A limit on one tenant, named in a header: the others' p99, ms", "hiddenlimit", "others_p99_ms", low},
	{"A 3 s restart at 80% load: calls that succeed, %", "restart", "1-clients/goodput_pct", high},
	{"Demand 10% over capacity, shed by 503: requests a call", "shedding", "attempts", low},
	{"70% of attempts fail: calls that succeed, %", "mostlyfailing", "70pct/ok_pct", high},
	{"90% of attempts fail: calls that succeed, %", "mostlyfailing", "90pct/ok_pct", high},
	{"A 3 s blip at 1 call/s: calls in it that succeed, %", "quietblip", "ok_pct", high},
	{"200 workers, 500 requests in each 1 s window: time over the ideal", "highlimit", "window/x_ideal", low},
	{"20 workers, and 429s to half of all attempts at random: time for 400 jobs, s", "fewworkers", "time_s", low},
	{"Overload with 500 clients: calls that succeed, %", "manyclients", "500-clients/goodput_pct", high},
	{"Calls take 30 s: recovery after a minute of 503s, s", "slowhost", "503/recover_s", low},
	{"Calls take 30 s, and hang for a minute: calls that succeed, %", "slowhost", "hang/ok_pct", high},
	{"A 30 s hang with no attempt timeout: requests a call", "hang", "attempts", low},
}

// A column shows one subject's figure for each line's metric, between a prefix
// and a suffix.
type column struct {
	title, subject, prefix, suffix string
	second                         string // the suffix of another figure for the same cell
	remedy                         bool   // the remedy's text follows the figure
}

// A table stands in docs/performance.md between markers with its name.
type table struct {
	name    string
	caption func() string
	columns []column
	lines   []line
}

// columnsOf has a column for each subject, with steady's first.
func columnsOf(subjects []subject, suffix, second string) []column {
	columns := []column{{title: "**steady**", subject: ours.Name, suffix: suffix, second: second}}
	for _, s := range subjects {
		if s.Name != ours.Name {
			columns = append(columns, column{title: strings.ReplaceAll(s.Name, "+", " + "), subject: s.Name, suffix: suffix, second: second})
		}
	}
	return columns
}

func tables() []table {
	all := columnsOf(everyone, "", "")
	return []table{
		{"survey", surveyCaption, columnsOf(surveyed, "", ""), surveyTotals},
		{"families", nil, append(columnsOf(surveyed, "ok_pct", "requests"),
			column{title: "steady beaten, %", subject: ours.Name, suffix: "beaten_pct"}), familyLines()},
		{"faults", seedCaption, all, faultLines},
		{"weak", seedCaption, []column{
			{title: "**steady**", subject: ours.Name, prefix: "defaults/"},
			{title: bare.Name, subject: bare.Name, prefix: "defaults/"},
			{title: retryable.Name, subject: retryable.Name, prefix: "defaults/"},
			{title: "steady, with a setting", subject: ours.Name, prefix: "remedy/", remedy: true},
		}, weakLines},
		{"cost", machineCaption, all, costLines},
		{"hosts", nil, []column{
			{title: "bare, ns", subject: bare.Name, suffix: "ns"},
			{title: "steady adds, ns", subject: ours.Name, suffix: "ns"},
			{title: "and allocations", subject: ours.Name, suffix: "allocs"},
		}, hostLines},
		{"waiting", nil, []column{
			{title: "100 waiting, ns", subject: ours.Name, suffix: "100_ns"},
			{title: "10,000 waiting, ns", subject: ours.Name, suffix: "10000_ns"},
		}, waitingLines},
	}
}

func seedList() string { return strings.ReplaceAll(strings.Trim(fmt.Sprint(seeds), "[]"), " ", ", ") }

func seedCaption() string { return "Each figure is the worst of seeds " + seedList() + "." }

func surveyCaption() string {
	return fmt.Sprintf("%d worlds, from seeds %s.", surveySize(), seedList())
}

// loadAtStart shows whether the machine was quiet. Only Linux has it.
var loadAtStart, _ = os.ReadFile("/proc/loadavg")

func machineCaption() string {
	cpu := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux names its CPU there
	if m := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(info); m != nil {
		cpu = string(m[1])
	}
	text := fmt.Sprintf("Measured on %d CPUs (%s), %s, %s.", runtime.GOMAXPROCS(0), cpu, runtime.GOOS, runtime.Version())
	if load, _, ok := bytes.Cut(loadAtStart, []byte(" ")); ok {
		text += fmt.Sprintf(" The load average at the start was %s.", load)
	}
	return text
}

// markdown fails if one of the table's figures was not measured.
func (t table) markdown() (string, error) {
	lines := [][]string{{""}}
	for _, c := range t.columns {
		lines[0] = append(lines[0], c.title)
	}
	for _, l := range t.lines {
		cells := []string{l.label}
		for _, c := range t.columns {
			metric := c.prefix + l.metric + c.suffix
			text, ok := results.Worst(l.measure, c.subject, metric, l.better)
			if !ok {
				return "", fmt.Errorf("no figure of %s for %s %s", c.subject, l.measure, metric)
			}
			if second, ok := results.Worst(l.measure, c.subject, l.metric+c.second, l.better); ok && c.second != "" {
				text += " / " + second
			}
			if c.remedy {
				text += " with " + remedies[l.measure]
			}
			cells = append(cells, text)
		}
		lines = append(lines, cells)
	}
	text := report.Markdown(lines) + "\n"
	if t.caption != nil {
		text += t.caption() + "\n"
	}
	return text, nil
}

// writeTables rewrites the tables. A filtered run leaves those that it cannot fill.
func writeTables() error {
	if *docs == "" {
		return nil
	}
	path := filepath.Join(*docs, "performance.md")
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	doc, filtered := string(data), len(only) > 0 || flag.Lookup("test.run").Value.String() != ""
	for _, t := range tables() {
		text, err := t.markdown()
		if err != nil && filtered {
			continue
		}
		if err == nil {
			doc, err = report.Splice(doc, t.name, text)
		}
		if err != nil {
			return fmt.Errorf("%s, table %s: %w", path, t.name, err)
		}
		fmt.Printf("wrote table %s in %s\n", t.name, path)
	}
	return os.WriteFile(path, []byte(doc), 0o644)
}

func TestDocsHaveEveryTable(t *testing.T) {
	doc, err := os.ReadFile("../docs/performance.md")
	require.NoError(t, err)
	for _, table := range tables() {
		_, err := report.Splice(string(doc), table.name, "")
		assert.NoError(t, err)
	}
}
