package bench

import (
	"cmp"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/steady/steady"
)

// config is what a measure asks of a subject. A subject ignores what it has no
// mechanism for.
type config struct {
	// Defaults asks for the library's own retry and breaker settings.
	// Attempts, BaseDelay and MaxDelay are then unset.
	Defaults  bool
	Attempts  int // including the first
	BaseDelay time.Duration
	MaxDelay  time.Duration

	// The rest applies with and without Defaults.
	AttemptTimeout time.Duration // 0: not asked for
	Hedge          bool
	HedgeDelay     time.Duration // 0 with Hedge: the library derives it from observed latency
	FailFast       bool          // an open breaker must reject, not hold, a call
	Seed           uint64        // for jitter, where the library takes a source

	Steady steady.Config // further settings, for steady alone
}

// A setting is a named config.
type setting struct {
	name string
	config
}

var (
	defaults = setting{"defaults", config{Defaults: true}}
	tuned    = setting{"tuned", config{Attempts: 4, BaseDelay: 100 * time.Millisecond, MaxDelay: 10 * time.Second}}
	both     = []setting{defaults, tuned}
)

func (s setting) withTimeout(name string, d time.Duration) setting {
	s.name, s.AttemptTimeout = name, d
	return s
}

// A subject is one library. New returns an instance that shares no state with
// earlier ones.
type subject struct {
	Name string
	New  func(base http.RoundTripper, c config) http.RoundTripper
}

var (
	bare             = subject{"bare", newBare}
	retryable        = subject{"retryablehttp", newRetryable}
	retryableBreaker = subject{"retryablehttp+gobreaker", newRetryableBreaker}
	failsafeBreaker  = subject{"failsafe+breaker", newFailsafeBreaker}
	awsAdaptive      = subject{"aws-adaptive", newAWSAdaptive}
	ours             = subject{"steady", newSteady}

	everyone = []subject{
		bare, retryable, retryableBreaker, {"rehttp", newRehttp}, failsafeBreaker, {"failsafe+budget", newFailsafeBudget}, ours,
	}
)

func newSteady(base http.RoundTripper, c config) http.RoundTripper {
	cfg := c.Steady
	p := &cfg.Default
	if !c.Defaults {
		p.Retry.Attempts, p.Retry.BaseDelay, p.Retry.MaxDelay = c.Attempts, c.BaseDelay, c.MaxDelay
	}
	p.Timeout.Attempt = cmp.Or(p.Timeout.Attempt, c.AttemptTimeout)
	if c.Hedge {
		p.Hedge = steady.Hedge{Max: 1, Delay: c.HedgeDelay}
	}
	if c.FailFast {
		p.Breaker.Hold = steady.Off
	}
	t := &steady.Transport{Base: base}
	if err := t.Configure(cfg); err != nil {
		panic(err)
	}
	return t
}

// selected returns the subjects that -only leaves. Every measure starts with
// it, so that none runs without -measure.
func selected(t *testing.T) []subject {
	if !*measuring {
		t.Skip("a measure: run make bench")
	}
	return slices.DeleteFunc(slices.Clone(everyone), func(s subject) bool { return !wanted(s) })
}

func wanted(s subject) bool { return len(only) == 0 || slices.Contains(only, s.Name) }

// bareFirst is selected, with bare at index 0 whether it was asked for or not.
func bareFirst(t *testing.T) []subject {
	rest := slices.DeleteFunc(selected(t), func(s subject) bool { return s.Name == bare.Name })
	return append([]subject{bare}, rest...)
}
