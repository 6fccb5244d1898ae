package steady_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

func TestPoolFindsARateLimit(t *testing.T) {
	for name, k := range map[string]struct {
		status, workers, jobs int
		rate, burst           float64
		mayFail               int
	}{
		"429":                {429, 100, 2000, 50, 50, 0},
		"nginx's 503":        {503, 32, 500, 20, 5, 0},
		"ten calls a minute": {429, 16, 300, 10.0 / 60, 10, 3},
	} {
		inBubble(t, name, func(t *testing.T) {
			base := limitedSim(k.status, k.rate, k.burst)
			jobs := runPool(k.workers, k.jobs, defaultRig(t, base).getItem)
			assert.LessOrEqual(t, jobs.failed, k.mayFail)
			assert.Less(t, base.rejected, k.jobs/2)
			assert.Less(t, jobs.took.Seconds(), 1.25*float64(k.jobs)/k.rate)
		})
	}
}

func TestManyClientsShareALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := limitedSim(429, 200, 200)
		var wg sync.WaitGroup
		for range 20 {
			r := defaultRig(t, base)
			wg.Go(func() { assert.LessOrEqual(t, runPool(8, 300, r.getItem).failed, 3) })
		}
		wg.Wait()
		assert.Less(t, base.rejected, 6000/2)
	})
}

// slowBody takes a time to give nothing.
type slowBody time.Duration

func (b slowBody) Read([]byte) (int, error) {
	time.Sleep(time.Duration(b))
	return 0, io.EOF
}

func TestPoolFillsALimitOnConcurrency(t *testing.T) {
	for _, streams := range []bool{false, true} {
		inBubble(t, fmt.Sprint("streams: ", streams), func(t *testing.T) {
			rng, busy := rand.New(rand.NewPCG(1, 2)), time.Duration(0)
			var ends [3]time.Duration
			base := newSim(func(_ *http.Request, at time.Duration) (*http.Response, time.Duration) {
				for i, end := range ends {
					if end > at {
						continue
					}
					resp, took := newResponse(http.StatusOK), time.Duration(200+rng.IntN(1600))*time.Millisecond
					ends[i], busy = at+took, busy+took
					if streams {
						resp.Body, took = io.NopCloser(slowBody(took-quickAnswer)), quickAnswer
					}
					return resp, took
				}
				return newResponse(http.StatusTooManyRequests), quickAnswer
			})
			jobs := runPool(20, 1000, defaultRig(t, base).getItem)
			assert.Zero(t, jobs.failed)
			assert.Less(t, base.rejected, 300)
			assert.Greater(t, busy.Seconds()/3/jobs.took.Seconds(), 0.85, "the share of the limit that was used")
		})
	}
}

func randomRefusals(percent int) *sim {
	rng := rand.New(rand.NewPCG(1, 2))
	return quickSim(func(*http.Request, time.Duration) int {
		if rng.IntN(100) < percent {
			return http.StatusTooManyRequests
		}
		return http.StatusOK
	})
}

func TestRandomRefusalsAreRetriedAndNotChased(t *testing.T) {
	inBubble(t, "a service", func(t *testing.T) {
		calls := runService(30, 3000, defaultRig(t, randomRefusals(30)).getItem)
		assert.Less(t, calls.failed, 15)
		assert.Less(t, calls.took, 130*time.Second)
	})
	inBubble(t, "a pool", func(t *testing.T) {
		jobs := runPool(64, 5000, defaultRig(t, randomRefusals(40)).getItem)
		assert.Less(t, jobs.failed, 50)
		assert.Less(t, jobs.took, 5*time.Minute)
	})
}

func TestServiceOverItsLimitGetsTheServersAnswerAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := defaultRig(t, limitedSim(429, 10, 10))
		runService(30, 120*30, func(n int) reply {
			got := r.getWith(within(t, 10*time.Second))
			if n > 60*30 {
				assert.Equal(t, quickAnswer, got.took)
			}
			return got
		})

		time.Sleep(time.Minute)
		runService(1, 20, func(int) reply { return r.get() })
		assert.Zero(t, runPool(30, 30, func(int) reply { return r.get() }).failed, "a later surge is retried again")
	})
}

func TestRequestThatIsAlwaysRefusedHardlyDelaysOthers(t *testing.T) {
	for _, hint := range []string{"Server: test", "Retry-After: 1", "Retry-After: 10"} {
		var longest []time.Duration
		run := func(t *testing.T) {
			r := defaultRig(t, newSim(func(req *http.Request, _ time.Duration) (*http.Response, time.Duration) {
				if req.URL.RawQuery != "" {
					return responseOf(http.StatusTooManyRequests, "", hint), quickAnswer
				}
				return newResponse(http.StatusOK), quickAnswer
			}))
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			for range 4 {
				go func() {
					for ctx.Err() == nil {
						r.getPath(ctx, "/items/1?huge")
					}
				}()
			}
			calls := runService(5, 600, r.getItem)
			assert.Zero(t, calls.failed)
			longest = append(longest, calls.longest)
			assert.Less(t, runService(5, 300, r.getItem).longest, time.Second)
		}
		for range 5 { // jitter is not seeded, and about one run in fifty takes longer
			inBubble(t, hint, run)
		}
		slices.Sort(longest)
		assert.Less(t, longest[2], 6*time.Second, "%s: while the pacer finds out", hint)
	}
}

func TestMaxWaitBoundsTheWaitForALearnedLimit(t *testing.T) {
	bounded := steady.Policy{Limit: steady.Limit{MaxWait: 2 * time.Second}, Retry: steady.Retry{Attempts: 1}}
	inBubble(t, "a pace", func(t *testing.T) {
		r := defaultRig(t, limitedSim(429, 1, 2))
		var wg sync.WaitGroup
		wg.Go(func() { runPool(30, 100, r.getItem) })
		time.Sleep(20 * time.Second)
		got := r.getPath(steady.WithPolicy(t.Context(), bounded), "/items/1")
		assert.NoError(t, got.err, "the server has the last word")
		assert.LessOrEqual(t, got.took, 2*time.Second+quickAnswer)
		assert.Greater(t, r.getItem(1).took, 10*time.Second)
		wg.Wait()
	})
	inBubble(t, "a quota", func(t *testing.T) {
		r, _ := hintRig(t, bounded, quotaSpent(3))
		r.get()
		assert.Equal(t, reply{status: 200, body: "OK"}, r.get())
	})
	inBubble(t, "a limit that is set", func(t *testing.T) {
		p := bounded
		p.Limit.Rate = 0.1
		r := newRig(t, stubStatuses(200), p)
		r.get()
		assert.ErrorIs(t, r.get().err, steady.ErrRateLimited)
	})
}

func TestStatsChangeNoPace(t *testing.T) {
	pace := func(look bool) (rate float64) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, quickSim(func(_ *http.Request, at time.Duration) int {
				if at < time.Hour {
					return http.StatusOK
				}
				return http.StatusTooManyRequests
			}), withAttempts(1))
			runPool(1, 16, r.getItem)
			if look {
				r.Stats()
			}
			time.Sleep(24 * time.Hour)
			runPool(1, 10, r.getItem)
			rate = r.host().Pace
		})
		return rate
	}
	assert.Equal(t, pace(false), pace(true))
	assert.InDelta(t, 0.75, pace(false), 0.25, "yesterday's successes say nothing")
}

const jsonType = "Content-Type: application/json"

func googleError(reason string) string {
	return `{"error": {"code": 403, "errors": [{"domain": "usageLimits", "reason": "` + reason + `"}]}}`
}

var vendorRefusals = map[string]struct {
	status int
	body   string
	header string
	wait   time.Duration
}{
	"S3":            {503, `<?xml version="1.0"?><Error><Code>SlowDown</Code></Error>`, "Content-Type: application/xml", 0},
	"AWS, JSON":     {400, `{"__type":"com.amazon.coral.availability#ThrottlingException"}`, "Content-Type: application/x-amz-json-1.0", 0},
	"AWS, XML":      {400, `<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>`, "Content-Type: text/xml", 0},
	"AWS, a header": {400, "", "X-Amzn-ErrorType: ThrottlingException:http://internal.example.com/coral/", 0},
	"AWS, no type":  {400, `{"__type":"ThrottlingException"}`, "Server: test", 0},
	"Google":        {403, googleError("rateLimitExceeded"), jsonType, 0},
	"Google, user":  {403, googleError("userRateLimitExceeded"), jsonType, 0},
	"Google, RetryInfo": {
		429, `{"error": {"details": [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7.5s"}]}}`, jsonType, 7500 * time.Millisecond,
	},
	"GitHub, secondary": {
		429, `{"documentation_url":"https://docs.github.com/rest/rate-limits#about-secondary-rate-limits"}`, jsonType, time.Minute,
	},
}

func TestVendorsRefusalsAreRateLimits(t *testing.T) {
	for name, k := range vendorRefusals {
		refusal := func() *http.Response { return responseOf(k.status, k.body, k.header) }
		inBubble(t, name+" is retried after its wait", func(t *testing.T) {
			r := newRig(t, &stub{answer: func(n int, _ *http.Request) (*http.Response, error) {
				if n == 1 {
					return refusal(), nil
				}
				return newResponse(http.StatusOK), nil
			}}, hintPolicy)
			assert.Equal(t, reply{status: 200, took: k.wait + hintBackoff}, r.get())
			assert.EqualValues(t, 1, r.host().Refusals)
			assert.Zero(t, r.host().Failures)

			wait, again := hintPolicy.Retry.Next(1, refusal(), nil)
			assert.True(t, again)
			assert.Equal(t, k.wait+hintBackoff, wait)
		})
		inBubble(t, name+" has not run", func(t *testing.T) {
			base := &stub{answer: func(int, *http.Request) (*http.Response, error) { return refusal(), nil }}
			newRig(t, base, steady.Policy{Idempotency: steady.Idempotency{Mode: steady.NoKey}}).post("order")
			assert.Equal(t, 6, base.sent())
		})
		inBubble(t, name+" is paced, and comes back whole", func(t *testing.T) {
			r := newRig(t, &stub{answer: func(int, *http.Request) (*http.Response, error) { return refusal(), nil }}, withAttempts(1))
			for range 10 {
				assert.Equal(t, k.body, r.get().body)
			}
			assert.Positive(t, r.host().Pace)
		})
	}
}

func TestOtherErrorsAreNotRateLimits(t *testing.T) {
	for name, k := range map[string]struct {
		status int
		body   string
	}{
		"a code in a message": {400, `{"message":"ThrottlingException is not a field"}`},
		"a code in a quote":   {400, `{"message":"cannot parse {\"code\":\"SlowDown\"}"}`},
		"a daily limit":       {403, googleError("dailyLimitExceeded")},
		"another status":      {404, `{"code":"SlowDown"}`},
	} {
		inBubble(t, name, func(t *testing.T) {
			base := &stub{answer: func(int, *http.Request) (*http.Response, error) { return responseOf(k.status, k.body, jsonType), nil }}
			assert.Equal(t, reply{status: k.status, body: k.body}, defaultRig(t, base).get())
			assert.Equal(t, 1, base.sent())
		})
	}
}

func TestRefusalThatWillNotClearPacesNothing(t *testing.T) {
	stop := steady.Retry{Classify: func(*http.Response, error) steady.Verdict { return steady.VerdictStop }}
	for name, k := range map[string]struct {
		body  string
		retry steady.Retry
	}{
		"OpenAI":    {body: `{"error": {"type": "insufficient_quota", "code": "insufficient_quota"}}`},
		"Anthropic": {body: `{"error": {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}}`},
		"Classify":  {retry: stop},
	} {
		inBubble(t, name, func(t *testing.T) {
			refusal := func() *http.Response {
				return responseOf(429, k.body, jsonType, "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 30")
			}
			base := &stub{answer: func(int, *http.Request) (*http.Response, error) { return refusal(), nil }}
			r := newRig(t, base, steady.Policy{Retry: k.retry})
			for range 100 {
				require.Equal(t, reply{status: 429, body: k.body}, r.get())
			}
			assert.Equal(t, 100, base.sent())
			assert.Zero(t, r.host().Pace)
			_, again := k.retry.Next(1, refusal(), nil)
			assert.False(t, again)
		})
	}
}

func TestVerdictThrottledPaces(t *testing.T) {
	throttled := steady.Retry{Classify: func(resp *http.Response, _ error) steady.Verdict {
		if resp.StatusCode == http.StatusAccepted {
			return steady.VerdictThrottled
		}
		return steady.VerdictDefault
	}}
	inBubble(t, "a pool", func(t *testing.T) {
		r := newRig(t, limitedSim(http.StatusAccepted, 20, 20), steady.Policy{Retry: throttled})
		assert.Zero(t, runPool(50, 1000, r.getItem).failed)
		assert.InDelta(t, 250, r.host().Refusals, 200)
		assert.Zero(t, r.host().Failures)
	})
	inBubble(t, "but makes no request safe to resend", func(t *testing.T) {
		base := stubStatuses(http.StatusAccepted)
		newRig(t, base, steady.Policy{Retry: throttled, Idempotency: steady.Idempotency{Mode: steady.NoKey}}).post("order")
		assert.Equal(t, 1, base.sent())
	})
}

func TestRefusalWithNoHintBacksOffFromASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubStatuses(429)
		r := newRig(t, base, steady.Policy{Retry: steady.Retry{Jitter: steady.NoJitter}})
		assert.Equal(t, (1+2+4+8+10)*time.Second, r.get().took)
		assert.Equal(t, 6, base.sent())

		r = newRig(t, stubStatuses(429, 200), steady.Policy{Retry: steady.Retry{Jitter: steady.NoJitter}})
		assert.Equal(t, reply{status: 200, took: 200 * time.Millisecond}, r.getWith(within(t, 800*time.Millisecond)), "or less, to be in time")
	})
}

func TestQuotaIsUsedUpWithNoRefusal(t *testing.T) {
	inBubble(t, "a window that all ids share", func(t *testing.T) {
		w := fixedWindow{size: 100, length: 30 * time.Second}
		base := newSim(func(_ *http.Request, at time.Duration) (*http.Response, time.Duration) {
			return w.answer(at), 200 * time.Millisecond
		})
		jobs := runPool(16, 500, defaultRig(t, base).getItem)
		assert.Zero(t, jobs.failed)
		assert.Less(t, base.rejected, 5)
		assert.Less(t, jobs.took, 130*time.Second, "nor is the last window's share spread out")
	})
	var rejected []int
	tokens := func(t *testing.T) {
		b, rng := tokenBucket{rate: 1000, size: 60_000}, rand.New(rand.NewPCG(1, 2))
		base := newSim(func(_ *http.Request, at time.Duration) (*http.Response, time.Duration) {
			status := http.StatusOK
			if !b.take(at, float64(100+rng.IntN(1800))) {
				status = http.StatusTooManyRequests
			}
			return responseOf(status, "", "x-ratelimit-limit-tokens: 60000",
				fmt.Sprintf("x-ratelimit-remaining-tokens: %.0f", b.size-b.used), fmt.Sprintf("x-ratelimit-reset-tokens: %.3fs", b.used/b.rate),
				"x-ratelimit-remaining-requests: 4999", "x-ratelimit-reset-requests: 12ms"), 2 * time.Second
		})
		r := defaultRig(t, base)
		jobs := runPool(16, 600, func(int) reply { return r.post("prompt") })
		assert.Zero(t, jobs.failed)
		assert.Less(t, jobs.took, 600*time.Second)
		rejected = append(rejected, base.rejected)
	}
	for range 3 { // jitter is not seeded
		inBubble(t, "tokens that refill", tokens)
	}
	slices.Sort(rejected)
	assert.Less(t, rejected[1], 30)
}

func TestQuotaOfOneIDPausesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var channels [11]fixedWindow
		for i := range channels {
			channels[i] = fixedWindow{size: 5, length: 5 * time.Second}
		}
		base := newSim(func(req *http.Request, at time.Duration) (*http.Response, time.Duration) {
			return channels[itemOf(req)].answer(at), quickAnswer
		})
		r := defaultRig(t, base)
		var wg sync.WaitGroup
		wg.Go(func() { assert.Zero(t, runPool(1, 100, func(int) reply { return r.getItem(0) }).failed) })
		time.Sleep(time.Second)
		calls := runService(2, 50, func(n int) reply { return r.getItem(1 + n%10) })
		wg.Wait()
		assert.Equal(t, quickAnswer, calls.longest)
		assert.Zero(t, base.rejected)
	})
}

func TestSpentQuotaThatRefillsWaitsForOneRequestsWorth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := hintRig(t, steady.Policy{}, hinted(200, hintDate, "anthropic-ratelimit-requests-limit: 50",
			"anthropic-ratelimit-requests-remaining: 0", "anthropic-ratelimit-requests-reset: 2026-12-25T19:00:54Z"))
		r.get()
		assert.InDelta(t, 54*time.Second/50, r.get().took, float64(time.Millisecond))
	})
}

func TestManyDatedHintsAreLinearWork(t *testing.T) {
	allocated := func(lines int) float64 {
		resp := responseOf(429, "", "Date: "+strings.Repeat("x", 30*lines))
		for range lines {
			resp.Header.Add("Retry-After", "Fri, 25 Dec 2026 19:00:05 GMT")
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		steady.Retry{}.Next(1, resp, nil)
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc - before.TotalAlloc)
	}
	assert.Less(t, allocated(4000), 8*allocated(1000))
}
