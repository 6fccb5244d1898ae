package bench

import (
	"errors"
	"fmt"
	"strings"

	"github.com/steady/steady/bench/internal/report"
)

var targets = []report.Target{
	// The survey.
	atMost("survey", "all/beaten_pct", 7),
	atMost("survey", "all/harmed_pct", 100.0/340),
	atLeast("survey", "flaky/ok_pct", 99.5),
	atLeast("survey", "blip/ok_pct", 99.9),
	atLeast("survey", "restart/ok_pct", 99.9),
	atMost("survey", "outage/requests", 0.96),
	atLeast("survey", "overload/ok_pct", 91.5),
	atLeast("survey", "bucket/ok_pct", 98.5),
	atMost("survey", "bucket/requests", 1.42),
	atMost("survey", "bucket/x_ideal_p90", 1.3),
	atLeast("survey", "window/ok_pct", 99),
	atMost("survey", "window/requests", 1.35),
	atMost("survey", "window/x_ideal_p90", 1.4),
	atLeast("survey", "quota/ok_pct", 99.4),
	atMost("survey", "quota/requests", 1.15),
	atMost("survey", "quota/x_ideal_p90", 1.3),
	atLeast("survey", "throttle503/ok_pct", 94),
	atLeast("survey", "concurrency/ok_pct", 98.5),
	atMost("survey", "concurrency/x_ideal_p90", 1.45),
	atLeast("survey", "random429/ok_pct", 99.3),
	atLeast("survey", "tokens/ok_pct", 97),
	atMost("survey", "tokens/requests", 1.45),
	atLeast("survey", "surge/ok_pct", 99.9),
	atLeast("survey", "impatient/ok_pct", 99.99),
	atMost("survey", "excess/requests", 1.15),
	atMost("survey", "tenant/requests", 1.1),
	atMost("survey", "poison/requests", 1.7),

	// Cost.
	atMost("overhead", "tuned/get/allocs", 0),
	atMost("overhead", "tuned/post1k/allocs", 6),
	atMost("overhead", "tuned/get-timeout/allocs", 6),
	timesRetryable("tuned/get/ns", 1.5),
	timesRetryable("tuned/post1k/ns", 1.5),
	timesRetryable("tuned/get-timeout/ns", 1.5),
	timesRetryable("tuned/parallel/x_bare", 1.8),
	atMost("memory", "tuned/stream/peak_MiB", 12),
	atMost("memory", "tuned/file/peak_MiB", 1),
	atLeast("memory", "tuned/file/survives_503", 1),
	atMost("headers", "tuned/api/allocs", 0),
	atMost("hosts", "tuned/10000/allocs", 0),

	// Cache misses alone can double these. A scan would multiply them by far more.
	atMost("hosts", "tuned/10000/x_10", 3),
	atMost("waiting", "defaults/*/x_100", 3),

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
	atLeast("restart", "remedy/*/goodput_pct", 97),
	atLeast("mostlyfailing", "remedy/70pct/ok_pct", 76),
	atLeast("mostlyfailing", "remedy/90pct/ok_pct", 34),
	atMost("slowhost", "remedy/*/failed_after", 0),
	atLeast("quietblip", "remedy/ok_pct", 99.5),
	atMost("highlimit", "remedy/*/x_ideal", 1.06),
	atLeast("manyclients", "remedy/*/goodput_pct", 89),
	atLeast("outageend", "remedy/ok_pct", 99),
	atMost("hang", "remedy/attempts", 0.06),
}

func atMost(measure, metric string, bound float64) report.Target {
	return report.Target{Measure: measure, Metric: metric, Goal: report.AtMost, Bound: bound}
}

func atLeast(measure, metric string, bound float64) report.Target {
	return report.Target{Measure: measure, Metric: metric, Goal: report.AtLeast, Bound: bound}
}

// timesRetryable is at most a multiple of go-retryablehttp's figure in the same run.
func timesRetryable(metric string, times float64) report.Target {
	t := atMost("overhead", metric, times)
	t.Peer = retryable.Name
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
