package steady_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

var propertySeeds = flag.Uint64("cases", 300, "how many random cases the property test runs")

// A world is one random case: a policy, a faulty server and a few calls.
type world struct {
	*rand.Rand
	policy steady.Policy
	server *steadytest.Server

	mu        sync.Mutex
	faults    map[string][]http.Handler // for each call's path, in turn
	runs      map[string]int            // requests that the server may have acted on
	responses []*countedBody
}

func pick[T any](w *world, from ...T) T { return from[w.IntN(len(from))] }

func (w *world) randomPolicy() steady.Policy {
	const ms = time.Millisecond
	return steady.Policy{
		Retry: steady.Retry{
			Attempts: pick(w, 0, 0, 1, 2, 4), BaseDelay: pick(w, 0, steady.Off, time.Second), Jitter: steady.NoJitter,
			BufferBytes: pick[int64](w, 0, 0, steady.Off, 1000), SpoolBytes: pick[int64](w, 0, 50_000),
			Classify: pick(w, nil, nil, nil, func(resp *http.Response, _ error) steady.Verdict {
				if resp != nil {
					_, _ = resp.Body.Read(make([]byte, 10))
				}
				return steady.VerdictRetry
			}),
		},
		Timeout:     steady.Timeout{Attempt: pick(w, 0, 0, 500*ms), Total: pick(w, 0, 0, 2000*ms), Idle: pick(w, 0, 0, 300*ms)},
		Breaker:     pick(w, steady.Breaker{}, steady.Breaker{Failures: steady.Off}, steady.Breaker{Failures: 2, Cooldown: 300 * ms}),
		Idempotency: steady.Idempotency{Mode: pick(w, 0, steady.CallerKey, steady.NoKey)},
		Limit:       steady.Limit{Rate: pick[float64](w, 0, 0, 5), Concurrent: pick(w, 0, 0, 1, 2)},
		Hedge:       pick(w, steady.Hedge{}, steady.Hedge{}, steady.Hedge{Max: 2, Delay: 50 * ms}),
	}
}

// answerTo is the body of every response to path, whatever its status.
func answerTo(path string, size int) string { return path + strings.Repeat(".", size) }

func (w *world) randomFault(path string, answer string) http.Handler {
	ran := func(h http.Handler) http.Handler {
		return http.HandlerFunc(func(rw http.ResponseWriter, req *http.Request) {
			w.mu.Lock()
			w.runs[path]++
			w.mu.Unlock()
			h.ServeHTTP(rw, req)
		})
	}
	ok, busy, refused := steadytest.Respond(200, answer), steadytest.Respond(503, answer), steadytest.Respond(429, answer)
	return pick(w, refused, steadytest.Header("Retry-After", "1", refused), steadytest.Respond(408, answer),
		ran(ok), ran(busy), ran(busy), ran(steadytest.Respond(409, answer)), ran(steadytest.Reset()), ran(steadytest.Reset()), ran(steadytest.Hang()),
		ran(steadytest.Delay(200*time.Millisecond, ok)), ran(steadytest.Delay(200*time.Millisecond, busy)),
		ran(steadytest.CutBody(1, pick(w, ok, busy))), ran(steadytest.StallBody(1, time.Second, pick(w, ok, busy))))
}

func (w *world) ServeHTTP(rw http.ResponseWriter, req *http.Request) {
	w.mu.Lock()
	faults := w.faults[req.URL.Path]
	if len(faults) > 1 {
		w.faults[req.URL.Path] = faults[1:]
	}
	w.mu.Unlock()
	faults[0].ServeHTTP(rw, req)
}

// tracking wraps base to count the closes of every response.
func (w *world) tracking(base http.RoundTripper) baseFunc {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := base.RoundTrip(req)
		if err == nil {
			body := &countedBody{Reader: resp.Body}
			resp.Body = body
			w.mu.Lock()
			defer w.mu.Unlock()
			w.responses = append(w.responses, body)
		}
		return resp, err
	}
}

type randomCall struct {
	req             *http.Request
	content, answer string
	start, limit    time.Duration
	got             reply

	mu     sync.Mutex
	bodies []*countedBody
}

func (c *randomCall) newBody() *countedBody {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bodies = append(c.bodies, oneShot(c.content))
	return c.bodies[len(c.bodies)-1]
}

func (w *world) randomCall(t *testing.T, path string) *randomCall {
	c := &randomCall{content: patterned(pick(w, 1, 2000, 70_000)), answer: answerTo(path, pick(w, 0, 0, 70_000))}
	for range 1 + w.IntN(5) {
		w.faults[path] = append(w.faults[path], w.randomFault(path, c.answer))
	}
	kind := pick(w, "none", "memory", "one shot", "seeker", "GetBody")
	var body io.Reader
	switch kind {
	case "none":
		c.content = ""
	case "memory":
		body = strings.NewReader(c.content)
	case "seeker":
		counted := c.newBody()
		body = struct {
			io.ReadCloser
			io.Seeker
		}{counted, counted.Reader.(io.Seeker)}
	default:
		body = c.newBody()
	}
	c.req = newRequest(t, pick(w, "GET", "PUT", "POST", "POST", "PATCH"), "http://api.example.com"+path, body)
	if kind == "GetBody" {
		c.req.GetBody = func() (io.ReadCloser, error) { return c.newBody(), nil }
	}
	if w.IntN(2) == 0 {
		c.req.ContentLength = int64(len(c.content))
	}
	if w.IntN(3) == 0 {
		c.req.Header.Set(keyHeader, path)
	}

	c.start, c.limit = pick(w, 0, 0, 100*time.Millisecond, time.Second), time.Duration(pick(w, 0, 25, 200, 1000, 30_000, 30_000, 30_000))*time.Millisecond
	ctx := within(t, c.start+c.limit)
	if w.IntN(2) == 0 {
		var cancel func()
		ctx, cancel = context.WithCancel(t.Context())
		time.AfterFunc(c.start+c.limit, cancel)
	}
	c.req = c.req.WithContext(ctx)
	return c
}

func (c *randomCall) run(t *testing.T, r *rig) {
	time.Sleep(c.start)
	before, header, url := *c.req, c.req.Header.Clone(), *c.req.URL
	c.got = r.do(c.req)
	assert.Equal(t, header, c.req.Header)
	assert.Equal(t, url, *c.req.URL)
	assert.True(t, before.Body == c.req.Body && before.Context() == c.req.Context() &&
		before.ContentLength == c.req.ContentLength && (before.GetBody == nil) == (c.req.GetBody == nil), "the request is unchanged")
}

func (w *world) check(t *testing.T, c *randomCall) {
	path, keys, arrived := c.req.URL.Path, map[string]bool{}, 0
	for _, req := range w.server.Requests() {
		if req.URL.Path == path {
			arrived++
			keys[req.Header.Get(keyHeader)] = true
			assert.True(t, req.Err != nil || string(req.Body) == c.content, "%s: a body of %d bytes passed for %d", path, len(req.Body), len(c.content))
		}
	}
	assert.LessOrEqual(t, len(keys), 1, "%s has one key", path)
	unsafe := c.req.Method == http.MethodPost || c.req.Method == http.MethodPatch
	if unsafe && (keys[""] || w.policy.Idempotency.Mode == steady.NoKey) {
		assert.LessOrEqual(t, w.runs[path], 1, "%s is not safe to repeat", path)
	}
	if w.policy.Retry.Attempts == 1 && (unsafe || w.policy.Hedge.Max == 0) {
		assert.LessOrEqual(t, arrived, 1, "%s has one attempt", path)
	}
	for i, body := range c.bodies {
		assert.Equal(t, 1, body.closed(), "%s: closes of request body %d", path, i)
	}

	assert.LessOrEqual(t, c.got.took, c.limit, "%s ends with its context", path)
	switch {
	case c.got.status == 0:
		e := steadyError(t, c.got.err)
		assert.Error(t, e.Err)
		assert.True(t, e.MaybeSent || arrived == 0, "%s arrived, but: %v", path, e)
	case c.got.err == nil:
		assert.Len(t, c.got.body, len(c.answer), path)
		fallthrough
	default:
		assert.True(t, strings.HasPrefix(c.answer, c.got.body), "%s got its own answer", path)
	}
}

// The bubble fails a case that leaves a goroutine behind.
func TestRandomCallsKeepEveryPromise(t *testing.T) {
	for seed := range *propertySeeds {
		inBubble(t, fmt.Sprint(seed), func(t *testing.T) {
			w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), faults: map[string][]http.Handler{}, runs: map[string]int{}}
			w.policy = w.randomPolicy()
			w.server = steadytest.Options{InMemory: true, HTTP2: pick(w, true, false)}.NewServer(t, w)
			base := w.server.Transport()
			r := newRig(t, pick[http.RoundTripper](w, base, w.tracking(base)), w.policy)
			if w.IntN(4) == 0 {
				outage := pick(w, 0, 100*time.Millisecond, 1100*time.Millisecond)
				time.AfterFunc(outage, w.server.Down)
				time.AfterFunc(outage+time.Second, w.server.Up)
			}
			var calls []*randomCall
			for i := range 1 + w.IntN(5) {
				calls = append(calls, w.randomCall(t, fmt.Sprintf("/call/%d", i)))
			}
			var wg sync.WaitGroup
			for _, c := range calls {
				wg.Go(func() { c.run(t, r) })
			}
			wg.Wait()
			synctest.Wait()

			for _, c := range calls {
				w.check(t, c)
			}
			for i, body := range w.responses {
				assert.Equal(t, 1, body.closed(), "closes of response body %d", i)
			}
			w.checkNothingIsHeld(t, r)
			if t.Failed() {
				t.Logf("%+v", w.policy)
			}
		})
	}
}

func (w *world) checkNothingIsHeld(t *testing.T, r *rig) {
	time.Sleep(time.Minute)
	assert.Zero(t, r.host().Waiting)
	r.Base = baseFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: oneShot("")}, nil
	})
	ctx := steady.WithPolicy(within(t, time.Second), steady.Policy{Limit: steady.Limit{Concurrent: 1}})
	assert.Equal(t, 200, r.getWith(ctx).status, "no place and no probe is still taken")
}
