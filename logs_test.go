package steady_test

import (
	"context"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

var logLine = regexp.MustCompile(`level=(\w+) msg="steady: (\w+)".*?(?:state|reason)=(\S+)`)

// logOf runs work, and returns the gist of what r logged. It leaves out the
// retries that came before the trouble was known, and gives their number.
func logOf(r *rig, work func()) (lines []string, retries int) {
	var out strings.Builder
	r.Logger = slog.New(slog.NewTextHandler(&out, nil))
	work()
	for _, m := range logLine.FindAllStringSubmatch(out.String(), -1) {
		if m[2] == "retry" {
			retries++
		} else {
			lines = append(lines, strings.Join(m[1:], " "))
		}
	}
	return lines, retries
}

// arrive starts ten calls a second, for a time.
func arrive(r *rig, d time.Duration) func() {
	return func() {
		var wg sync.WaitGroup
		for range d / (100 * time.Millisecond) {
			wg.Go(func() { r.get() })
			time.Sleep(100 * time.Millisecond)
		}
		wg.Wait()
	}
}

func TestTroubleIsLoggedWhenItStartsAndEnds(t *testing.T) {
	ok, inMemory := steadytest.Status(200), steadytest.Options{InMemory: true}
	inBubble(t, "an outage", func(t *testing.T) {
		srv := inMemory.NewServer(t, steadytest.Times(20, ok), steadytest.For(time.Minute, steadytest.Status(502)), ok)
		r := newRig(t, srv.Transport(), steady.Policy{})
		lines, retries := logOf(r, arrive(r, 70*time.Second))
		assert.Equal(t, []string{"WARN breaker open", "INFO breaker closed"}, lines)
		assert.Less(t, retries, 12)
	})
	inBubble(t, "a pause", func(t *testing.T) {
		r := newRig(t, inMemory.NewServer(t, quotaSpent(45), ok).Transport(), steady.Policy{})
		lines, retries := logOf(r, arrive(r, 50*time.Second))
		assert.Equal(t, []string{"INFO throttled quota", "INFO unthrottled quota"}, lines)
		assert.Zero(t, retries)
	})
	inBubble(t, "pacing", func(t *testing.T) {
		r := newRig(t, &vendor{rate: 20, burst: 20}, steady.Policy{})
		lines, retries := logOf(r, func() {
			var wg sync.WaitGroup
			keepBusy(t.Context(), &wg, r.Transport, 30, "/", time.Minute)
			wg.Wait()
			for range 60 {
				time.Sleep(time.Second)
				assert.NoError(t, limitGet(t.Context(), r.Transport, "/"))
			}
		})
		assert.Equal(t, []string{"INFO throttled pacing", "INFO unthrottled pacing"}, lines)
		assert.Less(t, retries, 40)
	})
}

func TestCallsThatHangAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			return nil, req.Context().Err()
		}), limited(steady.Limit{Concurrent: 900}))
		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		for range 1000 {
			wg.Go(func() { r.getWith(ctx) })
		}
		time.Sleep(time.Second)
		s := r.host()
		assert.Equal(t, []int{1000, 100, 0}, []int{s.InFlight, s.Waiting, int(s.Calls)})
		cancel()
		wg.Wait()
		s = r.host()
		assert.Equal(t, []int{0, 0, 1000}, []int{s.InFlight, s.Waiting, int(s.Calls)})
		assert.Equal(t, 1000*time.Second, s.Took)
	})
}

func TestStatsChangesNothing(t *testing.T) {
	run := func(watch bool) (sent []time.Duration) {
		synctest.Test(t, func(t *testing.T) {
			tr, base := newLimited(t, steady.Policy{Retry: steady.Retry{Jitter: steady.NoJitter}, Breaker: steady.Breaker{Failures: steady.Off}})
			for i := range 20 {
				if i == 16 {
					time.Sleep(24 * time.Hour)
					base.status.Store(http.StatusTooManyRequests)
				}
				if watch {
					tr.Stats()
				}
				_ = limitGet(t.Context(), tr, "/")
			}
			sent = base.times
		})
		return sent
	}
	assert.Equal(t, run(false), run(true))
}
