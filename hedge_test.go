package steady_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func hedgePolicy(copies int) steady.Policy {
	return steady.Policy{Hedge: steady.Hedge{Max: copies, Delay: time.Second}, Retry: steady.Retry{Jitter: steady.NoJitter}}
}

// hedgeBase answers request n with 200 after latency(n), unless it is cancelled.
func hedgeBase(latency func(n int) time.Duration) *stub {
	return &stub{answer: func(n int, req *http.Request) (*http.Response, error) {
		select {
		case <-time.After(latency(n)):
			return newResponse(200), nil
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}}
}

func TestHedgeRace(t *testing.T) {
	const ms = time.Millisecond
	after := func(millis time.Duration, h http.Handler) http.Handler { return steadytest.Delay(millis*ms, h) } //nolint:durationcheck // a count
	say := func(body string) http.Handler { return steadytest.Respond(200, body) }
	hang, down := steadytest.Hang(), steadytest.Status(503)
	for _, k := range []struct {
		name   string
		copies int
		steps  []http.Handler
		body   string
		took   time.Duration
	}{
		{"off by default", 0, []http.Handler{after(9000, say("1"))}, "1", 9000 * ms},
		{"a quick answer", 1, []http.Handler{after(999, say("1"))}, "1", 999 * ms},
		{"the copy wins", 1, []http.Handler{hang, say("2")}, "2", 1000 * ms},
		{"the first wins", 1, []http.Handler{after(1500, say("1")), hang}, "1", 1500 * ms},
		{"a 404 is an answer", 1, []http.Handler{hang, steadytest.Respond(404, "2")}, "2", 1000 * ms},
		{"one each Delay", 3, []http.Handler{hang, hang, hang, say("4")}, "4", 3000 * ms},
		{"no more than Max", 2, []http.Handler{after(9000, say("1")), hang, hang}, "1", 9000 * ms},
		{"a failed copy does not win, and is the last", 3, []http.Handler{after(9000, say("1")), down}, "1", 9000 * ms},
		{"nor does a reset one", 1, []http.Handler{after(9000, say("1")), steadytest.Reset()}, "1", 9000 * ms},
		{"the copy outlives the first", 1, []http.Handler{after(1500, down), after(2000, say("2"))}, "2", 3000 * ms},
		{"a quick failure is an ordinary retry", 1, []http.Handler{down, say("2")}, "2", 200 * ms},
		{"a retry is hedged too", 1, []http.Handler{after(1500, down), down, hang, say("4")}, "4", 2700 * ms},
		{"any copy's hint is a floor", 1, []http.Handler{after(1500, down), steadytest.RetryAfter(429, 30*time.Second), say("3")}, "3", 31700 * ms},
		{"any copy may forbid a retry", 1, []http.Handler{after(1500, down), hinted(500, "X-Should-Retry: false")}, "Service Unavailable", 1500 * ms},
	} {
		t.Run(k.name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
				srv := o.NewServer(t, k.steps...)
				r := newRig(t, srv.Transport(), hedgePolicy(k.copies)).observed()
				got := r.get()
				assert.NoError(t, got.err)
				assert.Equal(t, k.body, got.body)
				assert.Equal(t, k.took, got.took)
				time.Sleep(time.Minute)
				assert.Len(t, srv.Requests(), len(k.steps))
				assert.EqualValues(t, len(k.steps), r.host().Attempts)
				assert.Len(t, r.events(steady.EventHedge), int(r.host().Hedges))
			})
		})
	}
}

func TestHedgeLastResponseOutranksAnError(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Delay(2*time.Second, steadytest.Reset()), steadytest.Respond(500, "why"))
		p := hedgePolicy(1)
		p.Retry.Attempts = 1
		assert.Equal(t, reply{status: 500, body: "why", took: 2 * time.Second}, newRig(t, srv.Transport(), p).get())
	})
}

func TestHedgeOnlyIdempotentMethods(t *testing.T) {
	for method, want := range map[string]int{"GET": 2, "HEAD": 2, "OPTIONS": 2, "PUT": 2, "DELETE": 2, "QUERY": 2, "POST": 1, "PATCH": 1, "upgrade": 1} {
		inBubble(t, method, func(t *testing.T) {
			base := hedgeBase(func(int) time.Duration { return time.Minute })
			req := newRequest(t, method, apiURL, nil)
			req.Header.Set("Idempotency-Key", "k")
			if method == "upgrade" {
				req.Method = http.MethodGet
				req.Header.Set("Upgrade", "websocket")
			}
			assert.Equal(t, 200, newRig(t, base, hedgePolicy(1)).do(req).status)
			assert.Equal(t, want, base.sent())
		})
	}
}

func TestHedgeWinnerStaysWholeAndLoserIsCancelled(t *testing.T) {
	large := resumeNoise(4, 1<<20)
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		left := make(chan time.Time, 1)
		loser := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			left <- time.Now()
		})
		srv := o.NewServer(t, loser, steadytest.StallBody(1000, time.Minute, steadytest.Respond(200, large)))
		r, start := newRig(t, srv.Transport(), hedgePolicy(1)), time.Now()
		assertDownload(t, large, r.get())
		assert.Equal(t, time.Second, (<-left).Sub(start))
		assert.Zero(t, r.host().Failures)
	})
}

func TestHedgeReportsHowLongEachCopyRan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, hedgeBase(func(int) time.Duration { return 5 * time.Second }), hedgePolicy(2)).observed()
		require.NoError(t, r.get().err)
		var took []time.Duration
		for _, e := range r.events(steady.EventAttempt) {
			took = append(took, e.Took)
		}
		assert.Equal(t, []time.Duration{5 * time.Second, 4 * time.Second, 3 * time.Second}, took)
	})
}

func TestHedgeClosesEveryLoser(t *testing.T) {
	for name, first := range map[string]struct {
		status int
		after  time.Duration
	}{
		"one that answers late":        {200, time.Minute},
		"one that ties":                {200, 3 * time.Second},
		"one that failed in the midst": {503, 2 * time.Second},
	} {
		inBubble(t, name, func(t *testing.T) {
			bodies := []*countedBody{oneShot("same"), oneShot("same")}
			base := &stub{answer: func(n int, _ *http.Request) (*http.Response, error) { // deaf to cancellation
				time.Sleep([]time.Duration{first.after, 2 * time.Second}[n-1])
				return &http.Response{StatusCode: []int{first.status, 200}[n-1], Body: bodies[n-1]}, nil
			}}
			assert.Equal(t, reply{status: 200, body: "same", took: 3 * time.Second}, newRig(t, base, hedgePolicy(1)).get())
			time.Sleep(time.Hour)
			assert.Equal(t, []int{1, 1}, []int{bodies[0].closed(), bodies[1].closed()})
		})
	}
}

func TestHedgeCopiesShareNothing(t *testing.T) {
	inBubble(t, "under a base that changes its request", func(t *testing.T) {
		base := &stub{answer: func(n int, req *http.Request) (*http.Response, error) {
			req.Header["Accept"][0] += fmt.Sprint(n)
			req.URL.RawQuery += fmt.Sprint(n)
			time.Sleep(time.Minute)
			assert.Equal(t, fmt.Sprint("a", n), req.Header.Get("Accept"))
			assert.Equal(t, fmt.Sprint(apiURL, "?", n), req.URL.String())
			assert.Equal(t, n-1, steady.Resends(req.Context()))
			return newResponse(200), nil
		}}
		req := newRequest(t, http.MethodGet, apiURL, nil)
		req.Header.Set("Accept", "a")
		newRig(t, base, hedgePolicy(2)).do(req)
		time.Sleep(time.Hour)
		assert.Equal(t, 3, base.sent())
		assert.Equal(t, "a", req.Header.Get("Accept"))
		assert.Equal(t, apiURL, req.URL.String())
	})
}

func TestHedgeBodies(t *testing.T) {
	data := resumeNoise(5, 100_000)
	name := filepath.Join(t.TempDir(), "body")
	require.NoError(t, os.WriteFile(name, []byte(data), 0o600))
	for kind, k := range map[string]struct {
		open   func(*testing.T) io.Reader
		buffer int64
		sent   int
	}{
		"bytes":                {open: func(*testing.T) io.Reader { return bytes.NewReader([]byte(data)) }, sent: 3},
		"one-shot":             {open: func(*testing.T) io.Reader { return oneShot(data) }, sent: 3},
		"more than the buffer": {open: func(*testing.T) io.Reader { return oneShot(data) }, buffer: 1000, sent: 1},
		"a file": {sent: 3, open: func(t *testing.T) io.Reader {
			f, err := os.Open(name)
			require.NoError(t, err)
			return f
		}},
		"still being sent": {sent: 1, open: func(*testing.T) io.Reader {
			r, w := io.Pipe()
			time.AfterFunc(10*time.Second, func() {
				_, err := io.Copy(w, strings.NewReader(data))
				w.CloseWithError(err)
			})
			return r
		}},
	} {
		t.Run(kind, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
				srv := o.NewServer(t, steadytest.Delay(time.Minute, steadytest.Status(200)))
				p, body := hedgePolicy(2), k.open(t)
				p.Retry.BufferBytes = k.buffer
				assert.Equal(t, 200, newRig(t, srv.Transport(), p).do(newRequest(t, http.MethodPut, apiURL, body)).status)
				synctest.Wait()
				assert.Len(t, srv.Requests(), k.sent)
				for _, req := range srv.Requests() {
					assertDownload(t, data, reply{body: string(req.Body), err: req.Err})
				}
				if counted, ok := body.(*countedBody); ok {
					assert.Equal(t, 1, counted.closed())
				}
			})
		})
	}
}

func TestHedgeIsCancelled(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Hang())
		r := newRig(t, srv.Transport(), hedgePolicy(5))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(2500*time.Millisecond, cancel)
		got := r.getWith(ctx)
		assert.ErrorIs(t, got.err, context.Canceled)
		assert.Equal(t, 2500*time.Millisecond, got.took)
		time.Sleep(time.Minute)
		assert.Len(t, srv.Requests(), 3)
		assert.Zero(t, r.host().Failures)
	})
}

func TestHedgePanicReachesTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := hedgeBase(func(n int) time.Duration {
			if n == 2 {
				panic("in the base")
			}
			return time.Hour
		})
		assert.PanicsWithValue(t, "in the base", func() { newRig(t, base, hedgePolicy(1)).get() })
	})
}

func TestHedgeSparesAHost(t *testing.T) {
	slow := steadytest.Delay(5*time.Second, steadytest.Status(200))
	for _, k := range []struct {
		name    string
		limit   steady.Limit
		breaker steady.Breaker
		before  []http.Handler // each gets a call first
		hedges  int64          // of two slow calls
	}{
		{name: "with room", limit: steady.Limit{Concurrent: 2, Rate: 10}, hedges: 2},
		{name: "at Limit.Concurrent", limit: steady.Limit{Concurrent: 1}},
		{name: "at Limit.Rate", limit: steady.Limit{Rate: 0.1}},
		{name: "while it is probed", breaker: steady.Breaker{Failures: 1, Cooldown: time.Second}, before: []http.Handler{steadytest.Status(503)}, hedges: 1},
		{name: "with a spent quota", before: []http.Handler{quotaSpent(50)}},
		{name: "while it is paced", before: slices.Repeat([]http.Handler{steadytest.Status(429)}, 10), hedges: 0},
	} {
		inBubble(t, k.name, func(t *testing.T) {
			p := hedgePolicy(1)
			p.Limit, p.Breaker, p.Retry.Attempts = k.limit, k.breaker, 1
			r, _ := hintRig(t, p, append(k.before, slow)...)
			for range k.before {
				r.get()
			}
			time.Sleep(time.Second)
			for range 2 {
				assert.Equal(t, 200, r.getWith(within(t, 20*time.Second)).status)
				synctest.Wait()
			}
			assert.Equal(t, k.hedges, r.host().Hedges)
		})
	}
}

func TestHedgeBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := hedgeBase(func(int) time.Duration { return time.Minute })
		r := newRig(t, base, hedgePolicy(3))
		for range 1000 {
			require.Equal(t, 200, r.get().status)
		}
		assert.InDelta(t, 10+50, base.sent()-1000, 1, "the reserve and 5%")
		assert.GreaterOrEqual(t, r.host().Budget, 20.0, "the retry budget is another")
	})
}

func TestHedgeLearnsItsDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 5000
		random, latencies := rand.New(rand.NewPCG(1, 2)), make([]time.Duration, 2*calls)
		for i := range latencies {
			if latencies[i] = time.Duration((8 + 4*random.Float64()) * float64(time.Millisecond)); random.IntN(50) == 0 {
				latencies[i] = time.Second
			}
		}
		base := hedgeBase(func(n int) time.Duration { return latencies[n] })
		r := newRig(t, base, steady.Policy{Hedge: steady.Hedge{Max: 1}})
		took := make([]time.Duration, calls)
		for i := range took {
			took[i] = r.get().took
		}
		slices.Sort(took)
		assert.Less(t, took[calls*99/100], 25*time.Millisecond)
		assert.LessOrEqual(t, base.sent(), calls*105/100)
	})
}
