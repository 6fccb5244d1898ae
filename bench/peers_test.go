package bench

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/PuerkitoBio/rehttp"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/sony/gobreaker/v2"
)

// The tuned breaker, the same for both peers that have one: open for 5 s when
// half of at least 20 outcomes in the last 10 s were failures.
const (
	breakerRate   = 0.5
	breakerVolume = 20
	breakerWindow = 10 * time.Second
	breakerOpen   = 5 * time.Second
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// unhealthy is what both breakers count as a failure. A 429 is not one.
func unhealthy(resp *http.Response, err error) bool {
	if err != nil {
		return !errors.Is(err, context.Canceled)
	}
	return resp.StatusCode >= 500
}

// newBare is the base itself. An attempt timeout becomes a context deadline on
// the only attempt.
func newBare(base http.RoundTripper, c config) http.RoundTripper {
	if c.AttemptTimeout == 0 {
		return base
	}
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		ctx, cancel := context.WithTimeout(r.Context(), c.AttemptTimeout)
		resp, err := base.RoundTrip(r.WithContext(ctx))
		if err != nil {
			cancel()
			return nil, err
		}
		resp.Body = &cancelBody{resp.Body, cancel}
		return resp, nil
	})
}

type cancelBody struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b *cancelBody) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}

func retryableClient(base http.RoundTripper, c config) *retryablehttp.Client {
	rc := retryablehttp.NewClient()
	rc.Logger = nil // the default writes a line to stderr for each request
	rc.HTTPClient = &http.Client{Transport: base, Timeout: c.AttemptTimeout}
	if !c.Defaults {
		rc.RetryMax, rc.RetryWaitMin, rc.RetryWaitMax = c.Attempts-1, c.BaseDelay, c.MaxDelay
	}
	return rc
}

func newRetryable(base http.RoundTripper, c config) http.RoundTripper {
	return &retryablehttp.RoundTripper{Client: retryableClient(base, c)}
}

// newRetryableBreaker wraps the whole call in the breaker, as gobreaker's own
// example does, so the breaker sees calls and not attempts.
func newRetryableBreaker(base http.RoundTripper, c config) http.RoundTripper {
	rc := retryableClient(base, c)
	rc.ErrorHandler = retryablehttp.PassthroughErrorHandler // lets the breaker tell 429 from 5xx
	next := &retryablehttp.RoundTripper{Client: rc}

	st := gobreaker.Settings{IsExcluded: func(err error) bool { return errors.Is(err, context.Canceled) }}
	if !c.Defaults {
		st.Interval, st.BucketPeriod, st.Timeout = breakerWindow, time.Second, breakerOpen
		st.ReadyToTrip = func(n gobreaker.Counts) bool {
			done := n.TotalSuccesses + n.TotalFailures
			return done >= breakerVolume && float64(n.TotalFailures) >= breakerRate*float64(done)
		}
	}
	cb := gobreaker.NewCircuitBreaker[*http.Response](st)
	errStatus := errors.New("server error")
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		resp, err := cb.Execute(func() (*http.Response, error) {
			resp, err := next.RoundTrip(r)
			if err == nil && unhealthy(resp, nil) {
				err = errStatus
			}
			return resp, err
		})
		if errors.Is(err, errStatus) {
			return resp, nil
		}
		if err != nil && resp != nil {
			resp.Body.Close()
			resp = nil
		}
		return resp, err
	})
}

// newRehttp: the library has no defaults, so Defaults means the count and delay
// of its package example. It is told to retry what the other peers retry.
func newRehttp(base http.RoundTripper, c config) http.RoundTripper {
	retries, delay := 3, rehttp.ConstDelay(time.Second)
	if !c.Defaults {
		var mu sync.Mutex
		rng := rand.New(rand.NewPCG(c.Seed, 1))
		retries = c.Attempts - 1
		delay = rehttp.ExpJitterDelayWithRand(c.BaseDelay, c.MaxDelay, func(n int64) int64 {
			mu.Lock()
			defer mu.Unlock()
			return rng.Int64N(n)
		})
	}
	t := rehttp.NewTransport(base, rehttp.RetryAll(
		rehttp.RetryMaxRetries(retries),
		rehttp.RetryAny(
			rehttp.RetryIsErr(func(err error) bool { return err != nil }),
			rehttp.RetryStatuses(429, 500, 502, 503, 504),
		),
	), delay)
	t.PerAttemptTimeout = c.AttemptTimeout
	return t
}

// newFailsafe composes retry, then the given policies, then the timeout.
func newFailsafe(base http.RoundTripper, c config, b budget.Budget, middle ...failsafe.Policy[*http.Response]) http.RoundTripper {
	retry := failsafehttp.NewRetryPolicyBuilder().AbortOnErrors(circuitbreaker.ErrOpen)
	if !c.Defaults {
		retry = retry.WithMaxAttempts(c.Attempts).WithBackoff(c.BaseDelay, c.MaxDelay).WithJitterFactor(0.25)
	}
	if b != nil {
		retry = retry.WithBudget(b)
	}
	policies := append([]failsafe.Policy[*http.Response]{retry.Build()}, middle...)
	if c.AttemptTimeout > 0 {
		policies = append(policies, timeout.New[*http.Response](c.AttemptTimeout))
	}
	return failsafehttp.NewRoundTripper(base, policies...)
}

// newFailsafeBreaker is retry(breaker(attempt)). The library's literal default
// opens for a minute on one failure; Defaults raises that to five in a row.
func newFailsafeBreaker(base http.RoundTripper, c config) http.RoundTripper {
	cb := circuitbreaker.NewBuilder[*http.Response]().HandleIf(unhealthy)
	if c.Defaults {
		cb = cb.WithFailureThreshold(5).WithSuccessThreshold(2)
	} else {
		cb = cb.WithFailureRateThreshold(breakerRate, breakerVolume, breakerWindow).
			WithDelay(breakerOpen).WithSuccessThreshold(2)
	}
	return newFailsafe(base, c, nil, cb.Build())
}

// newFailsafeBudget is retry and, on request, hedging, each under the default
// budget. It has no breaker, which would hide what the budget does.
func newFailsafeBudget(base http.RoundTripper, c config) http.RoundTripper {
	if !c.Hedge {
		return newFailsafe(base, c, budget.New())
	}
	hedge := hedgepolicy.NewBuilderWithDelayQuantile[*http.Response](0.95, 1000, 20)
	if c.HedgeDelay > 0 {
		hedge = hedgepolicy.NewBuilderWithDelay[*http.Response](c.HedgeDelay)
	}
	return newFailsafe(base, c, budget.New(), hedge.WithBudget(budget.New()).Build())
}
