package steady_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

const sdkAttempts = 4

type sdkLayer func(*http.Request) (*http.Response, error)

func (f sdkLayer) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// sdkRun runs a subtest in virtual time, against a server in memory.
func sdkRun(t *testing.T, name string, test func(*testing.T, *steadytest.Server), steps ...http.Handler) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(t, steadytest.Options{InMemory: true}.NewServer(t, steps...))
		})
	})
}

// sdkTransport has no breaker unless p sets one, so that it hides no retries.
func sdkTransport(t *testing.T, base http.RoundTripper, p steady.Policy) *steady.Transport {
	if p.Retry.Attempts == 0 {
		p.Retry.Attempts = sdkAttempts
	}
	if p.Breaker.Failures == 0 {
		p.Breaker.Failures = steady.Off
	}
	p.Retry.Jitter = steady.NoJitter
	transport := &steady.Transport{Base: base}
	require.NoError(t, transport.Configure(steady.Config{Default: p}))
	return transport
}

// sdkSend makes a call with headers given as names and values, and reads the response.
func sdkSend(ctx context.Context, rt http.RoundTripper, method string, header ...string) (*http.Response, error) {
	var body io.Reader
	if method == http.MethodPost {
		body = io.MultiReader(strings.NewReader("tea")) // readable only once
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://api.example.com/things", body)
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return resp, err
}

// sdkBetween is what may lie between two Transports.
var sdkBetween = map[string]func(http.RoundTripper) http.RoundTripper{
	"nothing": func(next http.RoundTripper) http.RoundTripper { return next },
	"a layer that copies and wraps": func(next http.RoundTripper) http.RoundTripper {
		return sdkLayer(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req.Clone(context.WithoutCancel(req.Context())))
			if err != nil {
				return nil, fmt.Errorf("layer: %w", err)
			}
			copied := *resp
			copied.Header = resp.Header.Clone()
			return &copied, nil
		})
	},
	"a layer with a context of its own": func(next http.RoundTripper) http.RoundTripper {
		return sdkLayer(func(req *http.Request) (*http.Response, error) {
			return next.RoundTrip(req.WithContext(context.Background()))
		})
	},
	"a client": func(next http.RoundTripper) http.RoundTripper {
		return sdkLayer((&http.Client{Transport: next, Timeout: time.Hour}).Do)
	},
	"a third Transport": func(next http.RoundTripper) http.RoundTripper { return &steady.Transport{Base: next} },
}

func TestSDKStackedTransportsDoNotMultiply(t *testing.T) {
	faults := map[string]struct {
		step   http.Handler
		status int
	}{
		"503":     {steadytest.Status(503), 503},
		"429":     {steadytest.RetryAfter(429, time.Second), 429},
		"reset":   {step: steadytest.Reset()},
		"timeout": {step: steadytest.Hang()},
	}
	for between, wrap := range sdkBetween {
		for name, fault := range faults {
			for _, method := range []string{http.MethodGet, http.MethodPost} {
				sdkRun(t, between+"/"+name+"/"+method, func(t *testing.T, srv *steadytest.Server) {
					inner := sdkTransport(t, srv.Transport(), steady.Policy{Timeout: steady.Timeout{Attempt: time.Second}})

					resp, err := sdkSend(t.Context(), sdkTransport(t, wrap(inner), steady.Policy{}), method)

					assert.Len(t, srv.Requests(), sdkAttempts)
					if fault.status != 0 {
						require.NoError(t, err)
						assert.Equal(t, fault.status, resp.StatusCode)
						return
					}
					var failure *steady.Error
					require.ErrorAs(t, err, &failure)
					assert.True(t, failure.MaybeSent)
					assert.Equal(t, name == "timeout", failure.Timeout())
					assert.True(t, sdkToldToStop(t, err))
				}, fault.step)
			}
		}
	}
}

func TestSDKStackedTransportsSendOneKeyAndTheWholeBody(t *testing.T) {
	for between, wrap := range sdkBetween {
		sdkRun(t, between, func(t *testing.T, srv *steadytest.Server) {
			inner := sdkTransport(t, srv.Transport(), steady.Policy{})

			resp, err := sdkSend(t.Context(), sdkTransport(t, wrap(inner), steady.Policy{}), http.MethodPost)

			require.NoError(t, err)
			assert.Equal(t, 201, resp.StatusCode)
			got := srv.Requests()
			require.Len(t, got, 3)
			for _, r := range got {
				assert.Equal(t, []string{got[0].Header.Get("Idempotency-Key")}, r.Header["Idempotency-Key"])
				assert.Equal(t, "tea", string(r.Body))
			}
		}, steadytest.Reset(), steadytest.Status(503), steadytest.Status(201))
	}
}

func TestSDKOuterTransportRetriesWhereTheInnerDoesNot(t *testing.T) {
	for name, step := range map[string]http.Handler{"503": steadytest.Status(503), "reset": steadytest.Reset()} {
		sdkRun(t, name, func(t *testing.T, srv *steadytest.Server) {
			inner := sdkTransport(t, srv.Transport(), steady.Policy{Retry: steady.Retry{Attempts: 1}})

			resp, err := sdkSend(t.Context(), sdkTransport(t, inner, steady.Policy{}), http.MethodGet)

			require.NoError(t, err)
			assert.Equal(t, 200, resp.StatusCode)
			assert.Len(t, srv.Requests(), 3)
		}, steadytest.Times(2, step))
	}
}

func TestSDKOuterTransportRespectsTheInnerNoKey(t *testing.T) {
	for name, step := range map[string]http.Handler{"503": steadytest.Status(503), "reset": steadytest.Reset()} {
		sdkRun(t, name, func(t *testing.T, srv *steadytest.Server) {
			inner := sdkTransport(t, srv.Transport(), steady.Policy{Idempotency: steady.Idempotency{Mode: steady.NoKey}})

			_, _ = sdkSend(t.Context(), sdkTransport(t, inner, steady.Policy{}), http.MethodPost)

			assert.Len(t, srv.Requests(), 1)
		}, step)
	}
}

func TestSDKOuterTransportRespectsAnOpenBreaker(t *testing.T) {
	for between, wrap := range sdkBetween {
		sdkRun(t, between, func(t *testing.T, srv *steadytest.Server) {
			inner := sdkTransport(t, srv.Transport(), steady.Policy{Breaker: steady.Breaker{Failures: 1, Cooldown: time.Minute}})
			outer := sdkTransport(t, wrap(inner), steady.Policy{})
			start := time.Now()

			resp, err := sdkSend(t.Context(), outer, http.MethodGet)
			require.NoError(t, err)
			assert.Equal(t, 503, resp.StatusCode)

			_, err = sdkSend(t.Context(), outer, http.MethodGet)
			require.ErrorIs(t, err, steady.ErrCircuitOpen)
			assert.True(t, sdkToldToStop(t, err))
			assert.Len(t, srv.Requests(), 1)
			assert.Zero(t, time.Since(start), "nothing waited")
			var failure *steady.Error
			require.ErrorAs(t, err, &failure)
			assert.Equal(t, start.Add(time.Minute), failure.RetryAt)
		}, steadytest.Status(503))
	}
}

func TestSDKOldMarksStopNoNewCall(t *testing.T) {
	bases := map[string]func(http.RoundTripper) http.RoundTripper{
		"direct":      sdkBetween["nothing"],
		"own context": sdkBetween["a layer with a context of its own"],
	}
	for name, wrap := range bases {
		sdkRun(t, name, func(t *testing.T, srv *steadytest.Server) {
			transport := sdkTransport(t, wrap(srv.Transport()), steady.Policy{})
			resp, err := sdkSend(t.Context(), transport, http.MethodGet)
			require.NoError(t, err)

			_, err = sdkSend(resp.Request.Context(), transport, http.MethodGet)

			require.NoError(t, err)
			assert.Len(t, srv.Requests(), 2*sdkAttempts)
		}, steadytest.Status(503))
	}
}

func TestSDKWithRetriesOnIsLeftToMakeThem(t *testing.T) {
	for _, tt := range []struct {
		header, value string
		want          int
	}{
		{"Amz-Sdk-Request", "attempt=1; max=3", 1},
		{"Amz-Sdk-Request", "attempt=1;max=10;ttl=20261225T190005Z", 1},
		{"Amz-Sdk-Request", "attempt=2", 1},
		{"Amz-Sdk-Request", "attempt=1", sdkAttempts},
		{"Amz-Sdk-Request", "attempt=1; max=1", sdkAttempts},
		{"Amz-Sdk-Request", "max=many", sdkAttempts},
		{"X-Stainless-Retry-Count", "1", 1},
		{"X-Stainless-Retry-Count", "0", sdkAttempts},
		{"X-Stainless-Retry-Count", "none", sdkAttempts},
		{"X-Goog-Api-Client", "gccl-invocation-id/7 gccl-attempt-count/2 gl-go/1.26", 1},
		{"X-Goog-Api-Client", "gccl-invocation-id/7 gccl-attempt-count/1 gl-go/1.26", sdkAttempts},
	} {
		sdkRun(t, tt.header+": "+tt.value, func(t *testing.T, srv *steadytest.Server) {
			resp, err := sdkSend(t.Context(), sdkTransport(t, srv.Transport(), steady.Policy{}), http.MethodGet, tt.header, tt.value)

			require.NoError(t, err)
			assert.Equal(t, 503, resp.StatusCode)
			assert.Len(t, srv.Requests(), tt.want)
			if tt.want == 1 {
				assert.Empty(t, resp.Header.Get("X-Should-Retry"), "the SDK must go on")
			}
		}, steadytest.Status(503))
	}
}

func TestSDKShouldRetryHeader(t *testing.T) {
	var (
		failing = steadytest.Status(503)
		noKey   = steady.Policy{Idempotency: steady.Idempotency{Mode: steady.NoKey}}
		once    = steady.Policy{Retry: steady.Retry{Attempts: 1}}
	)
	for name, tt := range map[string]struct {
		policy steady.Policy
		steps  []http.Handler
		want   string
	}{
		"attempts used up":          {steps: []http.Handler{failing}, want: "false"},
		"another failure after one": {steps: []http.Handler{failing, steadytest.Status(501)}, want: "false"},
		"over the server's true":    {steps: []http.Handler{steadytest.Header("X-Should-Retry", "true", failing)}, want: "false"},
		"unsafe to send again":      {policy: noKey, steps: []http.Handler{failing}, want: "false"},
		"success":                   {steps: []http.Handler{failing, steadytest.Status(200)}},
		"a status that is not ours": {steps: []http.Handler{steadytest.Status(409)}},
		"our retries are off":       {policy: once, steps: []http.Handler{failing}},
		"a hint that is too long":   {steps: []http.Handler{steadytest.RetryAfter(429, time.Hour)}},
	} {
		sdkRun(t, name, func(t *testing.T, srv *steadytest.Server) {
			resp, err := sdkSend(t.Context(), sdkTransport(t, srv.Transport(), tt.policy), http.MethodPost, "X-Stainless-Retry-Count", "0")

			require.NoError(t, err)
			assert.Equal(t, tt.want, resp.Header.Get("X-Should-Retry"))
		}, tt.steps...)
	}

	sdkRun(t, "other clients get the server's headers alone", func(t *testing.T, srv *steadytest.Server) {
		bare, err := sdkSend(t.Context(), srv.Transport(), http.MethodGet)
		require.NoError(t, err)

		resp, err := sdkSend(t.Context(), sdkTransport(t, srv.Transport(), steady.Policy{}), http.MethodGet)

		require.NoError(t, err)
		bare.Header.Del("Date")
		resp.Header.Del("Date")
		assert.Equal(t, bare.Header, resp.Header)
	}, failing)
}

// sdkToldToStop asks err what the AWS and Azure SDKs do, and checks that they agree.
func sdkToldToStop(t *testing.T, err error) bool {
	var (
		aws   interface{ RetryableError() bool }
		azure interface {
			error
			NonRetriable()
		}
	)
	stop := errors.As(err, &aws) && !aws.RetryableError()
	assert.Equal(t, stop, errors.As(err, &azure))
	return stop
}

func TestSDKErrorsSayWhenToStop(t *testing.T) {
	for name, tt := range map[string]struct {
		policy steady.Policy
		header []string
		want   bool
	}{
		"attempts used up":     {want: true},
		"unsafe to send again": {policy: steady.Policy{Idempotency: steady.Idempotency{Mode: steady.NoKey}}, want: true},
		"our retries are off":  {policy: steady.Policy{Retry: steady.Retry{Attempts: 1}}},
		"left to the SDK":      {header: []string{"Amz-Sdk-Request", "attempt=1; max=3"}},
	} {
		sdkRun(t, name, func(t *testing.T, srv *steadytest.Server) {
			_, err := sdkSend(t.Context(), sdkTransport(t, srv.Transport(), tt.policy), http.MethodPost, tt.header...)

			require.Error(t, err)
			assert.Equal(t, tt.want, sdkToldToStop(t, fmt.Errorf("sdk: %w", err)))
		}, steadytest.Reset())
	}
}

// Where the inner Transport's mark is lost, the outer one retries. The inner one
// then sends each of those retries once, so attempts add up and do not multiply.
func TestSDKStackedTransportsOnlyAddUpWithoutTheMark(t *testing.T) {
	forgetful := func(next http.RoundTripper) http.RoundTripper {
		return sdkLayer(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err != nil {
				return nil, errors.New(err.Error())
			}
			resp.Request = req
			return resp, nil
		})
	}
	for name, step := range map[string]http.Handler{"503": steadytest.Status(503), "reset": steadytest.Reset()} {
		sdkRun(t, "a forgetful layer/"+name, func(t *testing.T, srv *steadytest.Server) {
			inner := sdkTransport(t, srv.Transport(), steady.Policy{})

			_, _ = sdkSend(t.Context(), sdkTransport(t, forgetful(inner), steady.Policy{}), http.MethodGet)

			assert.Len(t, srv.Requests(), sdkAttempts+sdkAttempts-1)
		}, step)
	}

	sdkRun(t, "the outer timeout cuts the inner retries short", func(t *testing.T, srv *steadytest.Server) {
		inner := sdkTransport(t, srv.Transport(), steady.Policy{})
		outer := sdkTransport(t, inner, steady.Policy{Timeout: steady.Timeout{Attempt: time.Second}})

		resp, err := sdkSend(t.Context(), outer, http.MethodGet)

		assert.Len(t, srv.Requests(), 3+sdkAttempts-1) // the first three at 0, 200 and 600 ms
		require.NoError(t, err)
		assert.Equal(t, 503, resp.StatusCode)
	}, steadytest.Status(503))
}

// WithPolicy reaches every Transport in a stack.
func TestSDKStackedTransportsShareTheCallsPolicy(t *testing.T) {
	always := func(*http.Response, error) steady.Verdict { return steady.VerdictRetry }
	for name, tt := range map[string]struct {
		retry  steady.Retry
		status int
	}{
		"Classify":                {steady.Retry{Classify: always}, 503},
		"Classify with a success": {steady.Retry{Classify: always}, 200},
		"Statuses with a success": {steady.Retry{Statuses: []int{202}}, 202},
	} {
		sdkRun(t, name, func(t *testing.T, srv *steadytest.Server) {
			outer := sdkTransport(t, sdkTransport(t, srv.Transport(), steady.Policy{}), steady.Policy{})

			_, err := sdkSend(steady.WithPolicy(t.Context(), steady.Policy{Retry: tt.retry}), outer, http.MethodGet)

			require.NoError(t, err)
			assert.Len(t, srv.Requests(), sdkAttempts)
		}, steadytest.Status(tt.status))
	}
}

// An SDK's loop has ended when its caller reads the body.
func TestSDKResumedDownloadsAreNotLeftToTheSDK(t *testing.T) {
	file := steadytest.Header("ETag", `"v1"`, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("0123456789"))
	}))
	sdkRun(t, "AWS", func(t *testing.T, srv *steadytest.Server) {
		_, err := sdkSend(t.Context(), sdkTransport(t, srv.Transport(), steady.Policy{}), http.MethodGet, "Amz-Sdk-Request", "attempt=1; max=3")

		require.NoError(t, err)
		assert.Len(t, srv.Requests(), 3)
	}, steadytest.CutBody(4, file), steadytest.Status(503), file)
}
