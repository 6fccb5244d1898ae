package bench

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"
)

// A world is a random workload against a random server. It has either a service
// or a pool.
type world struct {
	name    string
	details []string
	luck    *rand.Rand // draws the parameters, and is not used in a run
	firstID int        // of its calls, so that no two worlds share their draws

	service        arrivals
	pool           batch
	clients        int
	latency        time.Duration // the median of a success
	attemptTimeout time.Duration

	newHandler func() handler
	prepare    func(id int, r *http.Request) // sets a call's route or tenant
	hurried    func(id int) bool             // the caller allows a quarter of the latency, and is not judged

	idealTime   float64 // seconds that the server's limit needs for the pool's jobs
	steadyState bool    // the trouble has no end, so only the third quarter of the calls is judged
	ailing      bool    // the server is in trouble for so long that retrying through it earns no credit
}

func newWorld(f family, index int) *world {
	w := &world{name: fmt.Sprint(f.name, "-", index)}
	hash := fnv.New64a()
	hash.Write([]byte(w.name))
	w.luck = rand.New(rand.NewPCG(seed, hash.Sum64()))
	w.firstID = w.luck.IntN(1000) * 1_000_000
	f.build(w)
	return w
}

func (w *world) describe(format string, args ...any) {
	w.details = append(w.details, fmt.Sprintf(format, args...))
}

func (w *world) String() string {
	load := fmt.Sprintf("%.3g calls/s", w.service.rate)
	if w.pool.workers > 0 {
		load = fmt.Sprintf("%d jobs for %d workers", w.pool.jobs, w.pool.workers)
	}
	return fmt.Sprintf("%s: %s on %d clients, latency %v, deadline %v; %s", w.name, load, w.clients,
		w.latency.Round(time.Millisecond), cmp.Or(w.service.deadline, w.pool.deadline), strings.Join(w.details, "; "))
}

// between is log-uniform, so that each order of magnitude is as likely as another.
func (w *world) between(lo, hi float64) float64 {
	return math.Exp(math.Log(lo) + w.luck.Float64()*math.Log(hi/lo))
}

func oneOf[T any](w *world, choices ...T) T { return choices[w.luck.IntN(len(choices))] }

func (w *world) drawClients() int { return oneOf(w, 1, 1, 1, 4, 20) }

// drawService gives the world a service that makes from lo to hi calls a second.
func (w *world) drawService(lo, hi float64) {
	w.service = arrivals{
		rate: w.between(lo, hi), length: 2 * time.Minute, deadline: oneOf(w, 5*sec, 10*sec, 30*sec), stream: w.luck.Uint64(),
	}
	w.clients, w.latency = w.drawClients(), seconds(w.between(0.005, 0.5))
}

// drawPool gives the world a pool with two minutes of jobs at the rate that it
// returns. Unhindered, the workers would reach pressure times that rate.
func (w *world) drawPool(pressure float64) (rate float64) {
	rate, workers := w.between(1, 60), int(w.between(2, 200))
	w.pool = batch{
		workers: workers, jobs: max(int(120*rate), 4*workers), giveUp: 2 * time.Hour,
		deadline: oneOf(w, 0, 0, 2*time.Minute), ramp: oneOf(w, 0, 0, 0, 5*sec),
	}
	w.clients, w.latency = min(w.drawClients(), workers), seconds(min(float64(workers)/(pressure*rate), 20))
	return rate
}

func (w *world) drawServiceOrPool() {
	if oneOf(w, true, false) {
		w.drawService(1, 100)
	} else {
		w.drawPool(1)
	}
}

// latencySpread is the deviation of the logarithm of a success's time.
const latencySpread = 0.3

// succeed is a 200 after a log-normal time.
func (w *world) succeed(a attempt) reply {
	normal := math.Sqrt2 * math.Erfcinv(2*(1-draw(drawLatency, a.call, a.n)))
	return reply{after: seconds(w.latency.Seconds() * math.Exp(latencySpread*normal))}
}

// refuse is quick, since a server turns a request away before it does the work.
func (w *world) refuse(a attempt, status int, retryAfter string) reply {
	return reply{status: status, retryAfter: retryAfter, after: min(w.succeed(a).after, 20*time.Millisecond)}
}

// serve sets a handler that keeps no state.
func (w *world) serve(h handler) { w.newHandler = func() handler { return h } }

// A score is how one subject fared in one world.
type score struct {
	calls    int
	okPct    float64
	requests float64 // a call

	// For a service, the mean time of a success. For a pool, its time scaled up by
	// the jobs that it lost, so that failing quickly earns nothing.
	seconds float64
}

func (s score) String() string {
	return fmt.Sprintf("%5.1f%% succeed, %.2f requests a call, %.3g s", s.okPct, s.requests, s.seconds)
}

// play runs the world for a subject on its defaults. It needs a synctest bubble.
func (w *world) play(sub subject) score {
	srv := newServer(w.newHandler())
	callers := make([]caller, w.clients)
	for i := range callers {
		callers[i] = w.caller(sub.New(srv, config{Defaults: true, AttemptTimeout: w.attemptTimeout}))
	}
	if jobs := w.pool.jobs; jobs > 0 {
		done, _, _ := w.pool.run(callers...)
		return score{jobs, 100 * ratio(done, jobs), ratio(srv.attempts, jobs), time.Since(srv.start).Seconds() * ratio(jobs, max(done, 1))}
	}

	all := w.service.run(anyOf(callers))
	var judged, succeeded, requests int
	var took time.Duration
	for n, c := range all {
		id := w.firstID + n
		if w.steadyState && 4*n/len(all) != 2 || w.hurried != nil && w.hurried(id) {
			continue
		}
		judged, requests = judged+1, requests+srv.perCall[id]
		if c.ok {
			succeeded, took = succeeded+1, took+c.took
		}
	}
	return score{judged, 100 * ratio(succeeded, judged), ratio(requests, judged), took.Seconds() / float64(max(succeeded, 1))}
}

func (w *world) caller(rt http.RoundTripper) caller {
	return func(ctx context.Context, n int) bool {
		id := w.firstID + n
		if w.hurried != nil && w.hurried(id) {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, w.latency/4)
			defer cancel()
		}
		r := newCall(ctx, id, http.MethodGet, simURL, nil)
		if w.prepare != nil {
			w.prepare(id, r)
		}
		return send(rt, r)
	}
}
