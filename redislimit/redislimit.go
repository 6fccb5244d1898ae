// Package redislimit shares [steady.Limit.FleetRate], and the pauses that servers
// ask for, among processes, through Redis or Valkey.
//
//	transport := &steady.Transport{Limiter: redislimit.New(client, "billing")}
//
// Each limit is one small key, which expires when it is not used. Time is the
// Redis server's, so the clocks of the processes do not matter.
package redislimit

import (
	"context"
	_ "embed"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady"
)

// The GCRA libraries for go-redis only allow or deny, so waiting calls would have
// to poll. This one reserves, and can be paused.
//
//go:embed gcra.lua
var source string

var script = redis.NewScript(source)

// maxInterval keeps the script's arithmetic exact at absurdly low rates.
const maxInterval = 365 * 24 * time.Hour

// A Limiter is a [steady.Limiter] on Redis. It is safe for concurrent use.
type Limiter struct {
	client redis.Scripter
	prefix string
}

var _ steady.Limiter = (*Limiter)(nil)

// New returns a Limiter on client, which may be for one server, a cluster or a ring.
// Processes share their limits if they give the same fleet name.
func New(client redis.Scripter, fleet string) *Limiter {
	return &Limiter{client: client, prefix: "steady:" + fleet + ":"}
}

// Reserve implements [steady.Limiter].
func (l *Limiter) Reserve(ctx context.Context, key string, rate float64, burst, n int, maxWait time.Duration) (time.Duration, error) {
	if !(rate > 0) || n < 1 || burst < n {
		return 0, fmt.Errorf("redislimit: cannot reserve %d of a burst of %d at a rate of %g", n, burst, rate)
	}
	return l.run(ctx, key, "reserve", min(1e6/rate, float64(maxInterval.Microseconds())), burst, n, maxWait.Microseconds())
}

// Pause implements [steady.Limiter].
func (l *Limiter) Pause(ctx context.Context, key string, d time.Duration) error {
	_, err := l.run(ctx, key, "pause", d.Microseconds())
	return err
}

// run returns when ctx ends, which go-redis does only if ContextTimeoutEnabled is set.
func (l *Limiter) run(ctx context.Context, key string, args ...any) (time.Duration, error) {
	done := make(chan *redis.Cmd, 1)
	go func() { done <- script.Run(ctx, l.client, []string{l.prefix + key}, args...) }()
	select {
	case <-ctx.Done():
		return 0, fmt.Errorf("redislimit: no answer from Redis: %w", ctx.Err())
	case cmd := <-done:
		micros, err := cmd.Int64()
		if err != nil {
			return 0, fmt.Errorf("redislimit: %w", err)
		}
		return time.Duration(micros) * time.Microsecond, nil
	}
}
