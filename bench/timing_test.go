package bench

import (
	"flag"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady/bench/internal/report"
	"github.com/stretchr/testify/require"
)

// answer drains the request and returns a fresh response.
func answer(r *http.Request, status int) *http.Response {
	if r.Body != nil {
		_, _ = io.Copy(io.Discard, r.Body)
		r.Body.Close()
	}
	return newResponse(r, status, io.NopCloser(strings.NewReader(payload)))
}

// usualHeader is shared by all responses, so that building it is not timed.
var usualHeader = http.Header{
	"Cache-Control":             {"private, max-age=60"},
	"Connection":                {"keep-alive"},
	"Content-Length":            {strconv.Itoa(len(payload))},
	"Content-Type":              {"application/json; charset=utf-8"},
	"Date":                      {time.Now().UTC().Format(http.TimeFormat)},
	"Server":                    {"nginx"},
	"Strict-Transport-Security": {"max-age=31536000"},
	"Vary":                      {"Accept, Authorization"},
	"X-Content-Type-Options":    {"nosniff"},
	"X-Request-Id":              {"5f0c9a7e-1b2d-4c3e-8f4a-6d7e8f9a0b1c"},
}

// answering is a base that does nothing but answer 200 with header.
func answering(header http.Header) http.RoundTripper {
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		resp := answer(r, http.StatusOK)
		resp.Header = header
		return resp, nil
	})
}

var noop = answering(usualHeader)

// again sends a copy of r, as some subjects write to the request.
func again(rt http.RoundTripper, r *http.Request) bool {
	r = r.WithContext(r.Context())
	if r.GetBody != nil {
		r.Body, _ = r.GetBody()
	}
	return consume(rt.RoundTrip(r))
}

// inTurn times sending the requests, one after the other and over and over.
// Each call must succeed, or each must fail.
func inTurn(t *testing.T, rt http.RoundTripper, succeed bool, reqs ...*http.Request) testing.BenchmarkResult {
	wrong := false
	res := testing.Benchmark(func(b *testing.B) {
		i := 0
		for b.Loop() {
			wrong = again(rt, reqs[i]) != succeed || wrong
			if i++; i == len(reqs) {
				i = 0
			}
		}
	})
	require.False(t, wrong, "a timed call did not end with ok=%v", succeed)
	return res
}

// atOnce times a goroutine on each CPU. They share out the requests.
func atOnce(t *testing.T, rt http.RoundTripper, reqs ...*http.Request) testing.BenchmarkResult {
	var wrong atomic.Bool
	var next atomic.Int64
	res := testing.Benchmark(func(b *testing.B) {
		b.RunParallel(func(pb *testing.PB) {
			r := reqs[int(next.Add(1))%len(reqs)]
			for pb.Next() {
				if !again(rt, r) {
					wrong.Store(true)
				}
			}
		})
	})
	require.False(t, wrong.Load(), "a timed call failed")
	return res
}

// A workload is one kind of call to be timed.
type workload struct {
	name     string
	absolute bool                                  // bare is not subtracted
	run      func(subject) testing.BenchmarkResult // zero if it does not apply
}

// compare returns a row for each subject, of which bare is the first: medians
// of interleaved rounds, less bare's. It also returns the last subject's ns for
// each workload, with nothing subtracted.
func compare(t *testing.T, subjects []subject, workloads []workload) ([]*report.Row, map[string]float64) {
	const rounds = 9
	require.NoError(t, flag.Set("test.benchtime", "30ms"))
	rows, whole := make([]*report.Row, len(subjects)), map[string]float64{}
	for i, s := range subjects {
		rows[i] = &report.Row{Subject: s.Name, Setting: tuned.name}
	}
	for _, k := range workloads {
		got := make([][3][]float64, len(subjects)) // ns, B, allocs
		for round := range rounds {
			for j := range subjects {
				i := (j + round) % len(subjects)
				if r := k.run(subjects[i]); r.N > 0 {
					for m, v := range []float64{float64(r.T) / float64(r.N), float64(r.AllocedBytesPerOp()), float64(r.AllocsPerOp())} {
						got[i][m] = append(got[i][m], v)
					}
				}
			}
		}
		for i, r := range rows {
			for m, name := range []string{"ns", "B", "allocs"} {
				v := median(got[i][m])
				if i > 0 && !k.absolute {
					v -= median(got[0][m])
				}
				r.Put(k.name+"/"+name, v)
			}
			whole[k.name] = median(got[i][0])
			if !k.absolute {
				r.Put(k.name+"/x_bare", whole[k.name]/median(got[0][0]))
			}
		}
	}
	return rows, whole
}
