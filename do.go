package steady

import (
	"context"
	"fmt"
	"time"

	"github.com/steady/steady/internal/httpx"
)

// Do calls fn until it succeeds, with the backoff of p. It stops at once when
// ctx ends or fn returns a [Permanent] error, and does not wait into a deadline.
// It then returns an [*Error] that unwraps to the last failure. Only a timeout
// followed by a cancellation is kept as text, so that Timeout reports false.
//
// An error says when to retry by having a method RetryAfter() time.Duration, or
// by being an [*Error] with RetryAt set. The backoff is added to that.
//
// Of p, these apply: Retry's Attempts, BaseDelay, MaxDelay, Multiplier, Jitter,
// MaxRetryAfter and Classify (with a nil response, for errors only), and
// Timeout's Attempt and Total, which end the context that fn gets. The rest is
// about HTTP or needs a memory of the host, and is ignored: Do has no budget,
// breaker, limit or hedging. With a timeout set, that context also ends when
// fn returns, so fn must not return what still needs it, such as open rows.
// [WithPolicy] has no effect on Do.
func Do[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error)) (T, error) {
	var zero T
	if err := p.validate(); err != nil {
		return zero, fmt.Errorf("steady: Do: %w", err)
	}
	p = p.withDefaults()
	if p.Timeout.Total > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, p.Timeout.Total, httpx.ErrTotalTimeout)
		defer cancel()
	}
	var (
		failure Error
		backoff backoff
	)
	for ctx.Err() == nil {
		v, err := try(ctx, p.Timeout.Attempt, fn)
		if err == nil {
			return v, nil
		}
		now := time.Now()
		hint := hintIn(err, now)
		failure = Error{Attempts: failure.Attempts + 1, MaybeSent: true, Err: err}
		if hint > 0 {
			failure.RetryAt = now.Add(hint)
		}
		if ctx.Err() != nil {
			break
		}
		wait := hint + backoff.next(&p.Retry)
		deadline, timed := ctx.Deadline()
		if httpx.IsPermanent(err) || p.Retry.Classify != nil && p.Retry.Classify(nil, err) == VerdictStop ||
			failure.Attempts >= p.Retry.Attempts || hint > p.Retry.MaxRetryAfter || timed && !now.Add(wait).Before(deadline) {
			return zero, &failure
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	failure.Err = after(httpx.ContextError(ctx), failure.Err)
	return zero, &failure
}

func try[T any](ctx context.Context, limit time.Duration, fn func(context.Context) (T, error)) (T, error) {
	if limit <= 0 {
		return fn(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, httpx.ErrAttemptTimeout)
	defer cancel()
	return fn(ctx)
}
