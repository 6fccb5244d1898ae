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

func stamp(req *http.Request, a steady.Attempt) error {
	req.Header.Add("X-Attempt", fmt.Sprint(a.Number, " after ", a.LastStatus))
	req.URL.RawQuery += "&signed"
	return nil
}

func stamps(srv *steadytest.Server) (all []string) {
	for _, req := range srv.Requests() {
		all = append(all, strings.Join(req.Header.Values("X-Attempt"), ","))
	}
	return all
}

func TestHookGetsItsOwnCopyAfterEachWait(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.RetryAfter(503, 5*time.Second), steadytest.Reset(), steadytest.Status(200))
		r, start := newRig(t, srv.Transport(), steady.Policy{Retry: steady.Retry{BaseDelay: steady.Off}}), time.Now()
		var times []time.Duration
		r.BeforeAttempt = func(req *http.Request, a steady.Attempt) error {
			times = append(times, time.Since(start))
			assert.NotEmpty(t, req.Header.Get("Idempotency-Key"))
			return stamp(req, a)
		}
		req := newRequest(t, http.MethodPost, apiURL+"?a", oneShot("order"))
		require.Equal(t, 200, r.do(req).status)

		assert.Equal(t, []string{"1 after 0", "2 after 503", "3 after 0"}, stamps(srv))
		assert.Equal(t, []time.Duration{0, 5 * time.Second, 5 * time.Second}, times)
		assert.Equal(t, "a&signed", srv.Requests()[2].URL.RawQuery)
		assert.Empty(t, req.Header)
		assert.Equal(t, "a", req.URL.RawQuery)
	})
}

func TestHookRunsForEveryRequest(t *testing.T) {
	inBubble(t, "hedges", func(t *testing.T) {
		srv := steadytest.Options{InMemory: true}.NewServer(t, steadytest.Hang(), steadytest.Status(200))
		r := newRig(t, srv.Transport(), hedgePolicy(1))
		r.BeforeAttempt = stamp
		require.Equal(t, 200, r.get().status)
		assert.Equal(t, []string{"1 after 0", "2 after 0"}, stamps(srv))
	})
	onEachDownload(t, "resumptions", steady.Policy{}, resumeSteps(resumeCut(400), resumeV1), func(t *testing.T, r *rig, srv *steadytest.Server) {
		r.BeforeAttempt = stamp
		assertDownload(t, resumeData, r.get())
		assert.Equal(t, []string{"1 after 0", "1 after 0"}, stamps(srv))
	})
	inBubble(t, "fallbacks", func(t *testing.T) {
		r := newFallbackRig(t, steady.Policy{}, fallbackOrigins{"api": steadytest.Status(503), "b": steadytest.Status(200)})
		var hosts []string
		r.BeforeAttempt = func(req *http.Request, _ steady.Attempt) error {
			hosts = append(hosts, req.URL.Host)
			return nil
		}
		require.Equal(t, 200, r.get().status)
		assert.Equal(t, []string{"api.example.com", "b.example.com"}, hosts)
	})
}

func TestUnauthorizedIsTriedOnceMore(t *testing.T) {
	noKey := steady.Policy{Idempotency: steady.Idempotency{Mode: steady.NoKey}}
	stop := steady.Policy{Retry: steady.Retry{Classify: func(*http.Response, error) steady.Verdict { return steady.VerdictStop }}}
	for name, k := range map[string]struct {
		policy       steady.Policy
		statuses     []int
		noHook       bool
		status, sent int
	}{
		"with no key":          {policy: noKey, statuses: []int{401, 200}, status: 200, sent: 2},
		"only once":            {statuses: []int{401}, status: 401, sent: 2},
		"not without the hook": {statuses: []int{401, 200}, noHook: true, status: 401, sent: 1},
		"not past Attempts":    {policy: withAttempts(1), statuses: []int{401, 200}, status: 401, sent: 1},
		"not against Classify": {policy: stop, statuses: []int{401, 200}, status: 401, sent: 1},
	} {
		inBubble(t, name, func(t *testing.T) {
			base := stubStatuses(k.statuses...)
			r := newRig(t, base, k.policy)
			if !k.noHook {
				r.BeforeAttempt = stamp
			}
			assert.Equal(t, reply{status: k.status}, r.post("order"))
			assert.Equal(t, k.sent, base.sent())
			assert.Zero(t, r.host().Failures)
		})
	}
	inBubble(t, "a 401 does not hide that the next attempt may have run", func(t *testing.T) {
		srv := steadytest.Options{InMemory: true}.NewServer(t, steadytest.Status(401), steadytest.Lose(steadytest.Status(200)))
		r := newRig(t, srv.Transport(), noKey)
		r.BeforeAttempt = stamp
		assert.True(t, steadyError(t, r.post("order").err).MaybeSent)
	})
}

func TestHookErrorEndsTheCallAndBlamesNoHost(t *testing.T) {
	refusal := errors.New("wrong client secret")
	for name, p := range map[string]steady.Policy{"plain": {}, "hedged": hedgePolicy(1)} {
		inBubble(t, name, func(t *testing.T) {
			base := stubStatuses(503)
			p.Limit.Concurrent = 1
			r, allowed := newRig(t, base, p), 0
			r.BeforeAttempt = func(_ *http.Request, a steady.Attempt) error {
				if a.Number > allowed {
					return refusal
				}
				return nil
			}
			for range 20 {
				body := oneShot("order")
				err := r.do(newRequest(t, http.MethodPut, apiURL, body)).err
				require.ErrorIs(t, err, refusal)
				assert.False(t, steadyError(t, err).MaybeSent)
				assert.Equal(t, 1, body.closed())
			}
			assert.Zero(t, base.sent())
			assert.Zero(t, r.host().Attempts)

			allowed = 1
			err := r.get().err
			require.ErrorIs(t, err, refusal)
			assert.Equal(t, 1, steadyError(t, err).Attempts)
		})
	}
}

func TestHookIsBoundedByTheTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stubStatuses(200), steady.Policy{Timeout: steady.Timeout{Total: time.Second}})
		r.BeforeAttempt = func(req *http.Request, _ steady.Attempt) error {
			<-req.Context().Done()
			return req.Context().Err()
		}
		got := r.get()
		assert.ErrorIs(t, got.err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, got.took)
	})
}

func TestSlowHookIsNotTheHostsFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubStatuses(200)
		r := newRig(t, base, steady.Policy{Timeout: steady.Timeout{Attempt: time.Second}})
		r.BeforeAttempt = func(*http.Request, steady.Attempt) error {
			time.Sleep(3 * time.Second)
			return nil
		}
		total := steady.WithPolicy(t.Context(), steady.Policy{Timeout: steady.Timeout{Total: time.Second}})
		for _, ctx := range []context.Context{within(t, time.Second), total} {
			err := steadyError(t, r.getWith(ctx).err)
			assert.True(t, err.Timeout())
			assert.False(t, err.MaybeSent)
		}
		assert.Zero(t, base.sent())
		assert.Zero(t, r.host().Failures)
		assert.Equal(t, 200, r.get().status, "Timeout.Attempt starts after the hook")
	})
}

func TestHookErrorForAHedgeOwnsUpToTheFirstCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, hedgeBase(func(int) time.Duration { return time.Minute }), hedgePolicy(1))
		r.BeforeAttempt = func(_ *http.Request, a steady.Attempt) error {
			return []error{nil, io.ErrClosedPipe}[a.Number-1]
		}
		assert.True(t, steadyError(t, r.get().err).MaybeSent)
		assert.EqualValues(t, 1, r.host().Attempts)
	})
}

func TestHooksCredentialStaysOutOfErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			return nil, fmt.Errorf("%s with %v: %w", req.URL, req.Header, io.EOF)
		}), steady.Policy{})
		r.BeforeAttempt = func(req *http.Request, _ steady.Attempt) error {
			req.Header.Set("Authorization", "Bearer SECRET-token")
			req.URL.RawQuery = "signature=SECRET"
			return nil
		}
		err := r.get().err
		require.ErrorIs(t, err, io.EOF)
		assert.NotContains(t, err.Error(), "SECRET")
	})
}
