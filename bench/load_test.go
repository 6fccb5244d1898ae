package bench

import (
	"cmp"
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// consume reads and closes a response. Success is a 200 with its whole body.
func consume(resp *http.Response, err error) bool {
	if err != nil {
		return false
	}
	n, err := io.Copy(io.Discard, resp.Body)
	resp.Body.Close()
	return err == nil && resp.StatusCode == http.StatusOK && n == int64(len(payload))
}

func newCall(ctx context.Context, id int, method, url string, body io.Reader) *http.Request {
	r, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	r.Header.Set(callHeader, strconv.Itoa(id))
	return r
}

func send(rt http.RoundTripper, r *http.Request) bool {
	return consume((&http.Client{Transport: rt}).Do(r))
}

// A caller makes call id and says whether it succeeded.
type caller func(ctx context.Context, id int) bool

func get(rt http.RoundTripper) caller {
	return func(ctx context.Context, id int) bool { return send(rt, newCall(ctx, id, http.MethodGet, simURL, nil)) }
}

type call struct {
	at, took time.Duration
	ok       bool
}

// calls are in order of arrival; the index is the call's id.
type calls []call

// anyOf gives each call to one of the callers, at random.
func anyOf(callers []caller) caller {
	return func(ctx context.Context, id int) bool {
		return callers[int(draw(drawClient, id, 0)*float64(len(callers)))](ctx, id)
	}
}

// arrivals are rate*length calls that start as a Poisson process, whatever
// becomes of earlier ones.
type arrivals struct {
	rate             float64
	length, deadline time.Duration
	rateAt           func(time.Duration) float64 // if the rate varies
	stream           uint64                      // of random numbers
}

func openLoop(rate float64, length time.Duration, do caller) calls {
	return arrivals{rate: rate, length: length, deadline: callDeadline}.run(do)
}

// run returns when every call has ended.
func (a arrivals) run(do caller) calls {
	rng := rand.New(rand.NewPCG(seed, a.stream))
	cs := make(calls, int(a.rate*a.length.Seconds()))
	start := time.Now()
	var wg sync.WaitGroup
	for id := range cs {
		rate := a.rate
		if a.rateAt != nil {
			rate = a.rateAt(time.Since(start))
		}
		time.Sleep(seconds(rng.ExpFloat64() / rate))
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), a.deadline)
			defer cancel()
			at := time.Since(start)
			ok := do(ctx, id)
			cs[id] = call{at, time.Since(start) - at, ok}
		})
	}
	wg.Wait()
	return cs
}

func (cs calls) where(keep func(id int, c call) bool) (out calls) {
	for id, c := range cs {
		if keep(id, c) {
			out = append(out, c)
		}
	}
	return out
}

func (cs calls) started(from, to time.Duration) calls {
	return cs.where(func(_ int, c call) bool { return c.at >= from && c.at < to })
}

func (cs calls) failed() int { return len(cs.where(func(_ int, c call) bool { return !c.ok })) }

func (cs calls) okPct() float64 { return 100 * ratio(len(cs)-cs.failed(), len(cs)) }

// latency is a quantile in ms over successful calls: fast rejections earn nothing.
func (cs calls) latency(q float64) float64 {
	var ms []float64
	for _, c := range cs {
		if c.ok {
			ms = append(ms, c.took.Seconds()*1000)
		}
	}
	return quantile(ms, q)
}

// recovery is the seconds after from, in steps of 0.1, from which on 99% of
// the calls started in every 1 s window succeed. It must hold for the last
// 10 s of the run at least.
func (cs calls) recovery(from time.Duration) float64 {
	const step, perWindow = 100 * time.Millisecond, 10
	n := int((cs[len(cs)-1].at-from)/step) + 1
	all, bad := make([]int, n), make([]int, n)
	for _, c := range cs {
		if c.at >= from {
			i := (c.at - from) / step
			all[i]++
			if !c.ok {
				bad[i]++
			}
		}
	}
	first := 0
	for i := 0; i+perWindow <= n; i++ {
		a, b := 0, 0
		for j := i; j < i+perWindow; j++ {
			a, b = a+all[j], b+bad[j]
		}
		if b*100 > a {
			first = i + 1
		}
	}
	if first > n-10*perWindow {
		return never
	}
	return float64(first) / perWindow
}

// A batch is jobs shared by workers, each of which makes one call at a time.
type batch struct {
	workers, jobs int
	deadline      time.Duration // of each call; 0 is none
	redo          bool          // a failed call is made again after 100 ms, not lost
	ramp          time.Duration // over which the workers start
	giveUp        time.Duration // when the batch is cancelled; 0 is 10 minutes
}

// run returns the calls that succeeded and failed, and the seconds taken. The
// callers are dealt out to the workers.
func (b batch) run(callers ...caller) (done, failed int, span float64) {
	start := time.Now()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	guard := time.AfterFunc(cmp.Or(b.giveUp, 10*time.Minute), cancel) // not a deadline: the subject cannot see it
	var taken, ids, good, bad atomic.Int64
	try := func(do caller) bool {
		ctx := ctx
		if b.deadline > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, b.deadline)
			defer cancel()
		}
		return do(ctx, int(ids.Add(1)))
	}
	var wg sync.WaitGroup
	for worker := range b.workers {
		wg.Go(func() {
			time.Sleep(b.ramp / time.Duration(b.workers) * time.Duration(worker))
			for taken.Add(1) <= int64(b.jobs) {
				for ctx.Err() == nil {
					if try(callers[worker%len(callers)]) {
						good.Add(1)
						break
					}
					bad.Add(1)
					if !b.redo {
						break
					}
					time.Sleep(100 * time.Millisecond)
				}
			}
		})
	}
	wg.Wait()
	span = time.Since(start).Seconds()
	if !guard.Stop() {
		span = never
	}
	return int(good.Load()), int(bad.Load()), span
}

// quantile is the nearest-rank q-quantile.
func quantile(xs []float64, q float64) float64 {
	if len(xs) == 0 {
		return none
	}
	return slices.Sorted(slices.Values(xs))[int(math.Ceil(q*float64(len(xs))))-1]
}

func median(xs []float64) float64 { return quantile(xs, 0.5) }

func ratio(a, b int) float64 {
	if b == 0 {
		return none
	}
	return float64(a) / float64(b)
}

var (
	never = math.Inf(1)
	none  = math.NaN() // does not apply
)
