package steady_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"math"
	"net"
	"net/http"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func TestZeroTransportSurvivesBlip(t *testing.T) {
	srv := steadytest.NewServer(t, steadytest.Status(503), steadytest.Respond(200, "done"))
	client := steady.NewClient()
	defer client.CloseIdleConnections()
	ctx := steady.WithPolicy(t.Context(), steady.Policy{Retry: steady.Retry{BaseDelay: steady.Off}})

	resp, err := client.Do(newRequest(t, http.MethodGet, srv.URL, nil).WithContext(ctx))
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "done", string(body))
}

func TestOwnBaseKeepsAConnectionForEachCaller(t *testing.T) {
	const callers, rounds = 64, 3
	var arrived [rounds]sync.WaitGroup
	var steps []http.Handler
	for i := range arrived {
		arrived[i].Add(callers)
		steps = append(steps, steadytest.Times(callers, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			arrived[i].Done()
			arrived[i].Wait()
		})))
	}
	srv := steadytest.NewServer(t, steps...)
	r := newRig(t, nil, steady.Policy{})
	for range rounds {
		var wg sync.WaitGroup
		for range callers {
			req := newRequest(t, http.MethodGet, srv.URL, nil)
			wg.Go(func() { assert.Equal(t, 200, r.do(req).status) })
		}
		wg.Wait()
	}
	for _, req := range srv.Requests() {
		assert.Less(t, req.Conn, callers*3/2)
	}

	r.CloseIdleConnections()
	r.do(newRequest(t, http.MethodGet, srv.URL, nil))
	assert.Greater(t, srv.Requests()[callers*rounds].Conn, callers)
}

func TestWhichStatusesAreRetried(t *testing.T) {
	for status := 200; status < 600; status++ {
		synctest.Test(t, func(t *testing.T) {
			fails := status == 408 || status >= 500 && status != 501 && status != 505 && status != 511
			want := status
			if fails || status == 425 || status == 429 {
				want = 200
			}
			r := newRig(t, stubStatuses(status, 200), steady.Policy{})
			assert.Equal(t, want, r.get().status, "after %d", status)
			assert.Equal(t, fails, r.host().Failures == 1, "%d counts against the breaker", status)
		})
	}
}

func TestStatusesAndClassifyChooseWhatIsRetried(t *testing.T) {
	always := func(v steady.Verdict) func(*http.Response, error) steady.Verdict {
		return func(*http.Response, error) steady.Verdict { return v }
	}
	for name, tc := range map[string]struct {
		retry steady.Retry
		base  *stub
		sent  int
	}{
		"Statuses adds":            {steady.Retry{Statuses: []int{404}}, stubStatuses(404, 200), 2},
		"Statuses adds a 2xx":      {steady.Retry{Statuses: []int{202}}, stubStatuses(202, 202, 200), 3},
		"Statuses replaces":        {steady.Retry{Statuses: []int{404}}, stubStatuses(503), 1},
		"empty Statuses":           {steady.Retry{Statuses: []int{}}, stubStatuses(429), 1},
		"Statuses leaves errors":   {steady.Retry{Statuses: []int{}, Attempts: 2}, stubError(io.EOF), 2},
		"VerdictRetry on a status": {steady.Retry{Classify: always(steady.VerdictRetry)}, stubStatuses(200), 6},
		"VerdictRetry on an error": {steady.Retry{Classify: always(steady.VerdictRetry)}, stubError(&net.DNSError{IsNotFound: true}), 6},
		"VerdictStop on a status":  {steady.Retry{Classify: always(steady.VerdictStop)}, stubStatuses(503), 1},
		"VerdictStop on an error":  {steady.Retry{Classify: always(steady.VerdictStop)}, stubError(io.EOF), 1},
		"VerdictDefault":           {steady.Retry{Classify: always(steady.VerdictDefault)}, stubStatuses(503, 404), 2},
	} {
		inBubble(t, name, func(t *testing.T) {
			newRig(t, tc.base, steady.Policy{Retry: tc.retry}).get()
			assert.Equal(t, tc.sent, tc.base.sent())
		})
	}
}

func TestClassifyMayReadTheBody(t *testing.T) {
	for name, look := range map[string]func(*http.Response) []byte{
		"part of it": func(resp *http.Response) []byte {
			head, _ := io.ReadAll(io.LimitReader(resp.Body, 4))
			return head
		},
		"all, and close it": func(resp *http.Response) []byte {
			defer resp.Body.Close()
			all, _ := io.ReadAll(resp.Body)
			return all
		},
		"all, and put it back": func(resp *http.Response) []byte {
			all, _ := io.ReadAll(resp.Body)
			resp.Body = io.NopCloser(bytes.NewReader(all))
			return all
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			bodies := []*countedBody{oneShot("busy, come back"), oneShot("done at last")}
			r := newRig(t, &stub{answer: func(n int, _ *http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusOK, Body: bodies[n-1]}, nil
			}}, steady.Policy{Retry: steady.Retry{Classify: func(resp *http.Response, _ error) steady.Verdict {
				if bytes.HasPrefix(look(resp), []byte("busy")) {
					return steady.VerdictRetry
				}
				return steady.VerdictDefault
			}}})
			assert.Equal(t, "done at last", r.get().body)
			assert.Equal(t, []int{1, 1}, []int{bodies[0].closed(), bodies[1].closed()})
		})
	}
}

func TestDiscardedResponsesAreClosedAndKeepTheirConnection(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Status(425), steadytest.Respond(503, strings.Repeat("x", 64<<10)), steadytest.Status(200))
		var bodies []*countedBody
		base := srv.Transport()
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := base.RoundTrip(req)
			require.NoError(t, err)
			bodies = append(bodies, &countedBody{Reader: resp.Body})
			resp.Body = bodies[len(bodies)-1]
			return resp, nil
		}), steady.Policy{Retry: steady.Retry{BaseDelay: steady.Off}})

		assert.Equal(t, 200, r.get().status)
		require.Len(t, bodies, 3)
		for i, req := range srv.Requests() {
			assert.Equal(t, 1, req.Conn)
			assert.Equal(t, 1, bodies[i].closed())
		}
	})
}

func TestDrainIsBounded(t *testing.T) {
	inBubble(t, "in bytes", func(t *testing.T) {
		endless := &io.LimitedReader{R: zeros{}, N: 1 << 40}
		body := &countedBody{Reader: endless}
		r := newRig(t, &stub{answer: func(n int, _ *http.Request) (*http.Response, error) {
			if n == 1 {
				return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: body}, nil
			}
			return newResponse(200), nil
		}}, steady.Policy{})
		assert.Equal(t, 200, r.get().status)
		assert.LessOrEqual(t, 1<<40-endless.N, int64(64<<10+1))
		assert.Equal(t, 1, body.closed())
	})
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.StallBody(3, time.Hour, steadytest.Status(503)), steadytest.Status(200))
		got := newRig(t, srv.Transport(), steady.Policy{Retry: steady.Retry{BaseDelay: steady.Off}}).get()
		assert.Equal(t, 200, got.status)
		assert.Less(t, got.took, time.Second)
	})
}

func TestLastResponseIsWhole(t *testing.T) {
	explanation := strings.Repeat("the database is on fire. ", 10_000)
	for name, p := range map[string]steady.Policy{
		"attempts":     {Retry: steady.Retry{Attempts: 3}},
		"circuit_open": {Breaker: steady.Breaker{Failures: 2, Cooldown: time.Hour}},
		"deadline":     {Timeout: steady.Timeout{Total: time.Second, Attempt: time.Second / 2}, Retry: steady.Retry{Jitter: steady.NoJitter}},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
				srv := o.NewServer(t, steadytest.Status(503), steadytest.Respond(500, explanation))
				r := newRig(t, srv.Transport(), p).observed()
				got := r.get()
				require.NoError(t, got.err)
				assert.Equal(t, 500, got.status)
				assert.Len(t, got.body, len(explanation))
				assert.Equal(t, name, r.stopped())
			})
		})
	}
}

func TestResponseOutlivesABreakerThatOpensDuringTheWait(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		for _, explanation := range []string{"short", strings.Repeat("long ", 100_000)} {
			srv := o.NewServer(t, steadytest.Respond(500, explanation), steadytest.Status(503))
			r := newRig(t, srv.Transport(), steady.Policy{
				Breaker: steady.Breaker{Failures: 2, Cooldown: time.Hour}, Timeout: steady.Timeout{Attempt: time.Millisecond},
				Retry: steady.Retry{BaseDelay: time.Second, Jitter: steady.NoJitter},
			})
			first := make(chan reply)
			go func() { first <- r.get() }()
			synctest.Wait()
			r.get()
			assert.Equal(t, reply{status: 500, body: explanation, took: time.Second}, <-first)
			assert.Len(t, srv.Requests(), 2)
		}
	})
}

func TestEarlierResponseStandsInForLaterErrors(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Respond(503, "restarting"), steadytest.Reset())
		got := newRig(t, srv.Transport(), steady.Policy{Retry: steady.Retry{Attempts: 3}}).get()
		require.NoError(t, got.err)
		assert.Equal(t, "restarting", got.body)

		// A 429 would tell the caller that the order was not taken.
		srv = o.NewServer(t, steadytest.Status(429), steadytest.Reset())
		got = newRig(t, srv.Transport(), steady.Policy{Retry: steady.Retry{Attempts: 3}}).post("order")
		assert.True(t, steadyError(t, got.err).MaybeSent)
	})
}

func TestRedirectIsTheClientsBusiness(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, http.RedirectHandler("/elsewhere", http.StatusFound))
		client := newRig(t, srv.Transport(), steady.Policy{}).client()
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		resp, err := client.Get(apiURL)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, 302, resp.StatusCode)
		assert.Len(t, srv.Requests(), 1)
	})
}

func TestBudgetEmptiesInAnOutageAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failures := math.MaxInt
		base := &stub{answer: func(int, *http.Request) (*http.Response, error) {
			if failures--; failures >= 0 {
				return newResponse(503), nil
			}
			return newResponse(200), nil
		}}
		p := steady.Policy{Breaker: steady.Breaker{Failures: steady.Off}, Retry: steady.Retry{BaseDelay: steady.Off}}
		r := newRig(t, base, p).observed()
		for range 100 {
			assert.Equal(t, 503, r.get().status)
		}
		assert.Less(t, base.sent(), 150)
		assert.Equal(t, "budget", r.stopped())

		before := base.sent()
		r.getWith(steady.WithPolicy(t.Context(), steady.Policy{Retry: steady.Retry{Budget: steady.Off}}))
		assert.Equal(t, 6, base.sent()-before, "Off removes the limit")

		failures = 1
		assert.Equal(t, 200, r.do(newRequest(t, http.MethodGet, "http://other.example.com", nil)).status, "each host has its own")

		for range 10 {
			r.get()
		}
		failures = 2
		assert.Equal(t, 200, r.get().status)
	})
}

func TestBaseThatBreaksItsContract(t *testing.T) {
	inBubble(t, "nothing", func(t *testing.T) {
		base := stubError(nil)
		assert.ErrorContains(t, newRig(t, base, steady.Policy{}).get().err, "neither a response nor an error")
		assert.Equal(t, 1, base.sent())
	})
	inBubble(t, "no header or body", func(t *testing.T) {
		got := newRig(t, baseFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusServiceUnavailable}, nil
		}), steady.Policy{}).get()
		assert.Equal(t, 503, got.status)
	})
	inBubble(t, "a response and an error", func(t *testing.T) {
		body := oneShot("")
		got := newRig(t, baseFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{Body: body}, io.EOF
		}), steady.Policy{Retry: steady.Retry{Attempts: 1}}).get()
		assert.ErrorIs(t, got.err, io.EOF)
		assert.Equal(t, 1, body.closed())
	})
}

func TestPanicReachesTheCallerAndLeaksNothing(t *testing.T) {
	for _, where := range []string{"Partition", "NewKey", "Base", "Classify", "GetBody", "attempt", "retry", "stop"} {
		inBubble(t, where, func(t *testing.T) {
			armed := true
			trip := func(at string) {
				if armed && at == where {
					panic(where)
				}
			}
			bodies := []*countedBody{oneShot("order")}
			tr := &steady.Transport{
				Observe: func(_ context.Context, e steady.Event) { trip(string(e.Kind)) },
				Base: baseFunc(func(req *http.Request) (*http.Response, error) {
					trip("Base")
					req.Body.Close()
					bodies = append(bodies, oneShot("sorry"))
					return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: bodies[len(bodies)-1]}, nil
				}),
			}
			require.NoError(t, tr.Configure(steady.Config{
				Partition: func(*http.Request) string { trip("Partition"); return "" },
				Default: steady.Policy{
					Limit:       steady.Limit{Concurrent: 1},
					Idempotency: steady.Idempotency{NewKey: func(*http.Request) string { trip("NewKey"); return "key" }},
					Retry: steady.Retry{Attempts: 2, Classify: func(*http.Response, error) steady.Verdict {
						trip("Classify")
						return steady.VerdictDefault
					}},
				},
			}))
			req := newRequest(t, http.MethodPost, apiURL, bodies[0])
			if where == "GetBody" {
				req.GetBody = func() (io.ReadCloser, error) { panic(where) }
			}
			assert.PanicsWithValue(t, where, func() { _, _ = tr.RoundTrip(req) })
			synctest.Wait()
			for i, body := range bodies {
				assert.Equal(t, 1, body.closed(), "body %d", i)
			}

			armed = false
			resp, err := tr.RoundTrip(newRequest(t, http.MethodPost, apiURL, oneShot("order")).WithContext(within(t, time.Minute)))
			require.NoError(t, err, "the only place is free again")
			resp.Body.Close()
		})
	}
}

func TestHealthyCallsAreCheap(t *testing.T) {
	timed := steady.Policy{Timeout: steady.Timeout{Attempt: time.Minute}}
	entry := func(p steady.Policy) steady.Config {
		return steady.Config{Hosts: map[string]steady.Policy{"*.example.com": p}}
	}
	for name, tc := range map[string]struct {
		config   steady.Config
		override *steady.Policy
		logger   *slog.Logger
		observe  func(context.Context, steady.Event)
		post     bool
		allocs   float64
	}{
		"GET":        {},
		"Logger":     {logger: slog.New(slog.NewTextHandler(io.Discard, nil))},
		"Observe":    {observe: func(context.Context, steady.Event) {}},
		"host entry": {config: entry(steady.Policy{Retry: steady.Retry{Statuses: []int{503}}})},
		"Fallbacks":  {config: entry(steady.Policy{Fallbacks: []string{"http://eu.example.com"}})},
		"Partition":  {config: steady.Config{Partition: func(req *http.Request) string { return req.Method }}},
		"WithPolicy": {override: &steady.Policy{Retry: steady.Retry{Attempts: 3}}},
		"timeout":    {config: entry(timed), allocs: 6},
		"POST":       {post: true, allocs: 6},
	} {
		t.Run(name, func(t *testing.T) {
			req := newRequest(t, http.MethodGet, apiURL, nil)
			if tc.post {
				req = newRequest(t, http.MethodPost, apiURL, bytes.NewReader(make([]byte, 1<<10)))
			}
			if tc.post && underRaceDetector() {
				tc.allocs++ // where the buffer for crypto/rand escapes
			}
			if tc.override != nil {
				req = req.WithContext(steady.WithPolicy(t.Context(), *tc.override))
			}
			req.Header.Set("Authorization", "Bearer 0123456789")
			body, resp := oneShot(""), &http.Response{StatusCode: http.StatusOK, ContentLength: 35, Request: req, Header: http.Header{
				"Date": {"Fri, 25 Dec 2026 19:00:05 GMT"}, "Content-Type": {"application/json"}, "Etag": {`W/"5"`}, "Age": {"3"},
				"X-Ratelimit-Remaining": {"4999"}, "X-Ratelimit-Reset": {"1798228805"}, "Ratelimit": {`"default";r=50;t=30`},
			}}
			tr := &steady.Transport{Logger: tc.logger, Observe: tc.observe, Base: baseFunc(func(*http.Request) (*http.Response, error) {
				resp.Body = body
				return resp, nil
			})}
			require.NoError(t, tr.Configure(tc.config))

			// A goroutine or a timer would show as an allocation too.
			assert.LessOrEqual(t, testing.AllocsPerRun(200, func() {
				got, err := tr.RoundTrip(req)
				if err != nil {
					t.Fatal(err)
				}
				got.Body.Close()
			}), tc.allocs)
		})
	}
}

func TestHealthyGetIsSentAsItIsOnTheCallersGoroutine(t *testing.T) {
	req, body := newRequest(t, http.MethodGet, apiURL, nil), oneShot("")
	transport := &steady.Transport{Base: stubStatuses(200)}
	_, err := transport.RoundTrip(req) // a host's first call is traced
	require.NoError(t, err)
	transport.Base = baseFunc(func(sent *http.Request) (*http.Response, error) {
		assert.Same(t, req, sent)
		assert.Contains(t, string(debug.Stack()), "testing.tRunner")
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	})
	resp, err := transport.RoundTrip(req)
	require.NoError(t, err)
	assert.Same(t, body, resp.Body)
}
