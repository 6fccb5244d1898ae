package steady_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func textbook(failures int, cooldown time.Duration) steady.Policy {
	return steady.Policy{Breaker: steady.Breaker{Failures: failures, Cooldown: cooldown}, Retry: steady.Retry{Attempts: 1}}
}

func breakerMoves(r *rig) (states []string) {
	for _, e := range r.events(steady.EventBreaker) {
		states = append(states, e.Breaker.String())
	}
	return states
}

func TestTextbookBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubStatuses(500, 500, 404, 500, 500, 500, 500, 200, 500, 500, 200)
		r := newRig(t, base, textbook(3, time.Minute)).observed()
		refusesForAMinute := func() {
			t.Helper()
			sent, due := base.sent(), time.Now().Add(time.Minute)
			for range 600 { // traffic does not cut the cooldown short
				got := r.get()
				require.ErrorIs(t, got.err, steady.ErrCircuitOpen)
				require.Zero(t, got.took)
				e := steadyError(t, got.err)
				require.WithinDuration(t, due, e.RetryAt, 0)
				require.False(t, e.MaybeSent || e.Timeout())
				time.Sleep(100 * time.Millisecond)
			}
			assert.Equal(t, sent, base.sent())
		}

		for range 6 {
			require.NoError(t, r.get().err, "any answer but a failure ends the run")
		}
		refusesForAMinute()
		assert.Equal(t, 500, r.get().status)
		refusesForAMinute()
		for _, want := range []int{200, 500, 500, 200} {
			assert.Equal(t, want, r.get().status)
		}
		assert.Equal(t, []string{"open", "half-open", "open", "half-open", "closed"}, breakerMoves(r))
	})
}

func TestSetCooldownDoublesUpToItsCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := textbook(1, time.Minute)
		p.Breaker.MaxCooldown = 5 * time.Minute
		r := newRig(t, stubStatuses(500), p)
		for _, minutes := range []int{1, 2, 4, 5, 5} {
			require.Equal(t, 500, r.get().status)
			wait := time.Until(steadyError(t, r.get().err).RetryAt)
			assert.Equal(t, time.Duration(minutes)*time.Minute, wait)
			time.Sleep(wait)
		}
	})
}

func TestOneOfTenCallsProbes(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Status(500), steadytest.Delay(time.Second, steadytest.Status(200)))
		r := newRig(t, srv.Transport(), textbook(1, time.Minute))
		r.get()
		time.Sleep(time.Minute)

		var wg sync.WaitGroup
		var refused atomic.Int32
		for range 10 {
			wg.Go(func() {
				if errors.Is(r.get().err, steady.ErrCircuitOpen) {
					refused.Add(1)
				}
			})
		}
		synctest.Wait()
		assert.Equal(t, steady.BreakerHalfOpen, r.host().Breaker)
		wg.Wait()
		assert.EqualValues(t, 9, refused.Load())
		assert.Len(t, srv.Requests(), 2)
		assert.Equal(t, steady.BreakerClosed, r.host().Breaker)
	})
}

func TestLostProbeIsReplaced(t *testing.T) {
	for _, fate := range []string{"never ends", "is cancelled", "panics"} {
		inBubble(t, fate, func(t *testing.T) {
			r := newRig(t, &stub{answer: func(n int, req *http.Request) (*http.Response, error) {
				switch {
				case n == 1:
					return newResponse(500), nil
				case n > 2:
					return newResponse(200), nil
				case fate == "panics":
					panic("base")
				}
				<-req.Context().Done()
				return nil, req.Context().Err()
			}}, textbook(1, time.Minute))
			r.get()
			time.Sleep(time.Minute)

			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			switch fate {
			case "never ends":
				go r.getWith(ctx)
				time.Sleep(time.Minute)
			case "is cancelled":
				time.AfterFunc(time.Millisecond, cancel)
				assert.ErrorIs(t, r.getWith(ctx).err, context.Canceled)
			case "panics":
				assert.Panics(t, func() { r.get() })
			}
			assert.Equal(t, 200, r.get().status)
			assert.Equal(t, steady.BreakerClosed, r.host().Breaker)
		})
	}
}

func TestLateAnswerDoesNotCloseTheBreaker(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Delay(time.Second, steadytest.Status(200)), steadytest.Status(500))
		r := newRig(t, srv.Transport(), textbook(1, time.Minute))
		late := make(chan reply)
		go func() { late <- r.get() }()
		synctest.Wait()
		r.get()
		assert.Equal(t, 200, (<-late).status)
		assert.Equal(t, steady.BreakerOpen, r.host().Breaker)
	})
}

func TestCancellationsDoNotOpenTheBreaker(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		r := newRig(t, o.NewServer(t, steadytest.Delay(time.Second, steadytest.Status(200))).Transport(), steady.Policy{}).observed()
		for _, cause := range []error{nil, io.EOF, os.ErrDeadlineExceeded, context.DeadlineExceeded, syscall.ECONNRESET} {
			for range 10 {
				ctx, cancel := context.WithCancelCause(t.Context())
				time.AfterFunc(time.Millisecond, func() { cancel(cause) })
				err := r.getWith(ctx).err
				require.ErrorIs(t, err, context.Canceled)
				require.ErrorIs(t, err, context.Cause(ctx))
			}
		}
		assert.Zero(t, r.host().Failures)
		assert.Empty(t, breakerMoves(r))
	})
}

func TestCallersDeadlinesOpenTheBreakerOfASilentHost(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		for name, call := range map[string]func(*rig) error{
			"context": func(r *rig) error { return r.getWith(within(t, time.Second)).err },
			"Client.Timeout": func(r *rig) error {
				_, err := (&http.Client{Transport: r, Timeout: time.Second}).Get(apiURL)
				return err
			},
		} {
			r := newRig(t, o.NewServer(t, steadytest.Hang()).Transport(), steady.Policy{})
			for range 5 {
				require.True(t, os.IsTimeout(call(r)), name)
			}
			assert.ErrorIs(t, call(r), steady.ErrCircuitOpen, name)
		}
	})
}

func TestRefusalsDoNotOpenTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubStatuses(429), textbook(2, time.Minute))
		for range 20 {
			require.Equal(t, 429, r.get().status)
		}
	})
}

func TestBreakerCanBeTurnedOffWhileOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubStatuses(500), textbook(1, time.Hour))
		r.get()
		off := textbook(steady.Off, 0)
		assert.Equal(t, 500, r.getWith(steady.WithPolicy(t.Context(), off)).status)
		assert.ErrorIs(t, r.get().err, steady.ErrCircuitOpen, "one call's policy is not another's")

		require.NoError(t, r.Configure(steady.Config{Default: off}))
		for range 50 {
			require.Equal(t, 500, r.get().status)
		}
		assert.Equal(t, steady.BreakerClosed, r.host().Breaker)
	})
}

func TestAnotherRouteDoesNotCutASetCooldownShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubStatuses(500, 500, 500, 500, 500, 200), textbook(0, time.Minute))
		for range 5 {
			r.get()
		}
		assert.ErrorIs(t, r.do(newRequest(t, http.MethodGet, apiURL+"/other", nil)).err, steady.ErrCircuitOpen)
	})
}

func TestQueuedProbesDoNotCutASetCooldownShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := &stub{answer: func(int, *http.Request) (*http.Response, error) {
			time.Sleep(10 * time.Second)
			return newResponse(500), nil
		}}
		p := textbook(1, time.Minute)
		p.Limit.Concurrent = 1
		r := newRig(t, base, p)
		r.get()
		time.Sleep(time.Minute)

		var wg sync.WaitGroup
		wg.Go(func() { assert.Equal(t, 500, r.get().status) })
		for range 3 { // each is let through by the silence, and waits for the first one's place
			time.Sleep(3 * time.Second)
			wg.Go(func() { assert.ErrorIs(t, r.get().err, steady.ErrCircuitOpen) })
		}
		wg.Wait()
		assert.Equal(t, 2, base.sent())
	})
}

func TestBreakerStateIsNamedInJSON(t *testing.T) {
	got, err := json.Marshal([]steady.BreakerState{steady.BreakerClosed, steady.BreakerOpen, steady.BreakerHalfOpen})
	require.NoError(t, err)
	assert.JSONEq(t, `["closed", "open", "half-open"]`, string(got))
}

func TestCooldownStartsOnceTheBodyHasShownAFailure(t *testing.T) {
	slowly := func(status int) http.Handler {
		return steadytest.StallBody(3, 5*time.Second, steadytest.Header("Content-Type", "application/json", steadytest.Respond(status, `{"errors": 1}`)))
	}
	for name, tc := range map[string]struct {
		serve http.Handler
		retry steady.Retry
	}{
		"looking for a code": {slowly(503), steady.Retry{Attempts: 1}},
		"in Classify": {slowly(500), steady.Retry{Attempts: 1, Classify: func(resp *http.Response, _ error) steady.Verdict {
			_, _ = io.Copy(io.Discard, resp.Body)
			return steady.VerdictFailed
		}}},
		"reading ahead": {steadytest.CutBody(6, slowly(200)), steady.Retry{Attempts: 2, RefetchBytes: 100}},
	} {
		inBubble(t, name, func(t *testing.T) {
			p := textbook(1, time.Minute)
			p.Retry = tc.retry
			r, start := newRig(t, steadytest.Options{InMemory: true}.NewServer(t, tc.serve).Transport(), p), time.Now()
			if resp, err := r.RoundTrip(newRequest(t, http.MethodGet, apiURL, nil)); err == nil {
				defer resp.Body.Close()
			}
			require.Positive(t, time.Since(start), "the call waited for the body")
			assert.WithinDuration(t, time.Now().Add(time.Minute), steadyError(t, r.get().err).RetryAt, 0)
		})
	}
}

func TestCooldownStartsOnceAHedgesFailureIsTakenIn(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		p := textbook(2, time.Minute)
		p.Retry, p.Hedge = steady.Retry{Attempts: 2, RefetchBytes: 100}, steady.Hedge{Max: 1, Delay: time.Second}
		// The hedge fails while the call is reading the first copy's body.
		srv := o.NewServer(t,
			steadytest.Delay(2*time.Second, steadytest.CutBody(6, steadytest.StallBody(3, 5*time.Second, steadytest.Respond(200, "0123456789")))),
			steadytest.Delay(2*time.Second, steadytest.Reset()))
		r := newRig(t, srv.Transport(), p)
		require.Equal(t, 7*time.Second, r.get().took)
		assert.WithinDuration(t, time.Now().Add(time.Minute), steadyError(t, r.get().err).RetryAt, 0)
	})
}

func TestACallThatOnlyLiftsMaxCooldownHasABreakerOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubStatuses(500), steady.Policy{Retry: steady.Retry{Attempts: 1}, Breaker: steady.Breaker{Hold: steady.Off}})
		own := steady.WithPolicy(t.Context(), steady.Policy{Breaker: steady.Breaker{MaxCooldown: steady.Off}})
		for range 5 {
			r.getWith(own)
		}
		require.ErrorIs(t, r.getWith(own).err, steady.ErrCircuitOpen)
		assert.Equal(t, 500, r.get().status)
	})
}
