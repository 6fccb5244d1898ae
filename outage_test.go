package steady_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

// downSim answers with status from 1 s on, for that long.
func downSim(status int, length time.Duration) *sim {
	return newSim(func(_ *http.Request, at time.Duration) (*http.Response, time.Duration) {
		if at >= time.Second && at < time.Second+length {
			return newResponse(status), quickAnswer
		}
		return newResponse(http.StatusOK), 100 * time.Millisecond
	})
}

func TestPoolLosesNoJobToAnOutage(t *testing.T) {
	inBubble(t, "POSTs, and 529 for 8 s", func(t *testing.T) {
		base := downSim(529, 8*time.Second)
		r := defaultRig(t, base)
		jobs := runPool(64, 5000, func(int) reply { return r.post("job") })
		assert.Zero(t, jobs.failed)
		assert.Less(t, base.rejected, 120)
		assert.Less(t, jobs.took, 19*time.Second)
	})
	inBubble(t, "two workers, and 503 for 40 s", func(t *testing.T) {
		jobs := runPool(2, 100, defaultRig(t, downSim(503, 40*time.Second)).getItem)
		assert.Zero(t, jobs.failed)
	})
}

func TestEachCallOfAPoolIsHeldForAMinuteAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := defaultRig(t, downSim(503, 150*time.Second))
		jobs := runPool(8, 200, func(id int) reply {
			got := r.getItem(id)
			assert.Less(t, got.took, 80*time.Second)
			return got
		})
		assert.Equal(t, 2*8, jobs.failed)
	})
}

func TestServiceFailsFastInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := defaultRig(t, downSim(503, 30*time.Second))
		runService(50, 40*50, func(n int) reply {
			got := r.getItem(n)
			switch at := n / 50; {
			case at >= 8 && at < 30:
				assert.Less(t, got.took, 100*time.Millisecond, "at %d s", at)
			case at >= 32:
				assert.Equal(t, http.StatusOK, got.status, "at %d s", at)
			}
			return got
		})
	})
}

func TestHostThatNeverAnsweredFailsWithinSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubError(syscall.ECONNREFUSED)
		r := defaultRig(t, base)
		got := r.get()
		assert.ErrorIs(t, got.err, syscall.ECONNREFUSED)
		assert.Less(t, got.took, 7*time.Second)
		assert.Equal(t, 6, base.sent())
		assert.Less(t, runPool(1, 1000, r.getItem).took, 7*time.Second)
	})
}

func TestProbesNeverExceedAttemptsThatMatter(t *testing.T) {
	for name, k := range map[string]struct {
		method       string
		policy       steady.Policy
		status, want int
	}{
		"a POST that may have run": {http.MethodPost, steady.Policy{}, 503, 6},
		"Attempts is set":          {http.MethodGet, withAttempts(8), 503, 8},
		"a GET that crashes":       {http.MethodGet, steady.Policy{}, 500, 6},
	} {
		inBubble(t, name, func(t *testing.T) {
			base := stubStatuses(200, k.status)
			r := newRig(t, base, k.policy)
			r.get()
			assert.Equal(t, k.status, r.do(newRequest(t, k.method, apiURL, nil)).status)
			assert.Equal(t, 1+k.want, base.sent())
		})
	}
}

func TestQuickFailuresAmidSlowAnswers(t *testing.T) {
	for name, failure := range map[string]func() *http.Response{
		"500":   func() *http.Response { return newResponse(500) },
		"reset": func() *http.Response { return nil },
	} {
		inBubble(t, name, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(1, 2))
			r := defaultRig(t, newSim(func(*http.Request, time.Duration) (*http.Response, time.Duration) {
				if rng.IntN(10) < 3 {
					return failure(), quickAnswer
				}
				return newResponse(http.StatusOK), 9 * time.Second
			}))
			assert.Less(t, runPool(149, 1000, r.getItem).failed, 20)
		})
	}
}

func TestImpatientCallersBlockNoOthers(t *testing.T) {
	for name, others := range map[string]time.Duration{"as slow": 300 * time.Millisecond, "quick": quickAnswer} {
		inBubble(t, "the others are "+name, func(t *testing.T) {
			r := defaultRig(t, newSim(func(req *http.Request, _ time.Duration) (*http.Response, time.Duration) {
				if req.URL.Path == "/slow" {
					return newResponse(http.StatusOK), 300 * time.Millisecond
				}
				return newResponse(http.StatusOK), others
			}))
			var wg sync.WaitGroup
			wg.Go(func() {
				runService(10, 600, func(int) reply { return r.getPath(within(t, 100*time.Millisecond), "/slow") })
			})
			calls := runService(1, 60, r.getItem)
			wg.Wait()
			assert.Zero(t, calls.failed)
			assert.Equal(t, others, calls.longest)
		})
	}
}

func TestBrokenRecordsBlockNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := defaultRig(t, quickSim(func(req *http.Request, _ time.Duration) int {
			if strings.HasPrefix(req.URL.Path, "/recs/") {
				return http.StatusInternalServerError
			}
			return http.StatusOK
		}))
		names := []string{"alice", "bob", "carol"}
		var wg sync.WaitGroup
		wg.Go(func() { runService(60, 3600, func(n int) reply { return r.getPath(t.Context(), "/recs/"+names[n%3]) }) })
		assert.Zero(t, runService(10, 600, r.getItem).failed)
		wg.Wait()
	})
}

func TestRetriesThatNeverPayStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		blip := true
		base := quickSim(func(req *http.Request, _ time.Duration) int {
			if req.URL.Path == "/other" && blip || itemOf(req)%4 == 1 {
				blip = blip && req.URL.Path != "/other"
				return http.StatusInternalServerError
			}
			return http.StatusOK
		})
		r := defaultRig(t, base)
		assert.Equal(t, 500, runPool(89, 2000, r.getItem).failed, "only the records that always fail")
		assert.Less(t, base.sent, 3000, "six attempts for each would make 4,500")
		time.Sleep(time.Minute) // for the budget
		assert.Equal(t, http.StatusOK, r.getPath(t.Context(), "/other").status, "another route keeps its retries")

		before := base.sent
		r.getPath(steady.WithPolicy(t.Context(), withAttempts(4)), "/items/1")
		assert.Equal(t, 4, base.sent-before, "so does a call that set Attempts")
	})
}

func TestServerThatFailsEachCallAtFirstIsNotPaced(t *testing.T) {
	for _, k := range []struct{ workers, failures int }{{8, 1}, {1, 2}} {
		synctest.Test(t, func(t *testing.T) {
			seen := map[int]int{}
			r := defaultRig(t, quickSim(func(req *http.Request, _ time.Duration) int {
				if seen[itemOf(req)]++; seen[itemOf(req)] <= k.failures {
					return http.StatusServiceUnavailable
				}
				return http.StatusOK
			}))
			assert.Zero(t, runPool(k.workers, 200, r.getItem).failed)
			assert.Zero(t, r.host().Pace)
		})
	}
}

func TestCancellationsAfterALongSilenceOpenTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := defaultRig(t, newSim(func(*http.Request, time.Duration) (*http.Response, time.Duration) { return nil, time.Hour }))
		for range 5 {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(10*time.Second, cancel)
			require.ErrorIs(t, r.getWith(ctx).err, context.Canceled)
		}
		assert.Equal(t, steady.BreakerOpen, r.host().Breaker)
		assert.ErrorIs(t, r.get().err, steady.ErrCircuitOpen)
	})
}

func TestVerdictFailedTellsTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const body = `{"errors":[{"message":"upstream is down"}]}`
		base := newSim(func(*http.Request, time.Duration) (*http.Response, time.Duration) { return responseOf(200, body), 0 })
		retry := steady.Retry{Classify: func(*http.Response, error) steady.Verdict { return steady.VerdictFailed }}
		r := newRig(t, base, steady.Policy{Retry: retry})
		assert.JSONEq(t, body, r.get().body)
		assert.Equal(t, 6, base.sent)
		runPool(1, 5, r.getItem)
		assert.Equal(t, steady.BreakerOpen, r.host().Breaker)
		assert.EqualValues(t, base.sent, r.host().Failures)

		_, again := retry.Next(1, responseOf(200, body), nil)
		assert.True(t, again)
	})
}

func TestShorterCooldownReachesAnOpenBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubStatuses(500, 200), textbook(1, 10*time.Minute))
		r.get()
		require.NoError(t, r.Configure(steady.Config{Default: textbook(1, time.Second)}))
		assert.ErrorIs(t, r.get().err, steady.ErrCircuitOpen)
		time.Sleep(time.Second)
		assert.Equal(t, http.StatusOK, r.get().status)
	})
}
