package bench

import (
	"errors"
	"fmt"
	"strings"

	"github.com/steady/steady/bench/internal/report"
)

var targets = []report.Target{
	// Cost.
	atMost("overhead", "tuned/get/allocs", 0),
	atMost("overhead", "tuned/post1k/allocs", 6),
	atMost("overhead", "tuned/get-timeout/allocs", 6),
	timesRehttp("tuned/get/ns", 1),
	timesRehttp("tuned/post1k/ns", 1),
	timesRehttp("tuned/get-timeout/ns", 1),
	timesRehttp("tuned/parallel/x_bare", 1.4),
	atMost("memory", "tuned/stream/peak_MiB", 12),
	atMost("memory", "tuned/file/peak_MiB", 1),
	atLeast("memory", "tuned/file/survives_503", 1),
	atMost("headers", "tuned/api/allocs", 0),
	atMost("hosts", "tuned/10000/allocs", 0),
	atMost("hosts", "tuned/10000/x_10", 2),
	atMost("waiting", "defaults/*/x_100", 2),

	// Faults.
	atLeast("flaky", "defaults/5pct*/ok_pct", 99.99),
	atLeast("flaky", "defaults/20pct*/ok_pct", 99.9),
	atLeast("flaky", "defaults/50pct*/ok_pct", 96),
	atMost("flaky", "defaults/20pct*/p99_ms", 650),
	atMost("blip", "defaults/failed", 0),
	atMost("blip", "defaults/unclosed_bodies", 0),
	atMost("outage", "defaults/*/attempts", 0.06),
	atMost("outage", "defaults/*/recover_s", 0.5),
	atLeast("overload", "defaults/goodput_pct", 91),
	atMost("overload", "defaults/recover_s", 4),
	atMost("ratelimit", "defaults/*/failed", 0),
	atMost("ratelimit", "defaults/*/429_per_ok", 0.25),
	atMost("ratelimit", "defaults/*/x_ideal", 1.06),
	atMost("smallpool", "defaults/4-*/failed", 6),
	atMost("smallpool", "defaults/16-*/failed", 0),
	atMost("slowhost", "defaults/*/recover_s", 5),
	atMost("tail", "hedge-auto/p99_ms", 25),
	atMost("tail", "hedge-auto/extra_load_pct", 5),
	atLeast("badroute", "defaults/*/healthy_ok_pct", 99.9),
	atMost("badroute", "defaults/host/bad_attempts", 0.1),
	atMost("lostresponse", "defaults/*-A/duplicates", 0),
	atMost("lostresponse", "defaults/*-A/failed", 0),

	// The settings that the docs advise must do what they are advised for.
	atLeast("memory", "remedy/stream/survives_503", 1),
	atMost("memory", "remedy/stream/peak_MiB", 12),
	atMost("overdemand", "remedy/p50_ms", 12),
	atMost("random429", "*/*/p50_ms", 20),
	atMost("hiddenlimit", "remedy/others_p99_ms", 12),
	atLeast("failingroute", "remedy/*/healthy_ok_pct", 99.9),
	atLeast("restart", "remedy/*/goodput_pct", 97),
	atMost("shedding", "remedy/attempts", 1),
	atLeast("mostlyfailing", "remedy/70pct/ok_pct", 76),
	atLeast("mostlyfailing", "remedy/90pct/ok_pct", 34),
	atLeast("quietblip", "remedy/ok_pct", 99.5),
	atMost("highlimit", "remedy/*/x_ideal", 1.06),
	atMost("longline", "remedy/failed", 0),
	atMost("longwindow", "remedy/failed", 0),
	atMost("lowlimit", "remedy/failed", 0),
	atLeast("manyclients", "remedy/*/goodput_pct", 89),
	atMost("slowhost", "remedy/*/failed_after", 0),
	atMost("slowfailure", "remedy/p50_ms", 12),
	atLeast("outageend", "remedy/ok_pct", 99),
	atMost("hang", "remedy/attempts", 0.06),
}

func atMost(measure, metric string, bound float64) report.Target {
	return report.Target{Measure: measure, Metric: metric, Goal: report.AtMost, Bound: bound}
}

func atLeast(measure, metric string, bound float64) report.Target {
	return report.Target{Measure: measure, Metric: metric, Goal: report.AtLeast, Bound: bound}
}

// timesRehttp is at most a multiple of the cheapest peer's overhead in the same run.
func timesRehttp(metric string, times float64) report.Target {
	t := atMost("overhead", metric, times)
	t.Peer = "rehttp"
	return t
}

func checkTargets() error {
	v := results.Check(ours.Name, targets)
	fmt.Printf("\n%d of %d targets hold\n", v.Held, v.Held+len(v.Missed))
	for _, s := range v.Unchecked {
		fmt.Println("not checked:", s)
	}
	if len(v.Missed) > 0 {
		return errors.New("missed: " + strings.Join(v.Missed, "\nmissed: "))
	}
	return nil
}
