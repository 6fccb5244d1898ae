package bench

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"testing"
)

// needSteady skips a measure of state that only steady keeps.
func needSteady(t *testing.T) {
	if !slices.ContainsFunc(selected(t), func(s subject) bool { return s.Name == ours.Name }) {
		t.Skip("steady was left out")
	}
}

func TestCostHosts(t *testing.T) {
	needSteady(t)
	to := func(hosts int) []*http.Request {
		reqs := make([]*http.Request, hosts)
		for i := range reqs {
			reqs[i] = newCall(t.Context(), 0, http.MethodGet, fmt.Sprintf("http://h%05d.test/ok", i), nil)
		}
		return reqs
	}
	// The requests are made up front, so that every workload has the same heap.
	all := to(40_000)
	round := func(name string, known, timed []*http.Request) workload {
		return workload{name, false, func(s subject) testing.BenchmarkResult {
			rt := s.New(noop, tuned.config)
			for _, r := range known {
				again(rt, r)
			}
			return inTurn(t, rt, true, timed...)
		}}
	}
	parallel := func(name string, reqs []*http.Request) workload {
		return workload{name, false, func(s subject) testing.BenchmarkResult { return atOnce(t, s.New(noop, tuned.config), reqs...) }}
	}
	rows, whole := compare(t, []subject{bare, ours}, []workload{
		round("10", all[:10], all[:10]),
		round("10000", all[:10_000], all[:10_000]),
		round("crawler", all[:10_000], all[10_000:]), // the table is full, and no call finds its host in it
		parallel("parallel-one", all[:1]),
		parallel("parallel-own", all[:runtime.GOMAXPROCS(0)]),
	})
	rows[0].Put("10000/x_10", none)
	rows[1].Put("10000/x_10", whole["10000"]/whole["10"])
	publish(t, "hosts", rows)
}
