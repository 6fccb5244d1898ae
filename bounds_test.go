package steady_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

const mebibyte = 1 << 20

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// bench/pods has the same at full size: 2,000 uploads.
func TestOneShotUploadsShareOneBound(t *testing.T) {
	const uploads, size = 64, 4 * mebibyte
	var arrived sync.WaitGroup
	arrived.Add(uploads)
	measured := make(chan struct{})
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		assert.EqualValues(t, size, n)
		if r.URL.Path == "/burst" {
			arrived.Done()
			<-measured
		} else if r.Header.Get("X-Attempt") == "1" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer srv.Close()
	r, before := newRig(t, srv.Client().Transport, steady.Policy{}), liveHeap()
	r.BeforeAttempt = func(req *http.Request, a steady.Attempt) error {
		req.Header.Set("X-Attempt", fmt.Sprint(a.Number))
		return nil
	}
	upload := func(path string) {
		assert.Equal(t, 200, r.do(newRequest(t, http.MethodPut, srv.URL+path, io.LimitReader(zeros{}, size))).status)
	}
	var calls sync.WaitGroup
	for range uploads {
		calls.Go(func() { upload("/burst") })
	}
	arrived.Wait()
	assert.Less(t, liveHeap()-before, int64(80*mebibyte))
	close(measured)
	calls.Wait()
	upload("/retried") // the budget has come back
}

func TestWaitingCallsShareOneBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 2_500
		start := time.Now()
		r := newRig(t, baseFunc(func(*http.Request) (*http.Response, error) {
			if time.Since(start) > time.Second {
				return newResponse(200), nil
			}
			return &http.Response{StatusCode: http.StatusTooEarly, Body: io.NopCloser(io.LimitReader(zeros{}, 60_000))}, nil
		}), steady.Policy{Retry: steady.Retry{Attempts: 2, BaseDelay: 5 * time.Second, Jitter: steady.NoJitter, Budget: steady.Off}})
		before := liveHeap()
		var done sync.WaitGroup
		for range calls {
			done.Go(func() { assert.Equal(t, 200, r.get().status) })
		}
		synctest.Wait()
		assert.Less(t, liveHeap()-before, int64(80*mebibyte))
		done.Wait()
	})
}

func TestWaitingCallHoldsNoConnection(t *testing.T) {
	for name, page := range map[string]http.Handler{
		"70 KiB": steadytest.Respond(503, strings.Repeat("x", 70<<10)),
		"stalls": steadytest.StallBody(3, time.Hour, steadytest.Status(503)),
		"endless": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusServiceUnavailable)
			_, _ = io.Copy(w, zeros{})
		}),
	} {
		inBubble(t, name, func(t *testing.T) {
			base := steadytest.Options{InMemory: true}.NewServer(t, steadytest.Times(4, page), steadytest.Status(200)).Transport()
			base.MaxConnsPerHost = 4
			r := newRig(t, base, steady.Policy{Retry: steady.Retry{BaseDelay: 5 * time.Second, Jitter: steady.NoJitter}, Breaker: steady.Breaker{Failures: steady.Off}})
			var waiting sync.WaitGroup
			for range 4 {
				waiting.Go(func() { assert.Equal(t, 200, r.get().status) })
			}
			time.Sleep(time.Second)
			assert.Equal(t, 200, r.getWith(within(t, time.Second)).status)
			waiting.Wait()
		})
	}
}

func TestResponseOutlivesAWaitThatEndsInNoRetry(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		for size, whole := range map[int]bool{10 << 10: true, 2 * mebibyte: false} {
			page := strings.Repeat("x", size)
			r := newRig(t, o.NewServer(t, steadytest.Respond(503, page)).Transport(), steady.Policy{Limit: steady.Limit{Rate: 0.01, Burst: 1}})
			got := r.getWith(within(t, 10*time.Second))
			assert.Equal(t, 503, got.status, got.err)
			if whole {
				assert.Equal(t, page, got.body)
			} else {
				assert.ErrorContains(t, got.err, "too long or too slow")
			}
		}
	})
}

func TestPlaceIsFreedWithoutClose(t *testing.T) {
	for name, tc := range map[string]struct {
		method  string
		answer  http.Handler
		cancels bool
	}{
		"cancelled": {http.MethodGet, steadytest.StallBody(1, time.Hour, steadytest.Respond(200, "long")), true},
		"204":       {http.MethodGet, steadytest.Status(204), false},
		"HEAD":      {http.MethodHead, steadytest.Respond(200, "long"), false},
		"empty":     {http.MethodGet, steadytest.Respond(200, ""), false},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
				r := newRig(t, o.NewServer(t, tc.answer, steadytest.Status(200)).Transport(), steady.Policy{Limit: steady.Limit{Concurrent: 1}})
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				_, err := r.RoundTrip(newRequest(t, tc.method, apiURL, nil).WithContext(ctx))
				require.NoError(t, err)
				if tc.cancels {
					cancel()
				}
				assert.Equal(t, 200, r.getWith(within(t, time.Second)).status)
			})
		})
	}
}

func TestClassifyIsBounded(t *testing.T) {
	var read int64
	var readErr error
	p := steady.Policy{Retry: steady.Retry{Classify: func(resp *http.Response, _ error) steady.Verdict {
		read, readErr = io.Copy(io.Discard, resp.Body)
		return steady.VerdictDefault
	}}}
	t.Run("in size", func(t *testing.T) {
		resp, err := newRig(t, baseFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(io.LimitReader(zeros{}, 256*mebibyte))}, nil
		}), p).RoundTrip(newRequest(t, http.MethodGet, apiURL, nil))
		require.NoError(t, err)
		assert.ErrorContains(t, readErr, "too long")
		assert.InDelta(t, 8*mebibyte, read, 1)
		n, err := io.Copy(io.Discard, resp.Body)
		require.NoError(t, err)
		assert.EqualValues(t, 256*mebibyte, n)
	})
	for total, want := range map[time.Duration]time.Duration{2 * time.Second: 2 * time.Second, 0: 10 * time.Second} {
		onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
			p.Timeout.Total = total
			srv, start := o.NewServer(t, steadytest.StallBody(3, time.Minute, steadytest.Respond(200, "dripping"))), time.Now()
			resp, err := newRig(t, srv.Transport(), p).RoundTrip(newRequest(t, http.MethodGet, apiURL, nil))
			require.NoError(t, err)
			defer resp.Body.Close()
			assert.Equal(t, want, time.Since(start))
			assert.ErrorIs(t, readErr, context.DeadlineExceeded)
			body, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			assert.Equal(t, "dripping", string(body))
		})
	}
}

func TestBusyHostOutlastsThoseThatDiedLongAgo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var busy atomic.Int32
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Host == "busy.test" {
				busy.Add(1)
			} else if strings.HasPrefix(req.URL.Host, "dead") {
				return newResponse(500), nil
			}
			return newResponse(200), nil
		}), steady.Policy{})
		require.NoError(t, r.Configure(steady.Config{
			Default: steady.Policy{Retry: steady.Retry{Attempts: 1}, Breaker: steady.Breaker{Failures: 1, Cooldown: 48 * time.Hour}},
			Hosts:   map[string]steady.Policy{"busy.test": {Limit: steady.Limit{Rate: 1, Burst: 20, MaxWait: time.Nanosecond}}},
		}))
		visit := func(host string) { r.do(newRequest(t, http.MethodGet, "http://"+host, nil)) }
		for i := range 10_000 {
			visit(fmt.Sprintf("dead%d.test", i))
		}
		time.Sleep(24 * time.Hour)
		for second := range 30 {
			for range 10 {
				visit("busy.test")
			}
			for i := range 500 {
				visit(fmt.Sprintf("new%d-%d.test", second, i))
			}
			time.Sleep(time.Second)
		}
		assert.InDelta(t, 20+29, busy.Load(), 1)
	})
}

func TestHugeHostNameCostsLinearWork(t *testing.T) {
	r := newRig(t, stubStatuses(200), steady.Policy{})
	require.NoError(t, r.Configure(steady.Config{Hosts: map[string]steady.Policy{"*.example.com": {Retry: steady.Retry{Attempts: 2}}}}))
	req := newRequest(t, http.MethodGet, "http://"+strings.Repeat("a.", 50_000)+"example.com", nil)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	assert.Equal(t, 200, r.do(req).status)
	assert.Equal(t, 2, r.PolicyFor(req).Retry.Attempts)
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(5*mebibyte))
	assert.Less(t, len(r.host().Host), 400)

	r.do(newRequest(t, http.MethodGet, "http://b"+req.URL.Host, nil))
	assert.Len(t, r.Stats(), 2, "names that differ only at their start are still two hosts")
}

// slowReader gives one byte after each pause.
type slowReader struct {
	io.Reader
	pause time.Duration
}

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(r.pause)
	return r.Reader.Read(p[:1])
}

func TestIdleEndsOnlyAnUploadThatTheNetworkHasStopped(t *testing.T) {
	const size = 3 * mebibyte // past HTTP/2's window
	p := steady.Policy{Timeout: steady.Timeout{Idle: time.Second}}
	count := func(pause time.Duration) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			total := int64(0)
			for err := error(nil); err == nil; time.Sleep(pause) {
				var n int64
				n, err = io.CopyN(io.Discard, r.Body, 128<<10)
				total += n
			}
			fmt.Fprint(w, total)
		})
	}
	stuck := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Hour) })
	for name, tc := range map[string]struct {
		steps []http.Handler
		body  func() io.Reader
		want  int
	}{
		"stuck, in memory": {[]http.Handler{stuck, count(0)}, func() io.Reader { return bytes.NewReader(make([]byte, size)) }, size},
		"stuck, one-shot":  {[]http.Handler{stuck, count(0)}, func() io.Reader { return io.LimitReader(zeros{}, size) }, size},
		"slow link":        {[]http.Handler{count(time.Second / 2)}, func() io.Reader { return io.LimitReader(zeros{}, size) }, size},
		"slow reader":      {[]http.Handler{count(0)}, func() io.Reader { return slowReader{strings.NewReader("tea"), time.Minute} }, 3},
		"slow answer":      {[]http.Handler{count(time.Minute)}, func() io.Reader { return strings.NewReader("tea") }, 3},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
				o.Stream = true
				srv := o.NewServer(t, tc.steps...)
				got := newRig(t, srv.Transport(), p).do(newRequest(t, http.MethodPut, apiURL, tc.body()))
				require.NoError(t, got.err)
				assert.Equal(t, fmt.Sprint(tc.want), got.body)
				assert.Len(t, srv.Requests(), len(tc.steps))
			})
		})
	}
}

func TestRefetchGivesOneWholeResponse(t *testing.T) {
	p := steady.Policy{Retry: steady.Retry{RefetchBytes: 100}}
	zipped := func(text string) http.Handler {
		var b bytes.Buffer
		z := gzip.NewWriter(&b)
		_, _ = io.WriteString(z, text)
		z.Close()
		return steadytest.Header("Etag", `"1"`, steadytest.Header("Content-Encoding", "gzip", steadytest.Respond(200, b.String())))
	}
	plain := func(text string) http.Handler { return steadytest.Respond(200, text) }
	noRanges := func(text string) http.Handler {
		return steadytest.Header("Etag", `"1"`, steadytest.Header("Accept-Ranges", "none", plain(text)))
	}
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		for _, serve := range []func(string) http.Handler{plain, zipped, noRanges} {
			for _, method := range []string{http.MethodGet, http.MethodPost} {
				srv := o.NewServer(t, steadytest.CutBody(12, serve(`{"version": "first"}`)), serve(`{"version": 2}`))
				got := newRig(t, srv.Transport(), p).do(newRequest(t, method, apiURL, nil))
				assert.NoError(t, got.err)
				assert.Equal(t, `{"version": 2}`, got.body)
			}
		}
		cut := steadytest.CutBody(3, plain("short"))
		for name, tc := range map[string]struct {
			first  http.Handler
			policy steady.Policy
		}{
			"unset":        {cut, steady.Policy{}},
			"too long":     {steadytest.CutBody(150, plain(strings.Repeat("x", 200))), p},
			"event stream": {steadytest.Header("Content-Type", "text/event-stream", cut), p},
			"no key":       {cut, steady.Policy{Retry: p.Retry, Idempotency: steady.Idempotency{Mode: steady.NoKey}}},
		} {
			srv := o.NewServer(t, tc.first, plain("again"))
			got := newRig(t, srv.Transport(), tc.policy).post("")
			assert.Equal(t, 200, got.status, name)
			assert.Error(t, got.err, name)
			assert.Len(t, srv.Requests(), 1, name)
		}
	})
}
