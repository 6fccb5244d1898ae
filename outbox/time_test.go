package outbox_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/internal/conformance"
)

// A network answers with a status or an error, and notes when it was asked.
type network struct {
	answer func(*http.Request) (int, error)
	mu     sync.Mutex
	times  []time.Duration
}

func (n *network) client() *http.Client {
	start := time.Now()
	return &http.Client{Transport: conformance.Transport(func(req *http.Request) (*http.Response, error) {
		n.mu.Lock()
		n.times = append(n.times, time.Since(start).Round(time.Millisecond))
		n.mu.Unlock()
		status, err := n.answer(req)
		if err != nil {
			return nil, err
		}
		return &http.Response{StatusCode: status, Body: http.NoBody}, nil
	})}
}

func always(status int) *network {
	return &network{answer: func(*http.Request) (int, error) { return status, nil }}
}

func runFor(t *testing.T, box *outbox.Outbox, d time.Duration) {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	require.NoError(t, box.Run(ctx))
}

func TestDefaultSchedule(t *testing.T) {
	for attempts, waits := range map[int][]int{0: {2, 4, 8, 16, 32}, 11: {2, 4, 8, 16, 32, 64, 128, 256, 300, 300}, steady.Off: nil} {
		synctest.Test(t, func(t *testing.T) {
			n := always(503)
			box := open(t, newPath(t), outbox.Config{Client: n.client(), Retry: steady.Retry{Attempts: attempts, Jitter: steady.NoJitter}})
			enqueue(t, box, "http://api.test", "x")
			runFor(t, box, time.Hour)
			want := []time.Duration{0}
			for i, wait := range waits {
				want = append(want, want[i]+time.Duration(wait)*time.Second)
			}
			assert.Equal(t, want, n.times)
			assert.Len(t, conformance.List(t, box, outbox.Failed), 1)
		})
	}
}

func TestDefaultJitterIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box := open(t, newPath(t), outbox.Config{Client: always(425).client()})
		for range 60 {
			enqueue(t, box, "http://api.test", "x")
		}
		require.NoError(t, box.Drain(t.Context()))
		var halves [2]int
		for _, e := range conformance.List(t, box, 0) {
			halves[(time.Until(e.NextAttempt)-2*time.Microsecond)/time.Second]++
		}
		assert.NotContains(t, halves, 0)
	})
}

// These are the ways that the manual gives.
func TestDayWithoutNetwork(t *testing.T) {
	var back time.Time
	pause := func(resp *http.Response, err error) time.Duration {
		if err != nil || resp.StatusCode == http.StatusUnauthorized {
			return time.Minute
		}
		return 0
	}
	for name, c := range map[string]struct {
		cfg    outbox.Config
		status int
		err    error
	}{
		"Online":         {cfg: outbox.Config{Online: func(context.Context) bool { return !time.Now().Before(back) }}, err: syscall.ETIMEDOUT},
		"RetryFor":       {cfg: outbox.Config{RetryFor: 72 * time.Hour}, err: syscall.ETIMEDOUT},
		"no route":       {cfg: outbox.Config{Pause: pause}, err: &net.OpError{Op: "dial", Err: syscall.EHOSTUNREACH}},
		"no DNS":         {cfg: outbox.Config{Pause: pause}, err: &net.DNSError{Err: "no such host", IsNotFound: true}},
		"captive portal": {cfg: outbox.Config{Pause: pause}, err: &tls.CertificateVerificationError{Err: errors.New("unknown authority")}},
		"401":            {cfg: outbox.Config{Pause: pause}, status: http.StatusUnauthorized},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				back = time.Now().Add(24 * time.Hour)
				c.cfg.Client = (&network{answer: func(*http.Request) (int, error) {
					if time.Now().Before(back) {
						return c.status, c.err
					}
					return 200, nil
				}}).client()
				box := open(t, newPath(t), c.cfg)
				enqueue(t, box, "http://api.test", "x")
				for range 24 { // switched on for a while each hour
					runFor(t, box, 10*time.Minute)
					time.Sleep(50 * time.Minute)
				}
				runFor(t, box, time.Hour+time.Minute)
				assert.Empty(t, conformance.List(t, box, 0))
			})
		})
	}
}

func TestBacklogOfDeadHostIsLeftAlone(t *testing.T) {
	for name, fault := range map[string]error{
		"refused":      syscall.ECONNREFUSED,
		"no such host": &net.DNSError{Err: "no such host", IsNotFound: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var mended atomic.Bool
				n := &network{answer: func(req *http.Request) (int, error) {
					if req.URL.Host == "dead.test" && !mended.Load() {
						return 0, fault
					}
					return 200, nil
				}}
				box := open(t, newPath(t), outbox.Config{Client: n.client()})
				var wg sync.WaitGroup
				for i := range 1000 {
					wg.Go(func() { enqueue(t, box, "http://dead.test", fmt.Sprint(i)) })
				}
				wg.Wait()
				enqueue(t, box, "http://live.test", "x")
				runFor(t, box, 10*time.Second)
				assert.Len(t, conformance.List(t, box, outbox.Pending), 1000)
				assert.Less(t, len(n.times), 200, "requests, and so writes")

				mended.Store(true)
				runFor(t, box, 10*time.Second)
				assert.Empty(t, conformance.List(t, box, 0))
			})
		})
	}
}

// The breaker opens for the broken route alone, but the host has only one lane.
func TestBrokenRouteDoesNotHoldUpItsHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var delivered atomic.Int32
		n := &network{answer: func(req *http.Request) (int, error) {
			if req.URL.Path == "/broken" {
				return 500, nil
			}
			delivered.Add(1)
			return 200, nil
		}}
		box := open(t, newPath(t), outbox.Config{Client: n.client()})
		for i := range 220 {
			path := "/broken"
			if i >= 20 && i%2 == 0 {
				path = "/sound"
			}
			enqueue(t, box, "http://api.test"+path, "x")
		}
		runFor(t, box, 10*time.Second)
		assert.EqualValues(t, 100, delivered.Load())
	})
}

func TestWaitForALimitIsNotPartOfTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &network{answer: func(req *http.Request) (int, error) {
			select {
			case <-time.After(7 * time.Second):
				return 200, nil
			case <-req.Context().Done():
				return 0, req.Context().Err()
			}
		}}
		transport := &steady.Transport{Base: n.client().Transport}
		require.NoError(t, transport.Configure(steady.Config{Default: steady.Policy{Limit: steady.Limit{Concurrent: 1}}}))
		box := open(t, newPath(t), outbox.Config{Client: &http.Client{Transport: transport}, Retry: steady.Retry{Attempts: 1}})
		for range 20 {
			enqueue(t, box, "http://api.test", "x")
		}
		runFor(t, box, 10*time.Minute)
		assert.Empty(t, conformance.List(t, box, 0))
		assert.Len(t, n.times, 20)
	})
}

// A bubble's clock starts in the year 2000, so to go from real time into one is to set the clock back.
func TestClockSetBack(t *testing.T) {
	path := newPath(t)
	box := open(t, path, outbox.Config{Client: always(503).client(), Retry: steady.Retry{BaseDelay: time.Hour, Jitter: steady.NoJitter}})
	waiting := enqueue(t, box, "http://api.test", "waiting")
	require.NoError(t, box.Drain(t.Context()))
	enqueue(t, box, "http://api.test", "due")
	require.NoError(t, box.Close())

	synctest.Test(t, func(t *testing.T) {
		n := always(200)
		box := open(t, path, outbox.Config{Client: n.client()})
		e, err := box.Get(t.Context(), waiting.ID)
		require.NoError(t, err)
		assert.WithinDuration(t, time.Now().Add(time.Hour), e.NextAttempt, time.Minute)
		runFor(t, box, 2*time.Hour)
		require.Len(t, n.times, 2)
		assert.Zero(t, n.times[0])
		assert.InDelta(t, time.Hour, n.times[1], float64(time.Minute))
	})
}

// Each bubble is a boot with the same wrong time, and a copy of the open file is what a power cut leaves.
func TestWaitEndsOnADeviceWithNoClock(t *testing.T) {
	var (
		disk     []byte
		requests int
		boots    int
	)
	for ; requests < 2; boots++ {
		require.Less(t, boots, 10)
		synctest.Test(t, func(t *testing.T) {
			n, path := always(503), writeFile(t, disk)
			box := open(t, path, outbox.Config{Client: n.client(), Retry: steady.Retry{BaseDelay: 15 * time.Minute, Jitter: steady.NoJitter}})
			if boots == 0 {
				enqueue(t, box, "http://api.test", "x")
			}
			runFor(t, box, 5*time.Minute)
			disk, requests = readFile(t, path), requests+len(n.times)
		})
	}
	assert.GreaterOrEqual(t, boots, 3, "the wait keeps its length")
}

func TestRetryForThreeDays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := always(503)
		box := open(t, newPath(t), outbox.Config{Client: n.client(), RetryFor: 72 * time.Hour})
		enqueue(t, box, "http://api.test", "x")
		for start := time.Now(); len(conformance.List(t, box, outbox.Failed)) == 0; {
			require.Less(t, time.Since(start), 80*time.Hour)
			time.Sleep(time.Until(conformance.List(t, box, 0)[0].NextAttempt) + time.Second)
			require.NoError(t, box.Drain(t.Context()))
		}
		assert.InDelta(t, 72*time.Hour, n.times[len(n.times)-1], float64(time.Minute))
		assert.InDelta(t, 155, len(n.times), 50, "about two an hour")
	})
}

// enqueueAll enqueues n requests, many to a commit.
func enqueueAll(t *testing.T, box *outbox.Outbox, n int, request func(i int) (*http.Request, outbox.Options)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			_, err := box.EnqueueWith(request(i))
			assert.NoError(t, err)
		})
	}
	wg.Wait()
}

func toHost(url string) func(int) (*http.Request, outbox.Options) {
	return func(i int) (*http.Request, outbox.Options) {
		return conformance.Post(strings.ReplaceAll(url, "N", strconv.Itoa(i)), "x"), outbox.Options{}
	}
}

// hangs answers only live.test, and notes when, and the most requests that were in flight at once.
type hangs struct {
	start          time.Time
	answered       atomic.Int64
	inFlight, peak atomic.Int64
}

func (h *hangs) client() *http.Client {
	h.start = time.Now()
	return (&network{answer: func(req *http.Request) (int, error) {
		if req.URL.Host == "live.test" {
			h.answered.Store(int64(time.Since(h.start)) + 1)
			return 200, nil
		}
		defer h.inFlight.Add(-1)
		for n, peak := h.inFlight.Add(1), h.peak.Load(); n > peak && !h.peak.CompareAndSwap(peak, n); {
			peak = h.peak.Load()
		}
		<-req.Context().Done()
		return 0, req.Context().Err()
	}}).client()
}

func TestHostsThatHangDelayAnotherByLessThanATimeout(t *testing.T) {
	for _, hosts := range []int{500, 5000} {
		synctest.Test(t, func(t *testing.T) {
			h := new(hangs)
			box := open(t, newPath(t), outbox.Config{Client: h.client()})
			enqueueAll(t, box, hosts, toHost("http://N.test"))
			time.Sleep(time.Millisecond) // so that it is the last in line
			enqueue(t, box, "http://live.test", "x")
			runFor(t, box, 29*time.Second)
			assert.Positive(t, h.answered.Load())
		})
	}
}

func TestMaxInFlight(t *testing.T) {
	for want, cfg := range map[int64]outbox.Config{16: {Concurrency: 2}, 5: {MaxInFlight: 5}, 40: {Concurrency: 2, MaxInFlight: 40}} {
		synctest.Test(t, func(t *testing.T) {
			h := new(hangs)
			cfg.Client = h.client()
			box := open(t, newPath(t), cfg)
			enqueueAll(t, box, 100, toHost("http://N.test"))
			runFor(t, box, time.Minute)
			assert.Equal(t, want, h.peak.Load())
		})
	}
}

// A quota takes a request, or says how long to wait.
type quota func() time.Duration

func (q quota) client(status int) *http.Client {
	var mu sync.Mutex
	return &http.Client{Transport: conformance.Transport(func(*http.Request) (*http.Response, error) {
		time.Sleep(100 * time.Millisecond)
		mu.Lock()
		defer mu.Unlock()
		if wait := q(); wait > 0 {
			header := http.Header{"Retry-After": {strconv.Itoa(int(math.Ceil(wait.Seconds())))}}
			return &http.Response{StatusCode: status, Header: header, Body: http.NoBody}, nil
		}
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	})}
}

func fixedWindow(perMinute int) quota {
	seen := map[time.Time]int{}
	return func() time.Duration {
		window := time.Now().Truncate(time.Minute)
		if seen[window]++; seen[window] <= perMinute {
			return 0
		}
		return time.Until(window.Add(time.Minute))
	}
}

func tokenBucket(gap time.Duration, burst int) quota {
	var full time.Time
	return func() time.Duration {
		lack := max(time.Until(full), 0)
		wait := lack - time.Duration(burst-1)*gap
		if wait <= 0 {
			full = time.Now().Add(lack + gap)
		}
		return wait
	}
}

func TestBacklogOverAServersQuota(t *testing.T) {
	for name, client := range map[string]*http.Client{
		"fixed window":  fixedWindow(30).client(429),
		"token bucket":  tokenBucket(2*time.Second, 30).client(429),
		"no burst, 503": tokenBucket(2*time.Second, 1).client(503),
	} {
		synctest.Test(t, func(t *testing.T) {
			box := open(t, newPath(t), outbox.Config{Client: client})
			enqueueAll(t, box, 500, toHost("http://api.test"))
			runFor(t, box, time.Hour)
			assert.Empty(t, conformance.List(t, box, 0), name)
		})
	}
}

func TestSlowUplink(t *testing.T) {
	for timeout, want := range map[time.Duration]int{0: 0, 30 * time.Second: 1} {
		synctest.Test(t, func(t *testing.T) {
			n := &network{answer: func(req *http.Request) (int, error) {
				for { // 1 Mbit/s
					if _, err := io.CopyN(io.Discard, req.Body, 125_000); err != nil {
						return 200, nil
					}
					if time.Sleep(time.Second); req.Context().Err() != nil {
						return 0, req.Context().Err()
					}
				}
			}}
			box := open(t, newPath(t), outbox.Config{Client: n.client(), Timeout: timeout})
			enqueue(t, box, "http://api.test", strings.Repeat("x", 5<<20))
			require.NoError(t, box.Drain(t.Context()))
			assert.Len(t, conformance.List(t, box, 0), want, "a Timeout that is set includes the upload")
		})
	}
}

func TestDeadHostIsReportedOnceForEachChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			n     = &network{answer: func(*http.Request) (int, error) { return 0, syscall.ECONNREFUSED }}
			calls atomic.Int64
		)
		box := open(t, newPath(t), outbox.Config{Client: n.client(), OnOutcome: func(context.Context, outbox.Outcome) { calls.Add(1) }})
		enqueueAll(t, box, 1000, toHost("http://dead.test"))
		runFor(t, box, 5*time.Minute)
		// Between two of its attempts, and before the first, an entry can become held once.
		assert.LessOrEqual(t, int(calls.Load()), 2*len(n.times)+1000)
		for _, e := range conformance.List(t, box, 0) {
			require.NotEmpty(t, e.Reason)
		}
	})
}

func TestEntriesThatExpireOffline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box := open(t, newPath(t), outbox.Config{Online: func(context.Context) bool { return false }, KeepFailed: time.Hour})
		enqueueAll(t, box, 600, func(int) (*http.Request, outbox.Options) {
			return conformance.Post("http://api.test", "x"), outbox.Options{Expires: time.Now().Add(time.Hour)}
		})
		for _, c := range []struct {
			minutes int
			want    [2]int
		}{{59, [2]int{600, 0}}, {2, [2]int{0, 600}}, {58, [2]int{0, 600}}, {3, [2]int{}}} {
			runFor(t, box, time.Duration(c.minutes)*time.Minute)
			stats, err := box.Stats(t.Context())
			require.NoError(t, err)
			assert.Equal(t, c.want, [2]int{stats.Pending, stats.Failed})
		}
	})
}
