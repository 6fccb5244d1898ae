package outbox_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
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

// These are the settings that the manual gives.
func TestDayWithoutNetwork(t *testing.T) {
	for name, c := range map[string]struct {
		retry  steady.Retry
		online bool
	}{
		"Online": {online: true},
		"Retry":  {retry: steady.Retry{Attempts: 100, MaxDelay: time.Hour}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				back := time.Now().Add(24 * time.Hour)
				n := &network{answer: func(*http.Request) (int, error) {
					if time.Now().Before(back) {
						return 0, syscall.ETIMEDOUT
					}
					return 200, nil
				}}
				cfg := outbox.Config{Client: n.client(), Retry: c.retry}
				if c.online {
					cfg.Online = func(context.Context) bool { return !time.Now().Before(back) }
				}
				box := open(t, newPath(t), cfg)
				enqueue(t, box, "http://api.test", "x")
				runFor(t, box, 25*time.Hour+time.Minute)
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
