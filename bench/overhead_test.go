package bench

import (
	"bytes"
	"flag"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady/bench/internal/report"
)

// answer drains the request and returns a fresh response.
func answer(r *http.Request, status int) *http.Response {
	if r.Body != nil {
		io.Copy(io.Discard, r.Body)
		r.Body.Close()
	}
	return newResponse(r, status, io.NopCloser(strings.NewReader(payload)))
}

var noop = roundTripFunc(func(r *http.Request) (*http.Response, error) { return answer(r, 200), nil })

func TestOverhead(t *testing.T) {
	const rounds = 9
	subjects := bareFirst(t)
	defer flag.Set("test.benchtime", flag.Lookup("test.benchtime").Value.String())
	flag.Set("test.benchtime", "30ms")

	ctx := t.Context() // cancellable, as most callers' contexts are
	kib := make([]byte, 1024)
	getReq := newCall(ctx, 0, "GET", simURL, nil)
	postReq := newCall(ctx, 0, "POST", simURL, bytes.NewReader(kib))
	// Each call gets its own copy, as some subjects write to the request.
	doGet := func(rt http.RoundTripper) bool { return consume(rt.RoundTrip(getReq.WithContext(ctx))) }
	doPost := func(rt http.RoundTripper) bool {
		r := postReq.WithContext(ctx)
		r.Body, _ = r.GetBody()
		return consume(rt.RoundTrip(r))
	}
	bench := func(rt http.RoundTripper, do func(http.RoundTripper) bool, parallel, want bool) *testing.BenchmarkResult {
		var wrong atomic.Bool
		res := testing.Benchmark(func(b *testing.B) {
			if parallel {
				b.RunParallel(func(pb *testing.PB) {
					for pb.Next() {
						if do(rt) != want {
							wrong.Store(true)
						}
					}
				})
				return
			}
			for b.Loop() {
				if do(rt) != want {
					wrong.Store(true)
				}
			}
		})
		if wrong.Load() {
			t.Errorf("a benchmarked call did not end with ok=%v", want)
		}
		return &res
	}
	// reject fails calls until the subject stops passing them on, if it does.
	noBreaker := map[string]bool{}
	reject := func(s subject) *testing.BenchmarkResult {
		if noBreaker[s.Name] {
			return nil
		}
		var hits atomic.Int64
		cfg := tuned.config
		cfg.BaseDelay, cfg.MaxDelay, cfg.FailFast = time.Microsecond, 10*time.Microsecond, true
		rt := s.New(roundTripFunc(func(r *http.Request) (*http.Response, error) {
			hits.Add(1)
			return answer(r, 503), nil
		}), cfg)
		for quiet, i := 0, 0; quiet < 20; i++ {
			if i == 500 {
				noBreaker[s.Name] = true
				return nil
			}
			doGet(rt)
			if quiet++; hits.Swap(0) > 0 {
				quiet = 0
			}
		}
		res := bench(rt, doGet, false, false)
		if n := hits.Load(); n*20 > int64(res.N) {
			t.Logf("%s: %d attempts passed the open breaker in %d calls", s.Name, n, res.N)
		}
		return res
	}
	timed := tuned.withTimeout("", sec).config
	cases := []struct {
		name     string
		absolute bool // bare is not subtracted
		run      func(subject) *testing.BenchmarkResult
	}{
		{"get", false, func(s subject) *testing.BenchmarkResult { return bench(s.New(noop, tuned.config), doGet, false, true) }},
		{"post1k", false, func(s subject) *testing.BenchmarkResult { return bench(s.New(noop, tuned.config), doPost, false, true) }},
		{"parallel", false, func(s subject) *testing.BenchmarkResult { return bench(s.New(noop, tuned.config), doGet, true, true) }},
		{"get-timeout", false, func(s subject) *testing.BenchmarkResult {
			if s.Name == bare.Name { // the timer is part of each subject's cost
				return bench(noop, doGet, false, true)
			}
			return bench(s.New(noop, timed), doGet, false, true)
		}},
		{"reject", true, reject},
	}

	rows := make([]*report.Row, len(subjects))
	for i, s := range subjects {
		rows[i] = &report.Row{Subject: s.Name, Setting: tuned.name}
	}
	for _, k := range cases {
		got := make([][3][]float64, len(subjects)) // ns, B, allocs
		for round := range rounds {
			for j := range subjects {
				i := (j + round) % len(subjects)
				if r := k.run(subjects[i]); r != nil {
					for m, v := range []float64{float64(r.T) / float64(r.N), float64(r.AllocedBytesPerOp()), float64(r.AllocsPerOp())} {
						got[i][m] = append(got[i][m], v)
					}
				}
			}
		}
		for i, r := range rows {
			for m, name := range []string{"ns", "B", "allocs"} {
				v := median(got[i][m])
				if i > 0 && !k.absolute { // bare's own row stays absolute
					v -= median(got[0][m])
				}
				r.Put(k.name+"/"+name, v)
			}
			if !k.absolute {
				r.Put(k.name+"/x_bare", median(got[i][0])/median(got[0][0]))
			}
		}
	}
	publish(t, "overhead", rows)
}
