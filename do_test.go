package steady_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

func ExampleDo() {
	policy := steady.Policy{Retry: steady.Retry{Attempts: 4, BaseDelay: time.Millisecond}}
	failures := []error{errors.New("the database is busy"), steady.Permanent(errors.New("no such table"))}

	_, err := steady.Do(context.Background(), policy, func(context.Context) (rows int, err error) {
		err, failures = failures[0], failures[1:]
		return 0, err
	})
	fmt.Println(err)
	// Output: steady: after 2 attempts: no such table
}

var errDoBusy = errors.New("busy")

type doHint time.Duration

func (doHint) Error() string               { return "later" }
func (h doHint) RetryAfter() time.Duration { return time.Duration(h) }

func TestDo(t *testing.T) {
	const ms = time.Millisecond
	bubbleStart := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	always := func(v steady.Verdict) steady.Retry {
		return steady.Retry{Classify: func(*http.Response, error) steady.Verdict { return v }}
	}
	for _, k := range []struct {
		name            string
		retry           steady.Retry
		total, deadline time.Duration
		errs            []error // the last is repeated
		calls           int
		took, retryAt   time.Duration
	}{
		{name: "succeeds", errs: []error{nil}, calls: 1},
		{name: "recovers", errs: []error{errDoBusy, errDoBusy, nil}, calls: 3, took: 600 * ms},
		{name: "gives up", errs: []error{errors.New("first"), errDoBusy}, calls: 6, took: 6200 * ms},
		{name: "own backoff", retry: steady.Retry{Attempts: 4, BaseDelay: time.Second, Multiplier: 3, MaxDelay: 5 * time.Second}, errs: []error{errDoBusy}, calls: 4, took: 9 * time.Second},
		{name: "retries off", retry: steady.Retry{Attempts: steady.Off}, errs: []error{errDoBusy}, calls: 1},
		{name: "no budget", retry: steady.Retry{Attempts: 100, BaseDelay: steady.Off}, errs: []error{errDoBusy}, calls: 100},
		{name: "permanent", errs: []error{errDoBusy, steady.Permanent(errDoBusy)}, calls: 2, took: 200 * ms},
		{name: "permanent, wrapped", errs: []error{fmt.Errorf("insert: %w", steady.Permanent(errDoBusy))}, calls: 1},
		{name: "permanent nil", errs: []error{steady.Permanent(nil)}, calls: 1},
		{name: "permanent outranks Classify", retry: always(steady.VerdictRetry), errs: []error{steady.Permanent(errDoBusy)}, calls: 1},
		{name: "Classify stops", retry: always(steady.VerdictStop), errs: []error{errDoBusy}, calls: 1},
		{name: "another context's end", errs: []error{context.Canceled, nil}, calls: 2, took: 200 * ms},
		{name: "a hint", errs: []error{fmt.Errorf("publish: %w", doHint(30*time.Second)), nil}, calls: 2, took: 30200 * ms},
		{name: "a negative hint", errs: []error{doHint(-time.Hour), nil}, calls: 2, took: 200 * ms},
		{name: "a long hint", errs: []error{doHint(time.Hour)}, calls: 1, retryAt: time.Hour},
		{name: "RetryAt", errs: []error{&steady.Error{RetryAt: bubbleStart.Add(5 * time.Second), Err: steady.ErrCircuitOpen}, nil}, calls: 2, took: 5200 * ms},
		{name: "no wait into the deadline", deadline: time.Second, errs: []error{errDoBusy}, calls: 3, took: 600 * ms},
		{name: "no wait into Timeout.Total", total: time.Second, errs: []error{errDoBusy}, calls: 3, took: 600 * ms},
	} {
		inBubble(t, k.name, func(t *testing.T) {
			ctx := t.Context()
			if k.deadline > 0 {
				ctx = within(t, k.deadline)
			}
			k.retry.Jitter = steady.NoJitter
			calls, last := 0, k.errs[len(k.errs)-1]
			got, err := steady.Do(ctx, steady.Policy{Retry: k.retry, Timeout: steady.Timeout{Total: k.total}}, func(context.Context) (int, error) {
				calls++
				return calls, k.errs[min(calls, len(k.errs))-1]
			})
			assert.Equal(t, k.calls, calls)
			assert.Equal(t, k.took, time.Since(bubbleStart))
			if last == nil {
				assert.NoError(t, err)
				assert.Equal(t, calls, got)
				return
			}
			assert.Zero(t, got)
			assert.Equal(t, last, errors.Unwrap(err))
			e := steadyError(t, err)
			assert.Equal(t, calls, e.Attempts)
			if k.retryAt > 0 {
				assert.Equal(t, k.retryAt, time.Until(e.RetryAt))
			} else {
				assert.Zero(t, e.RetryAt)
			}
		})
	}
}

func TestDoTimeouts(t *testing.T) {
	hang := func(ctx context.Context) (int, error) {
		<-ctx.Done()
		return 0, ctx.Err()
	}
	for _, k := range []struct {
		name     string
		timeout  steady.Timeout
		attempts int
		took     time.Duration
	}{
		{"each attempt", steady.Timeout{Attempt: time.Second}, 6, 6 * time.Second},
		{"total", steady.Timeout{Total: time.Second}, 1, time.Second},
		{"both", steady.Timeout{Attempt: 2 * time.Second, Total: 5 * time.Second}, 3, 5 * time.Second},
	} {
		inBubble(t, k.name, func(t *testing.T) {
			start := time.Now()
			_, err := steady.Do(t.Context(), steady.Policy{Retry: steady.Retry{BaseDelay: steady.Off}, Timeout: k.timeout}, hang)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.True(t, steadyError(t, err).Timeout())
			assert.Equal(t, k.attempts, steadyError(t, err).Attempts)
			assert.Equal(t, k.took, time.Since(start))
		})
	}
	inBubble(t, "a late success counts", func(t *testing.T) {
		got, err := steady.Do(t.Context(), steady.Policy{Timeout: steady.Timeout{Total: time.Second}}, func(context.Context) (int, error) {
			time.Sleep(time.Minute)
			return 7, nil
		})
		assert.NoError(t, err)
		assert.Equal(t, 7, got)
	})
}

func TestDoCancelled(t *testing.T) {
	shutdown := errors.New("shutting down")
	inBubble(t, "in a wait", func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Second, func() { cancel(shutdown) })
		start := time.Now()
		_, err := steady.Do(ctx, steady.Policy{}, func(context.Context) (int, error) { return 0, doHint(time.Minute) })
		for _, want := range []error{context.Canceled, shutdown, doHint(time.Minute)} {
			assert.ErrorIs(t, err, want)
		}
		assert.Equal(t, 1, steadyError(t, err).Attempts)
		assert.Equal(t, time.Second, time.Since(start))
	})
	t.Run("before the start", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := steady.Do(ctx, steady.Policy{}, func(context.Context) (int, error) { return 0, nil })
		assert.ErrorIs(t, err, context.Canceled)
		assert.False(t, steadyError(t, err).MaybeSent)
	})
}

func TestDoRefusesABadPolicy(t *testing.T) {
	_, err := steady.Do(t.Context(), steady.Policy{Retry: steady.Retry{Multiplier: 0.5}}, func(context.Context) (int, error) { return 0, nil })
	assert.ErrorContains(t, err, "Retry.Multiplier is 0.5")
}

func TestDoPermanentKeepsItsError(t *testing.T) {
	err := steady.Permanent(doHint(1))
	assert.EqualError(t, err, "later")
	require.ErrorAs(t, err, new(doHint))

	base := stubError(err)
	assert.ErrorIs(t, newRig(t, base, steady.Policy{}).get().err, doHint(1))
	assert.Equal(t, 1, base.sent(), "a Transport obeys it too")
}
